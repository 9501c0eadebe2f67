"""Products and running sums down the columns of a batch of matrices, and their exact sums in the CPU engine.

Products and running sums follow a fixed binary tree (Brent and Kung, 1982), so they have the same bits on any device.
"""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax

from .._arithmetic.floats import joined, real_parts
from .._engines.cpu.backend import CpuBackend
from . import arithmetic
from . import complex as of_complex
from .lanes import Formula, Lane, Lanes, nearest_whole, where_each
from .playing import RowPairs, combine_rows, play
from .scaled import Scaled

_UNIT = 2.0**12  # of an exponent's upper part. Split in two, any product's exponent is exact in float32


def sums_in_engine(words: Sequence[Array], count: int, kernel: str) -> list[Array]:
    """Return the nearest words to each column's exact sum."""
    result = jax.ShapeDtypeStruct((len(words[0]), 1, words[0].shape[2]), words[0].dtype)
    return CpuBackend(kernel=kernel).call("sum", words, [result] * count, terms=len(words), words=count)


def _distances(rows: int) -> list[int]:
    return [1 << power for power in range((rows - 1).bit_length())]


def products(words: Sequence[Array], count: int, kernel: str | None) -> list[Array]:
    """Multiply down each column, with an extra word and separate exponents, so only the result can leave the range."""
    rows, parts = words[0].shape[1], 1 + jnp.iscomplexobj(words[0])
    enter, multiply, leave = _product_formulas(count, parts)
    sweeps = [RowPairs(distance + (rows - 1 - distance) % (2 * distance), distance) for distance in _distances(rows)]
    state = combine_rows(multiply, play(enter, words, kernel), sweeps, kernel)
    return play(leave, [x[:, -1:] for x in state], kernel, is_complex=parts == 2)


@functools.cache
def _product_formulas(count: int, parts: int) -> tuple[Formula, Formula, Formula]:
    """Return the formulas that convert words to a state, multiply two states, and convert a state back.

    A state is the upper part of the exponent, and then the lanes of each part.
    """

    def unpacked(lanes: Sequence[Lane]) -> list[Scaled]:
        return list(of_complex.of_lanes(list(lanes))) if parts == 2 else [Scaled.of_lanes(list(lanes))]

    def enter(*lanes: Lane) -> Lanes:
        own = (Scaled.of(list(lanes[part::parts]), count + 1).lanes() for part in range(parts))
        return [lanes[0].constant(0), *itertools.chain(*own)]

    def multiply(*lanes: Lane) -> Lanes:
        half = len(lanes) // 2
        x, y = unpacked(lanes[1:half]), unpacked(lanes[half + 1 :])
        found = of_complex.product((x[0], x[1]), (y[0], y[1])) if parts == 2 else [x[0] * y[0]]
        upper = nearest_whole((found[0].exponent + found[-1].exponent) * (0.5 / _UNIT))
        moved = (z.ldexp(upper * -_UNIT).lanes() for z in found)
        return [lanes[0] + lanes[half] + upper, *itertools.chain(*moved)]

    def leave(upper: Lane, *lanes: Lane) -> Lanes:
        found = (x.ldexp(upper * _UNIT).with_count(count).result() for x in unpacked(lanes))
        return [*itertools.chain(*zip(*found, strict=True))]

    return enter, multiply, leave


def running_sums(words: Sequence[Array], count: int, kernel: str | None) -> list[Array]:
    """Return the running sums down each column, found with an extra word.

    A sum inside the tree can overflow where no running sum does. The terms are then added again, scaled by 1/4.
    """
    rows = words[0].shape[1]
    rising = [RowPairs(2 * distance - 1, distance) for distance in _distances(rows)]
    falling = [RowPairs(3 * distance - 1, distance) for distance in reversed(_distances(rows))]
    sweeps = [sweep for sweep in rising + falling if sweep.first < rows]
    enter, add, leave = _sum_formulas(count)

    def of_part(part: Sequence[Array]) -> list[Array]:
        def attempt(sums: list[Array], exponent: Array) -> list[Array]:
            state = combine_rows(add, play(enter, [exponent, *part], kernel), sweeps, kernel)
            return play(leave, [exponent, *sums, *state], kernel)

        def step(sums: list[Array], exponent: Array) -> tuple[list[Array], None]:
            return lax.cond(jnp.isfinite(sums[0]).all(), lambda *_: sums, attempt, sums, exponent), None

        return lax.scan(step, [jnp.full_like(part[0], jnp.inf)] * count, jnp.array([0, 2], part[0].dtype))[0]

    return list(map(joined, zip(*map(of_part, zip(*map(real_parts, words), strict=True)), strict=True)))


@functools.cache
def _sum_formulas(count: int) -> tuple[Formula, Formula, Formula]:
    def enter(exponent: Lane, *words: Lane) -> Lanes:
        return arithmetic.ldexp(list(words), [-exponent], count + 1)

    def add(*lanes: Lane) -> Lanes:
        return arithmetic.add(list(lanes[: count + 1]), list(lanes[count + 1 :]), count + 1)

    def leave(exponent: Lane, *lanes: Lane) -> Lanes:
        return where_each(lanes[0].is_finite, lanes[:count], arithmetic.ldexp(list(lanes[count:]), [exponent], count))

    return enter, add, leave
