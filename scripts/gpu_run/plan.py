"""The steps, the most wanted first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixpert._tools.autotune.checks import CHECKS, Check
from mixpert._tools.bench.cases import Case

from .jobs.bench import Entry
from .runner import Stage, Step

_OURS = {"float32": ["proven", "limbs8"], "float64": ["proven"]}
_PEERS = {"float32": ["highest", "tf32x3", "bf16x6", "int8"], "float64": ["highest", "int8"]}


class Scale(NamedTuple):
    sizes: tuple[int, ...]
    shapes: tuple[str, ...]
    apps: dict[str, int | None]  # with their sizes
    checks: tuple[Check, ...]
    tests: tuple[str, ...]  # how pytest selects them
    shards: int  # fixed, so that a step means the same on another machine
    turns: int
    repeats: int
    most_trials: int | None
    patience: float  # seconds, for running a program that is compiled


REAL = Scale(
    sizes=(4096, 8192),
    shapes=("tall", "deep", "batched"),
    apps=dict.fromkeys(("solve", "knn", "cholesky", "similarity", "kmeans", "lstsq")),
    checks=CHECKS,
    tests=("-m", "gpu"),
    shards=12,
    turns=7,
    repeats=20,
    most_trials=None,
    patience=30,
)
REHEARSAL = Scale(
    sizes=(136,),  # much smaller, and xla takes the direct way, whose bits are not those of a kernel's INT8
    shapes=("tall",),
    apps={"similarity": 64},
    checks=CHECKS[:1],
    tests=("-m", "not gpu and not slow", "-k", "test_each_plane or test_each_group"),
    shards=1,
    turns=2,
    repeats=2,
    most_trials=5,
    patience=300,
)


def plan(scale: Scale, kernels: Sequence[str]) -> list[Stage]:
    """`kernels` are the back ends that the device can run. The first is the one that is benchmarked."""
    lead, others = kernels[:1], kernels[1:]
    singles, doubles = ([Case("square", n, dtype) for n in scale.sizes] for dtype in ("float32", "float64"))
    shapes = [Case(shape, scale.sizes[0], "float32") for shape in scale.shapes]

    def comparisons(cases: Sequence[Case]) -> list[Step]:
        # xla goes first and without a kernel, so that a broken one cannot cost its figures.
        return [_comparison(scale, case, backend) for backend in ("xla", *lead) for case in cases]

    squares = [*comparisons(singles), *comparisons(doubles)]
    profiles = [_profile(scale, case, ["xla", *lead]) for case in (*singles, *doubles)]
    tuned = [_comparison(scale, case, backend, tuned=True) for backend in lead for case in singles]
    apps = [_step(f"app {name}", "apps:measure", name=name, size=size) for name, size in scale.apps.items()]
    return [
        [*_checks(scale, lead), *_tests(scale, lead), *_kernel_compilations(squares)],
        [_plain_compilation("squares", squares)],
        *_in_turn(squares),
        *_in_turn(profiles),
        *_sweeps(scale, lead),
        _kernel_compilations(tuned),
        *_in_turn(tuned),
        [*_checks(scale, others), *_tests(scale, ["xla", *others])],
        *_sweeps(scale, others),
        _kernel_compilations(comparisons(shapes)),
        [_plain_compilation("shapes", comparisons(shapes))],
        *_in_turn(comparisons(shapes)),
        *_in_turn(apps),
    ]


def narrowed(stages: Sequence[Stage], texts: Sequence[str]) -> list[Stage]:
    """The steps that have one of `texts` in the name, with those that compile for them."""

    def is_wanted(step: Step) -> bool:
        return any(map(is_wanted, step.compiles_for)) or any(text in step.name for text in texts)

    names = [step.name for stage in stages for step in stage if not step.compiles_for]
    if unknown := [text for text in texts if not any(text in name for name in names)]:
        raise ValueError(f"No step has {unknown[0]!r} in its name. The steps are: {', '.join(names)}.")
    return [list(filter(is_wanted, stage)) for stage in stages]


def _step(name: str, job: str, /, *compiles_for: Step, **arguments: Any) -> Step:
    return Step(name, f"{__package__}.jobs.{job}", arguments, compiles_for)


def _in_turn(steps: Sequence[Step]) -> list[Stage]:
    return [[step] for step in steps]


def _checks(scale: Scale, backends: Sequence[str]) -> Stage:
    shards = scale.shards
    return [
        _step(f"checks {name} {i + 1}/{shards}", "checks:run", backend=name, checks=scale.checks[i::shards])
        for name in backends
        for i in range(shards)
    ]


def _tests(scale: Scale, backends: Sequence[str]) -> Stage:
    shards, selection = scale.shards, scale.tests
    return [
        _step(f"tests {name} {i + 1}/{shards}", "tests:run", backend=name, selection=selection, shard=(i, shards))
        for name in backends
        for i in range(shards)
    ]


def _entries(case: Case, *backends: str) -> list[Entry]:
    return [Entry(case, method, backend) for backend in dict.fromkeys(backends) for method in _OURS[case.dtype]]


def _comparison(scale: Scale, case: Case, backend: str, *, tuned: bool = False) -> Step:
    name = f"bench {case.dtype} {case.shape} {case.size} {backend}{' tuned' * tuned}"
    entries = [*(Entry(case, peer, None) for peer in _PEERS[case.dtype]), *_entries(case, "xla", backend)]
    return _step(name, "bench:compare", entries=entries, tuned=tuned, turns=scale.turns, patience=scale.patience)


def _profile(scale: Scale, case: Case, backends: Sequence[str]) -> Step:
    entries = [Entry(case, "highest", None), *_entries(case, *backends)]
    name = f"profile {case.dtype} {case.size}"
    return _step(name, "bench:profile_each", entries=entries, calls=scale.turns, patience=scale.patience)


def _kernel_compilations(comparisons: Sequence[Step]) -> Stage:
    """A Mosaic kernel's bytes count the kernels lowered before it, so the cache serves only the same sequence."""
    return [
        _step(f"compile for {step.name}", "bench:compile_all", step, entries=entries, tuned=step.arguments["tuned"])
        for step in comparisons
        if (entries := [x for x in step.arguments["entries"] if x.backend not in (None, "xla")])
    ]


def _plain_compilation(name: str, comparisons: Sequence[Step]) -> Step:
    """In one process, since XLA chooses these products' code by timing it, and another process would mislead it."""
    entries = [x for step in comparisons for x in step.arguments["entries"] if x.backend in (None, "xla")]
    name = f"compile xla and the peers for {name}"
    return _step(name, "bench:compile_all", *comparisons, entries=[*dict.fromkeys(entries)], tuned=False)


def _sweeps(scale: Scale, backends: Sequence[str]) -> list[Stage]:
    arguments = {"size": scale.sizes[0], "most_trials": scale.most_trials, "repeats": scale.repeats}
    return _in_turn([_step(f"sweep {name}", "sweep:try_each", name=name, **arguments) for name in backends])
