"""The product as a JAX primitive: its rules, its lowering, and any contraction or sharding as plain matrices."""
