"""The rules of the table, by kind of primitive."""
