"""What the steps do. A job is a function of a `Journal` and of arguments that JSON can hold."""
