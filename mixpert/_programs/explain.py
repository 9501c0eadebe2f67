"""`explain`: run what `matmul` runs, and keep the record that it discards."""

from collections.abc import Callable
from typing import Any, overload

import jax
import jax.numpy as jnp
from jax import Array

from .._api.double_word import DoubleWord
from .._api.prepare import unwrap
from .._api.products import OperandLike, check_shapes
from .._api.word_product import carrier, has_words, word_operands, word_options
from .._jax.nominal import result_type
from .._jax.primitive import with_dots_replaced
from .._options import Options
from .._ways.explanation import Explanation
from .emulate.api import emulate
from .emulate.program import trace
from .emulate.record import record
from .emulate.sites import Sites
from .emulate.stepwise import run_dot


@overload
def explain(a: Callable[..., Any], /, *args: Any, **options: Any) -> Sites: ...
@overload
def explain(a: DoubleWord | OperandLike, b: DoubleWord | OperandLike, **options: Any) -> Explanation: ...
def explain(*args: Any, **options: Any) -> Explanation | Sites:
    """Run a product or a function, and return what happened and why. It never warns or raises for a fallback.

    `explain(a, b, **options)` returns an `Explanation` of `matmul(a, b, **options)`.

    `explain(fn, *args)` returns the `Sites` of `fn(*args)`, with each one's calls, configurations and worst
    `int8_share`. `fn` may call mixpert itself or come from `emulate`. With options, it is `emulate(fn, **options)`.
    """
    if args and callable(args[0]):
        return record(trace(emulate(args[0], **options) if options else args[0], args[1:], {}))
    if len(args) > 2 or len(args) + len(options.keys() & {"a", "b"}) < 2:
        raise TypeError("explain takes two operands, as in explain(a, b), or a function and its arguments.")
    return _explain_product(*args, **options)


def _explain_product(a: DoubleWord | OperandLike, b: DoubleWord | OperandLike, **options: Any) -> Explanation:
    checked = Options(**options)
    if has_words(a, b):
        checked, packing, (lhs, rhs) = word_options(checked), None, map(carrier, word_operands(a, b))
    else:
        lhs, rhs, packing = unwrap(a, b, checked)
    check_shapes(lhs, rhs)
    if any(isinstance(x, jax.core.Tracer) for x in (lhs, rhs)):
        raise TypeError('explain needs concrete arrays. Call it outside jit, or pass fallback="warn" to matmul.')
    if not jnp.issubdtype(result_type(lhs, rhs), jnp.inexact):
        raise TypeError(f"{lhs.dtype} and {rhs.dtype} go straight to jnp.matmul. Convert one to floats to use INT8.")
    explanations = []

    def run(lhs: Array, rhs: Array, dot_params: dict[str, Any]) -> Array:
        result, explanation = run_dot(lhs, rhs, checked, packing, dot_params)
        explanations.append(explanation())
        return result

    with_dots_replaced(jnp.matmul, run, lhs, rhs)
    return explanations[0]
