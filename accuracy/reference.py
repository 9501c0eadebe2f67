"""Exact matrix products in integers, and a result's errors against them. No code here comes from the product.

Differences are taken exactly. Sizes are then held as base-2 logarithms, which neither overflow nor underflow and are
good to twelve digits.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Literal, NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = Any
"""A NumPy array of reals or complex numbers."""
Unit: TypeAlias = Literal["entrywise", "normwise"]

# A sample takes no more rows, and no more values of an operand, than these.
_SAMPLED_LINES = 256
_SAMPLED_VALUES = 2**19

_VIOLATION = 1 + 1e-9  # clear of the logarithms' own error


@dataclass(frozen=True)
class Errors:
    """Attributes:
    entrywise: The largest error over `|a| @ |b|`.
    normwise: The largest error over `norm2(row) * norm2(column)`.
    frobenius: The Frobenius norm of the error over that of the product.
    blas_ratio: `entrywise` over the result type's machine epsilon. The reference BLAS's tests want it under 16.
    """

    entrywise: float
    normwise: float
    frobenius: float
    blas_ratio: float


class _Dyadic(NamedTuple):
    """`integers * 2**exponents`, with Python's integers."""

    integers: NDArray[np.object_]
    exponents: NDArray[np.int64]

    def plus(self, other: "_Dyadic", sign: int = 1) -> "_Dyadic":
        lowest = np.minimum(self.exponents, other.exponents)
        own, others = (x.integers << (x.exponents - lowest).astype(object) for x in (self, other))
        return _Dyadic(own + others if sign > 0 else own - others, lowest)

    def log_size(self) -> Floats:
        sizes = [math.log2(abs(x)) if x else -math.inf for x in self.integers.ravel().tolist()]
        return np.reshape(sizes, self.integers.shape) + self.exponents


def _dyadic(x: Floats, axis: int | None = None, scale: NDArray[Any] | int = 0) -> _Dyadic:
    """`x * 2**scale`, with one exponent for each value, or for each line along `axis`."""
    fractions, exponents = np.frexp(x)
    bits = 53 if (np.ldexp(fractions, 24) % 1).any() else 24  # short integers multiply faster
    integers, exponents = np.ldexp(fractions, bits).astype(np.int64), exponents.astype(np.int64) + scale - bits
    if axis is None:
        return _Dyadic(integers.astype(object), exponents)
    lowest: Any = np.min(exponents, axis, keepdims=True, where=x != 0, initial=1024)
    shifts = np.where(x == 0, 0, exponents - lowest)
    fits = shifts.max(initial=0) + bits < 63
    return _Dyadic((integers << shifts).astype(object) if fits else integers.astype(object) << shifts, lowest)


def _product(a: _Dyadic, b: _Dyadic) -> _Dyadic:
    try:
        from flint import fmpz_mat
    except ImportError:  # Python's own integers give the same, many times more slowly
        return _Dyadic(a.integers @ b.integers, a.exponents + b.exponents)
    (batch, rows, inner), columns = a.integers.shape, b.integers.shape[2]
    entries = [
        int(entry)
        for left, right in zip(a.integers, b.integers, strict=True)
        for entry in (
            fmpz_mat(rows, inner, left.ravel().tolist()) * fmpz_mat(inner, columns, right.ravel().tolist())
        ).entries()
    ]
    return _Dyadic(np.array(entries, object).reshape(batch, rows, columns), a.exponents + b.exponents)


def _exact_parts(a: Sequence[Floats], b: Sequence[Floats]) -> list[_Dyadic]:
    """The real part of `a @ b` and, if it has one, the imaginary part. Each operand is the sum of its words."""

    def total(words: Iterable[Floats], axis: int) -> _Dyadic:
        return functools.reduce(_Dyadic.plus, (_dyadic(x, axis) for x in words))

    if not np.iscomplexobj(a[0]):
        return [_product(total(a, 2), total(b, 1))]
    left = total((np.concatenate([x.real, x.imag], 2) for x in a), 2)
    rights = [np.concatenate([x.real, -x.imag], 1) for x in b], [np.concatenate([x.imag, x.real], 1) for x in b]
    return [_product(left, total(words, 1)) for words in rights]


