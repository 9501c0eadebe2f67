"""`widen`: from a function's arguments to its jaxpr on words, and from there to wide results."""

import functools
import sys
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any, overload

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import ConstantWarning, checked_integer, warn_caller
from .._jaxpr import jaxprs
from .._jaxpr.program import Program, check_callable, is_array, trace
from .._widen.derivatives import with_derivatives
from .._widen.interpreter import is_floating, is_scalar_constant
from .._widen.running import Compiled, LongConstants, widening
from .._widen.tracing import is_widening, join, most_words_named, traced_words
from ._callers import reverse_mode_in
from ._making import asarray
from ._number import MultiWord, of_words
from ._operands import as_traced, has_precision, has_words, is_traced

_LARGEST_TABLEAU = 256  # a host array of up to so many values stays in the program, since it may be a tableau
_MOST_LISTED = 10  # constants in the warning


@overload
def widen(f: Callable[..., Any], words: int = 2) -> Callable[..., Any]: ...
@overload
def widen(*, words: int = 2) -> Callable[[Callable[..., Any]], Callable[..., Any]]: ...
def widen(f: Callable[..., Any] | None = None, words: int = 2) -> Any:
    """`f` with every floating-point step in 2, 3 or 4 words of float64, which hold 32, 48 or 64 digits.

    Arguments are pytrees of plain or wide arrays, and each floating result is a `MultiWord`. With `words=1` the steps
    and the results are float64. It removes rounding, but not the function's own tolerances and step sizes.

    A scalar constant in `f` is read as the simplest number that rounds to it, so `0.1` and `2 * jnp.pi` are exact.
    For derivatives with all their words, put them inside, as in `widen(jax.grad(f))`. It is also a decorator.
    """
    words = checked_integer("words", words, 1, 4)
    if f is None:
        return functools.partial(widen, words=words)
    check_callable(f)
    has_warned = False

    @functools.wraps(f, updated=())
    def widened(*args: Any, **kwargs: Any) -> Any:
        nonlocal has_warned
        if is_widening():
            return _inside_another(f, words, args, kwargs)
        program, count = _traced(f, words, args, kwargs)
        jaxpr, held = jaxprs.hoisted(program.jaxpr, _is_part_of_program)
        given, own = [*held, *program.inputs], Compiled.of(jaxpr, widening(np.float64, count), words)
        with jax.enable_x64(True):
            operands = [_operand(x, aval, count) for x, aval in zip(given, jaxpr.in_avals, strict=True)]
        if any(map(is_traced, jax.tree.leaves(operands))):
            found = with_derivatives(own, operands, [isinstance(x, MultiWord) and x._use_once() for x in given])
        else:
            found = own(operands)
        if not has_warned and (constants := own.long_constants(operands)):
            has_warned = True
            warn_caller(_warning_about(constants), ConstantWarning)
        result = program.finish([(of_words(x) if words > 1 else x[0]) if type(x) is tuple else x for x in found])
        if (caller := reverse_mode_in(sys._getframe(1))) is None:
            return result
        return (_in_floats(result[0]), *result[1:]) if caller.f_locals["has_aux"] else _in_floats(result)

    return widened


def _traced(f: Callable[..., Any], words: int, args: Any, kwargs: dict[str, Any]) -> tuple[Program, int]:
    """Trace `f`, and return that with the count of words it runs in, which its arguments or its body may raise."""
    leaves = jax.tree.leaves((args, kwargs), lambda x: isinstance(x, MultiWord))
    count = max([words, *(len(x.words) for x in leaves if has_precision(x))])
    while True:
        if count > 1 and not jax.enable_x64.value:
            raise TypeError(
                f'widen in {count} words needs jax.config.update("jax_enable_x64", True), or JAX would round its '
                "results to 32 bits. Without that, words=1 runs a function of plain float32 arrays in float64."
            )
        program = trace(f, args, kwargs, stand_in=_stand_in, context=functools.partial(traced_words, count))
        if (named := most_words_named(program.jaxpr)) <= count:
            return program, count
        count = named


def _is_part_of_program(constant: Any) -> bool:
    """Whether a constant is compiled in. Any other is an argument, and can change without a new compilation."""
    is_on_host = not isinstance(constant, jax.Array | jax.Ref)
    return is_scalar_constant(constant) or (is_on_host and np.size(constant) <= _LARGEST_TABLEAU)


def _has_more_digits(x: Any) -> bool:
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.char in "gG"
    return isinstance(x, Fraction | Decimal) or hasattr(x, "_mpf_") or hasattr(x, "_mpc_")


def _stand_in(x: Any) -> Any:
    """Return what an argument is traced as, or None. Python's integers stay, so that `f` can count with them."""
    if _has_more_digits(x):
        x = asarray(x)
    if isinstance(x, MultiWord):
        return jax.typeof(x._words[0]).update(dtype=np.promote_types(x.dtype, np.float64), weak_type=False)
    return x if is_array(x) or isinstance(x, float | complex | np.inexact) else None


def _operand(x: Any, aval: Any, count: int) -> Any:
    if not is_floating(aval):
        return x if isinstance(x, jax.Array | jax.Ref) else np.asarray(x, aval.dtype)
    if _has_more_digits(x):
        x = asarray(x, words=max(count, 2))
    return tuple(x._words[:count]) if isinstance(x, MultiWord) else (x if isinstance(x, jax.Array) else np.asarray(x),)


def _inside_another(f: Callable[..., Any], words: int, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call `f` inside an outer `widen`, and mark its floating results so that the whole runs in at least `words`."""

    def taken_in(x: Any) -> Any:
        return as_traced(x) if isinstance(x, MultiWord | float | complex) or _has_more_digits(x) else x

    def marked(x: Any) -> Any:
        is_float = isinstance(x, float | complex) or (is_array(x) and jnp.issubdtype(x.dtype, jnp.inexact))
        return join([jnp.asarray(x) * 1], words) if is_float else x

    args, kwargs = jax.tree.map(taken_in, (args, kwargs), is_leaf=lambda x: isinstance(x, MultiWord))
    return jax.tree.map(marked, f(*args, **kwargs))


def _warning_about(constants: LongConstants) -> str:
    listed = [f"{value!r} at {line}" for line, value in constants[:_MOST_LISTED]]
    more = f", and {len(constants) - _MOST_LISTED} more" * (len(constants) > _MOST_LISTED)
    return (
        f"widen knows only the float's digits of each of these constants: {', '.join(listed)}{more}. Compute each "
        'with jax.numpy from short numbers, or write all its digits as mixpert.wide.asarray("..."). If the float '
        "itself is meant, pass it as an argument or to wide.asarray."
    )


def _in_floats(result: Any) -> Any:
    """Round wide results to the plain floats that reverse mode starts from. The derivative still uses every word."""
    return jax.tree.map(lambda x: x.astype(x.dtype) if has_words(x) else x, result, is_leaf=has_words)
