"""The search for an `einsum` that breaks the promise over its terms, above all along an index that one operand lacks.

The reference lists every term, and adds them as fractions.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

import hypothesis
import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import HealthCheck, Phase, Verbosity
from hypothesis import strategies as st
from numpy.typing import NDArray

from .._api.einsum import einsum
from .._programs.emulate.api import emulate

Values: TypeAlias = NDArray[Any]
_Exact: TypeAlias = tuple[Fraction, Fraction]  # the real and the imaginary part


class EinsumShapes(NamedTuple):
    subscripts: str
    left: tuple[int, ...]
    right: tuple[int, ...]


class EinsumCall(NamedTuple):
    """Each is compiled once. With `is_emulated` it is `jnp.einsum` under `emulate`."""

    form: EinsumShapes
    dtype: str = "float32"
    tol: float | None = None
    is_emulated: bool = False


FORMS = (
    EinsumShapes("ij,i->", (2, 31), (2,)),
    EinsumShapes("ij,jk->", (5, 2), (2, 7)),
    EinsumShapes("bij,bjkl->kb", (2, 6, 2), (2, 2, 2, 3)),
    EinsumShapes("ij,jk->ik", (2, 33), (1, 2)),  # a size of 1, broadcast against a summed axis
    EinsumShapes("iij,kk->i", (2, 2, 9), (3, 3)),
    EinsumShapes("i,j->j", (40,), (2,)),
)

CALLS = (
    *(EinsumCall(form, is_emulated=index % 2 == 1) for index, form in enumerate(FORMS)),
    *(EinsumCall(form, tol=0, is_emulated=index % 2 == 0) for index, form in enumerate(FORMS)),
    *(
        EinsumCall(FORMS[1], dtype, tol)
        for dtype in ("float64", "complex64", "bfloat16", "float16")
        for tol in (None, 0)
    ),
    *(EinsumCall(FORMS[1], dtype, 0.01) for dtype in ("bfloat16", "float16")),
    EinsumCall(FORMS[1], tol=2.0**-22),  # which leaves no room for a product of two rounded sums
    EinsumCall(FORMS[1], tol=1.01 * 2.0**-22),  # which just does
)


@dataclass(frozen=True)
class Example:
    call: EinsumCall
    a: Values
    b: Values

    def __str__(self) -> str:
        return f"a = {self.a.tolist()}\nb = {self.b.tolist()}\n# {self.call}"


@dataclass
class Tally:
    """Of the distinct `examples` checked, `violations` broke the promise. `first` is one of those."""

    examples: int = 0
    violations: int = 0
    first: Example | None = None


@st.composite
def contractions(draw: st.DrawFn, calls: Sequence[EinsumCall] = CALLS) -> Example:
    """Hypothesis chooses the call, a kind for each operand and a seed, and NumPy fills in the values."""
    call, rng = draw(st.sampled_from(calls)), np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    dtype = jnp.dtype(call.dtype)

    def operand(shape: tuple[int, ...]) -> Values:
        kind = draw(st.sampled_from(_KINDS))
        values = np.zeros(shape, dtype)
        with np.errstate(all="ignore"):
            for part in (values.real, values.imag) if dtype.kind == "c" else (values,):
                limit = float(jnp.finfo(dtype).max)
                part[...] = np.clip(kind(rng, shape, jnp.finfo(dtype)), -limit, limit)
        return values

    return Example(call, operand(call.form.left), operand(call.form.right))


def _ordinary(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Values:
    return rng.standard_normal(shape) * (rng.random(shape) < rng.choice([0.3, 1]))


def _absorbed(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Values:
    """A one among values that a sum in floats drops, and that make ties."""
    values = np.full(shape, float(info.eps) / rng.choice([2, 2, 4]))
    values[..., rng.choice([0, rng.integers(shape[-1])])] = 1
    return values * 2.0 ** rng.integers(-3, 4)


def _whole_range(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Values:
    lowest, highest = np.sort(rng.integers(info.minexp - info.nmant, info.maxexp, 2))
    return np.ldexp(rng.uniform(1, 2, shape) * rng.choice([-1, 1], shape), rng.integers(lowest, highest + 1, shape))


def _cancelling(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Values:
    """Along one axis, the last slice undoes the first."""
    values = np.moveaxis(_ordinary(rng, shape, info), axis := int(rng.integers(len(shape))), 0).copy()
    values[0] = rng.standard_normal(values.shape[1:]) * 2.0 ** rng.integers(info.maxexp - 3)
    values[-1] = -values[0]
    return np.moveaxis(values, 0, axis)


def _range_ends(rng: np.random.Generator, shape: tuple[int, ...], info: Any) -> Values:
    """Normal numbers whose sums overflow, or are subnormal."""
    end, signs = rng.choice([info.minexp, info.maxexp - 1]), rng.choice([-1, 1], shape, p=rng.dirichlet([1, 1]))
    return np.asarray(np.ldexp(rng.uniform(1, 2, shape) * signs, end))


_KINDS = _ordinary, _absorbed, _whole_range, _cancelling, _range_ends


def terms_by_entry(form: EinsumShapes) -> dict[tuple[int, ...], list[tuple[tuple[int, ...], ...]]]:
    """For each entry of the result, the places in the two operands of each of its terms."""
    *inputs, output = form.subscripts.replace("->", ",").split(",")
    sides = [list(zip(labels, shape, strict=True)) for labels, shape in zip(inputs, form[1:], strict=True)]
    sizes = dict(sorted(itertools.chain(*sides)))  # of two sizes for a label, the larger
    entries: dict[tuple[int, ...], list[tuple[tuple[int, ...], ...]]] = {}
    for indices in itertools.product(*map(range, sizes.values())):
        at = dict(zip(sizes, indices, strict=True))
        places = tuple(tuple(at[label] % size for label, size in side) for side in sides)
        entries.setdefault(tuple(at[label] for label in output), []).append(places)
    return entries


def is_kept(example: Example) -> bool:
    """Whether every entry keeps the promise, with its exceptions at the ends of the range, or is the nearest float."""
    call = example.call
    with jax.enable_x64(jnp.finfo(call.dtype).bits == 64):
        result = np.asarray(_compiled(call)(example.a, example.b))
    info, (a, b) = jnp.finfo(call.dtype), map(_exact, (example.a, example.b))
    return result.dtype == call.dtype and all(
        _entry_is_kept(complex(result[entry]), [(a[i], b[j]) for i, j in places], call.tol, info)
        for entry, places in terms_by_entry(call.form).items()
    )


@functools.cache
def _compiled(call: EinsumCall) -> Callable[..., jax.Array]:
    if call.is_emulated:
        return jax.jit(emulate(functools.partial(jnp.einsum, call.form.subscripts), tol=call.tol))
    return jax.jit(functools.partial(einsum, call.form.subscripts, tol=call.tol))


def _exact(values: Values) -> dict[tuple[int, ...], _Exact]:
    return {place: (Fraction(x.real), Fraction(x.imag)) for place, x in np.ndenumerate(values.astype(complex))}


def _entry_is_kept(found: complex, pairs: list[tuple[_Exact, _Exact]], tol: float | None, info: Any) -> bool:
    terms = [(x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]) for x, y in pairs]
    real, imaginary = (sum(part, Fraction()) for part in zip(*terms, strict=True))
    if tol == 0:
        return (found.real, found.imag) == (_nearest(real, info), _nearest(imaginary, info))
    bound, tiny = Fraction(tol or float(info.eps) * (8 if info.bits >= 32 else 1)), Fraction(float(info.tiny))
    unit = sum(map(_modulus, terms), Fraction())
    if not np.isfinite(found):
        return (1 + bound) * unit > float(info.max)
    underflow = len(terms) * tiny * (3 if any(x[1] or y[1] for x, y in pairs) else 1)
    return _modulus((Fraction(found.real) - real, Fraction(found.imag) - imaginary)) <= bound * unit + underflow


def _modulus(x: _Exact) -> Fraction:
    """Exact for a real number, and else to float64's precision."""
    larger, smaller = sorted(map(abs, x), reverse=True)
    return larger * Fraction(math.hypot(1, smaller / larger)) if smaller else larger


