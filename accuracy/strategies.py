"""Hypothesis strategies for operands that are hard to multiply accurately.

Each takes a shape `(*batch, m, k, n)` and a type, and draws NumPy arrays of shapes `(*batch, m, k)` and
`(*batch, k, n)`. Hypothesis chooses a few parameters and a seed, and NumPy fills in the values, so an example costs it
the same at any size. The pairs of a batch share the parameters.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax.typing import DTypeLike

from .reference import Floats

__all__ = [
    "cancellation",
    "exponent_spread",
    "long_inner",
    "operands",
    "opposed_magnitudes",
    "range_ends",
    "sparsity",
    "subnormals",
    "ties",
    "whole_range",
    "worst_digits",
]

Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = tuple[Floats, Floats]
Strategy: TypeAlias = Callable[[Shape, DTypeLike], st.SearchStrategy[Pair]]

LARGE_SHAPE = (66, 1024, 66)
"""Just large enough to be measured in steps and repaired line by line, as large matrices are."""

LONG_SHAPE = (2, 140_000, 2)
"""Past 131,071 terms, a sum of INT8 products can overflow an INT32."""


class _Draft:
    """Two operands in the making, in double precision. `lines` holds `a` and the transpose of `b`."""

    def __init__(self, draw: st.DrawFn, shape: Shape, dtype: DTypeLike) -> None:
        *batch, rows, self.inner, columns = shape
        self.draw, self.dtype, self.info = draw, np.dtype(dtype), jnp.finfo(dtype)
        self.batch = tuple(batch)
        self.shapes = (*batch, rows, self.inner), (*batch, columns, self.inner)
        self.rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
        self.lines: list[Floats] = []

    def pick(self, *choices: Any) -> Any:
        return self.draw(st.sampled_from(choices))

    def integer(self, lowest: int, highest: int) -> int:
        return self.draw(st.integers(lowest, highest))

    def fill(self, left: Callable[[Shape], Floats], right: Callable[[Shape], Floats]) -> None:
        self.lines = [left(self.shapes[0]), right(self.shapes[1])]
        if self.dtype.kind == "c":
            # With opposite imaginary parts, the errors of all four real products have one sign.
            units = self.pick((1j, -1j), (1j, 1j), (1j, 0), (2**-12 * 1j, 1j))
            for side, (values, unit) in enumerate(zip((left, right), units, strict=True)):
                self.lines[side] = self.lines[side] + unit * values(self.shapes[side])

    def powers(self, spread: int, shape: Shape) -> Floats:
        return np.exp2(self.rng.integers(-spread, spread + 1, shape))

    def finish(self) -> Pair:
        return self.lines[0].astype(self.dtype), np.ascontiguousarray(self.lines[1].mT).astype(self.dtype)


_Step: TypeAlias = Callable[[_Draft], None]


def _ordinary(draft: _Draft) -> None:
    rng = draft.rng
    kinds: dict[str, Callable[[Shape], Floats]] = {
        "normal": rng.standard_normal,
        "positive": rng.random,
        "one binade": lambda shape: rng.uniform(1, 2, shape),
        "integers": lambda shape: rng.integers(-3, 4, shape).astype(float),
        "heavy tails": lambda shape: (rng.random(shape) - 0.5) * np.exp(rng.standard_normal(shape)),
    }
    draft.fill(kinds[draft.pick(*kinds)], kinds[draft.pick(*kinds)])


def _aligned_digits(draft: _Draft) -> None:
    """A few random bits, then a tail that is the same in every value, so that all their errors add up."""

    def pattern() -> Callable[[Shape], Floats]:
        # A leading 1 and six more bits fill a signed byte.
        head_bits = draft.pick(6, 6, 6, 6, *range(8)) + 8 * draft.pick(0, 0, *range(draft.info.nmant // 8 + 2))
        # In units of the head's last bit: bytes of 127, bytes of -127, just under, at and just over a tie, all ones.
        tail = draft.pick(
            127 / 255, 127 / 255, 128 / 255, 0.5 - 2.0**-12, 0.5, 0.5 + 2.0**-12, 1 - 2.0**-12, 1 - 2.0**-60
        )
        lowest, highest = draft.pick((0, 0.97), (0, 0), (0, 1), (1, 1))
        # One value that dwarfs the others leaves them nothing but their tails.
        is_spiked = draft.pick(False, False, True)

        def values(shape: Shape) -> Floats:
            heads = np.round(draft.rng.uniform(lowest, highest, shape) * (2.0**head_bits - 1))
            x = np.minimum(1 + (heads + tail) * 2.0**-head_bits, 2 - float(draft.info.eps))
            if is_spiked:
                x[..., 1:] = tail * 2.0**-head_bits
            return x

        return values

    left = pattern()
    draft.fill(left, left if draft.pick(True, False) else pattern())
    if draft.pick(False, True):  # signs that cancel in each term
        signs = draft.rng.choice([-1.0, 1.0], (*draft.batch, 1, draft.inner))
        draft.lines = [x * signs for x in draft.lines]


def _level_lines(draft: _Draft) -> None:
    """One value in each line, so that its rounding errors are all alike."""

    def values(shape: Shape) -> Floats:
        return draft.rng.uniform(1, 2, (*shape[:-1], 1)) * np.ones(shape)

    draft.fill(values, values)


def _opposed(draft: _Draft) -> None:
    """Each side's sizes fall in a straight line as the other's rise, which is Cauchy-Schwarz's case of equality."""
    depth, share = draft.pick(1, 2, 3, 4, 5, 6, 8, 12, 30), draft.pick(0.5, 0.5, 0.3, 0.1, 0.02)
    heights = draft.rng.random((*draft.batch, 1, draft.inner))
    if draft.pick(True, True, False):
        heights = 1.0 * (heights < share)
    for side, x in enumerate(draft.lines):
        lowest = np.exp2(-draft.rng.integers(draft.pick(0, depth), depth + 1, (*x.shape[:-1], 1)))
        draft.lines[side] = x * (lowest + (1 - lowest) * (1 - heights if side else heights))


