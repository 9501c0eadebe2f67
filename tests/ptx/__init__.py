"""A simulator of the PTX that mixpert's kernels compile to, so that tests can run on a CPU what a GPU would.

| Module | Job |
|---|---|
| `syntax` | Parses PTX, and keeps the table of known instructions |
| `machine` | Runs threads: registers, branches, and the order of the warps |
| `memory` | Global and shared memory, with their checks |
| `arithmetic`, `lanes`, `transfers`, `barriers`, `copies`, `matrices` | The instructions |
| `launch` | Runs one kernel on NumPy arrays |
| `compilers`, `host_code` | Compile a kernel for a card, and read how it is launched |
| `device` | Sends the kernels of a JAX program to the simulator |

A new instruction is one function under `@instruction` in the module of its kind.
"""
