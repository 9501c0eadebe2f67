"""The functions that move, order and reduce the values of an array. Most are those of `jax.numpy`, widened."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import PartitionSpec

from .._options import Options
from .._widen.tracing import is_widening
from ._making import asarray
from ._number import MultiWord, product, rearranged
from ._operands import is_traced
from ._standard import as_operand, joining, moving, widened


def _on_any_sharding(running: Callable[..., Array]) -> Callable[..., Array]:
    """Let a cumulative function run along an axis that is split between devices, which JAX's own refuses."""

    @functools.wraps(running)
    def function(x: Array, **options: Any) -> Array:
        spec, axis = jax.typeof(x).sharding.spec, options.get("axis") or 0
        if not -x.ndim <= axis < x.ndim or spec[axis] is None:
            return running(x, **options)
        whole = PartitionSpec(*(None if index == axis % x.ndim else own for index, own in enumerate(spec)))
        found = running(jax.reshard(x, whole), **options)
        return cast(Array, jax.reshard(found, spec if found.shape == x.shape else whole))

    return function


concat = joining(jnp.concat)
stack = joining(jnp.stack)

broadcast_to = moving(jnp.broadcast_to)
diag = moving(jnp.diag)
expand_dims = moving(jnp.expand_dims)
flip = moving(jnp.flip)
matrix_transpose = moving(jnp.matrix_transpose)
moveaxis = moving(jnp.moveaxis)
permute_dims = moving(jnp.permute_dims)
repeat = moving(jnp.repeat)
reshape = moving(jnp.reshape)
roll = moving(jnp.roll)
squeeze = moving(jnp.squeeze)
tile = moving(jnp.tile)
tril = moving(jnp.tril)
triu = moving(jnp.triu)
unstack = moving(jnp.unstack)

all = widened(jnp.all)
any = widened(jnp.any)
argmax = widened(jnp.argmax)
argmin = widened(jnp.argmin)
argsort = widened(jnp.argsort)
count_nonzero = widened(jnp.count_nonzero)
cumulative_prod = widened(_on_any_sharding(jnp.cumulative_prod))
cumulative_sum = widened(_on_any_sharding(jnp.cumulative_sum))
max = widened(jnp.max)
mean = widened(jnp.mean)
min = widened(jnp.min)
prod = widened(jnp.prod)
sort = widened(jnp.sort)
std = widened(jnp.std)
sum = widened(jnp.sum)
take = widened(jnp.take)
take_along_axis = widened(jnp.take_along_axis)
trace = widened(jnp.trace)
var = widened(jnp.var)

isin = widened(jnp.isin, 2)
kron = widened(jnp.kron, 2)
outer = widened(jnp.outer, 2)
polyval = widened(jnp.polyval, 2)
searchsorted = widened(jnp.searchsorted, 2)
tensordot = widened(jnp.tensordot, 2)
vecdot = widened(jnp.vecdot, 2)


def matmul(x1: Any, x2: Any, /) -> Any:
    return product(jnp.matmul, Options(), x1, x2)


def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    return rearranged(functools.partial(jnp.where, condition), x1, x2)


def broadcast_arrays(*arrays: Any) -> Any:
    return rearranged(jnp.broadcast_arrays, *map(as_operand, arrays))


def meshgrid(*arrays: Any, indexing: str = "xy") -> Any:
    return rearranged(functools.partial(jnp.meshgrid, indexing=indexing), *map(as_operand, arrays))


def _with_named(plain: Any, names: Sequence[str], x: Array, *values: Array, **options: Any) -> Any:
    return plain(x, **dict(zip(names, values, strict=True)), **options)


def _by_keywords(x: Any, operands: dict[str, Any], plain: Any, **options: Any) -> Any:
    given = {name: as_operand(own) for name, own in operands.items() if own is not None}
    return MultiWord._widened(_calling(plain, tuple(given)), [as_operand(x), *given.values()], **options)


@functools.cache
def _calling(plain: Any, names: tuple[str, ...]) -> Any:
    return functools.partial(_with_named, plain, names)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    return _by_keywords(x, {"min": min, "max": max}, jnp.clip)


def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    return _by_keywords(x, {"prepend": prepend, "append": append}, jnp.diff, axis=axis, n=n)


def nonzero(x: Any, /) -> tuple[Array, ...]:
    return jnp.nonzero(asarray(x) != 0)


class UniqueAll(NamedTuple):
    values: MultiWord
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: MultiWord
    counts: Array


class UniqueInverse(NamedTuple):
    values: MultiWord
    inverse_indices: Array


def unique_all(x: Any, /) -> UniqueAll:
    """Return the distinct values in ascending order, with their indices and counts. Each NaN counts as distinct."""
    own = asarray(x)
    if is_widening() or is_traced(own.words[0]):
        raise TypeError("The count of unique values sets a shape, so they cannot be traced. Use jnp.unique(x, size=n).")
    order = np.asarray(argsort(flat := own.reshape(-1)))
    is_first = np.ones(own.size, bool)
    is_first[1:] = flat[order[1:]] != flat[order[:-1]]
    inverse, starts = (np.cumsum(is_first) - 1)[np.argsort(order)].reshape(own.shape), np.flatnonzero(is_first)
    return UniqueAll(flat[order[starts]], *jax.device_put((order[starts], inverse, np.diff(starts, append=own.size))))


def unique_counts(x: Any, /) -> UniqueCounts:
    return UniqueCounts((found := unique_all(x)).values, found.counts)


def unique_inverse(x: Any, /) -> UniqueInverse:
    return UniqueInverse((found := unique_all(x)).values, found.inverse_indices)


def unique_values(x: Any, /) -> MultiWord:
    return unique_all(x).values
