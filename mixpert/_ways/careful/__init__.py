"""The careful way, for what the angle bound cannot prove."""
