"""Maxima and sums of integers, in the forms that XLA compiles into one pass."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .interface import Terms, fusion_barrier

_FEWEST_IN_STRETCHES = 1 << 16  # with fewer elements, the extra steps cost more to compile than they save
_LONGEST_PLAIN = 8  # up to this length, a CPU does not store the input of a plain reduction

_Combine: TypeAlias = Callable[[Array, Array], Array]


class Form(NamedTuple):
    """A *variadic* reduction computes several terms at once; a plain one, one."""

    variadic_along_memory: bool = False
    variadic_across_memory: bool = False
    stretches: tuple[int, ...] = ()  # across memory, the axis is first shortened by each of these factors


def reduce(form: Form, terms: Callable[..., Terms], arrays: Sequence[Array], axis: int) -> dict[str, Array]:
    is_across = arrays[0].shape[axis + 1 :] not in ((), (1,))
    variadic = form.variadic_across_memory if is_across else form.variadic_along_memory
    names: list[str] = []
    combines: list[_Combine] = []

    def flat_terms(*arrays: Array) -> list[Array]:
        maxima, sums = terms(*arrays)
        names[:], combines[:] = [*maxima, *sums], [lax.max] * len(maxima) + [lax.add] * len(sums)
        return [*maxima.values(), *sums.values()]

    def reduced(terms: Sequence[Array], axis: int) -> list[Array]:
        return _reduced(terms, combines, axis, variadic)

    def in_steps(terms: Callable[..., list[Array]], arrays: Sequence[Array], stretches: Sequence[int]) -> list[Array]:
        length = arrays[0].shape[axis]
        if not stretches or length < 4 * stretches[0]:
            return reduced(terms(*arrays), axis)
        whole = length - length % stretches[0]
        partial = reduced(terms(*(_folded(_part(x, 0, whole, axis), stretches[0], axis) for x in arrays)), axis + 1)
        totals = in_steps(lambda *x: list(x), fusion_barrier(partial), stretches[1:])
        if whole == length:
            return totals
        rest = reduced(terms(*(_part(x, whole, length, axis) for x in arrays)), axis)
        return [combine(x, y) for combine, x, y in zip(combines, totals, rest, strict=True)]

    stretches = form.stretches if is_across and arrays[0].size >= _FEWEST_IN_STRETCHES else ()
    results = in_steps(flat_terms, arrays, stretches)
    return dict(zip(names, results, strict=True))


def _part(x: Array, start: int, stop: int, axis: int) -> Array:
    return x if x.shape[axis] == 1 else lax.slice_in_dim(x, start, stop, axis=axis)


def _folded(x: Array, stretch: int, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], -1, min(x.shape[axis], stretch), *x.shape[axis + 1 :])


def _reduced(terms: Sequence[Array], combines: Sequence[_Combine], axis: int, variadic: bool) -> list[Array]:
    starts = [np.array(jnp.iinfo(x.dtype).min * (f is lax.max), x.dtype) for x, f in zip(terms, combines, strict=True)]
    if not variadic:
        return [lax.reduce(*each, (axis,)) for each in zip(terms, starts, combines, strict=True)]
    if len(terms) == 1 and terms[0].shape[axis] > _LONGEST_PLAIN:  # a second copy keeps it variadic
        return [lax.max(*_reduced([*terms] * 2, [*combines] * 2, axis, variadic))]

    def combine(xs: Sequence[Array], ys: Sequence[Array]) -> list[Array]:
        return [f(x, y) for f, x, y in zip(combines, xs, ys, strict=True)]

    return list(lax.reduce(list(terms), starts, combine, (axis,)))
