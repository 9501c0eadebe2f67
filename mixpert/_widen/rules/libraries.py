"""Functions of JAX and of Equinox that are matched by their names, since their own steps would not serve."""

import functools
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ..._jaxpr import jaxprs
from ..._jaxpr.sources import JAX_FOLDER
from ..._words import functions
from ..interpreter import Rule, Step, expanding
from ..plain import special
from ..values import Constant, Stored, count_of
from . import expm
from .elementwise import RULES as _ARITHMETIC
from .elementwise import of_one_word_value

_RANDOM = os.path.join(JAX_FOLDER, "_src", "random")
_ZETA_SERIES = 12, -720, 30240  # the first of the 16 divisors in JAX's series for zeta
# The functions of JAX whose series and tables stop at the digits of a float.
_APPROXIMATIONS = re.compile(
    r"_?(ndtri|erfcx|erfcinv|wofz|dawsn|expi(?!t)|expn|sici|spence|hyp[12]f1|owens_t|bessel_jn|algdiv|zeta_series"
    r"|complex_loggamma|betaincinv|gammainc+inv|lgamma1p|cosm1|fresnel|pade|log_ndtr_lower|log_p_over_q|split_square)"
)


def _ldexp(step: Step) -> Sequence[Any]:
    if step.count == 1:
        return [jnp.ldexp(step.words(0)[0], step.as_words()[1])]
    return [step.call(functions.ldexp, step.operands[0], Stored((jnp.asarray(step.operands[1], step.real),)))]


def _frexp(step: Step) -> Sequence[Any]:
    """Return the fraction and the exponent, or only one of them if JAX has dropped the other as unused."""
    fraction: Any
    if step.count == 1:
        fraction, exponent = jnp.frexp(step.words(0)[0])
    else:
        nearest = step.call(functions.rounded_to_odd, step.operands[0], count=1)  # which stays under a power of two
        exponent = jnp.broadcast_to(jnp.frexp(nearest.words[0])[1], step.avals[0].shape)
        fraction = step.call(functions.ldexp, step.operands[0], Stored((-exponent.astype(step.real),)))
    return [fraction if step.widens(aval) else exponent for aval in step.results]


def _slope_and_shift(step: Step) -> Sequence[Any]:
    """Widen `special.slope_and_shift`. If JAX has dropped one result, the other's value at 1 tells which is left."""
    found = step.expand(special.slope_and_shift)
    if len(step.results) == 2:
        return found
    with jax.ensure_compile_time_eval():
        ones = np.ones(step.avals[0].shape, step.avals[0].dtype)
        [value] = jax.jit(jaxprs.as_function(step.params["call_jaxpr"]))(ones)
    return [found[bool(np.all(np.asarray(value) > 1))]]


# A function with a custom derivative keeps its name only where it is called itself.
_WITH_OWN_DERIVATIVES: dict[str, Rule] = {
    **{name: expanding(own) for name, own in special.FUNCTIONS.items()},
    "_log_ndtr_grad_and_shift": _slope_and_shift,
    "_frexp": _frexp,
    "Frexp": _frexp,
    "Ldexp": _ldexp,
}


def rule_by_name(eqn: jaxprs.Equation) -> Rule | None:
    """Return the rule for a call of a function that is matched by its name, or None for any other equation."""
    kind = eqn.primitive.name
    if kind == "call_hi_primitive":
        return _WITH_OWN_DERIVATIVES.get(type(eqn.params["_prim"]).__name__)
    if kind not in ("jit", "custom_jvp_call"):
        return None
    name, file = jaxprs.function_of(eqn.params["jaxpr" if kind == "jit" else "call_jaxpr"])
    if not file.startswith(JAX_FOLDER):
        return None
    if file.startswith(_RANDOM):
        return _random if kind == "jit" else None
    if kind == "custom_jvp_call":
        return _WITH_OWN_DERIVATIVES.get(name)
    return {"signbit": _signbit, "sinc": _sinc, "expm": expm.rule}.get(name)


