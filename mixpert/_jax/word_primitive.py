"""The product of wide numbers as a JAX primitive, with `dot_general`'s parameters and a result for each word.

Its operands are the first word of each side, then the other words of the left one, and then those of the right one.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import jax
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.interpreters import ad, batching, mlir

from .._arithmetic.words import Words
from .._options import WordOptions
from .contraction import without_transposes
from .lowering import plan_eager_call
from .primitive import abstract_eval, contraction_of, evaluate, lowered, plan_lowering

words_p = core.Primitive("mixpert_wide_dot_general")
words_p.multiple_results = True


def bind_words(lhs: Words, rhs: Words, options: WordOptions, dot_params: dict[str, Any]) -> Words:
    preferred, dtype = dot_params["preferred_element_type"], np.result_type(lhs[0].dtype, rhs[0].dtype)
    if preferred is not None and preferred != dtype:
        raise TypeError(
            f"A product of these wide numbers has {dtype} words, not {preferred}. "
            "Leave preferred_element_type out, and round the result with astype."
        )
    lhs, rhs, dot_params = without_transposes(lhs, rhs, dot_params)
    operands = lhs[0], rhs[0], *lhs[1:], *rhs[1:]
    return tuple(words_p.bind(*operands, options=options, left_words=len(lhs), **dot_params))


def sides(operands: Sequence[Any], left_words: int) -> tuple[Any, Any]:
    return (operands[0], *operands[2 : left_words + 1]), (operands[1], *operands[left_words + 1 :])


def on_words(native: Callable[[Array, Array], Array], dot: Callable[..., Any], lhs: Words, rhs: Words) -> Any:
    """Call one of JAX's own product functions, with `dot(lhs, rhs, dot_params)` in place of its `dot_general`."""
    return evaluate(jax.make_jaxpr(native)(lhs[0], rhs[0]), dot, [lhs, rhs])[0]


def emulated_on_words(native: Callable[[Array, Array], Array], options: WordOptions, lhs: Words, rhs: Words) -> Words:
    product: Words = on_words(native, lambda x, y, params: bind_words(x, y, options, params), lhs, rhs)
    return product


def _abstract_eval(*operands: Any, options: WordOptions, left_words: int, **dot_params: Any) -> list[Any]:
    word = abstract_eval(*operands[:2], options=options, packing=None, **dot_params)
    return [word.update(weak_type=False)] * options.words


def _run_eagerly(*operands: Array, options: WordOptions, left_words: int, **dot_params: Any) -> Any:
    own = contraction_of(jax.typeof(operands[0]), jax.typeof(operands[1]), options, dot_params)
    return plan_eager_call(own, options, None, *operands).run_now(*sides(operands, left_words), None)[0]


def _lower(platform: str | None, ctx: Any, *operands: Any, options: WordOptions, left_words: int, **params: Any) -> Any:
    call = plan_lowering(platform, ctx, options, None, params)
    return lowered(lambda *words: call.run_inside_program(*sides(words, left_words), None), ctx, operands)


def refuse_derivative(*_: Any, **__: Any) -> NoReturn:
    """JAX adds cotangents word by word, so no rule for one primitive could keep their digits."""
    raise TypeError(
        "This derivative through wide numbers would keep only one word's digits. Differentiate inside widen, as in "
        "mixpert.widen(jax.grad(f))(x), and likewise for jvp, jacfwd, jacrev and hessian."
    )


def _batch(
    axis: Any, operands: Sequence[Array], axes: Sequence[Any], *, options: WordOptions, left_words: int, **params: Any
) -> tuple[Words, list[int | None]]:
    """The mapped axis joins the product's own. A side has it in all of its words, or in none."""
    lhs, rhs = sides(operands, left_words)
    if all(mapped is None for mapped in axes):
        return bind_words(lhs, rhs, options, params), [None] * options.words

    def at_front(words: Words, own: Sequence[int | None]) -> tuple[Words, int | None]:
        if all(mapped is None for mapped in own):
            return words, None
        pairs = zip(words, own, strict=True)
        return tuple(batching.bdim_at_front(x, at, axis.size, axis.explicit_mesh_axis) for x, at in pairs), 0

    (lhs, left), (rhs, right) = map(at_front, (lhs, rhs), sides(axes, left_words))
    dot = jax.vmap(functools.partial(lax.dot_general_p.bind, **params), (left, right))
    return emulated_on_words(dot, options, lhs, rhs), [0] * options.words


words_p.def_abstract_eval(_abstract_eval)
words_p.def_impl(_run_eagerly)
ad.primitive_jvps[words_p] = refuse_derivative
batching.fancy_primitive_batchers[words_p] = _batch
mlir.register_lowering(words_p, functools.partial(_lower, None))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(words_p, functools.partial(_lower, _platform), platform=_platform)
