"""The operations that take each element alone, real and complex."""

from collections.abc import Callable
from typing import Any

import mpmath
import numpy as np

from .operation import Operation, Vector, each, fractional, nonzero, off_axes


def _unary(name: str, field: str, exact: Any = None, check: Callable[[Vector], Vector] = np.asarray) -> Operation:
    function = exact or getattr(mpmath, name)
    return Operation(f"lax.{name}({{{field}}})", lambda **x: each(function, check(x[field])), is_complex=field == "z")


def _less(a: Vector, b: Vector) -> Any:
    return nonzero(a - b) < 0


def _remainder(a: Vector, b: Vector, whole: Callable[[Any], Any]) -> Vector:
    return a - b * each(whole, fractional(a / nonzero(b)))


REAL = {
    "+": Operation("{a} + {b}", lambda a, b: a + b),
    "-": Operation("{a} - {b}", lambda a, b: a - b),
    "*": Operation("{a} * {b}", lambda a, b: a * b),
    "/": Operation("{a} / {b}", lambda a, b: a / nonzero(b)),
    "+ constant": Operation("{a} + {k}", lambda a, k: a + k),
    "* constant": Operation("{k} * {a}", lambda a, k: a * k),
    "/ constant": Operation("{a} / {k}", lambda a, k: a / k),
    "constant /": Operation("{k} / {a}", lambda a, k: k / nonzero(a)),
    "** 3": Operation("{a} ** 3", lambda a: a**3),
    "** -2": Operation("{a} ** -2", lambda a: nonzero(a) ** -2),
    "**": Operation("{positive} ** {b}", lambda positive, b: positive**b),
    "** constant": Operation("{positive} ** {k}", lambda positive, k: positive**k),
    "neg": _unary("neg", "a", lambda x: -x),
    "square": _unary("square", "a", lambda x: x * x),
    "abs": _unary("abs", "a", abs, nonzero),
    "sign": _unary("sign", "a", check=nonzero),
    "rsqrt": _unary("rsqrt", "positive", lambda x: 1 / mpmath.sqrt(x)),
    "cbrt": _unary("cbrt", "a", lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), nonzero),
    "exp2": _unary("exp2", "a", lambda x: 2**x),
    "logistic": _unary("logistic", "a", lambda x: 1 / (1 + mpmath.exp(-x))),
    **{x: _unary(x, "a") for x in ("exp", "expm1", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "asinh")},
    **{x: _unary(x, "a") for x in ("erf", "erfc")},
    **{x: _unary(x, "positive") for x in ("sqrt", "log", "digamma")},
    **{x: _unary(x, "within_one") for x in ("log1p", "asin", "acos", "atanh")},
    "acosh": _unary("acosh", "above_one"),
    "erf_inv": _unary("erf_inv", "within_one", mpmath.erfinv),
    "lgamma": _unary("lgamma", "a", lambda x: mpmath.log(abs(mpmath.gamma(x))), fractional),
    "atan2": Operation("lax.atan2({a}, {b})", lambda a, b: each(mpmath.atan2, nonzero(a), b)),
    **{x: _unary(x, "a", check=fractional) for x in ("floor", "ceil")},
    "round": Operation("jnp.round({a})", lambda a: each(mpmath.floor, fractional(a + 0.5))),
    "rem": Operation("lax.rem({a}, {b})", lambda a, b: _remainder(a, b, int)),
    "%": Operation("{a} % {b}", lambda a, b: _remainder(a, b, mpmath.floor)),
    "maximum": Operation("jnp.maximum({a}, {b})", lambda a, b: np.where(_less(a, b), b, a)),
    "minimum": Operation("jnp.minimum({a}, {k})", lambda a, k: np.where(_less(a, k), a, k)),
    "clamp": Operation(
        "lax.clamp(-0.5, {b}, {positive})",
        lambda positive, b: np.where(_less(b, -0.5), -0.5, np.where(_less(b, positive), b, positive)),
    ),
    "where <": Operation("jnp.where({a} < {b}, {c}, {k})", lambda a, b, c, k: np.where(_less(a, b), c, k)),
    "where >=": Operation("jnp.where({a} >= {k}, {a}, {b})", lambda a, b, k: np.where(_less(a, k), b, a)),
}

TO_REAL = {
    "real": Operation("jnp.real({z})", lambda z: each(mpmath.re, z)),
    "imag": Operation("jnp.imag({z})", lambda z: each(mpmath.im, z)),
    "complex abs": Operation("jnp.abs({z})", lambda z: abs(nonzero(z))),
}

_ANALYTIC = "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh asin acos atan asinh atanh"
COMPLEX = {
    "conj": _unary("conj", "z"),
    "complex +": Operation("{z} + {b}", lambda z, b: z + b, is_complex=True),
    "complex *": Operation("{z} * {w}", lambda z, w: z * w, is_complex=True),
    "complex /": Operation("{z} / {w}", lambda z, w: z / nonzero(w), is_complex=True),
    "complex constant": Operation("{z} * ({k} * 1j)", lambda z, k: z * k * 1j, is_complex=True),
    "complex ** 3": Operation("{z} ** 3", lambda z: z**3, is_complex=True),
    "complex **": Operation("{z} ** {w}", lambda z, w: off_axes(z) ** w, is_complex=True),
    **{f"complex {x}": _unary(x, "z", check=off_axes) for x in _ANALYTIC.split()},
    # Left of the imaginary axis, its derivative has the wrong sign in jax 0.10.2.
    "complex acosh": _unary("acosh", "z", check=off_axes)._replace(refuses=("forward", "reverse")),
}

# Each makes an operand for the field of its name out of any real one.
INTO_DOMAIN = {
    "positive": Operation("{a} * {a} + 0.1", lambda a: (a * a * 10 + 1) / 10),
    "above_one": Operation("{a} * {a} + 1.1", lambda a: (a * a * 10 + 11) / 10),
    "within_one": Operation("{a} / ({a} * {a} + 0.3)", lambda a: a * 10 / (a * a * 10 + 3)),
    "complex": Operation("lax.complex({a}, {b})", lambda a, b: each(mpmath.mpc, a, b), is_complex=True),
}
