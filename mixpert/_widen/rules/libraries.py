"""Functions of JAX and of Equinox that are matched by their names, since their own steps would not serve."""

import functools
import os
import re
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import jax
import jax.numpy as jnp

from ..._jaxpr import jaxprs
from ..._jaxpr.sources import JAX_FOLDER
from ..._jaxpr.structure import structure_of
from ..._words import functions
from ..interpreter import Rule, Step
from ..plain import special
from ..values import Constant, Stored, count_of
from .elementwise import of_nearest_float

_RANDOM = os.path.join(JAX_FOLDER, "_src", "random")
# Their series and tables stop at the digits of a float.
_APPROXIMATIONS = re.compile(
    r"_?(ndtri|erfcx|erfcinv|wofz|dawsn|expi(?!t)|expn|sici|spence|hyp[12]f1|owens_t|bessel_jn|algdiv|zeta_series"
    r"|complex_loggamma|betaincinv|gammainc+inv|lgamma1p|cosm1|fresnel|pade|log_ndtr_lower|log_p_over_q|split_square)"
)


def _ldexp(step: Step) -> Sequence[Any]:
    if step.count == 1:
        return [jnp.ldexp(step.words(0)[0], step.packed()[1])]
    return [step.call(functions.ldexp, step.operands[0], Stored((jnp.asarray(step.operands[1], step.real),)))]


def _frexp(step: Step) -> Sequence[Any]:
    if step.count == 1:
        return jnp.frexp(step.words(0)[0])
    nearest = step.call(functions.rounded_to_odd, step.operands[0], count=1)  # which stays under a power of two
    exponent = jnp.broadcast_to(jnp.frexp(nearest.words[0])[1], step.results[1].shape)
    return [step.call(functions.ldexp, step.operands[0], Stored((-exponent.astype(step.real),))), exponent]


def _expanded(function: Callable[..., Any], step: Step) -> Sequence[Any]:
    return step.expand(function)


# A function with a custom derivative keeps its name only where it is called itself.
_WITH_OWN_DERIVATIVES: dict[str, Rule] = {
    **{name: functools.partial(_expanded, own) for name, own in special.FUNCTIONS.items()},
    "_frexp": _frexp,
    "Frexp": _frexp,
    "Ldexp": _ldexp,
}
# The derivative of a function under `jit` has the same name, so these must match step for step.
_COMPILED: dict[str, tuple[Callable[..., Any], Rule]] = {
    "signbit": (jnp.signbit, functools.partial(of_nearest_float, jnp.signbit)),
    "sinc": (jnp.sinc, functools.partial(_expanded, special.sinc)),
}


def rule_by_name(step: Step) -> Rule | None:
    """For a call of one of those functions."""
    if step.name == "call_hi_primitive":
        return _WITH_OWN_DERIVATIVES.get(type(step.params["_prim"]).__name__)
    if step.name not in ("jit", "custom_jvp_call"):
        return None
    jaxpr = step.params["jaxpr" if step.name == "jit" else "call_jaxpr"]
    name, file = jaxprs.function_of(jaxpr)
    if not file.startswith(JAX_FOLDER):
        return None
    if file.startswith(_RANDOM):
        return Step.as_declared if _only_draws(step) else None
    if step.name == "custom_jvp_call":
        return _WITH_OWN_DERIVATIVES.get(name)
    if name not in _COMPILED or len(step.operands) != 1 or not step.widens(step.avals[0]):
        return None
    function, rule = _COMPILED[name]
    if name == "signbit":
        return rule
    with jax.enable_x64(True):
        [call] = jax.make_jaxpr(function)(*step.avals).eqns
    return rule if structure_of(call.params["jaxpr"]) == structure_of(jaxpr) else None


def _only_draws(step: Step) -> bool:
    """Whether it takes a key, and rounding its other operands would lose no digit of its results."""

    def is_as_declared(x: Any, aval: Any) -> bool:
        if not step.widens(aval) or isinstance(x, Constant):
            return True
        return count_of(x) == 1 and jnp.finfo(aval.dtype).dtype == step.real

    has_key = any(jnp.issubdtype(x.dtype, jax.dtypes.prng_key) for x in step.avals)
    return has_key and (not any(map(step.widens, step.results)) or all(map(is_as_declared, step.operands, step.avals)))


@functools.cache
def _is_approximation(code: CodeType) -> bool:
    return code.co_filename.startswith(JAX_FOLDER) and bool(_APPROXIMATIONS.match(code.co_name))


def approximation_in(step: Step) -> str | None:
    """The name of the function of JAX's that has made this step, if that is only right to a float's digits."""
    for code in jaxprs.codes_of(step.eqn):
        if _is_approximation(code) or (step.name == "polynomial" and code.co_name == "sinc"):
            return code.co_name.lstrip("_")
    return None


def is_equinox_error(step: Step) -> bool:
    """The callback of `equinox.error_if`, whose operands are never used."""
    return step.name == "pure_callback" and any(
        code.co_filename.endswith(os.path.join("equinox", "_errors.py")) for code in jaxprs.codes_of(step.eqn)
    )


def _by_own_implementation(step: Step) -> Sequence[Any]:
    return step.expand(functools.partial(step.eqn.primitive.impl, **step.params))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("maybe_set", "select_if_vmap"), _by_own_implementation),
    **dict.fromkeys(("debug_print", "debug_callback", "check"), Step.as_declared),
}