def _words(x: Any) -> list[Floats]:
    """Those of a `MultiWord`, and one of anything else."""
    return list(map(np.asarray, getattr(x, "words", [x])))


def _nearest(integer: int, exponent: int, info: Any) -> float:
    """`integer * 2**exponent` in that type, by IEEE's rule."""
    place = max(abs(integer).bit_length() + exponent - 1, info.minexp) - info.nmant
    rounded = round(Fraction(abs(integer)) * Fraction(2) ** (exponent - place)) * Fraction(2) ** place
    size = math.inf if rounded > float(info.max) else float(rounded)
    return -size if integer < 0 else size


def _moduli(x: Floats) -> tuple[Floats, NDArray[Any]]:
    """`|x|` as fractions and exponents, since a complex modulus can overflow."""
    _, exponents = np.frexp(np.maximum(np.abs(x.real), np.abs(x.imag)))
    return np.hypot(np.ldexp(x.real, -exponents), np.ldexp(x.imag, -exponents)), exponents


def _log_magnitudes(a: Floats, b: Floats) -> Floats:
    """Of `|a| @ |b|`. A sum of positive floats loses no digits unless it leaves their range."""
    (left, left_scale), (right, right_scale) = _moduli(a), _moduli(b)
    if max(np.abs(scale).max(initial=0) for scale in (left_scale, right_scale)) < 480:
        return np.log2(np.abs(a) @ np.abs(b))
    return _product(_dyadic(left, 2, left_scale), _dyadic(right, 1, right_scale)).log_size()


