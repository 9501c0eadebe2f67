"""The pass that finds the products of a traced function and moves them to INT8."""
