"""The direct way, for shapes at which packing cannot pay: each term is made where it is summed, and no plane is stored.

Under the entrywise bound the terms are float64 products, summed in an order that the shape fixes. Narrower floats have
exact products. Those of 64-bit types are rounded, and then cut to multiples of the smallest normal number. Either way
fusing a product with its addition changes nothing, and no sum is subnormal, so devices agree.

Making subnormal operands count would take a CPU up to twice the time. So it first runs a *quick* version, which has the
same bits unless an operand holds a tiny value. Only then does the full version run.

Under the normwise bound the terms are products of the integers that INT8 would multiply, so the bits are INT8's.
An engine sums those, as it does the digits of the exact way.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import cast_exactly, holds_tiny, joined, narrow, raised, real_parts, terms_by_part, to_holder
from .._engines.backends.interface import Backend, fusion_barrier, without_inner_jit
from .._engines.problem import Problem
from .._options import Options
from .explanation import Explanation
from .fallback.trees import Compensated, pairwise, tree_error
from .packing import Packing
from .way import Outcome, Product, Way

# The leaves of a tree. Far apart in memory they often share a set of a CPU's first cache, which has about 8 ways.
_WIDTH = 8
_WIDEST = 32

# The most multiply-adds per value of a, b and c. docs/performance.md has the gain at these limits.
_FLOAT_REUSE = 5  # from about 8 on, storing the partial sums takes a CPU as long as INT8 does
_FLOAT_REUSE_IN_ONE_TREE = 16  # it stores none, but most GPUs are slow at float64
_INTEGER_REUSE = 1.5  # a value is rounded anew for each use, so with two rows a prepared operand's INT8 is quicker
_DIGIT_REUSE = 5

_VECTOR = 4  # trees that a CPU sums side by side
_USES_TO_STORE = 64
_FEWEST_QUICK_TERMS = 1 << 14  # with fewer, a second version is not worth its compilation
_SHORTEST_BLOCK = 128  # of k. A tree stays within its block, and so on one device if K is sharded


THIN_SHAPE_REASON = "Packing cannot pay at this shape, so {}. To run it on INT8, name a scheme."


@dataclass(frozen=True)
class DirectWay(Way):
    """The sums of floats, whose bound is entrywise."""

    starts_quick: bool = False
    hands_over: bool = True  # or else, where the quick version does not serve, the caller replaces its result

    has_fixed_order: ClassVar[bool] = True

    def run(self, a: Array, b: Array, packing: Packing | None, allowed: Array) -> Product:
        problem = self.problem
        full, quick = (functools.partial(_in_floats, problem, a, b, is_quick=x) for x in (False, True))
        if not self.starts_quick:
            return full(), self._outcome()
        # An operand that is small beside the terms is searched apart. The trees search any other, and give NaN.
        stored = [x for x, uses in ((a, problem.columns), (b, problem.rows)) if uses >= _USES_TO_STORE]
        doubts = [holds_tiny([x], _least(problem)).any() for x in stored]
        if len(stored) < 2:
            quick = functools.partial(jnp.asarray, quick())
            doubts.append(jnp.isnan(quick()).any())
        serves = ~functools.reduce(lax.bitwise_or, doubts)
        result = lax.cond(serves, quick, full) if self.hands_over else quick()
        return result, self._outcome(is_usual=serves)

    def halves(self) -> tuple[Way, Way] | None:
        return (replace(self, hands_over=False), replace(self, starts_quick=False)) if self.starts_quick else None

    def explain(self, outcome: Outcome, options: Options) -> Explanation:
        bound, reason = direct_error(self.problem), THIN_SHAPE_REASON.format("float64 products were summed in trees")
        fields = {"way": "direct", "int8_share": 0.0, "bound": "entrywise"}
        return self._explanation(outcome, options, error_bound=bound, reason=reason, **fields)


def direct_way(problem: Problem, backend: Backend) -> DirectWay:
    is_one_cpu = backend.platform == "cpu" and backend.devices == 1  # elsewhere the branch would wait for the host
    return DirectWay(problem, backend, is_one_cpu and problem.entries * problem.inner >= _FEWEST_QUICK_TERMS)


def suits_floats(problem: Problem, tol: float) -> bool:
    limit = _FLOAT_REUSE_IN_ONE_TREE if problem.inner <= _WIDEST else _FLOAT_REUSE
    return problem.reuse <= limit and direct_error(problem) <= tol


def suits_digits(problem: Problem) -> bool:
    return problem.reuse <= _DIGIT_REUSE


def suits_integers(problem: Problem) -> bool:
    return problem.reuse <= _INTEGER_REUSE


def direct_error(problem: Problem) -> float:
    """The error of the sums of floats after the final rounding, over `|a| |b|`."""
    width = _first_width(problem) if _is_64_bit(problem) else 2**48  # narrower types are one tree, well under this
    return float(problem.with_rounding(tree_error(width, problem.parts)))


@without_inner_jit
def _in_floats(problem: Problem, a: Array, b: Array, *, is_quick: bool) -> Array:
    is_64_bit, width = _is_64_bit(problem), _first_width(problem)
    multiply: Any = jnp.multiply if not is_64_bit else _rounded_product if is_quick else _cut_product
    blocks = math.gcd(problem.inner, 1 << (problem.inner // (2 * _SHORTEST_BLOCK)).bit_length())

    def widened(values: Array) -> list[Any]:
        if is_quick:
            return [to_holder(x).astype(jnp.float64) for x in real_parts(values)]
        return [raised(x) if is_64_bit else cast_exactly(x, jnp.float64) for x in real_parts(values)]

    def leaves(values: Array, uses: int) -> Iterable[Sequence[Array]]:
        """Each as its parts. Only an operand that is small beside the terms is worth storing in float64."""
        if uses < _USES_TO_STORE:
            return _dealt(values, blocks, width, widened)
        stored, structure = jax.tree.flatten(fusion_barrier(widened(values)))
        dealt = zip(*(_dealt(x, blocks, width) for x in stored), strict=True)
        return [jax.tree.unflatten(structure, leaf) for leaf in dealt]

    sides = (a[:, :, :, None], problem.columns), (b[:, None], problem.rows)
    terms = [terms_by_part(multiply, x, y) for x, y in zip(*itertools.starmap(leaves, sides), strict=True)]
    trees = [pairwise(lax.add, part) for part in zip(*terms, strict=True)]
    for values in (x for x, uses in sides if is_quick and uses < _USES_TO_STORE):
        trees[0] = jnp.where(holds_tiny(_dealt(values, blocks, width, to_holder), _least(problem)), jnp.nan, trees[0])
    totals = [_total(x, is_64_bit) for x in trees]
    totals = [narrow(x, problem.working_real_type) for x in totals]
    # Devices differ in the bits of a NaN, and compilers in the sign of a sum of zeros.
    return narrow(joined([jnp.where(x == 0, 0, jnp.where(x != x, jnp.nan, x)) for x in totals]), problem.result_type)


def _is_64_bit(problem: Problem) -> bool:
    return problem.working_real_type.itemsize == 8


def _first_width(problem: Problem) -> int:
    """Beside values of 16 bits or fewer, the sums of narrow trees would pass the memory limit."""
    is_widest = problem.columns == 1 or problem.inner <= _WIDEST or problem.operand_type.itemsize < 4
    return _WIDEST if is_widest else _WIDTH


def _least(problem: Problem) -> int:
    """The exponent under which a value is tiny. The product of two other float64 values needs no cut."""
    return -484 if _is_64_bit(problem) else -126


def _rounded_product(x: Array, y: Array) -> Array:
    """Only some devices round up to the smallest normal number, so that goes. No compiler can fuse across this."""
    product = x * y
    return jnp.where(lax.abs(product) <= 2.0**-1022, 0, product)


def _cut_product(x: Sequence[Array], y: Sequence[Array]) -> Array:
    """Of two `raised` values. It is cut toward zero, so by less than the smallest normal number."""
    bits = lax.bitcast_convert_type(_rounded_product(x[0] * y[0], x[1] * y[1]), jnp.int64)
    dropped = jnp.maximum(53 - ((bits >> 52) & 2047).astype(jnp.int32), 0).astype(jnp.int64)
    return lax.bitcast_convert_type(bits & (-1 << dropped), jnp.float64)


def _dealt(x: Array, blocks: int, width: int, convert: Callable[[Array], Any] = lambda x: x) -> list[Any]:
    """The axes between rows and columns, as the leaves of as few trees as will do, with none across two `blocks`.

    Each leaf is (batch, rows, blocks, lanes, columns), and is converted before it gets zeros, which a type may lack.
    """
    x = x.reshape(*x.shape[:2], blocks, -1, x.shape[-1])
    length = x.shape[3]
    lanes = math.ceil(length / width)
    if width == _WIDEST and lanes > _VECTOR // 2:
        lanes += -lanes % _VECTOR
    # The last leaf is moved back to fit, less what it then shares with its neighbour. A CPU is slow to pad.
    starts = [*range(0, length - lanes, lanes), length - lanes]
    *leaves, last = (convert(x[:, :, :, start : start + lanes]) for start in starts)
    is_new = np.arange(lanes)[:, None] >= -length % lanes
    return [*leaves, last if is_new.all() else jax.tree.map(lambda x: jnp.where(is_new, x, 0), last)]


def _total(trees: Array, is_compensated: bool) -> Array:
    """The sum of the first trees, as (batch, rows, columns). Only the last tree spans the shards of K."""
    sums: Any = Compensated(trees, jnp.zeros_like(trees)) if is_compensated else trees
    add: Any = Compensated.plus if is_compensated else lax.add
    for blocks in (min(trees.shape[2], _WIDTH), 1):
        while math.prod(jax.tree.leaves(sums)[0].shape[2:4]) > blocks:
            (first, *others), structure = jax.tree.flatten(sums)
            # Stored before its axes merge, or a CPU would find each leaf's place by a division.
            dealt = zip(*(_dealt(x, blocks, _WIDTH) for x in (fusion_barrier(first), *others)), strict=True)
            sums = pairwise(add, [jax.tree.unflatten(structure, x) for x in dealt])
    total: Array = sums.value if is_compensated else sums
    return total[:, :, 0, 0]
