"""What the kernel back ends share: each stage as a job for a kernel."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ...pallas_kernels.cards import H100, Card
from ...pallas_kernels.jobs import Arguments, MeasureJob, PackJob, ProductJob, RebuildJob, Rounds
from ...pallas_kernels.layout import MIN_LINES, Tiled
from ...pallas_kernels.tiles import ACCUMULATOR_REGISTERS, RESERVED_BYTES, PackTiles, Tiles, triton_tiles
from ..operand import Inputs, Operand, Side, inner_axis
from .interface import Moduli, Recipe, Scratch, Sums, Terms
from .xla import XlaBackend


@dataclasses.dataclass(frozen=True)
class KernelBackend(XlaBackend, abc.ABC):
    card: Card = H100
    pack_tiles: PackTiles = dataclasses.field(default_factory=PackTiles)
    tuned_tiles: tuple[tuple[int, Tiles], ...] = ()  # by the number of accumulators; other numbers get the default

    min_lines: ClassVar[int] = MIN_LINES
    largest_cluster: ClassVar[int] = 1
    has_cache_policy: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return type(self).__name__.removesuffix("Backend").lower()

    @property
    def interpret(self) -> bool:
        return self.platform == "cpu"

    @staticmethod
    @abc.abstractmethod
    def obstacle(card: Card | None) -> str | None: ...

    @abc.abstractmethod
    def run_measure(self, job: MeasureJob) -> Sequence[Array]: ...

    @abc.abstractmethod
    def run_pack(self, job: PackJob) -> Tiled: ...

    @abc.abstractmethod
    def run_product(self, job: ProductJob) -> Sequence[Array]: ...

    @abc.abstractmethod
    def run_rebuild(self, job: RebuildJob) -> Array: ...

    def default_tiles(self, sums: int) -> Tiles:
        return triton_tiles(self.card, sums)

    def allows(self, tiles: Tiles, sums: int) -> bool:
        """Whether `tiles` are worth compiling: the accumulators must leave a thread some registers."""
        return (
            tiles.cluster <= self.largest_cluster
            and sums * tiles.rows * tiles.columns <= ACCUMULATOR_REGISTERS * 32 * tiles.warps
        )

    def tiles(self, sums: int) -> Tiles:
        return dict(self.tuned_tiles).get(sums) or self.default_tiles(sums)

    def fitted_tiles(self, job: ProductJob) -> Tiles:
        spare_stages = int(self.card.has_tensor_memory)  # Triton keeps part of one more there
        return job.fitted(self.tiles(len(job.groups)), self.card.shared_bytes - RESERVED_BYTES, spare_stages)

    def load(self, values: Array, side: Side, offsets: Array | None = None) -> Operand:
        return Operand((values,), side, offsets)  # the kernels read either layout

    def can_measure(self, values: Array) -> bool:
        """No kernel reads complex values, and XLA needs no copy to part them."""
        return not jnp.iscomplexobj(values)

    def measure(self, operand: Inputs, terms: Callable[..., Terms]) -> dict[str, Array]:
        if not self.can_measure(operand.first):
            return super().measure(operand, terms)
        arguments, terms = _arguments(operand), _in_kernel_order(operand, terms)
        names = jax.eval_shape(terms, *arguments.scalars)

        def flat_terms(*arguments: Array) -> list[Array]:
            return jax.tree.leaves(terms(*arguments))

        found = self.run_measure(MeasureJob(arguments, flat_terms, inner_axis(operand.side) - 1, len(names.maxima)))
        maxima, sums = jax.tree.unflatten(jax.tree.structure(names), found)
        return {**maxima, **sums}

    def pack(self, recipe: Recipe, operand: Inputs, *, keep: bool = False) -> Inputs:
        if operand.planes is not None:
            return operand
        encode, moduli, rounds = _in_kernel_order(operand, recipe.encoder(operand.side)), recipe.moduli, None
        if moduli is not None and isinstance(moduli.active, int):
            encode = functools.partial(_for_each_row, encode, moduli.table.tolist())
        elif moduli is not None:
            rounds = _rounds(moduli)
        job = PackJob(_arguments(operand), encode, operand.side == "right", self.min_lines, rounds)
        return operand.replace(planes=self.run_pack(job))

    def multiply(self, recipe: Recipe, left: Inputs, right: Inputs) -> Sums:
        planes = _tiled(left), _tiled(right)
        if (moduli := recipe.moduli) is None:
            return list(self.run_product(ProductJob(*planes, recipe.groups, lambda *sums: sums)))
        job = ProductJob(*planes, recipe.groups, lambda *x: [moduli.reduce(*x)], rounds=_rounds(moduli))
        [reduced] = self.run_product(job)
        return reduced.reshape(len(moduli.table), -1, *reduced.shape[1:])

    def rebuild(self, recipe: Recipe, sums: Sums, left: Inputs, right: Inputs) -> Array:
        arguments = Arguments(jnp.asarray(sums), left.per_line, right.per_line, recipe.weights)
        return self.run_rebuild(RebuildJob(arguments, functools.partial(_finish, recipe.rebuild, len(sums))))

    def multiply_and_rebuild(self, recipe: Recipe, left: Inputs, right: Inputs) -> Array:
        if recipe.moduli is not None:  # their sums finish at different times
            return super().multiply_and_rebuild(recipe, left, right)
        finish = functools.partial(_finish, recipe.rebuild, len(recipe.groups))
        job = ProductJob(_tiled(left), _tiled(right), recipe.groups, finish, _padded(left), _padded(right))
        return self.run_product(job)[0]

    def scratch(self, recipe: Recipe, *, fused: bool) -> Scratch:
        sums = len(recipe.moduli.table) if recipe.moduli else 0 if fused else 4 * len(recipe.groups)
        return Scratch(recipe.planes("left"), recipe.planes("right"), sums)


def _arguments(operand: Inputs) -> Arguments:
    offsets = () if operand.offsets is None else (operand.offsets,)
    data = (operand.per_line, offsets) if operand.side == "left" else (offsets, operand.per_line)
    # Bfloat16 holds every 8-bit float, and so those many types need no kernels of their own.
    arrays = [x.astype(jnp.bfloat16) if x.dtype.name.startswith("float8") else x for x in operand.arrays]
    return Arguments(jnp.stack(arrays), *data)


def _in_kernel_order(operand: Inputs, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, taking `_arguments(operand)` in place of `operand.arguments`."""
    has_offsets, position = operand.offsets is not None, len(operand.per_line) if operand.side == "left" else 0

    def reordered(*arguments: Array) -> Any:
        words, others = arguments[: len(operand.arrays)], list(arguments[len(operand.arrays) :])
        offsets = others.pop(position) if has_offsets else np.int32(0)
        return function(*words, offsets, *others)

    return reordered


def _for_each_row(encode: Callable[..., Sequence[Array]], table: list[list[int]], *arguments: Array) -> list[Array]:
    """Encode with every row of the table in one go, so that the compiler knows the constants."""
    return [plane for row in table for plane in encode(*arguments, *row)]


def _finish(rebuild: Callable[..., Array], sums: int, *arguments: Array) -> list[Array]:
    return [rebuild(arguments[:sums], *arguments[sums:])]


def _rounds(moduli: Moduli) -> Rounds:
    # A kernel does not check its addresses, so the count must not pass the table.
    count = jnp.minimum(jnp.asarray(moduli.active, jnp.int32), len(moduli.table))
    return Rounds(jnp.asarray(moduli.table, jnp.int32), count.reshape(1))


def _tiled(operand: Inputs) -> Tiled:
    assert operand.planes is not None
    planes: Tiled = operand.planes
    return planes


def _padded(operand: Inputs) -> list[Array]:
    return [jnp.pad(x, ((0, 0), (0, _tiled(operand).padded_lines - x.shape[1]))) for x in operand.per_line]
