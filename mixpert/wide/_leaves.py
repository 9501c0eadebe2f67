"""Notices float arithmetic on the leaves of a wide number, which would keep one word's digits and show them all.

Under `jit`, the steps that made a lower word tell. Outside it, each value that `jax.tree.map` gives must be one that it
was given, but for its sign and a power of two.
"""

import math
import os
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend import core
from jax.interpreters import ad, batching, mlir
from numpy.typing import NDArray

from .._jax.word_primitive import refuse_derivative
from .._jaxpr import jaxprs
from .._jaxpr.sources import JAX_FOLDER
from .._widen.interpreter import is_floating
from .._widen.rules.moves import MARKS, MOVES
from .._widen.table import ARITHMETIC
from ._operands import Wide, is_traced

_EXACT = frozenset({*MOVES, *MARKS, "convert_element_type", "neg", "real", "imag", "conj", "complex"})
_ACROSS_DEVICES = os.path.join(JAX_FOLDER, "_src", "lax", "parallel.py")
_MOST_STEPS = 200  # that are followed back
_SAMPLES = 256

_lower_word_p = core.Primitive("mixpert_lower_word")


def as_lower_word(x: Array) -> Array:
    """The same values, marked as a word that the caller has made on purpose."""
    marked: Array = _lower_word_p.bind(x) if is_traced(x) else x
    return marked


def check_leaves(words: Sequence[Any], caller: FrameType) -> None:
    """`caller` has asked for a wide number of these."""
    if not all(isinstance(x, Array | np.ndarray | np.generic) and x.dtype.kind in "fc" for x in words):
        return
    if is_traced(words[-1]):
        is_rounded = _is_collective(caller) or any(map(_was_rounded, jaxprs.wrapped_values(words[-1])))
    else:
        is_rounded = False
    if is_rounded or (caller.f_code is jax.tree_util.tree_map.__code__ and _has_new_values(words, caller.f_locals)):
        raise TypeError(
            "Float arithmetic was done on each word of a wide number, which would keep only one word's digits. Call "
            "the whole function through mixpert.widen, as in widen(f)(x), which makes odeint, optax, lax.psum and the "
            "like exact. To make a wide number of floats on purpose, use mixpert.MultiWord(*words)."
        )


def _is_collective(caller: FrameType) -> bool:
    code = (caller.f_back or caller).f_code
    return code.co_filename == _ACROSS_DEVICES and code.co_name.lstrip("_") in ("psum", "pmax", "pmin")


def _was_rounded(word: Any) -> bool:
    waiting = [word]
    for _ in range(_MOST_STEPS):
        if not waiting:
            break
        if (maker := jaxprs.maker_of(waiting.pop())) is None:
            continue
        name, operands = maker.primitive.name, [x for x in maker.in_tracers if is_floating(jax.typeof(x))]
        if name == "jit" and jaxprs.function_of(inner := maker.params["jaxpr"])[1].startswith(JAX_FOLDER):
            names = {
                x.primitive.name for x in jaxprs.all_equations(inner) if any(is_floating(y.aval) for y in x.outvars)
            }
            if len(maker.outvars) == 1 and (names & ARITHMETIC) - _EXACT:
                return True
            waiting += operands * (len(maker.outvars) == 1)
        elif name in _EXACT or (name in ("mul", "div") and any(map(_changes_no_digit, operands[name == "div" :]))):
            waiting += operands
        elif name in ARITHMETIC:
            return True
    return False


def _changes_no_digit(factor: Any) -> bool:
    if (maker := jaxprs.maker_of(factor)) is None:
        return jaxprs.is_literal(factor.val) and abs(math.frexp(abs(factor.val.val))[0]) in (0, 0.5)
    is_mask = maker.primitive.name == "convert_element_type" and maker.in_tracers[0].dtype == bool
    return is_mask or (maker.primitive.name in _EXACT and all(map(_changes_no_digit, maker.in_tracers)))


def _has_new_values(words: Sequence[Any], arguments: dict[str, Any]) -> bool:
    """`arguments` are those of `jax.tree.map`."""
    trees = jax.tree.leaves((arguments["tree"], arguments["rest"]), lambda x: isinstance(x, Wide))
    sources = [x._words for x in trees if isinstance(x, Wide) and len(x._words) == len(words)]
    if (found := _on_host(words)) is None or any(own[-1] is words[-1] for own in sources):
        return False
    given = list(map(_on_host, sources))
    if not given or any(own is None for own in given):
        return False
    places = np.flatnonzero(np.isfinite(found[0]) & ((found[0] != found[1]) if len(found) > 1 else True))
    sample = [x[places[:: len(places) // _SAMPLES + 1]] for x in found]
    sample = [x[(abs(np.frexp(sample[0])[0]) != 0.5) | (sample[1] != 0)] for x in sample]
    missing = np.unique(_digits(sample))
    for own in _nearest_first(given, found):
        if not missing.size:
            break
        digits = _digits(own)
        missing = np.setdiff1d(missing, digits[missing[np.searchsorted(missing[:-1], digits)] == digits])
    return bool(missing.size)


def _nearest_first(given: Sequence[Any], found: Sequence[NDArray[Any]]) -> Iterator[Any]:
    return iter(sorted(given, key=lambda own: own[0].size != found[0].size))


def _on_host(words: Sequence[Any]) -> list[NDArray[Any]] | None:
    """Each word's real and imaginary parts in one flat array. None unless they are concrete floats of one shape."""
    held: list[Any] = [next(iter(jaxprs.wrapped_values(x)), None) for x in words]
    if not all(isinstance(x, Array | np.ndarray | np.generic) and not is_traced(x) for x in held):
        return None
    if any(
        x.dtype.kind not in "fc" or x.shape != held[0].shape or not getattr(x, "is_fully_addressable", True)
        for x in held
    ):
        return None
    return [np.ascontiguousarray(x).ravel().view(jnp.finfo(x.dtype).dtype).astype(np.float64, copy=False) for x in held]


@np.errstate(all="ignore")
def _digits(words: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    """A hash of each value that leaves out its sign and its exponent."""
    fraction, exponent = np.frexp(words[0])
    found = np.zeros(len(fraction), np.uint64)
    for word in words:
        found = found * np.uint64(0x9E3779B97F4A7C15) + (np.ldexp(word, -exponent) * np.sign(fraction) + 0.0).view(
            np.uint64
        )
    return found


_lower_word_p.def_impl(lambda x: x)
_lower_word_p.def_abstract_eval(lambda x: x)
mlir.register_lowering(_lower_word_p, lambda _, x: [x])
ad.primitive_jvps[_lower_word_p] = refuse_derivative
batching.fancy_primitive_batchers[_lower_word_p] = lambda _, operands, axes: (as_lower_word(*operands), *axes)
