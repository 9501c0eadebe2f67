"""The back end for every device, and the reference for the others: each stage as XLA's own operations."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import DTypeLike

from ..operand import Inputs, Operand, Side, inner_axis
from .interface import Moduli, Recipe, Scratch, Sums, Terms, fusion_barrier, pick, without_inner_jit
from .reductions import Form, reduce


class Habits(NamedTuple):
    """What XLA compiles well on a platform."""

    k_major: bool = False  # the right operand's planes are stored transposed
    loops_over_moduli: bool = False
    reuses_kernels: bool = False  # equal ones compile once, so folding a constant into one costs more than it saves
    reductions: Form = Form()


_HABITS = {
    # Fresh memory is slow, so one plane at a time is quickest. A plain reduction stores its input, and one across
    # memory gets vector instructions only if it is short.
    "cpu": Habits(loops_over_moduli=True, reuses_kernels=True, reductions=Form(True, True, (8, 8))),
    # INT8 units want both operands K-major. Across memory only a plain reduction fuses, and whole columns fill too
    # little of the card.
    "cuda": Habits(k_major=True, reductions=Form(True, False, (256,))),
}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Planar:
    """Whole planes, apart or stacked on a leading axis. Each is shaped like its operand, or else `transposed`."""

    planes: Sequence[Array] | Array
    transposed: bool = field(metadata={"static": True})


@dataclass(frozen=True)
class XlaBackend:
    platform: str = "cpu"
    devices: int = 1

    @property
    def name(self) -> str:
        return "xla"

    @property
    def habits(self) -> Habits:
        habits = _HABITS.get(self.platform, Habits())
        # Only a plain reduction of a whole axis becomes an all-reduce.
        return habits if self.devices == 1 else habits._replace(reductions=Form())

    def load(self, values: Array, side: Side, offsets: Array | None = None) -> Operand:
        # Zero offsets let the usual and the careful way trace and compile the same passes.
        offsets = jnp.zeros((len(values), values.shape[inner_axis(side)]), jnp.int32) if offsets is None else offsets
        return Operand((self._stored(values.mT).mT if self._transposes(side) else values,), side, offsets)

    def measure(self, operand: Inputs, terms: Callable[..., Terms]) -> dict[str, Array]:
        read = fusion_barrier(self._as_read(operand)) if self.habits.reuses_kernels else self._as_read(operand)
        return self.reduce(terms, read.arguments, inner_axis(read.side))

    def compiled_pass(self, name: str, operand: Operand, fields: Sequence[DTypeLike], **settings: int) -> list[Array]:
        return []

    def pack(self, recipe: Recipe, operand: Inputs, *, keep: bool = False) -> Inputs:
        if operand.planes is not None or (self._loops(recipe) and not keep):
            return operand
        if recipe.moduli is None and self.platform == "cpu":
            operand = operand.with_arrays([self._row_major(x) for x in operand.arrays])
        encode = self._encoder(recipe, operand)
        planes: Sequence[Array] | Array
        if recipe.moduli is None:
            planes = encode([])
        elif self._loops(recipe):
            [planes] = jax.vmap(encode)(recipe.moduli.table)
        else:
            planes = [encode(row)[0] for row in recipe.moduli.table.tolist()]
        return operand.replace(planes=Planar(planes, self._transposes(operand.side)))

    def multiply(self, recipe: Recipe, left: Inputs, right: Inputs) -> Sums:
        if recipe.moduli is not None and self._loops(recipe):
            return self._multiply_in_a_loop(recipe, recipe.moduli, left, right)

        def product(i: int, j: int) -> Array:
            return _dot(left.planes.planes[i], right.planes.planes[j], right.planes.transposed)  # type: ignore[union-attr]

        if recipe.moduli is None:
            return [functools.reduce(operator.add, (product(*pair) for pair in group)) for group in recipe.groups]
        # The barriers make each INT32 sum shrink at once. Left to the rebuild, they would all be stored together.
        rows = enumerate(recipe.moduli.table.tolist())
        return [self._stored(recipe.moduli.reduce(product(i, i), *row)) for i, row in rows]

    def rebuild(self, recipe: Recipe, sums: Sums, left: Inputs, right: Inputs) -> Array:
        weights = () if recipe.weights is None else recipe.weights
        return without_inner_jit(recipe.rebuild)(list(sums), *left.spread_per_line, *right.spread_per_line, *weights)

    def multiply_and_rebuild(self, recipe: Recipe, left: Inputs, right: Inputs) -> Array:
        return self.rebuild(recipe, self.multiply(recipe, left, right), left, right)

    def scratch(self, recipe: Recipe, *, fused: bool) -> Scratch:
        left, right = recipe.planes("left"), recipe.planes("right")
        if recipe.moduli is None:
            return Scratch(left, right, 4 * sum(map(len, recipe.groups)))
        return Scratch(1, 1, left + 4) if self._loops(recipe) else Scratch(left, right, left + 4)

    def reduce(self, terms: Callable[..., Terms], arrays: Sequence[Array], axis: int) -> dict[str, Array]:
        return reduce(self.habits.reductions, without_inner_jit(terms), arrays, axis)

    def count_under(self, levels: Array, limits: Array) -> Array:
        arrays = fusion_barrier([levels, limits[:, :, None]])
        return self.reduce(lambda x, limit: Terms(sums={"count": jnp.int32(x < limit)}), arrays, 1)["count"]

    def _stored(self, x: Array) -> Array:
        """`fusion_barrier(x)`. Where XLA would move transposes between the stages, flattening also fixes the layout."""
        return fusion_barrier(self._row_major(x) if self.habits.k_major else x)

    def _row_major(self, x: Array) -> Array:
        """`x` stored row by row. Else XLA on a CPU folds a caller's transposition into a product in INT32."""
        return fusion_barrier(x.ravel()).reshape(x.shape) if self.devices == 1 else x

    def _as_read(self, operand: Inputs) -> Inputs:
        """The operand as one pass reads it. Transposed, a right operand reads like a left one."""
        transposes = self._transposes(operand.side)
        read = operand.with_arrays([self._stored(x.mT if transposes else x) for x in operand.arrays])
        return read.replace(side="left") if transposes else read

    def _loops(self, recipe: Recipe) -> bool:
        moduli = recipe.moduli
        return moduli is not None and (self.habits.loops_over_moduli or not isinstance(moduli.active, int))

    def _transposes(self, side: Side) -> bool:
        return self.habits.k_major and side == "right"

    def _encoder(self, recipe: Recipe, operand: Inputs) -> Callable[[Any], list[Array]]:
        """From a row of constants to planes."""
        encode, arguments = without_inner_jit(recipe.encoder(operand.side)), self._as_read(operand).arguments
        return lambda constants: list(encode(*arguments, *constants))

    def _multiply_in_a_loop(self, recipe: Recipe, moduli: Moduli, left: Inputs, right: Inputs) -> Array:
        """Each plane is packed when its product runs, so only one is stored."""
        transposed = self._transposes("right") if right.planes is None else right.planes.transposed

        same_each_time = (left.arrays, right.arrays), (left.per_line, right.per_line)

        def plane(operand: Inputs, index: Array, constants: list[Array]) -> Array:
            if operand.planes is None:
                return self._encoder(recipe, operand)(constants)[0]
            return pick(jnp.asarray(operand.planes.planes), index)

        def fill(index: Array, sums: Array) -> Array:
            # Tied to the row, the work that the planes have in common stays in the loop and is not stored.
            row, words, data = fusion_barrier((pick(moduli.table, index), *same_each_time))
            constants = list(row)
            a = plane(left.with_arrays(words[0]).replace(per_line=data[0]), index, constants)
            b = plane(right.with_arrays(words[1]).replace(per_line=data[1]), index, constants)
            reduced = without_inner_jit(moduli.reduce)(_dot(a, b, transposed), *constants)
            return jnp.asarray(lax.dynamic_update_index_in_dim(sums, reduced, index, 0, allow_negative_indices=False))

        shape = len(moduli.table), *left.first.shape[:2], right.first.shape[2]
        return jnp.asarray(lax.fori_loop(jnp.int32(0), jnp.int32(moduli.active), fill, jnp.zeros(shape, jnp.int8)))


def _dot(left: Array, right: Array, transposed: bool) -> Array:
    # The precision is explicit because a global default such as a bfloat16 preset would otherwise apply.
    numbers = ((2,), (2 if transposed else 1,)), ((0,), (0,))
    product: Array = lax.dot_general(left, right, numbers, lax.Precision.DEFAULT, jnp.int32)
    return product
