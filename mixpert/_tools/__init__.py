"""The command, and the measurements behind it."""
