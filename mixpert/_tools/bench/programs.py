"""A compiled method. mixpert's programs return their outcome too, so `explain` need not compile another."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, ShapeDtypeStruct
from jax.flatten_util import ravel_pytree

from ..._api.prepare import unwrap
from ..._jax.lowering import own_settings, plan_call, platform_of
from ..._jax.primitive import contraction_of, with_dots_replaced
from ..._jax.word_primitive import on_words
from ..._options import Options
from ..._support.stopwatch import timed
from ..._ways.explanation import Explanation
from ...wide._applying import product_operands
from ...wide._number import of_words
from ...wide._operands import has_words
from .methods import BenchMethod


class UnavailableError(ValueError):
    """The device does not have a peer's arithmetic."""


class CompiledMethod(NamedTuple):
    method: BenchMethod
    run: Any  # from the method's operands to the result and a record
    explain: Callable[[Any], Explanation | None]  # of that record; None for a peer
    compile_seconds: float


def lower(method: BenchMethod, *floats: ShapeDtypeStruct) -> Callable[[], CompiledMethod]:
    """Returns the call that compiles, which can run in a thread beside others. Neither needs the arrays."""
    if method.obstacle:
        raise UnavailableError(method.obstacle)
    product = WithOutcome(method.product) if isinstance(method.product, Options) else _Peer(method.product)
    with own_settings(), product.refusals():
        operands = jax.eval_shape(method.operands, *floats)
        lowered, lowering_seconds = timed(lambda: jax.jit(product.multiply).lower(*operands))

    def finish() -> CompiledMethod:
        with product.refusals():
            compiled, seconds = timed(lowered.compile)
        return CompiledMethod(method, compiled, product.explain, lowering_seconds + seconds)

    return finish


class _Peer(NamedTuple):
    product: Callable[[Any, Any], Array]

    def multiply(self, a: Any, b: Any) -> tuple[Array, None]:
        return self.product(a, b), None

    def explain(self, record: None) -> None:
        return None

    @contextlib.contextmanager
    def refusals(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, jax.errors.JaxRuntimeError) as error:
            raise UnavailableError(str(error).splitlines()[0]) from error


class WithOutcome:
    """What `matmul` runs under `jit`, with the outcome as one more array, since each output costs a launch."""

    refusals = contextlib.nullcontext

    def __init__(self, options: Options) -> None:
        self._options = options

    def multiply(self, a: Any, b: Any) -> tuple[Any, Array]:
        options, packing, outcomes = self._options, None, []

        def dot(lhs: Any, rhs: Any, dot_params: dict[str, Any]) -> Any:
            left, right = (jax.typeof(jax.tree.leaves(x)[0]) for x in (lhs, rhs))
            self._call = plan_call(contraction_of(left, right, options, dot_params), options, platform_of(), packing, 1)
            result, outcome = self._call.run_with_outcome(lhs, rhs, packing)
            outcomes.append(outcome)
            return result

        if has_words(a, b):
            words, options = product_operands(options, a, b)
            result = of_words(on_words(jnp.matmul, dot, *words))
        else:
            lhs, rhs, packing = unwrap(a, b, options)
            result = with_dots_replaced(jnp.matmul, dot, lhs, rhs)
        record, self._unravel = ravel_pytree(outcomes[0])
        return result, record

    def explain(self, record: Array) -> Explanation:
        return self._call.explain(self._unravel(record))
