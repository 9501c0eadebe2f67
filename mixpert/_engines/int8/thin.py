"""Fitted lines at shapes too thin for INT8 units: each term is made where it is summed, and no plane is stored."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._arithmetic.floats import joined, real_parts, real_type, terms_by_part
from ..backends.interface import Backend, Terms
from ..operand import Inputs, Side
from ..problem import Problem
from ..schemes import Config, scheme_of


def sum_directly(backend: Backend, problem: Problem, config: Config, left: Inputs, right: Inputs) -> Array:
    """The operands have no offsets but zeros."""
    types = real_type(problem.result_type), problem.working_real_type
    recipe = scheme_of(config).direct_recipe(config, problem.real_inner, *types)
    names = [[f"{group} {part}" for group in range(len(recipe.groups))] for part in range(problem.parts)]
    [row_scales], [column_scales] = left.spread_per_line, right.spread_per_line

    def planes(side: Side, values: Array, scales: Array) -> list[Sequence[Array]]:
        """Each as its parts."""
        parts = (recipe.encoder(side)(x, np.int32(0), scales) for x in real_parts(values))
        return list(zip(*([x.astype(jnp.int64) for x in part] for part in parts), strict=True))

    def terms(_: Array, x: Array, x_scales: Array, y: Array, y_scales: Array) -> Terms:
        xs, ys = planes("left", x, x_scales), planes("right", y, y_scales)
        sums: dict[str, Array] = {}
        for index, group in enumerate(recipe.groups):
            by_part = zip(*(terms_by_part(jnp.multiply, xs[i], ys[j]) for i, j in group), strict=True)
            sums |= {own[index]: functools.reduce(lax.add, part) for own, part in zip(names, by_part, strict=True)}
        return Terms(sums=sums)

    everywhere = jnp.zeros((problem.batch, problem.rows, problem.inner, problem.columns), bool)
    arrays = left.first[..., None], row_scales[..., None], right.first[:, None], column_scales[:, None]
    sums = backend.reduce(terms, [everywhere, *arrays], 2)
    return joined([recipe.rebuild([sums[name] for name in own], row_scales, column_scales) for own in names])
