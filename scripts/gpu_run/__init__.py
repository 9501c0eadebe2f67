"""The parts of `try_gpu.py`. The command itself never touches the GPU: each step is a process that runs a job."""
