"""GPU kernels and their tile settings: arrays in, arrays out."""

if __name__ != "mixpert.pallas_kernels":  # a checkout would otherwise load each module twice
    raise ImportError("This folder is a part of mixpert. Import it as mixpert.pallas_kernels.")
