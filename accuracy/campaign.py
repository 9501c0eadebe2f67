"""The search turned on mixpert itself: both schemes with a proof and without, trees and the exact way."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp

from .._engines.schemes import SCHEMES, Residues
from .containers import mixed_types, of_any_operands
from .contractions import CALLS, Tally, attack_einsum
from .progress import Progress, silent
from .searching import SHAPES, STRATEGIES, Finding, search_together
from .strategies import (
    LARGE_SHAPE,
    LONG_SHAPE,
    Shape,
    Strategy,
    cancellation,
    exponent_spread,
    long_inner,
    operands,
    opposed_magnitudes,
    range_ends,
    subnormals,
    ties,
    whole_range,
)
from .subjects import Subject, fixed_bound, problem_of

TYPES = ("float32", "float64", "complex64", "complex128", "bfloat16", "float16")
_WORDS = {"float32": [2], "complex64": [2], "float64": [2, 3, 4], "complex128": [2, 3, 4]}

# One large or long example costs as much as many short ones.
_SHORT_PER_LARGE = 20
_SHORT_PER_LONG = 100

_TREE_SHAPES = (16, 4, 75, 1), (8, 2, 300, 2)  # with trees that are not full: wide on two levels, and narrow on three
_QUICK_SHAPE = 3, 70, 90, 1  # with enough terms that a CPU tries the direct way's quick version
_FALLBACK_TOL = 2.0**-49  # the default of 64-bit types

_AIMED = (opposed_magnitudes,)
_AT_ROUNDING = (ties, whole_range, cancellation, range_ends, operands)
_LIKELY_TO_FALL_BACK = (operands, range_ends, exponent_spread, subnormals)


@dataclass(frozen=True)
class Campaign:
    seed: int
    examples: int
    on_int8: int
    findings: tuple[Finding, ...]
    violated: bool
    aimed: int = 0  # how many of the examples were aimed at the angle bound
    einsums: Tally = field(default_factory=Tally)  # beside the examples


def attack_mixpert(
    examples: int,
    dtypes: Sequence[str] = TYPES,
    *,
    seed: int = 0,
    progress: Progress = silent,
    only_exact: bool = False,
) -> Campaign:
    """Share at least `examples` operand pairs among the subjects and the pool of shapes. No two get the same pairs.

    A third of them are aimed at the angle bound. A third as many again go to the direct way and the fallback on trees,
    and a quarter as many to `tol=0`, or all of them with `only_exact`. Wide numbers get half of what that gets.
    A tenth as many go to `einsum`, and some to operands in other containers and types.
    """
    searches = _exact_searches(examples if only_exact else math.ceil(examples / 4), dtypes)
    searches, findings, aimed = searches if only_exact else _searches(examples, dtypes) + searches, [], 0
    for index, (dtype, subject, shape, count, pool) in enumerate(searches):
        progress(f"{dtype}, K={shape[-2]}: {subject.name}", index / len(searches))
        findings += search_together([subject], dtype, shape, count, strategies=pool, seed=seed * 1000 + index)
        if pool is _AIMED:
            aimed += findings[-1].examples  # the next search has the same subject and shape
        else:
            jax.clear_caches()  # a hundred compiled products would fill the memory
    progress("einsum", 1)
    calls = [x for x in CALLS if x.dtype in dtypes and (x.tol == 0 or not only_exact)]
    einsums = attack_einsum(math.ceil(examples / 10), calls, seed=seed)
    return Campaign(
        seed,
        sum(finding.examples for finding in findings),
        sum(finding.on_int8 for finding in findings),
        tuple(findings),
        any(finding.violation is not None for finding in findings) or einsums.violations > 0,
        aimed,
        einsums,
    )


class _Search(NamedTuple):
    dtype: str
    subject: Subject
    shape: Shape
    examples: int
    strategies: Sequence[Strategy]


def _searches(examples: int, dtypes: Sequence[str]) -> list[_Search]:
    short = [(dtype, subject, shape) for dtype in dtypes for subject in _subjects(dtype) for shape in SHAPES]
    each = math.ceil(2 / 3 * examples / len(short))
    each_aimed = math.ceil(examples / 3 / sum(subject.unit == "entrywise" for _, subject, _ in short))
    searches = []
    for dtype, subject, shape in short:
        if subject.unit == "entrywise":
            searches.append(_Search(dtype, subject, shape, each_aimed, _AIMED))
        searches.append(_Search(dtype, subject, shape, each, STRATEGIES))
    for dtype, scheme in itertools.product(dtypes, SCHEMES):
        subject = Subject.of_mixpert(scheme=scheme)
        searches.append(_Search(dtype, subject, LARGE_SHAPE, math.ceil(each / _SHORT_PER_LARGE), _LIKELY_TO_FALL_BACK))
        searches.append(_Search(dtype, subject, LONG_SHAPE, math.ceil(each / _SHORT_PER_LONG), [long_inner]))
    if "float64" in dtypes:  # in which the operands of every type are drawn
        subjects = of_any_operands(), of_any_operands(scheme="residues"), of_any_operands(tol=0)
        searches += [_Search("float64", subject, SHAPES[0], each, [mixed_types]) for subject in subjects]
    return searches + _searches_of_trees(math.ceil(examples / 3), dtypes)


def _searches_of_trees(examples: int, dtypes: Sequence[str]) -> list[_Search]:
    direct, hopeless = Subject.of_mixpert(), Subject.of_mixpert(config=Residues(4), tol=_FALLBACK_TOL)
    short = [(dtype, direct, shape) for dtype in dtypes for shape in (SHAPES[0], *_TREE_SHAPES, _QUICK_SHAPE)]
    short += [(dtype, Subject.of_mixpert(bound="normwise"), _TREE_SHAPES[0]) for dtype in dtypes]
    short += [(dtype, hopeless, shape) for dtype in dtypes if jnp.finfo(dtype).bits == 64 for shape in _TREE_SHAPES]
    each = math.ceil(examples / len(short))
    long = [_Search(x, direct, LONG_SHAPE, math.ceil(each / _SHORT_PER_LONG), [long_inner]) for x in dtypes]
    return [*(_Search(*x, each, STRATEGIES) for x in short), *long]


def _exact_searches(examples: int, dtypes: Sequence[str]) -> list[_Search]:
    """The pool's shapes are direct, unless a scheme is named."""
    schemes = None, "residues"
    rounded = [(x, Subject.of_mixpert(tol=0, scheme=scheme)) for x in dtypes for scheme in schemes]
    return _shared(rounded, examples, _AT_ROUNDING) + _searches_of_words(math.ceil(examples / 2), dtypes)