def _log_norm(logs: Floats, axis: int | None = None) -> Floats:
    """The logarithm of the 2-norm, from those of the values."""
    top = np.max(logs, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return top + np.log2(np.exp2(2 * (logs - top)).sum(axis, keepdims=True)) / 2


def _log_sizes(x: Floats) -> Floats:
    fractions, exponents = _moduli(x)
    return np.log2(fractions) + exponents


def _log_modulus(parts: list[_Dyadic]) -> Floats:
    return np.logaddexp2.reduce([2 * part.log_size() for part in parts]) / 2


def _ratio(log_error: Floats, log_unit: Floats) -> Floats:
    return np.where(log_error == -np.inf, 0, np.exp2(log_error - log_unit))


def _non_finite_sums(a: Floats, b: Floats) -> Floats:
    """What the Inf and NaN terms of real operands sum to."""
    left, right = (np.where(np.isfinite(x), np.sign(x), x) for x in (a, b))
    return np.einsum("bik,bkj->bij", left, right)


class Reference:
    """The exact `a @ b`, for floating-point operands or `MultiWord`s, of any shapes that `matmul` takes.

    Of a large product it keeps the entries where some random rows and columns cross, unless `sample` is false.
    `rows` and `columns` say which.
    """

    @np.errstate(all="ignore")
    def __init__(self, a: Any, b: Any, *, sample: bool = True, seed: int = 0) -> None:
        a_words, b_words = _words(a), _words(b)
        a, b = a_words[0], b_words[0]
        self._shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
        a, b = np.atleast_2d(a), b[:, None] if b.ndim == 1 else b
        if a.shape[-1] != b.shape[-2]:
            raise ValueError(f"Shapes {a.shape} and {b.shape} do not match.")
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2], (1,))
        self._sizes = math.prod(batch), a.shape[-2], b.shape[-1]
        self._inner = a.shape[-1]
        picks: list[NDArray[np.int64]] = self._sample(seed) if sample else [np.arange(n) for n in self._sizes]
        self._batches, self.rows, self.columns = picks

        wide = np.complex128 if np.iscomplexobj(a) or np.iscomplexobj(b) else np.float64
        picked = np.unravel_index(self._batches, batch)
        a_words, b_words = (
            [np.broadcast_to(x, (*batch, *x.shape[-2:]))[picked].astype(wide) for x in words]
            for words in (
                [x.reshape(a.shape)[..., self.rows, :] for x in a_words],
                [x.reshape(b.shape)[..., self.columns] for x in b_words],
            )
        )
        self._a, self._b = (functools.reduce(np.add, words) for words in (a_words, b_words))
        self._finite = np.isfinite(self._a).all(2)[:, :, None] & np.isfinite(self._b).all(1)[:, None, :]
        a, b = (np.where(np.isfinite(x), x, 0) for x in (self._a, self._b))
        a_words, b_words = (
            [np.where(np.isfinite(y), x, 0) for x in own] for own, y in ((a_words, self._a), (b_words, self._b))
        )
        self._parts = _exact_parts(a_words, b_words)
        self._log_values = _log_modulus(self._parts)
        self._log_units = {
            "entrywise": _log_magnitudes(a, b),
            "normwise": _log_norm(_log_sizes(a), 2) + _log_norm(_log_sizes(b), 1),
        }

    def _sample(self, seed: int) -> list[NDArray[np.int64]]:
        """The same order picks rows and columns, so that a banded product's diagonal is checked."""
        lines = min(_SAMPLED_LINES, max(2, _SAMPLED_VALUES // max(self._inner, 1)))
        batches = max(1, lines // max(*self._sizes[1:], 1))
        order = np.random.default_rng(seed).permutation(max(self._sizes))
        return [np.sort(order[order < size][:n]) for size, n in zip(self._sizes, (batches, lines, lines), strict=True)]

    @property
    def checked_entries(self) -> int:
        return int(self._finite.size)

    @property
    def is_sample(self) -> bool:
        return self.checked_entries < math.prod(self._sizes)

    def _checked(self, c: Floats) -> Floats:
        if c.shape != self._shape:
            raise ValueError(f"The result has shape {c.shape}, and the product has shape {self._shape}.")
        return c.reshape(self._sizes)[np.ix_(self._batches, self.rows, self.columns)]

    def compare(self, c: Any) -> "Comparison":
        return self.compare_checked(*map(self._checked, _words(c)))

    @np.errstate(all="ignore")
    def misrounded(self, c: ArrayLike) -> NDArray[np.bool_]:
        """For each checked entry, whether it differs from the nearest float, if only in a zero's sign."""
        found = self._checked(np.asarray(c))
        info, a, b = jnp.finfo(found.dtype), self._a, self._b
        sides = [(a, b)]
        if np.iscomplexobj(a):
            left = np.concatenate([a.real, a.imag], 2)
            sides = [(left, np.concatenate(pair, 1)) for pair in ((b.real, -b.imag), (b.imag, b.real))]
        wrong = np.zeros(found.shape, bool)
        for given, exact, pair in zip((found.real, found.imag), self._parts, sides, strict=False):
            expected = np.vectorize(functools.partial(_nearest, info=info), [float])(
                exact.integers, exact.exponents.astype(object)
            )
            if not self._finite.all():
                expected = np.where(self._finite, expected, _non_finite_sums(*pair))
            given, expected = given.astype(np.float64), expected.astype(info.dtype).astype(np.float64)
            wrong |= (given.view(np.int64) != expected.view(np.int64)) & ~(np.isnan(given) & np.isnan(expected))
        return wrong

    @np.errstate(all="ignore")
    def compare_checked(self, c: Floats, *lower: Floats) -> "Comparison":
        """For a result that holds only the checked entries, and for its `lower` words if it has them."""
        if not jnp.issubdtype(c.dtype, jnp.inexact):
            raise TypeError(f"The result must be of a floating-point type, not {c.dtype}.")
        info, c = jnp.finfo(c.dtype), c.reshape(self._finite.shape)
        c = c.astype(np.result_type(self._a, np.complex128 if np.iscomplexobj(c) else np.float64))
        is_finite = np.isfinite(c)
        values = np.where(is_finite, c, 0)
        exact = [*self._parts, _dyadic(np.zeros(c.shape))]
        parts = (values.real, values.imag) if np.iscomplexobj(c) else (values,)
        differences = [_dyadic(x).plus(y, -1) for x, y in zip(parts, exact, strict=False)]
        for word in lower:
            is_finite &= np.isfinite(word)
            own = np.where(is_finite, word, 0).astype(c.dtype)
            differences = [x.plus(_dyadic(y)) for x, y in zip(differences, (own.real, own.imag), strict=False)]
        log_errors = np.where(is_finite, _log_modulus(differences), np.inf)
        log_underflow = np.log2(self._inner * float(info.smallest_normal))
        return Comparison(
            np.where(self._finite, log_errors, np.where(is_finite, np.inf, -np.inf)),
            np.where(self._finite, self._log_values, -np.inf),
            self._log_units,
            log_underflow + math.log2(_VIOLATION),
            np.where(self._finite, ~is_finite, np.isnan(c)),
            self._is_wrong_non_finite(c),
            float(info.eps),
            float(info.max),
        )

    def _is_wrong_non_finite(self, c: Floats) -> Any:
        wrong = ~self._finite
        if not wrong.any() or np.iscomplexobj(c):
            return wrong & np.isfinite(c)
        expected = _non_finite_sums(self._a, self._b)
        return wrong & (c != expected) & ~(np.isnan(c) & np.isnan(expected))


@dataclass(frozen=True)
class Comparison:
    """One result beside the exact product. Each array is (batch, rows, columns), over the checked entries."""

    log_errors: Floats
    log_values: Floats
    log_units: dict[str, Floats]
    log_excused: float  # what underflow may cost
    overflowed: NDArray[np.bool_]  # non-finite, in a way that an overflow of the finite terms would explain
    wrong_non_finite: NDArray[np.bool_]
    eps: float
    largest: float

    @np.errstate(all="ignore")
    def relative_errors(self, unit: Unit = "entrywise") -> Floats:
        return _ratio(self.log_errors, self.log_units[unit])

    @np.errstate(all="ignore")
    def errors(self) -> Errors:
        """As measured, with nothing excused."""
        entrywise, normwise = (float(self.relative_errors(unit).max(initial=0)) for unit in ("entrywise", "normwise"))
        frobenius = _ratio(_log_norm(self.log_errors), _log_norm(self.log_values)).item()
        return Errors(entrywise, normwise, frobenius, entrywise / self.eps)

    @np.errstate(all="ignore")
    def over_bound(self, bound: float, unit: Unit = "entrywise") -> Floats:
        """Each entry's error over `bound`, less what the promise excuses at the ends of the range."""
        log_allowed = np.log2(bound) + self.log_units[unit]
        log_excess = self.log_errors + np.log2(np.maximum(1 - _ratio(self.log_excused, self.log_errors), 0))
        may_overflow = np.logaddexp2(self.log_units["entrywise"], log_allowed) >= np.log2(self.largest) - 1e-12
        ratios = np.where(self.wrong_non_finite & (unit == "entrywise"), np.inf, _ratio(log_excess, log_allowed))
        return np.where(self.overflowed & may_overflow, 0, ratios)

    def ignoring_non_finite(self) -> "Comparison":
        """Without asking which of Inf, -Inf and NaN an entry with such terms is."""
        return replace(self, wrong_non_finite=np.zeros_like(self.wrong_non_finite))

    def unexcused(self, unit: Unit = "entrywise") -> float:
        """The largest error in `unit` that the ends of the range do not account for."""
        return float(self.ignoring_non_finite().over_bound(1, unit).max(initial=0))

    def violates(self, bound: float, unit: Unit = "entrywise") -> bool:
        return is_violation(self.over_bound(bound, unit).max(initial=0))


def is_violation(error_over_bound: float) -> bool:
    return not error_over_bound <= _VIOLATION
