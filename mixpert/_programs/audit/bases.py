"""Eigenvectors and singular vectors are right with any sign or phase, and the values of `eig` in any order.

So a reference makes the choices that the native routine makes, or they would count as errors.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from ..._widen.interpreter import Rule, Step
from ..._widen.values import Stored

_POLAR_STEPS = 4  # each doubles the digits, from a float32's


def aligned(rule: Rule, step: Step) -> Sequence[Any]:
    """Run `eigh`, `svd` or `eig` by `rule`, and give its results the native routine's signs, phases and order."""
    found = step.run(rule)
    if (len(found) == 1 and step.name != "eig") or not step.avals[0].size:
        return found
    native = step.as_declared()
    if step.name == "eig":
        words = [step.interpreter.as_words(*pair) for pair in zip(found, step.results, strict=True)]
        order = jnp.vectorize(_nearest_in_turn, signature="(n),(n)->(n)")(native[0], words[0][0])
        found = [Stored(tuple(_columns(word, order) for word in own)) for own in words]
    return step.apply(ALIGNED[step.name], [*found, *native], step.results * 2)


def _nearest_in_turn(native: Array, values: Array) -> Array:
    """For each native value, the place of the nearest one that is left. Of a conjugate pair, the upper comes first."""

    def take(is_taken: Array, own: Array) -> tuple[Array, Array]:
        distances = jnp.nan_to_num(abs(values - own) * (1 + 1e-6 * (values.imag < 0)))
        place = jnp.where(is_taken, jnp.inf, distances).argmin()
        return is_taken.at[place].set(True), place

    return lax.scan(take, jnp.zeros(len(values), bool), native)[1]


def _columns(x: Array, order: Array) -> Array:
    return jnp.take_along_axis(x, order if x.ndim == order.ndim else order[..., None, :], -1)


def _phases(vectors: Array, native: Array) -> Array:
    """The factor of modulus 1 that brings each column nearest to the native one."""
    overlap = (vectors.conj() * native).sum(-2, keepdims=True)
    return jnp.where(abs(overlap) > 0, overlap / abs(overlap), 1)


def _of_eigh(vectors: Array, values: Array, native: Array, _: Array) -> Sequence[Array]:
    return vectors * _phases(vectors, native), values


def _of_eig(*both: Array) -> Sequence[Array]:
    (values, *vectors), (_, *native) = both[: len(both) // 2], both[len(both) // 2 :]
    return values, *(x * _phases(x, y) for x, y in zip(vectors, native, strict=True))


def _of_svd(values: Array, u: Array, vh: Array, _: Array, native_u: Array, native_vh: Array) -> Sequence[Array]:
    rank = values.shape[-1]
    phases = _phases(u[..., :rank], native_u[..., :rank])

    def rotated(basis: Array, native: Array) -> Array:
        rest = [_nearest_basis(basis[..., rank:], native[..., rank:])] if basis.shape[-1] > rank else []
        return jnp.concatenate([basis[..., :rank] * phases, *rest], -1)

    return values, rotated(u, native_u), rotated(vh.mT.conj(), native_vh.mT.conj()).mT.conj()


def _nearest_basis(basis: Array, native: Array) -> Array:
    """The orthonormal basis of the span of `basis` that is nearest to `native`, by the Newton-Schulz iteration."""
    multiply = functools.partial(jnp.matmul, precision=lax.Precision.HIGHEST)
    start = multiply(basis.mT.conj(), native)
    polar = lax.fori_loop(0, _POLAR_STEPS, lambda _, x: 1.5 * x - multiply(x, multiply(x.mT.conj(), x)) / 2, start)
    return multiply(basis, polar)


ALIGNED: dict[str, Callable[..., Sequence[Array]]] = {"eigh": _of_eigh, "svd": _of_svd, "eig": _of_eig}