def _searches_of_words(examples: int, dtypes: Sequence[str]) -> list[_Search]:
    options: tuple[dict[str, str], ...] = {}, {"scheme": "residues"}, {"scheme": "residues", "bound": "normwise"}
    subjects = [(x, Subject.of_words(count, **own)) for x in dtypes for count in _WORDS.get(x, ()) for own in options]
    return _shared(subjects, examples, (*STRATEGIES, whole_range))


def _shared(subjects: Sequence[tuple[str, Subject]], examples: int, pool: Sequence[Strategy]) -> list[_Search]:
    searches = []
    for dtype, subject in subjects:
        each = math.ceil(examples / len(subjects) / len(SHAPES))
        searches += [_Search(dtype, subject, shape, each, pool) for shape in SHAPES]
        searches.append(_Search(dtype, subject, LONG_SHAPE, math.ceil(each / _SHORT_PER_LONG / 4), [long_inner]))
    return searches


def _subjects(dtype: str) -> list[Subject]:
    """For each scheme: the default tolerance, one loose enough that the final rounding hides nothing, and no proof."""
    info, inner = jnp.finfo(dtype), max(shape[-2] for shape in SHAPES)
    loose = {16: 0.1, 32: 1e-3, 64: 1e-9}[info.bits]
    subjects = []
    for name, scheme in SCHEMES.items():
        configs = scheme.useful_configs(problem_of(dtype, inner).real_inner)
        fixed = next(config for config in configs if fixed_bound(config, dtype, inner) < loose)
        subjects += [Subject.of_mixpert(scheme=name, tol=tol) for tol in (None, loose)]
        subjects.append(Subject.of_mixpert(config=fixed))
    return subjects
