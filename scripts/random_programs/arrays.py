"""The operations that mix elements: moves, scatters, reductions, sorts and products."""

import operator
from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np

from .operation import Operation, Vector, distinct, each


def _scatter(method: str, combine: Callable[[Any, Any], Any], **options: Any) -> Operation:
    def exact(a: Vector, b: Vector, i: list[int]) -> Vector:
        if combine in (min, max):
            distinct(np.append(a, b))
        a = a.copy()
        for index, update in zip(i, b, strict=True):
            a[index] = combine(a[index], update)
        return a

    return Operation(f"{{a}}.at[jnp.array({{i}})].{method}({{b}})", exact, **options)


def _updated(a: Vector, b: Vector, c: Vector) -> Vector:
    start = min(np.argmin(distinct(c)), 2)  # JAX moves a window that would not fit
    return np.concatenate([a[:start], b[:2], a[start + 2 :]])


def _windows(combine: Callable[..., Any], x: Vector) -> list[Any]:
    return [combine(x[start : start + 2]) for start in range(0, len(x), 2)]


def _square(x: Vector) -> Vector:
    return x.reshape(2, 2)


ARRAYS = {
    "transpose": Operation("{a}.reshape(2, 2).T.ravel()", lambda a: a[[0, 2, 1, 3]]),
    "rev": Operation("{a}[::-1]", lambda a: a[::-1]),
    "concatenate": Operation("jnp.concatenate([{a}[1::2], {b}[:2]])", lambda a, b: [a[1], a[3], b[0], b[1]]),
    "pad": Operation("lax.pad({a}, {k}, [(-3, 0, 1)])", lambda a, k: [k[0], a[2], k[0], a[3]]),
    "broadcast": Operation("({a}[:2, None] * {b}[2:]).ravel()", lambda a, b: a[[0, 0, 1, 1]] * b[[2, 3, 2, 3]]),
    "gather": Operation("{a}[jnp.array({i})]", lambda a, i: a[i]),
    "dynamic_slice": Operation(
        "lax.dynamic_slice(jnp.append({a}, {b}), [jnp.argmax({c})], [4])",
        lambda a, b, c: np.append(a, b)[np.argmax(distinct(c)) :][:4],
    ),
    "dynamic_update_slice": Operation("lax.dynamic_update_slice({a}, {b}[:2], [jnp.argmin({c})])", _updated),
    # Which of several updates to one place is kept is left open, so those here are equal.
    "scatter set": Operation(
        "{a}.at[jnp.array({i})].set({b}[jnp.array({i})])", lambda a, b, i: np.where(np.isin(range(4), i), b, a)
    ),
    "scatter add": _scatter("add", operator.add),
    "scatter multiply": _scatter("multiply", operator.mul, refuses=("forward", "reverse")),
    "scatter min": _scatter("min", min),
    "scatter max": _scatter("max", max),
    "sum": Operation("{a}.sum() * {b}", lambda a, b: b * sum(a)),
    "sum of an axis": Operation("jnp.stack([{a}, {b}, {c}]).sum(0)", lambda a, b, c: a + b + c),
    "prod": Operation("{a}.prod() + {b}", lambda a, b: b + mpmath.fprod(a)),
    "max": Operation("{a}.max() * {b}", lambda a, b: b * max(distinct(a))),
    "min": Operation("{a}.min() + {b}", lambda a, b: b + min(distinct(a))),
    "argmax": Operation("jnp.argmax({a}) + {b}", lambda a, b: b + int(np.argmax(distinct(a)))),
    "cumsum": Operation("jnp.cumsum({a})", lambda a: np.cumsum(a)),
    "cumsum reversed": Operation("lax.cumsum({a}, reverse=True)", lambda a: np.cumsum(a[::-1])[::-1]),
    "cumprod": Operation("jnp.cumprod({a})", lambda a: np.cumprod(a)),
    "cummax": Operation("lax.cummax({a})", lambda a: np.maximum.accumulate(distinct(a))),
    "cumlogsumexp": Operation("lax.cumlogsumexp({a})", lambda a: each(mpmath.log, np.cumsum(each(mpmath.exp, a)))),
    "sort": Operation("jnp.sort({a})", lambda a: sorted(distinct(a))),
    "argsort": Operation("{b}[jnp.argsort({a})]", lambda a, b: b[np.argsort(distinct(a))]),
    "top_k": Operation(
        "jnp.append(lax.top_k({a}, 2)[0], {b}[lax.top_k({a}, 2)[1]])",
        lambda a, b: np.append(np.sort(distinct(a))[:1:-1], b[np.argsort(a)[:1:-1]]),
    ),
    "dot": Operation("({a} @ {b}) * {c}", lambda a, b, c: c * sum(a * b)),
    "matmul": Operation(
        "({a}.reshape(2, 2) @ {b}.reshape(2, 2)).ravel()", lambda a, b: (_square(a) @ _square(b)).ravel()
    ),
    "convolution": Operation(
        "jnp.convolve({a}, {b}[:3], 'same')",
        lambda a, b: [sum(a[j] * b[n - j] for j in range(4) if 0 <= n - j < 3) for n in range(1, 5)],
    ),
    "sum pool": Operation(
        "lax.reduce_window(jnp.append({a}, {b}), 0.0, lax.add, [2], [2], 'VALID')",
        lambda a, b: _windows(sum, np.append(a, b)),
    ),
    "max pool": Operation(
        "lax.reduce_window(jnp.append({a}, {b}), -jnp.inf, lax.max, [2], [2], 'VALID')",
        lambda a, b: _windows(lambda pair: max(distinct(pair)), np.append(a, b)),
    ),
    "complex cumprod": Operation("jnp.cumprod({z})", lambda z: np.cumprod(z), is_complex=True),
    "complex vdot": Operation(
        "jnp.vdot({z}, {w}) + {w}", lambda z, w: w + sum(each(mpmath.conj, z) * w), is_complex=True
    ),
}
