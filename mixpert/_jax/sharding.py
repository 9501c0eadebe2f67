"""Operands that are spread over devices.

On an Auto mesh XLA partitions the way, which then avoids every slice and gather. On an Explicit mesh the operands'
types also say where each dimension lies, so kernels can run, and dimensions can merge without moving data.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

import jax
from jax import Array
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from .._engines.backends.sharded import MeshAxes, Placement
from .._engines.backends.xla import Planar
from .._engines.operand import Side
from .._ways.packing import Packing
from .._ways.way import Product, Values
from .contraction import Contraction, Layout

_Placed = TypeVar("_Placed")


def _mesh_axes(aval: Any) -> list[MeshAxes]:
    spec = (*aval.sharding.spec, *[None] * aval.ndim)[: aval.ndim]
    return [() if axes is None else axes if isinstance(axes, tuple) else (axes,) for axes in spec]


def layout_of(contraction: Contraction, lhs: Any, rhs: Any, result: Any) -> Layout | None:
    """Where the abstract values lie, if they are on an Explicit mesh."""
    meshes = [x.sharding.mesh for x in (lhs, rhs, result) if x.sharding.mesh.explicit_axes]
    if not meshes:
        return None
    left, right = _mesh_axes(lhs), _mesh_axes(rhs)
    taken: set[str] = set()

    def claim(axes: MeshAxes) -> MeshAxes:
        """A mesh axis can split only one dimension. Where two ask for it, the later is gathered."""
        granted = axes if taken.isdisjoint(axes) else ()
        taken.update(granted)
        return granted

    (lhs_batch, lhs_free, lhs_inner), (rhs_batch, rhs_inner, rhs_free) = contraction.lhs_axes, contraction.rhs_axes
    batch = [claim(left[i] or right[j]) for i, j in zip(lhs_batch, rhs_batch, strict=True)]
    rows, columns = [claim(left[i]) for i in lhs_free], [claim(right[j]) for j in rhs_free]
    inner = [claim(left[i] or right[j]) for i, j in zip(lhs_inner, rhs_inner, strict=True)]

    def spec(groups: Sequence[Sequence[int]], axes: Sequence[MeshAxes]) -> PartitionSpec:
        by_dimension = dict(zip((i for group in groups for i in group), axes, strict=True))
        return PartitionSpec(*(by_dimension[i] for i in range(len(axes))))

    specs = (
        spec(contraction.lhs_axes, batch + rows + inner),
        spec(contraction.rhs_axes, batch + inner + columns),
        PartitionSpec(*batch, *rows, *columns),
    )
    placement = Placement(meshes[0], *(sum(group, ()) for group in (batch, rows, inner, columns)))
    return Layout(placement, specs, NamedSharding(meshes[0], result.sharding.spec))


def on_mesh(
    contraction: Contraction,
    layout: Layout,
    multiply: Callable[..., Product],
    lhs: Values,
    rhs: Values,
    *more: Any,
    keeps_order: bool,
) -> Product:
    """Return `multiply(a, b, *more)` on batches of matrices, with the result in its own shape and sharding."""
    placement = layout.placement

    # Each device merges its own dimensions. That may reorder lines or terms, which changes no bit unless it
    # would move a line to another piece, or the sum `keeps_order`.
    would_reorder = keeps_order and placement.inner and len(contraction.lhs_axes[2]) > 1

    def run(lhs: Values, rhs: Values, *more: Any) -> Product:
        if contraction.problem.is_empty or contraction.problem.pieces > 1 or would_reorder:
            result, outcome = multiply(*contraction.matrices(lhs, rhs), *more)
            return contraction.shaped(result), outcome
        matrix_specs = placement.values("left"), placement.values("right")
        a, b = jax.shard_map(contraction.matrices, in_specs=layout.specs[:2], out_specs=matrix_specs, check_vma=False)(
            lhs, rhs
        )
        result, outcome = multiply(a, b, *more)
        own_shape = NamedSharding(placement.mesh, layout.specs[2]).shard_shape(contraction.result_shape)
        split: Callable[[Array], Array] = jax.shard_map(
            lambda x: x.reshape(own_shape), in_specs=placement.result, out_specs=layout.specs[2], check_vma=False
        )
        return jax.tree.map(split, result), outcome

    shardings = layout.result_sharding, NamedSharding(placement.mesh, PartitionSpec())
    with jax.sharding.use_abstract_mesh(placement.mesh):
        ran: Product = jax.sharding.auto_axes(run, axes=placement.mesh.explicit_axes, out_sharding=shardings)(
            lhs, rhs, *more
        )
    return ran


def packed_in_place(pack: Callable[[Array], Packing], values: Array, side: Side) -> Packing:
    """Return `pack(values)`. On an Explicit mesh, its arrays are spread as the last two axes of `values` are."""
    mesh = jax.typeof(values).sharding.mesh
    if not mesh.explicit_axes:
        return pack(values)
    first, last = _mesh_axes(jax.typeof(values))[-2:] if values.ndim > 1 else ((), ())
    lines, inner = (first, last) if side == "left" else (last, first)

    def shardings(tree: Any, *trailing: MeshAxes) -> Any:
        def sharding(x: Any) -> NamedSharding:
            spec = [()] * (x.ndim - len(trailing)) + list(trailing)
            return NamedSharding(
                mesh, PartitionSpec(*(axes if size > 1 else () for axes, size in zip(spec, x.shape, strict=True)))
            )

        return jax.tree.map(sharding, tree)

    def plane_shardings(planes: Any) -> Any:
        """The planes of any back end but `xla` lie on one device."""
        if not isinstance(planes, Planar):
            return shardings(planes)
        return shardings(planes, *((last, first) if planes.transposed else (first, last)))

    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
        shapes = jax.eval_shape(pack, jax.ShapeDtypeStruct(values.shape, values.dtype))
    spread = dataclasses.replace(
        shardings(shapes),
        offsets=shardings(shapes.offsets, inner),
        scales=shardings(shapes.scales, lines),
        planes=jax.tree.map(
            plane_shardings,
            shapes.planes,
            is_leaf=lambda x: isinstance(x, Planar),
        ),
    )
    with jax.sharding.use_abstract_mesh(mesh):
        packing: Packing = jax.sharding.auto_axes(pack, axes=mesh.explicit_axes, out_sharding=spread)(values)
    return packing


def devices_of(*arrays: Array) -> int:
    """How many devices an eager call runs on. A traced array may be on all those of its mesh."""

    def devices(x: Array) -> int:
        if isinstance(x, jax.core.Tracer):
            mesh = jax.typeof(x).sharding.mesh
            return _undivided(mesh, mesh.manual_axes)
        return len(x.sharding.device_set) if isinstance(x, Array) else 1

    return max(map(devices, arrays))


def devices_of_program(axis_context: Any) -> int:
    """Over how many devices XLA may still partition what is being lowered."""
    if hasattr(axis_context, "manual_axes"):
        return _undivided(axis_context.mesh, axis_context.manual_axes)
    return int(getattr(axis_context, "num_devices", 1))


def _undivided(mesh: Any, manual_axes: Collection[str]) -> int:
    """Inside `shard_map`, the manual axes are already divided."""
    return math.prod(size for name, size in mesh.shape.items() if name not in manual_axes)


def placed_by_xla(run: Callable[..., _Placed], result: Any, *operands: Any) -> _Placed:
    """Call `run`, whose arrays are to lie as the abstract `result` does. Explicit sharding lacks rules that XLA has."""
    if result.sharding is None or not (mesh := result.sharding.mesh).explicit_axes:
        return run(*operands)
    with jax.sharding.use_abstract_mesh(mesh):
        placed: _Placed = jax.sharding.auto_axes(run, axes=mesh.explicit_axes, out_sharding=result.sharding.spec)(
            *operands
        )
    return placed
