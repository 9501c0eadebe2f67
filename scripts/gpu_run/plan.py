"""The steps, the most wanted first."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from mixpert._tools.autotune.checks import CHECKS, Check
from mixpert._tools.bench.cases import BenchCase

from .jobs import wide
from .jobs.bench import Entry
from .runner import Stage, Step

_HEADLINE = ["proven"]  # which in float32 is tol=1e-6
_OURS = {"float32": ["proven", "limbs8"], "float64": ["proven", "exact", "double-word"]}
_PEERS = {"float32": ["highest", "tf32x3", "bf16x6", "int8"], "float64": ["highest", "int8"]}


class Scale(NamedTuple):
    headline_size: int
    size: int
    cpu_size: int
    times_kernels: bool  # after the headline too
    shapes: tuple[str, ...]
    apps: dict[str, int | None]  # with their sizes
    checks: tuple[Check, ...]
    tests: tuple[str, ...]  # how pytest selects them
    wide: tuple[str, ...]
    word_counts: tuple[int, ...]
    shards: int  # fixed, so that a step means the same on another machine
    turns: int
    repeats: int
    most_trials: int | None


REAL = Scale(
    headline_size=8192,
    size=4096,
    cpu_size=1024,
    times_kernels=True,
    shapes=("tall", "deep", "batched"),
    apps=dict.fromkeys(("solve", "knn", "cholesky", "similarity", "kmeans", "lstsq")),
    checks=CHECKS,
    tests=("-m", "gpu"),
    wide=wide.NAMES,
    word_counts=(2, 4),
    shards=12,
    turns=7,
    repeats=20,
    most_trials=None,
)
REHEARSAL = Scale(
    headline_size=144,
    size=136,  # much smaller, and xla takes the direct way, whose bits are not those of a kernel's INT8
    cpu_size=136,
    times_kernels=False,  # an interpreter takes minutes over one product of double words
    shapes=("tall",),
    apps={"similarity": 64},
    checks=(Check("bfloat16", "normwise"),),
    tests=("-m", "not gpu", "-k", "(test_each_plane and ragged) or (test_pinned_hashes and xla-fixed)"),
    wide=("add", "solve"),
    word_counts=(2,),
    shards=1,
    turns=2,
    repeats=2,
    most_trials=1,
)


def plan(scale: Scale, kernels: Sequence[str], cores: int) -> list[Stage]:
    """`kernels` are the back ends that the device can run. The first is the one that is benchmarked."""
    lead, others = kernels[:1], kernels[1:]
    single, double = (BenchCase("square", scale.headline_size, dtype) for dtype in ("float32", "float64"))
    smaller = BenchCase("square", scale.size, "float32")
    # xla goes first and without a kernel, so that a broken one cannot cost its figures.
    headline = [_comparison(scale, single, backend, _HEADLINE) for backend in ("xla", *lead)]
    timed = ["xla", *lead] if scale.times_kernels else ["xla"]

    def comparisons(*cases: BenchCase) -> list[Step]:
        return [_comparison(scale, case, backend) for case in cases for backend in timed]

    squares = comparisons(double, smaller)
    shapes = comparisons(*(BenchCase(x, scale.size, "float32") for x in scale.shapes))
    tuned = [_comparison(scale, case, timed[-1], tuned=True) for case in (single, smaller) if lead]
    apps = [_step(f"app {name}", "apps:measure", name=name, size=size) for name, size in scale.apps.items()]
    on_cores = [_on_cores(scale, n, dtype) for n in (1, 2, 4, 8, 16) if n <= cores for dtype in _OURS]
    build = _step("build the CPU engine", "engine:build", *on_cores)
    return [
        *_in_turn(headline),
        *_compiled_ahead("squares", squares),
        *_in_turn([_profile(scale, case, timed) for case in (single, double)]),
        [*_checks(scale, lead), build, *_wide(scale), *_tests(scale, [*lead, "xla"])],
        *_sweeps(scale, lead),
        _kernel_compilations(tuned),
        *_in_turn(tuned),
        [*_checks(scale, others), *_tests(scale, others)],
        *_sweeps(scale, others),
        *_compiled_ahead("shapes", shapes),
        *_in_turn(apps),
        *_in_turn(on_cores),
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


def _wide(scale: Scale) -> Stage:
    shards, counts = scale.shards, scale.word_counts
    return [
        _step(f"wide numbers {i + 1}/{shards}", "wide:compare", names=scale.wide[i::shards], word_counts=counts)
        for i in range(shards)
    ]


def _entries(case: BenchCase, backends: Sequence[str], methods: Sequence[str]) -> list[Entry]:
    return [Entry(case, method, backend) for backend in dict.fromkeys(backends) for method in methods]


def _comparison(
    scale: Scale, case: BenchCase, backend: str, methods: Sequence[str] = (), *, tuned: bool = False
) -> Step:
    name = f"bench {case.dtype} {case.shape} {case.size} {backend}{' tuned' * tuned}"
    peers = [Entry(case, peer, None) for peer in _PEERS[case.dtype]]
    entries = [*peers, *_entries(case, ["xla", backend], methods or _OURS[case.dtype])]
    return _step(name, "bench:compare", entries=entries, tuned=tuned, turns=scale.turns)


def _on_cores(scale: Scale, cores: int, dtype: str) -> Step:
    step = _comparison(
        scale, BenchCase("square", scale.cpu_size, dtype), "cpu", _HEADLINE if dtype == "float32" else ()
    )
    return _step(f"{step.name}, cores: {cores}", "engine:compare_on", cores=cores, **step.arguments)


def _profile(scale: Scale, case: BenchCase, backends: Sequence[str]) -> Step:
    entries = [Entry(case, "highest", None), *_entries(case, backends, _HEADLINE)]
    return _step(f"profile {case.dtype} {case.size}", "bench:profile_each", entries=entries, calls=scale.turns)


def _compiled_ahead(name: str, comparisons: Sequence[Step]) -> list[Stage]:
    return [_kernel_compilations(comparisons), [_plain_compilation(name, comparisons)], *_in_turn(comparisons)]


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
    arguments = {"size": scale.size, "most_trials": scale.most_trials, "repeats": scale.repeats}
    return _in_turn([_step(f"sweep {name}", "sweep:try_each", name=name, **arguments) for name in backends])
