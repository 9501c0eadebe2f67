"""Checks the kernels against `xla` on this device, times their settings, and measures the device's rates."""