def _nearest(x: Fraction, info: Any) -> float:
    exponent = x.numerator.bit_length() - x.denominator.bit_length()  # exact, since the denominator is a power of two
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    rounded = round(x / step) * step
    return float(rounded) if abs(rounded) <= float(info.max) else math.inf if x > 0 else -math.inf


def attack_einsum(examples: int, calls: Sequence[EinsumCall] = CALLS, *, seed: int = 0) -> Tally:
    """Check at least `examples` distinct examples, shared evenly among the calls."""
    tally = Tally()
    for index, call in enumerate(calls):
        for example in _distinct(call, -(-examples // len(calls)), seed * len(calls) + index):
            tally.examples += 1
            if not is_kept(example):
                tally.violations += 1
                tally.first = tally.first or example
    return tally


def _distinct(call: EinsumCall, count: int, seed: int) -> Iterator[Example]:
    found: dict[bytes, Example] = {}

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=100 * count,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @hypothesis.given(contractions([call]))
    def collect(example: Example) -> None:
        found[example.a.tobytes() + example.b.tobytes()] = example
        if len(found) == count:
            raise _Finished

    with contextlib.suppress(_Finished):
        collect()
    return iter(found.values())


class _Finished(BaseException):
    """Not an Exception, which Hypothesis would try to shrink."""
