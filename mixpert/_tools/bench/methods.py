"""The products that are compared."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..._api.prepare import prepare
from ..._arithmetic.floats import unit_roundoff
from ..._engines.schemes import Limbs
from ..._jax.lowering import plan_call, platform_of
from ..._jax.primitive import contraction_of, with_dots_replaced
from ..._options import BackendName, Options, tightest_tol
from ..._ways.fallback.products import choose_fallback
from ..._ways.fallback.way import FallbackWay
from ...pallas_kernels.cards import target_card
from ...wide._number import MultiWord

BASELINE = "highest"
CEILING = "int8"


class BenchMethod(NamedTuple):
    product: Callable[[Any, Any], Array] | Options  # a peer's, or the options of mixpert's
    operands: Callable[[Array, Array], tuple[Any, Any]] = lambda a, b: (a, b)  # made once, outside the timing
    obstacle: str | None = None  # why this device does not have it


def _native(precision: lax.PrecisionLike) -> BenchMethod:
    return BenchMethod(functools.partial(jnp.matmul, precision=precision))


def _preset(preset: lax.DotAlgorithmPreset) -> BenchMethod:
    """A device with no matrix units for a preset may accept it all the same, and multiply in plain float32."""
    card = target_card()
    lacks_units = jax.default_backend() == "cpu" or (card is not None and card.capability < (8, 0))
    return _native(preset)._replace(obstacle=f"This device has no matrix units for {preset}." if lacks_units else None)


def _through_float64(a: Array, b: Array) -> Array:
    with jax.enable_x64(True):
        return jnp.matmul(a.astype(jnp.float64), b.astype(jnp.float64)).astype(a.dtype)


def proven_in_floats(a: Array, b: Array, tol: float) -> tuple[str, Callable[[], Array]]:
    """The name of the fallback that `matmul` has for `tol`, and a call that runs it on the whole product."""
    tightest = tightest_tol(jnp.result_type(a, b))
    options, names = Options(tol=min(max(tol, tightest), 0.5), scheme="residues", backend="xla"), []

    def dot(lhs: Array, rhs: Array, dot_params: dict[str, Any]) -> Any:
        contraction = contraction_of(jax.typeof(lhs), jax.typeof(rhs), options, dot_params)
        call = plan_call(contraction, options, platform_of(a, b), None, 1)
        problem = contraction.problem
        way = FallbackWay(problem, call.way.backend, choose_fallback(problem, options.tolerance(problem.result_type)))
        names.append(way.fallback.name)
        return dataclasses.replace(call, way=way).run_now(lhs, rhs, None)[0]

    product = jax.jit(functools.partial(with_dots_replaced, jnp.matmul, dot)).lower(a, b).compile()
    return names[0], functools.partial(product, a, b)


def _bare_int8() -> BenchMethod:
    """With `b` in the order that the device's INT8 product prefers: K-major on a GPU."""
    k_major = jax.default_backend() != "cpu"

    def operands(a: Array, b: Array) -> tuple[Array, Array]:
        left, right = (jnp.clip(32 * x, -127, 127).astype(jnp.int8) for x in (a, b.mT if k_major else b))
        return left, right

    return BenchMethod(lambda a, b: jnp.matmul(a, b.mT if k_major else b, preferred_element_type=jnp.int32), operands)


def full_words(x: Array, count: int = 2) -> MultiWord:
    """Each word is full, and under half of the last place of the one before it."""
    return MultiWord(*(x * (0.45 * unit_roundoff(x.dtype)) ** index for index in range(count)))


def methods(dtype: str, backend: BackendName | None) -> dict[str, BenchMethod]:
    def ours(**options: Any) -> BenchMethod:
        return BenchMethod(Options(backend=backend, **options))

    def prepared(**options: Any) -> BenchMethod:
        return ours(**options)._replace(operands=lambda a, b: (a, prepare(b, backend=backend, **options)))

    tol = 1e-6 if dtype == "float32" else None
    common = {
        "proven": ours(tol=tol),
        "normwise": ours(tol=tol, bound="normwise"),
        "fastest": ours(tol=tol, scheme="fastest"),
        "exact": ours(tol=0),
        "double-word": ours()._replace(operands=lambda a, b: (full_words(a), full_words(b))),
        BASELINE: _native(lax.Precision.HIGHEST),
        CEILING: _bare_int8(),
    }
    if dtype != "float32":
        return common
    presets = lax.DotAlgorithmPreset
    return common | {
        "prepared": prepared(tol=tol),
        "prepared-normwise": prepared(tol=tol, bound="normwise"),
        "limbs8": ours(config=Limbs(3, products=8)),
        "limbs6": ours(config=Limbs(3, products=6)),
        "limbs3": ours(config=Limbs(2, products=3)),
        "tf32": _preset(presets.TF32_TF32_F32),
        "tf32x3": _preset(presets.TF32_TF32_F32_X3),
        "bf16x3": _preset(presets.BF16_BF16_F32_X3),
        "bf16x6": _preset(presets.BF16_BF16_F32_X6),
        "float64": BenchMethod(_through_float64),
    }
