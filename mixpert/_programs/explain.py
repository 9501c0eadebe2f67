"""`explain`: run what `matmul` runs, and keep the record that it discards."""

from collections.abc import Callable
from typing import Any, overload

import jax
import jax.numpy as jnp

from .._api.prepare import unwrap, values_of
from .._api.products import OperandLike
from .._jax.nominal import result_type
from .._jax.operands import check_shapes
from .._jax.primitive import with_dots_replaced
from .._jax.word_primitive import on_words
from .._options import Options
from .._ways.explanation import Explanation
from ..wide._applying import product_operands
from ..wide._number import MultiWord
from ..wide._operands import has_words
from .emulate.api import emulate
from .emulate.record import record
from .emulate.residuals import trace_with_terms
from .emulate.sites import Sites
from .emulate.stepwise import run_dot


@overload
def explain(a: Callable[..., Any], /, *args: Any, **options: Any) -> Sites: ...
@overload
def explain(a: MultiWord | OperandLike, b: MultiWord | OperandLike, **options: Any) -> Explanation: ...
def explain(*args: Any, **options: Any) -> Explanation | Sites:
    """Run a product or a function, and return what happened and why. It never warns or raises for a fallback.

    `explain(a, b, **options)` returns an `Explanation` of `matmul(a, b, **options)`.

    `explain(fn, *args)` returns the `Sites` of `fn(*args)`, with each one's calls, configurations and worst
    `int8_share`. `fn` may call mixpert itself or come from `emulate`. With options, it is `emulate(fn, **options)`.
    """
    if args and callable(args[0]):
        return record(trace_with_terms(emulate(args[0], **options) if options else args[0], args[1:], {}))
    if len(args) > 2 or len(args) + len(options.keys() & {"a", "b"}) < 2:
        raise TypeError("explain takes two operands, as in explain(a, b), or a function and its arguments.")
    return _explain_product(*args, **options)


def _explain_product(a: MultiWord | OperandLike, b: MultiWord | OperandLike, **options: Any) -> Explanation:
    checked, packing, explanations = Options(**options), None, []
    if is_wide := has_words(a, b):
        words, checked = product_operands(checked, values_of(a), values_of(b))
        lhs, rhs = words[0][0], words[1][0]
    else:
        lhs, rhs, packing = unwrap(a, b, checked)
    check_shapes(lhs, rhs)
    if any(isinstance(x, jax.core.Tracer) for x in (lhs, rhs)):
        raise TypeError('explain needs concrete arrays. Call it outside jit, or pass fallback="warn" to matmul.')
    if not jnp.issubdtype(result_type(lhs, rhs), jnp.inexact):
        raise TypeError(f"{lhs.dtype} and {rhs.dtype} go straight to jnp.matmul. Convert one to floats to use INT8.")

    def run(lhs: Any, rhs: Any, dot_params: dict[str, Any]) -> Any:
        result, explanation = run_dot(lhs, rhs, checked, packing, dot_params)
        explanations.append(explanation())
        return result

    on_words(jnp.matmul, run, *words) if is_wide else with_dots_replaced(jnp.matmul, run, lhs, rhs)
    return explanations[0]