def _spread(draft: _Draft) -> None:
    a, b = draft.lines
    widest = (draft.info.maxexp - 4) // 2
    spread = draft.integer(1, min(widest, draft.pick(3, 12, widest)))
    match draft.pick("inner", "lines", "values", "one side", "outliers", "rotated"):
        case "inner":
            scales = draft.powers(spread, (*draft.batch, 1, draft.inner))
            draft.lines = [a * scales, b / scales]
        case "lines":
            draft.lines = [x * draft.powers(spread, (*x.shape[:-1], 1)) for x in (a, b)]
        case "values":
            draft.lines = [x * draft.powers(spread, x.shape) for x in (a, b)]
        case "one side":
            draft.lines = [a * draft.powers(spread, a.shape), b]
        case "outliers":
            draft.lines = [np.where(draft.rng.random(x.shape) * draft.inner < 1, x * 2.0**spread, x) for x in (a, b)]
        case "rotated":  # Demmel's: no one scaling of the inner dimension evens out every line
            exponents = np.round(np.linspace(spread, -spread, draft.inner))
            draft.lines = [
                x * np.exp2(sign * exponents[np.add.outer(*map(np.arange, x.shape[-2:])) % draft.inner])
                for x, sign in ((a, 1), (b, -1))
            ]


def _sparse(draft: _Draft) -> None:
    density = draft.pick(0.9, 0.5, 0.2, 0.05)
    pattern = draft.pick("random", "features", "lines", "triangular", "blocks", "disjoint")
    # What is left out is zero, or so small that it rounds to zero beside the rest.
    rest = draft.pick(0, 0, 1) * 2.0 ** -draft.integer(4, min(draft.info.nmant + 24, draft.info.maxexp // 2))
    inner = np.arange(draft.inner)
    for side, x in enumerate(draft.lines):
        line, count = np.arange(x.shape[-2])[:, None], x.shape[-2]
        match pattern:
            case "random":
                kept = draft.rng.random(x.shape) < density
            case "features":
                kept = draft.rng.random((*draft.batch, 1, draft.inner)) < density
            case "lines":
                kept = draft.rng.random((*x.shape[:-1], 1)) < max(density, 0.5)
            case "triangular":
                kept = inner * count <= line * draft.inner
            case "blocks":
                kept = inner * count // draft.inner == line
            case _:
                kept = (inner % 2 == side) | (inner == 0) & (density > 0.3)
        draft.lines[side] = np.where(kept, x, x * rest)


def _cancelling(draft: _Draft) -> None:
    """The second half of each sum undoes the first, but for a relative `2**-bits`."""
    a, b = draft.lines
    half, bits = draft.inner // 2, draft.integer(1, draft.info.nmant + 4)
    noise = 1 + 2.0**-bits * draft.rng.standard_normal(a[..., :half].shape)
    a[..., half : 2 * half], b[..., half : 2 * half] = a[..., :half] * noise, -b[..., :half]
    if draft.pick(False, True):
        order = draft.rng.permutation(draft.inner)
        draft.lines = [a[..., order], b[..., order]]


def _at_the_ends(draft: _Draft) -> None:
    low, high = int(draft.info.minexp), int(draft.info.maxexp)
    # The binades of each operand's largest value: far apart, or with a product near overflow or underflow.
    tops = draft.pick((high, low + 8), (high // 2, high // 2), (low // 2, low // 2), (low + 8, high), (high, 0), (0, 0))
    for side, (x, top) in enumerate(zip(draft.lines, tops, strict=True)):
        _, largest = np.frexp(np.maximum(np.abs(x.real), np.abs(x.imag)).max(initial=0))
        shift = top - draft.integer(0, 12) - int(largest)
        draft.lines[side] = x * 2.0 ** (shift // 3) * 2.0 ** (shift // 3) * 2.0 ** (shift - 2 * (shift // 3))
    special = draft.pick(None, None, None, draft.info.max, draft.info.smallest_normal, np.inf, np.nan)
    if special is not None:
        for x in draft.lines:
            chosen = draft.rng.random(x.shape) * draft.inner * x.shape[-2] < 0.5
            x[chosen] = float(special) * draft.rng.choice([-1.0, 1.0], chosen.sum())


def _sunk(draft: _Draft) -> None:
    """Some of one operand sinks under the normal numbers, and the other rises, so that those terms still count."""
    rng, info, side = draft.rng, draft.info, draft.pick(0, 1)
    x, y = (z / np.abs(z).max(initial=1e-300) for z in draft.lines[:: 1 - 2 * side])
    depth, share = draft.integer(-2, info.nmant), draft.pick(1, 0.5, 0.05)
    is_sunk = rng.random(draft.pick(x.shape, (*x.shape[:-1], 1), x.shape[-1:])) < share
    others = 2.0 ** draft.pick(info.minexp + 3, info.minexp + info.nmant, -2)
    x = x * np.where(is_sunk, 2.0 ** (info.minexp - depth), others)
    y = y * 2.0 ** (info.maxexp - draft.integer(2, info.maxexp // 2))
    if is_sunk.ndim == 1 and others > 0.1:  # features in different units, which balancing evens out
        y = y * np.where(is_sunk, 1, 2.0 ** (info.minexp - depth))
    draft.lines = [x, y][:: 1 - 2 * side]


def _near_ties(draft: _Draft) -> None:
    """Each sum is a float, plus half of its last place, plus nothing or far less; other terms cancel in pairs."""
    rng, info, (a, b) = draft.rng, draft.info, draft.lines
    half = max(draft.inner - 3, 0) // 2
    a[..., half : 2 * half], b[..., half : 2 * half], a[..., 2 * half :] = a[..., :half], -b[..., :half], 0
    lines, lowest = a.shape[:-1], int(info.minexp) - info.nmant
    # Just under a power of two, a tie rounds into the next binade, or to Inf.
    head = np.where(
        rng.random(lines) < 0.2, 2 - float(info.eps), rng.uniform(1, 2, lines).astype(info.dtype).astype(float)
    )
    depth = rng.integers(info.nmant + 2, max(-lowest, info.nmant + 2) + 1, lines)
    depth = np.minimum(depth, draft.pick(info.nmant + 4, 4 * info.nmant, -lowest))
    terms = (
        head,
        rng.choice([-0.5, 0.5], lines) * float(info.eps),
        rng.choice([-1, 0, 1], lines) * np.exp2(-1.0 * depth),
    )
    # The other side moves the sum to anywhere in the range, or by a few binades.
    low, high = draft.pick((-2, 2), (-2, 2), (lowest, int(info.minexp) + 2), (info.maxexp - 2, info.maxexp - 1))
    factor = rng.choice([-1, 1], b.shape[:-1]) * np.exp2(1.0 * rng.integers(low, high + 1, b.shape[:-1]))
    for index, term in zip(range(draft.inner - 1, -1, -1), terms, strict=False):
        a[..., index], b[..., index] = term * (1 + 1j if draft.dtype.kind == "c" else 1), factor
    order = rng.permutation(draft.inner)
    draft.lines = [a[..., order], b[..., order]]


def _anywhere(draft: _Draft) -> None:
    """Each value gets an exponent of its own, from all of the range or from its bottom."""
    lowest, highest = int(draft.info.minexp) - draft.info.nmant, int(draft.info.maxexp) - 4
    bottom, middle = (lowest, int(draft.info.minexp) + 2), (lowest // 2 - 2, int(draft.info.minexp) // 2 + 2)
    whole, lower_half = (lowest, highest), (lowest, highest // 2)
    ranges = draft.pick((whole, whole), (lower_half, lower_half), (whole, bottom), (bottom, (-4, 4)), (middle, middle))
    order = draft.pick(1, -1)
    for side, (x, (low, high)) in enumerate(zip(draft.lines, ranges[::order], strict=True)):
        draft.lines[side] = x * np.exp2(1.0 * draft.rng.integers(low, high + 1, x.shape))


def _cancelling_exactly(draft: _Draft) -> None:
    """All but the last term or two cancel in pairs."""
    a, b = draft.lines
    half = (draft.inner - 1) // 2
    a[..., half : 2 * half], b[..., half : 2 * half] = a[..., :half], -b[..., :half]


def _built(shape: Shape, dtype: DTypeLike, *stages: Sequence[_Step | None]) -> st.SearchStrategy[Pair]:
    """One step from each stage, in order."""

    @st.composite
    def pairs(draw: st.DrawFn) -> Pair:
        draft = _Draft(draw, shape, dtype)
        with np.errstate(all="ignore"):
            for stage in stages:
                if (step := draft.pick(*stage)) is not None:
                    step(draft)
            return draft.finish()

    return pairs()


_VALUES = (_ordinary, _aligned_digits)


def worst_digits(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Values whose low digits are as large as they can be and whose rounding errors all have one sign."""
    return _built(shape, dtype, [_aligned_digits])


def exponent_spread(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Powers of two along the inner dimension, by line, by value, on outliers, or rotated from line to line."""
    return _built(shape, dtype, _VALUES, [_spread])


def sparsity(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Zeros or tiny values: at random, by feature, by line, in a triangle, in blocks, or on disjoint supports."""
    return _built(shape, dtype, _VALUES, [_sparse])


def cancellation(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Sums that are far smaller than their terms."""
    return _built(shape, dtype, _VALUES, [_cancelling])


def range_ends(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Operands and products near overflow and underflow, with Inf and NaN."""
    return _built(shape, dtype, _VALUES, [_at_the_ends])


def subnormals(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Subnormal values, scattered or in whole lines or features, against values so large that their terms count."""
    return _built(shape, dtype, _VALUES, [None, None, _sparse, _spread], [_sunk])


def long_inner(shape: Shape = LONG_SHAPE, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Long sums of large digits, which overflow an integer accumulator and wear down a float one."""
    return _built(shape, dtype, [_aligned_digits, _aligned_digits, _ordinary], [None, None, _spread])


def opposed_magnitudes(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """`a` large where `b` is small and the reverse, by up to 2**30. The angle bound is tight on these."""
    return _built(shape, dtype, [_level_lines, _level_lines, _aligned_digits, _ordinary], [_opposed])


def ties(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Sums at or just beside the middle between two floats, near 1 or at either end of the range."""
    return _built(shape, dtype, [_ordinary], [None, _spread, _anywhere], [_near_ties])


def whole_range(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Values from the least subnormal number to near overflow in one line, with terms that may cancel exactly."""
    return _built(shape, dtype, _VALUES, [None, _sparse], [_anywhere], [None, _cancelling_exactly])


def operands(shape: Shape, dtype: DTypeLike = np.float32) -> st.SearchStrategy[Pair]:
    """Combinations of worst digits, cancellation, sparsity, spread or opposed sizes, and the ends of the range."""
    layers = [None, None, _cancelling], [None, _sparse], [None, _spread, _opposed], [None, None, None, _at_the_ends]
    return _built(shape, dtype, _VALUES, *layers)
