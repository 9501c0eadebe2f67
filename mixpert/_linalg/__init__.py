"""Dense linear algebra in any precision, on arrays of words. `apps.linalg` and `widen` both use it."""
