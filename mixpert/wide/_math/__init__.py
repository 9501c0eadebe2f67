"""The functions of wide numbers, on their words and with no derivatives."""
