"""`eigh` and `svd`: scaling, a start in floats, the order of the answer, and its derivatives."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mixpert import MultiWord, wide

from ..._products import native
from ..._scaling import top_exponents
from .._ladder import status_of
from .._refine import ratio
from .._result import Status
from .arithmetic import U, adjoint, each_word, exact_product, first, hermitian_part, is_finite, on_grid, scaled, sizes
from .basis import reduced
from .outcome import Found
from .precision import Method
from .spectrum import Spectrum, in_floats, refined, spectral_norm

_MOST_LOSS = 8  # to underflow, in roundoffs of the largest value
_MOST_SKEW = 8  # in those roundoffs too. With the method's own error, a value is then within 16


def _in_range(a: MultiWord) -> tuple[MultiWord, Array]:
    """With its largest entry from 1 to 2. LAPACK is spared Inf and NaN."""
    shift, are_finite = top_exponents(sizes(a), None)[0, 0], is_finite(a)
    return each_word(lambda word: jnp.where(are_finite, word, 0), scaled(a, -shift)), shift


@functools.partial(jax.jit, static_argnames="method")
def eigenpairs(a: MultiWord, method: Method) -> Found:
    given, shift = _in_range(a)
    part, skew = hermitian_part(given)
    matrix, is_hermitian = on_grid(part), jnp.abs(skew).max() <= math.sqrt(method.eps) * jnp.abs(first(given)).max()
    fault = status_of((~is_finite(a), Status.NON_FINITE), (~is_hermitian, Status.ASYMMETRIC))
    last = refined(matrix, *in_floats(first(matrix), 1), method, fault == int(Status.STALLED))
    # The skew part moves the values by at most its Frobenius norm, as docs/bounds.md proves.
    bound = last.bound + jnp.linalg.norm(skew) * (1 + 2.0**-20)
    is_done = last.is_done & (spectral_norm(skew) <= _MOST_SKEW * method.eps * jnp.abs(first(last.values)).max())
    order = wide.argsort(last.values)
    found = _found(last._replace(values=last.values[order], bound=bound, is_done=is_done), shift, fault, method)
    return found._replace(value=(found.value, method.precision.narrowed(last.bases[0][:, order])))


@functools.partial(jax.jit, static_argnames="method")
def singular_triplets(a: MultiWord, method: Method) -> Found:
    is_wide, are_finite = a.shape[0] < a.shape[1], is_finite(a)
    given, shift = _in_range(adjoint(a) if is_wide else a)
    tall = None if a.shape[0] == a.shape[1] else reduced(on_grid(given), method, are_finite)
    matrix = on_grid(given) if tall is None else tall.square
    last = refined(matrix, *in_floats(first(matrix), 2), method, are_finite)
    signs = jnp.where(first(last.values) < 0, -1, 1)
    values, left = (each_word(lambda word: word * signs, x) for x in (last.values, last.bases[0]))
    order = wide.argsort(values, descending=True)
    last, left, right = last._replace(values=values[order]), left[:, order], last.bases[1][:, order]
    if tall is not None:
        left = exact_product(method.products, tall.basis, on_grid(left))
        last = last._replace(bound=last.bound + tall.bound * first(given).any(), is_done=last.is_done & tall.is_done)
    found = _found(last, shift, status_of((~are_finite, Status.NON_FINITE)), method)
    left, right = (right, left) if is_wide else (left, right)
    return found._replace(
        value=(method.precision.narrowed(left), found.value, method.precision.narrowed(adjoint(right)))
    )


def _found(last: Spectrum, shift: Array, fault: Array, method: Method) -> Found:
    """The sorted values in the caller's units. `fault` is the input's status, which is STALLED if it has none."""
    values, lost = method.precision.answer(last.values, shift)
    largest, loss = jnp.abs(first(last.values)).max() * (1 - 2 * U), lost.max()
    # The values' last sum is rounded too.
    bound = last.bound + loss + 8 * U ** len(last.values.words) * largest
    status = status_of(
        ((loss > _MOST_LOSS * method.eps * largest) & jnp.isfinite(loss), Status.UNDERFLOW),
        (last.is_done, Status.CONVERGED),
    )
    status = jnp.where(fault == int(Status.STALLED), status, fault)
    return Found(values, status, ratio(bound, jnp.maximum(largest - bound, 0)), last.steps, jnp.int32(1))


def _over_gaps(x: Array, values: Array) -> Array:
    """`x[i, j] / (values[j] - values[i])`, with a zero diagonal."""
    is_diagonal = jnp.eye(len(values), dtype=bool)
    return x * jnp.where(is_diagonal, 0, 1 / jnp.where(is_diagonal, 1, values - values[:, None])).astype(x.dtype)


def eigenpairs_tangent(_: Method, __: Sequence[Array], changes: Sequence[Array], value: Any) -> tuple[Array, Array]:
    """That of the Hermitian part's."""
    values, vectors = value[0], value[1]
    image = native((changes[0] + changes[0].conj().T) / 2, vectors)
    return (vectors.conj() * image).sum(0).real, native(vectors, _over_gaps(native(vectors.conj().T, image), values))


def singular_triplets_tangent(
    _: Method, __: Sequence[Array], changes: Sequence[Array], value: Any
) -> tuple[Array, ...]:
    left, values, right = value[0], value[1], value[2].conj().T
    image = native(changes[0], right)
    inner = native(left.conj().T, image)
    turn, sums = _over_gaps((inner + inner.conj().T) / 2, value[1]), values + values[:, None]
    skew = (inner - inner.conj().T) / 2 * jnp.where(sums == 0, 0, 1 / jnp.where(sums == 0, 1, sums))
    of_left, of_right = native(left, turn + skew), native(right, turn - skew)
    if len(left) > len(right):
        of_left += (image - native(left, inner)) / values
    elif len(right) > len(left):
        of_right += (native(changes[0].conj().T, left) - native(right, inner.conj().T)) / values
    return of_left, (left.conj() * image).sum(0).real, of_right.conj().T
