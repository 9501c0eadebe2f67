"""Rewrites any scatter as one whose indices are all different."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    "scatter": lambda _, later: later,
    "scatter-add": lax.add,
    "scatter-sub": lax.add,
    "scatter-mul": lax.mul,
    "scatter-min": lax.min,
    "scatter-max": lax.max,
}


def scatter(name: str, params: dict[str, Any], operand: Array, indices: Array, updates: Array) -> Array:
    if not operand.size or not updates.size:
        return operand
    combine, flat = COMBINERS[name], operand.ravel()
    places = _places(params, operand, indices, updates).ravel()
    values = (-updates if name == "scatter-sub" else updates).ravel()
    if not params["unique_indices"] and len(places) > 1:
        places, values = _merged(combine, places, values, operand.size)
    found = combine(flat.at[places].get(mode="clip"), values)
    return flat.at[places].set(found, mode="drop", unique_indices=True).reshape(operand.shape)


def _places(params: dict[str, Any], operand: Array, indices: Array, updates: Array) -> Array:
    """Return each update's index in the flat operand, or an index past its end for an update that is dropped.

    A gather, the scatter's transpose, finds them.
    """
    own = params["dimension_numbers"]
    numbers = lax.GatherDimensionNumbers(*own)
    windows, single = iter(own.update_window_dims), (*own.inserted_window_dims, *own.operand_batching_dims)
    sizes = [1 if axis in single else updates.shape[next(windows)] for axis in range(operand.ndim)]
    mode = "clip" if params["mode"] == lax.GatherScatterMode.CLIP else "fill"
    every = jnp.arange(operand.size).reshape(operand.shape)
    return lax.gather(every, indices, numbers, sizes, mode=mode, fill_value=operand.size)


def _merged(combine: Callable[[Array, Array], Array], places: Array, values: Array, size: int) -> tuple[Array, Array]:
    """Sort the updates by index, and combine those of one index by doubling. All but the last are then dropped."""
    order = jnp.argsort(places, stable=True)
    places, positions = places[order], jnp.arange(len(places))

    def have_partners(distance: Array) -> Array:
        return (positions >= distance) & (places == jnp.roll(places, distance)) & (places < size)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        distance, own = state
        return 2 * distance, jnp.where(have_partners(distance), combine(jnp.roll(own, distance), own), own)

    _, merged = lax.while_loop(lambda state: have_partners(state[0]).any(), step, (jnp.int32(1), values[order]))
    return jnp.where(places == jnp.append(places[1:], size), size + positions, places), merged
