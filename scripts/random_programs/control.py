"""The operations that call a function of their own: loops, branches, transformations and derivatives."""

from collections.abc import Callable
from typing import Any

import jax
import mpmath
import numpy as np

from .operation import LENGTH, Operation, Vector, distinct, nonzero

Function = Callable[[Any, Any], Any]

# A central difference is off by STEP**2, and two of them nested lose 2**-BITS / STEP**2. Both are 2**-250,
# against four words' 2**-212.
BITS, STEP = 500, 2.0**-125


def with_jvp(f: Function) -> Function:
    """Its tangent is that of `f`."""
    custom = jax.custom_jvp(f)
    custom.defjvp(lambda primals, tangents: jax.jvp(f, primals, tangents))
    return custom


def with_vjp(f: Function) -> Function:
    """Its cotangents are those of `f`."""
    custom = jax.custom_vjp(f)
    custom.defvjp(lambda *x: (f(*x), x), lambda x, cotangent: jax.vjp(f, *x)[1](cotangent))
    return custom


def with_slope(f: Function) -> Function:
    """The first argument, whose slope is said to be `f`. Only the custom rule can give that."""
    custom = jax.custom_jvp(lambda x, _: x)
    custom.defjvp(lambda primals, tangents: (primals[0], f(*primals) * tangents[0]))
    return custom


def plus_first_row(carry: Any, rows: Any) -> Any:
    return carry + rows[0]


def _along(function: Callable[[Vector], Any], x: Vector, direction: Vector) -> Any:
    step = direction * mpmath.mpf(STEP)
    return (function(x + step) - function(x - step)) / (2 * STEP)


def _gradient(f: Function, a: Vector, b: Vector) -> Vector:
    return np.array([_along(lambda x: sum(f(x, b) * b), a, axis) for axis in np.eye(LENGTH, dtype=object)])


def _while(f: Function, within_one: Vector, b: Vector) -> Vector:
    time, state = within_one[0], b
    while nonzero(time - 1) < 0:
        time, state = time + 0.75, f(state, within_one)
    return state


_SCAN = "plus_first_row(*lax.scan(lambda s, row: ({f}(s, row), s), {a}, jnp.stack([{b}, {c}]), reverse=%s))"
_GRADIENT = "jax.grad(lambda s: ({f}(s, {b}) * {b}).sum())"
_FORWARD, _REVERSE = ("forward",), ("reverse",)

CONTROL = {
    "jit": Operation("jax.jit({f})({a}, {b})", lambda f, a, b: f(a, b)),
    "checkpoint": Operation("jax.checkpoint({f})({a}, {b})", lambda f, a, b: f(a, b)),
    "custom_jvp": Operation("with_jvp({f})({a}, {b})", lambda f, a, b: f(a, b), allows_closure=False),
    "custom_vjp": Operation("with_vjp({f})({a}, {b})", lambda f, a, b: f(a, b), refuses=_FORWARD, allows_closure=False),
    "vmap": Operation(
        "jnp.subtract(*jax.vmap({f}, (1, None))(jnp.stack([{a}, {b}], 1), {c}))", lambda f, a, b, c: f(a, c) - f(b, c)
    ),
    "scan": Operation(_SCAN % False, lambda f, a, b, c: f(f(a, b), c) + a),
    "scan reversed": Operation(_SCAN % True, lambda f, a, b, c: f(middle := f(a, c), b) + middle),
    "fori_loop": Operation("lax.fori_loop(0, 2, lambda n, s: {f}(s, {b}) - n, {a})", lambda f, a, b: f(f(a, b), b) - 1),
    "while_loop": Operation(
        "lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 0.75, {f}(s[1], {within_one})), "
        "({within_one}[0], {b}))[1]",
        _while,
        refuses=_REVERSE,
    ),
    "cond": Operation(
        "lax.cond({a}[0] < {b}[1], {f}, {g}, {a}, {b})", lambda f, g, a, b: (f if nonzero(a[0] - b[1]) < 0 else g)(a, b)
    ),
    "switch": Operation(
        "lax.switch(jnp.argmax({b}[:3]), [{f}, jnp.multiply, {g}], {a}, {b})",
        lambda f, g, a, b: [f, np.multiply, g][np.argmax(distinct(b[:3]))](a, b),
    ),
}

DERIVATIVES = {
    "jvp": Operation(
        "jax.jvp({f}, ({a}, {b}), ({c}, {a}))[1]",
        lambda f, a, b, c: _along(lambda x: f(*x), np.stack([a, b]), np.stack([c, a])),
        derivatives=_FORWARD,
    ),
    "grad": Operation(_GRADIENT + "({a})", _gradient, derivatives=_REVERSE),
    "jacfwd": Operation(
        "jax.jacfwd({f})({a}, {b})[:, 1]",
        lambda f, a, b: _along(lambda x: f(x, b), a, np.array([0, 1, 0, 0], object)),
        derivatives=_FORWARD,
    ),
    "jacrev": Operation("{b} @ jax.jacrev({f})({a}, {b})", _gradient, derivatives=_REVERSE),
    "jvp of grad": Operation(
        f"jax.jvp({_GRADIENT}, ({{a}},), ({{c}},))[1]",
        lambda f, a, b, c: _along(lambda x: _gradient(f, x, b), a, c),
        derivatives=_FORWARD + _REVERSE,
    ),
    "custom slope": Operation(
        "jax.grad(lambda s: with_slope({f})(s, {b}).sum())({a})", lambda f, a, b: f(a, b), allows_closure=False
    ),
}
