"""The compiled engine for CPUs: C++ in `src/`, and its binding."""
