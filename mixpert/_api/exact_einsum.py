"""A two-operand `einsum` as one contraction, with no sum in floats before it."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from opt_einsum.parser import parse_einsum_input


def as_one_contraction(arguments: list[Any]) -> list[Any]:
    """The same `einsum`. Each summed axis is on both sides at its full size, and no operand has a label twice."""
    inputs, output, operands = parse_einsum_input(arguments)
    if len(operands) != 2:
        raise ValueError(
            f"tol=0 rounds once, so it takes an einsum of two operands, not {len(operands)}. "
            "Call it on one pair at a time, which rounds each."
        )
    sides = [_diagonal(labels, x) for labels, x in zip(inputs.split(","), operands, strict=True)]
    sizes: dict[str, int] = {}
    for labels, x in sides:
        sizes |= {label: size for label, size in zip(labels, x.shape, strict=True) if sizes.get(label, 1) == 1}

    def spread(labels: str, x: Array) -> tuple[str, Array]:
        missing = "".join(label for label in sizes if label not in output and label not in labels)
        own = zip(labels, x.shape, strict=True)
        shape = [*(sizes[label] for label in missing), *(n if label in output else sizes[label] for label, n in own)]
        return missing + labels, jnp.broadcast_to(x, shape)

    (left_labels, left), (right_labels, right) = (spread(*side) for side in sides)
    return [f"{left_labels},{right_labels}->{output}", left, right]


def _diagonal(labels: str, x: Array) -> tuple[str, Array]:
    """By indexing. JAX's own adds zeros, which flushes subnormal numbers."""
    distinct = "".join(dict.fromkeys(labels))
    if distinct == labels:
        return labels, x
    grids = jnp.ix_(*(jnp.arange(x.shape[labels.index(label)]) for label in distinct))
    return distinct, x[tuple(grids[distinct.index(label)] for label in labels)]
