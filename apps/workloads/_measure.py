"""What a workload is, and how its three versions are timed."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from numpy.typing import NDArray

from mixpert._linalg.products import Backend, Scheme
from mixpert._support.stopwatch import least_seconds, timed

_TIMED_RUNS = 5
_TIMING_SECONDS = 1.5

Compute: TypeAlias = Callable[[], Any]


class Request(NamedTuple):
    inputs: Sequence[Any]
    size: int
    seed: int

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


class Reading(NamedTuple):
    """Of a computation's result."""

    arrays: Mapping[str, Any]  # by name. The first is the answer whose error is measured
    picked: str  # the settings that it chose
    converged: bool | None = None  # None if it does not iterate to a goal


class Case(NamedTuple):
    """One workload on one input. Setting up is not timed; the `Compute` that it returns is."""

    description: str
    set_up: Callable[..., Compute]  # from `scheme=` and `backend=`
    read: Callable[[Any], Reading]  # that computation's result
    library_name: str
    set_up_library: Callable[[], Compute | None]  # its result is the answer itself
    error_name: str
    error: Callable[[Any], float]


class Workload(NamedTuple):
    build: Callable[..., Case]
    inputs: str
    settings: tuple[str, ...]
    cpu_size: int
    gpu_size: int
    has_answer: bool = True  # False if it gives only a figure


@dataclass(frozen=True)
class Timed:
    seconds: float  # the best of a few, after the first
    first_seconds: float  # with compilation
    error: float


@dataclass(frozen=True, kw_only=True)
class Measurement:
    name: str
    input: str
    picked: str
    error_name: str
    mixpert: Timed
    native: Timed
    library: Timed | None  # None if it is not installed, or has no such model
    library_name: str
    speedup: float  # over the same algorithm on native products
    library_speedup: float | None
    device: str
    converged: bool | None = None  # of mixpert's version; None if it does not iterate to a goal


def described(x: Any) -> str:
    return f"{x.dtype} {' x '.join(map(str, x.shape))}"


def config_names(configs: Sequence[object]) -> str:
    return ", ".join(dict.fromkeys(map(str, configs))) or "native"


def side_by_side(
    name: str, case: Case, scheme: Scheme | None, backend: Backend | None
) -> tuple[Measurement, dict[str, NDArray[Any]]]:
    """With the answer of mixpert's version."""

    def run(compute: Compute, read: Callable[[Any], Reading]) -> tuple[Timed, Reading]:
        result, first_seconds = timed(compute)
        seconds = least_seconds(compute, _TIMING_SECONDS, most=_TIMED_RUNS)
        reading = read(result)
        answer, *_ = reading.arrays.values()
        return Timed(seconds, first_seconds, float(case.error(np.asarray(answer)))), reading

    ours, reading = run(case.set_up(scheme=scheme, backend=backend), case.read)
    # A rival's warning that it stalled would pass for mixpert's.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        native, _ = run(case.set_up(scheme="native", backend=None), case.read)
        try:
            routine = case.set_up_library()
        except ModuleNotFoundError:
            routine = None
        library = run(routine, lambda answer: Reading({"answer": answer}, ""))[0] if routine else None
    measurement = Measurement(
        name=name,
        input=case.description,
        picked=reading.picked,
        error_name=case.error_name,
        mixpert=ours,
        native=native,
        library=library,
        library_name=case.library_name,
        speedup=native.seconds / ours.seconds,
        library_speedup=library.seconds / ours.seconds if library else None,
        device=jax.devices()[0].device_kind,
        converged=reading.converged,
    )
    return measurement, {key: np.asarray(x) for key, x in reading.arrays.items()}


def sample_rows(request: Request, count: int, most: int = 256) -> Any:
    """The rows on which an error is measured, where all of them would cost more than the workload."""
    return np.sort(request.rng.permutation(count)[:most])


def in_64_bits(x: Any) -> Any:
    return np.asarray(x, np.result_type(x, np.float64))


def relative_error(x: Any, reference: Any) -> float:
    return float(np.linalg.norm(x - reference) / (np.linalg.norm(reference) or 1))
