"""Times the kernels' settings on this device, checks every kernel against `xla`, and measures the device's rates."""
