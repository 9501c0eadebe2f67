"""A kernel back end on a mesh: each device runs the kernels on its own part, and partial sums meet as integers."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import AbstractMesh, PartitionSpec

from ..operand import Inputs, Operand, Side
from .interface import Backend, Recipe, Sums, Terms
from .xla import XlaBackend

MeshAxes: TypeAlias = tuple[str, ...]


class Placement(NamedTuple):
    """The mesh axes over which each dimension of (batch, rows, inner) times (batch, inner, columns) is spread."""

    mesh: AbstractMesh
    batch: MeshAxes
    rows: MeshAxes
    inner: MeshAxes
    columns: MeshAxes

    def values(self, side: Side) -> PartitionSpec:
        return PartitionSpec(self.batch, *((self.rows, self.inner) if side == "left" else (self.inner, self.columns)))

    def lines(self, side: Side) -> PartitionSpec:
        return PartitionSpec(self.batch, self.rows if side == "left" else self.columns)

    def operand(self, operand: Inputs) -> Inputs:
        """The spec of each of its arrays."""
        values, offsets = self.values(operand.side), PartitionSpec(self.batch, self.inner)
        return operand.replace(arrays=values, offsets=offsets, per_line=self.lines(operand.side))

    @property
    def result(self) -> PartitionSpec:
        return PartitionSpec(self.batch, self.rows, self.columns)


@dataclass(frozen=True, kw_only=True)
class ShardedBackend(XlaBackend):
    local: Backend
    placement: Placement

    @property
    def name(self) -> str:
        return self.local.name

    def load(self, values: Array, side: Side, offsets: Array | None = None) -> Operand:
        return self.local.load(values, side, offsets)

    def measure(self, operand: Inputs, terms: Callable[..., Terms]) -> dict[str, Array]:
        if self.placement.inner:  # no device holds a whole line
            return super().measure(operand, terms)
        specs, lines = (self.placement.operand(operand),), self.placement.lines(operand.side)
        measure = functools.partial(self.local.measure, terms=terms)
        return jax.shard_map(measure, in_specs=specs, out_specs=lines, check_vma=False)(operand)

    def pack(self, recipe: Recipe, operand: Inputs, *, keep: bool = False) -> Inputs:
        """A kernel's planes have no global layout, so packing waits for the product's own `shard_map`."""
        return operand

    def multiply(self, recipe: Recipe, left: Inputs, right: Inputs) -> Sums:
        def multiply(recipe: Recipe, left: Inputs, right: Inputs) -> list[Array]:
            sums = list(self.local.multiply(recipe, left, right))
            if not self.placement.inner:
                return sums
            return recipe.reduced(lax.psum([x.astype(jnp.int32) for x in sums], self.placement.inner))

        return list(self._on_each_device(multiply, recipe, left, right))

    def multiply_and_rebuild(self, recipe: Recipe, left: Inputs, right: Inputs) -> Array:
        if self.placement.inner:
            return super().multiply_and_rebuild(recipe, left, right)
        return jnp.asarray(self._on_each_device(self.local.multiply_and_rebuild, recipe, left, right))

    def _on_each_device(self, stage: Callable[..., Any], recipe: Recipe, left: Inputs, right: Inputs) -> Any:
        def pack_and_run(active: Array | None, weights: Array | None, *operands: Inputs) -> Any:
            moduli = recipe.moduli if active is None else recipe.moduli and recipe.moduli._replace(active=active)
            own = recipe._replace(moduli=moduli, weights=weights)
            return stage(own, *(self.local.pack(own, x) for x in operands))

        specs = PartitionSpec(), PartitionSpec(), self.placement.operand(left), self.placement.operand(right)
        mapped = jax.shard_map(pack_and_run, in_specs=specs, out_specs=self.placement.result, check_vma=False)
        active = recipe.moduli and recipe.moduli.active
        return mapped(None if isinstance(active, int) else active, recipe.weights, left, right)