def _random(step: Step) -> Sequence[Any]:
    return step.as_declared() if _only_draws(step) else step.inline(step.params["jaxpr"])


def _signbit(step: Step) -> Sequence[Any]:
    return of_one_word_value(jnp.signbit, step) if step.widens(step.avals[0]) else step.inline(step.params["jaxpr"])


def _sinc(step: Step) -> Sequence[Any]:
    """Widen `sinc`, which is told from its derivative by its steps, since both have one name.

    From JAX 0.11 on, both are series near zero.
    """

    def arithmetic(jaxpr: jaxprs.Jaxpr) -> Counter[str]:
        return Counter(name for x in jaxprs.all_equations(jaxpr) if (name := x.primitive.name) in _ARITHMETIC)

    own = arithmetic(step.params["jaxpr"])
    if len(step.operands) == len(step.results) == 1 and own == arithmetic(jax.make_jaxpr(jnp.sinc)(*step.avals)):
        return step.expand(special.sinc)
    if own.keys() & {"square", "polynomial"}:
        refuse_approximation(step, "derivative of sinc")
    return step.inline(step.params["jaxpr"])


def _only_draws(step: Step) -> bool:
    """Whether a step takes a random key, and rounding its other operands would lose no digit of its results."""

    def is_as_declared(x: Any, aval: Any) -> bool:
        if not step.widens(aval) or isinstance(x, Constant):
            return True
        return count_of(x) == 1 and jnp.finfo(aval.dtype).dtype == step.real

    has_key = any(jnp.issubdtype(x.dtype, jax.dtypes.prng_key) for x in step.avals)
    return has_key and (not any(map(step.widens, step.results)) or all(map(is_as_declared, step.operands, step.avals)))


@functools.lru_cache(maxsize=4096)
def _is_approximation(name: str, file: str) -> bool:
    is_listed = bool(_APPROXIMATIONS.match(name)) or (name == "bernoulli" and file.endswith("special.py"))
    return is_listed and file.startswith(JAX_FOLDER)


def approximation_in(step: Step) -> str | None:
    """Name the function of JAX's that this step calls or belongs to, if that is right only to a float's digits.

    Inside a derivative rule, a step may have only the frames of the call that was differentiated.
    """
    if step.interpreter.how.is_inside_expm:
        return None
    called = list(map(jaxprs.function_of, jaxprs.inner_jaxprs(step.params).values()))
    callers = [(code.co_name, code.co_filename) for code in jaxprs.codes_of(step.eqn)]
    tables = (x.given for x in step.operands if isinstance(x, Stored) and np.shape(x.given) == (16,))
    if any(np.array_equal(table[:3], _ZETA_SERIES) for table in map(np.asarray, tables)):
        return "derivative of zeta"
    if not (names := [name for name, file in [*called, *callers] if _is_approximation(name, file)]):
        return None
    public = [name for name, file in callers if file.startswith(JAX_FOLDER) and "scipy" in file and name.isalnum()]
    return [names[0].lstrip("_"), *public][-1]


def refuse_approximation(step: Step, name: str) -> NoReturn:
    step.refuse(f"JAX's {name}, which is right only to a float's digits", "Write it with other functions.")


def is_equinox_error(step: Step) -> bool:
    """Whether the step is the callback of `equinox.error_if`, whose operands are never used."""
    function = getattr(step.params.get("callback"), "callback_func", None)
    return step.name == "pure_callback" and getattr(function, "__module__", None) == "equinox._errors"


def _by_own_implementation(step: Step) -> Sequence[Any]:
    return step.expand(functools.partial(step.eqn.primitive.impl, **step.params))


RULES: dict[str, Rule] = {
    **dict.fromkeys(("maybe_set", "select_if_vmap", "linear_solve", "vprim"), _by_own_implementation),
    **dict.fromkeys(("debug_print", "debug_callback", "check", "random_gamma"), Step.as_declared),
}
