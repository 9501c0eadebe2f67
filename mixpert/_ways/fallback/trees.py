"""Float64 sums of products in trees, whose error grows with a tree's depth and not with the number of terms.

A tree of 2**d rounded products is off by `(d + 1) u` of their magnitudes. Above the trees, each addition keeps its own
rounding error for the end, so the rest of the sum costs one more u. docs/bounds.md has the details.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax.numpy as jnp
from jax import Array, lax

from ..._arithmetic.floats import joined, real_parts, terms_by_part
from ..._arithmetic.words import two_sum
from ..._engines.backends.interface import fusion_barrier, without_inner_jit
from .subnormals import in_round, over_rounds

_Node = TypeVar("_Node")

_FALLBACK_WIDTH = 32
_STRIP = 128  # columns, so that a tree's part of `b` stays in a CPU's first cache while the rows go by


class Compensated(NamedTuple):
    """A sum as floats rounded it, and what that lost."""

    rounded: Array
    lost: Array

    def plus(self, other: "Compensated") -> "Compensated":
        rounded, lost = two_sum(self.rounded, other.rounded)
        return Compensated(rounded, lost + (self.lost + other.lost))

    @property
    def value(self) -> Array:
        return jnp.where(lax.is_finite(self.rounded), self.rounded + self.lost, self.rounded)


def pairwise(add: Callable[[_Node, _Node], _Node], nodes: Sequence[_Node]) -> _Node:
    half = len(nodes) // 2
    return nodes[0] if half == 0 else add(pairwise(add, nodes[:half]), pairwise(add, nodes[half:]))


def tree_error(width: int, parts: int) -> float:
    """The error over `|a| |b|`, before the last rounding. The u / 8 covers the terms in u**2, to K = 2**30."""
    return math.sqrt(parts) * (math.log2(width) + parts + 1 / 8) * 2.0**-53


def fallback_error(parts: int) -> float:
    return tree_error(_FALLBACK_WIDTH, parts)


def fallback_product(a: Array, b: Array, has_subnormals: Array | bool = False, *, is_sharded: bool = False) -> Array:
    """Sum one tree after another. The compiler may fuse a product with its addition, which only helps."""
    (batch, rows, inner), columns = a.shape, b.shape[2]
    strips = 1 if is_sharded else math.ceil(columns / _STRIP)  # cutting would move columns between devices
    strip = math.ceil(columns / strips)

    def in_strips(part: Array) -> Array:
        """Stored flat, a strip is contiguous whatever layout XLA would like."""
        if is_sharded:
            return part[:, None]
        padded = jnp.pad(part, ((0, 0), (0, 0), (0, strips * strip - columns))).reshape(batch, -1, strips, strip)
        return fusion_barrier(lax.collapse(padded.swapaxes(1, 2), 2)).reshape(batch, strips, -1, strip)

    @without_inner_jit
    def add_tree(round_: Array, sums: list[Compensated], start: Array | int, width: int) -> list[Compensated]:
        left = lax.dynamic_slice_in_dim(a, start, width, 2, allow_negative_indices=False)
        right = lax.dynamic_slice_in_dim(b, start, width, 1, allow_negative_indices=False)
        left, right = in_round(round_, left, "left"), in_round(round_, right, "right")
        xs, ys = fusion_barrier(real_parts(left[:, None])), list(map(in_strips, real_parts(right)))
        leaves = (([x[..., k : k + 1] for x in xs], [y[:, :, k : k + 1] for y in ys]) for k in range(width))
        terms = [terms_by_part(jnp.multiply, x, y) for x, y in leaves]
        # Without the barrier, each tree would be computed twice.
        trees = fusion_barrier([pairwise(lax.add, part) for part in zip(*terms, strict=True)])
        return [total.plus(Compensated(tree, jnp.zeros(()))) for total, tree in zip(sums, trees, strict=True)]

    def add_round(round_: Array, sums: list[Compensated]) -> list[Compensated]:
        steps, rest = divmod(inner, _FALLBACK_WIDTH)
        if steps:
            sums = lax.fori_loop(0, steps, lambda i, x: add_tree(round_, x, i * _FALLBACK_WIDTH, _FALLBACK_WIDTH), sums)
        return add_tree(round_, sums, inner - rest, rest) if rest else sums

    zeros = jnp.zeros((batch, strips, rows, strip), jnp.float64)
    sums = over_rounds(add_round, [Compensated(zeros, zeros)] * len(real_parts(a)), has_subnormals)
    return joined([total.value for total in sums]).swapaxes(1, 2).reshape(batch, rows, -1)[:, :, :columns]
