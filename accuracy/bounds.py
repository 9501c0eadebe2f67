"""The map from configuration to bound: what each guarantees, what it typically does, and the worst found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from .._engines.schemes import SCHEMES, Config, Limbs
from .._options import Options
from .._proof.configs import check_config, choose_configs
from .grades import Grades, grade_together, shape_for
from .progress import Progress, in_threads, silent
from .searching import Finding, search_together
from .subjects import Subject, fixed_bound, keeping, native_subjects, problem_of, refuse_exact_way

_USELESS_BOUND = 0.1
# The MixPert paper's levels, with Limbs(2, 3) standing for its mirror image too, and all nine pairs.
_ALWAYS_MAPPED = (Limbs(2), Limbs(2, 3), Limbs(3, products=8), Limbs(3))

# The search's length, in calls at the default inner size.
_CALLS = 150


@dataclass(frozen=True)
class MapRow:
    """`bound` is normwise for a fixed configuration, entrywise for the automatic choice, and None for native."""

    kind: Literal["fixed", "automatic", "native"]
    name: str
    products: int | None
    bound: float | None
    grades: Grades
    search: Finding

    @property
    def violated(self) -> bool:
        return self.kind != "native" and (self.grades.violated or self.search.violation is not None)


@dataclass(frozen=True)
class BoundMap:
    dtype: str
    inner: int
    seed: int
    device: str
    rows: tuple[MapRow, ...]
    violated: bool


def bound_map(
    dtype: DTypeLike = np.float32,
    inner: int = 1024,
    *,
    tol: float | None = None,
    configs: Sequence[Config] | None = None,
    seed: int = 0,
    progress: Progress = silent,
) -> BoundMap:
    """For `configs`, or for every useful one, beside the automatic choice at `tol` and the native products."""
    shape = shape_for(inner)
    with keeping(dtype):
        tolerance = Options(tol=tol).tolerance(dtype)
    configs = mapped_configs(dtype, inner) if configs is None else configs
    for config in configs:
        check_config(config, problem_of(dtype, inner))
    refuse_exact_way(dtype, tol, configs)
    natives = native_subjects(dtype)
    # The automatic choice is first, since it compiles longest.
    # Its scheme is named, or these few lines would take the direct way and say nothing of larger matrices.
    usual, _ = choose_configs(problem_of(dtype, inner), Options(tol=tolerance))
    proven = Subject.of_mixpert(tol=tol, scheme=usual and usual.scheme)
    subjects = [proven, *(Subject.of_mixpert(config=config) for config in configs), *natives]
    title = f"{np.dtype(dtype).name}, K={inner}"

    a, b = np.ones(shape[:3], dtype), np.ones((shape[0], *shape[2:]), dtype)
    in_threads(lambda subject: subject.answer(a, b), subjects, lambda done: progress(f"{title}: compiling", done / 2))
    progress(f"{title}: standard families", 0.5)
    grades = grade_together(subjects, dtype, shape, seed)

    examples = shape[0] * min(_CALLS, max(10, _CALLS * 4096 // (shape[0] * inner)))
    findings = search_together(
        subjects,
        dtype,
        shape,
        examples,
        seed=seed,
        advance=lambda done: progress(f"{title}: searching", 0.65 + 0.35 * done / examples),
    )

    results = iter(zip(grades, findings, strict=True))
    automatic = MapRow("automatic", subjects[0].name, None, tolerance, *next(results))
    rows = [MapRow("fixed", str(x), x.products, fixed_bound(x, dtype, inner), *next(results)) for x in configs]
    rows += [automatic, *(MapRow("native", subject.name, None, None, *next(results)) for subject in natives)]
    device = jax.devices()[0].device_kind
    return BoundMap(np.dtype(dtype).name, inner, seed, device, tuple(rows), any(row.violated for row in rows))


def mapped_configs(dtype: DTypeLike, inner: int) -> list[Config]:
    """Of each scheme, from the first with a useful bound to the first whose error is under the final rounding's."""
    info, configs = jnp.finfo(dtype), []
    for name, scheme in SCHEMES.items():
        useful = scheme.useful_configs(problem_of(dtype, inner).real_inner)
        bounds = [fixed_bound(config, dtype, inner) for config in useful]
        first = sum(bound > _USELESS_BOUND for bound in bounds)
        chosen = {*useful[first : sum(bound > float(info.eps) for bound in bounds) + 1]}
        chosen.update(_ALWAYS_MAPPED if name == "limbs" and info.bits == 32 else ())
        configs += sorted(chosen, key=lambda config: (config.products, -fixed_bound(config, dtype, inner)))
    return configs
