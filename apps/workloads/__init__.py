"""Each application beside the same algorithm on native products, and beside the usual library routine."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import jax
from numpy.typing import NDArray

from mixpert._linalg.products import Backend, Scheme

from . import _linalg, _neighbors, _networks
from ._measure import Measurement, Request, Timed, Workload, side_by_side

__all__ = ["WORKLOADS", "Measurement", "Timed", "Workload", "geometric_mean", "run", "run_with_answer"]

# The sizes are for a CPU, and to fill an H100.
WORKLOADS = {
    "solve": Workload(_linalg.solve, "A [B]", ("tol",), 2048, 16384),
    "cholesky": Workload(_linalg.cholesky, "A", ("tol",), 2048, 16384),
    "lstsq": Workload(_linalg.lstsq, "A B", ("tol",), 512, 4096),
    "knn": Workload(_neighbors.knn, "POINTS [QUERIES]", ("k",), 2048, 16384),
    "kmeans": Workload(_neighbors.kmeans, "POINTS", ("k",), 512, 8192),
    "similarity": Workload(_neighbors.similarity, "A [B]", (), 2048, 16384),
    "mlp": Workload(_networks.mlp, "X KERNEL...", ("tol",), 1024, 8192),
    "train": Workload(_networks.train, "X LABELS", ("tol",), 256, 8192, has_answer=False),
    "bert": Workload(_networks.bert, "SENTENCES", ("tol", "model", "tune"), 8, 1024),
}


def run(
    name: str,
    inputs: Sequence[Any] = (),
    *,
    size: int | None = None,
    seed: int = 0,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
    **settings: Any,
) -> Measurement:
    """Measure one of `WORKLOADS` on `inputs`, which are NumPy arrays or a list of sentences, or on seeded input.

    `mlp`, `train` and `bert` raise ModuleNotFoundError without Flax, and `bert` raises OSError without its model.
    """
    return run_with_answer(name, inputs, size=size, seed=seed, scheme=scheme, backend=backend, **settings)[0]


def run_with_answer(
    name: str,
    inputs: Sequence[Any] = (),
    *,
    size: int | None = None,
    seed: int = 0,
    scheme: Scheme | None = None,
    backend: Backend | None = None,
    **settings: Any,
) -> tuple[Measurement, dict[str, NDArray[Any]]]:
    """As `run`, with the arrays that mixpert's version computed, the main one first. See `Measurement.converged`."""
    if name not in WORKLOADS:
        raise ValueError(f"No workload is named {name!r}. Use one of {', '.join(WORKLOADS)}.")
    workload = WORKLOADS[name]
    if unknown := [setting for setting in settings if setting not in workload.settings]:
        raise ValueError(f"{name} has no setting {' or '.join(unknown)}. Leave it out.")
    words = workload.inputs.split()
    least, most = sum("[" not in x for x in words), math.inf if words[-1].endswith("...") else len(words)
    if inputs and not least <= len(inputs) <= most:
        raise ValueError(f"{name} takes {workload.inputs}, or no input to make its own. It was given {len(inputs)}.")
    if inputs and size is not None:
        raise ValueError("The size is for made-up input. Leave it out, or leave out the files.")
    size = size or (workload.cpu_size if jax.default_backend() == "cpu" else workload.gpu_size)
    with jax.enable_x64(True):
        return side_by_side(name, workload.build(Request(inputs, size, seed), **settings), scheme, backend)


def geometric_mean(measurements: Iterable[Measurement]) -> float:
    """Of the speedups over the same algorithms on native products."""
    return statistics.geometric_mean(x.speedup for x in measurements)
