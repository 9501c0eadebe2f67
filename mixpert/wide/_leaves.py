"""Notices float arithmetic on the leaves of a wide number, which would keep one word's digits and show them all.

Under `jit`, the steps that made a lower word are inspected. Outside it, each value that `jax.tree.map` gives must be
one that it was given, but for its sign and a power of two.
"""

import cmath
import itertools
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

from .._arithmetic.floats import precision
from .._jax.word_primitive import refuse_derivative
from .._jaxpr import jaxprs
from .._jaxpr.sources import JAX_FOLDER
from .._support.tracers import maker_of
from .._widen.interpreter import is_floating
from .._widen.rules.moves import MARKS, MOVES
from .._widen.table import ARITHMETIC
from ._operands import Wide, is_traced

_EXACT = frozenset({*MOVES, *MARKS, "convert_element_type", "neg", "real", "imag", "conj", "complex"})
_EXACT_FUNCTIONS = "diag", "diagonal", "diagflat", "ldexp"  # JAX's products and sums in these round nothing
_ORDERS = "lt", "le", "gt", "ge"
_ACROSS_DEVICES = os.path.join(JAX_FOLDER, "_src", "lax", "parallel.py")
_MOST_STEPS = 200  # the steps that made a word are followed back this far
_SAMPLES = 256

_lower_word_p = core.Primitive("mixpert_lower_word")


def as_lower_word(x: Array) -> Array:
    """The same values, marked as a word that the caller has made on purpose."""
    marked: Array = _lower_word_p.bind(x) if is_traced(x) else x
    return marked


def check_leaves(words: Sequence[Any], caller: FrameType) -> None:
    """Raise if the words from which `caller` is building a wide number came from float arithmetic on each."""
    if not all(isinstance(x, Array | np.ndarray | np.generic) and x.dtype.kind in "fc" for x in words):
        return
    is_rounded = is_traced(words[-1]) and any(
        map(_were_rounded, jaxprs.wrapped_values(words[0]), jaxprs.wrapped_values(words[-1]))
    )
    is_mapped = caller.f_code is jax.tree_util.tree_map.__code__
    if is_rounded or _is_collective(caller) or (is_mapped and _has_new_values(words, caller.f_locals)):
        raise TypeError(
            "Float arithmetic was done on each word of a wide number, which would keep only one word's digits. Call "
            "the whole function through mixpert.widen, as in widen(f)(x), which makes odeint, optax, lax.psum and the "
            "like exact. To make a wide number of floats on purpose, use mixpert.MultiWord(*words)."
        )


def _is_collective(caller: FrameType) -> bool:
    code = (caller.f_back or caller).f_code
    return code.co_filename == _ACROSS_DEVICES and code.co_name.lstrip("_") in ("psum", "pmax", "pmin")


def _were_rounded(first: Any, last: Any) -> bool:
    """Whether the traced steps that made the first and the last word may have lost digits.

    Besides arithmetic, that is one constant written to both words, or a choice by the last word's own value.
    """
    if (sources := _moved_from(last)) is None:
        return True
    masks = (x for own in sources if (maker := maker_of(own)) for x in maker.in_tracers if x.dtype == bool)
    orders = [maker for maker in map(maker_of, masks) if maker and maker.primitive.name in _ORDERS]
    if any(x is own for maker in orders for x in maker.in_tracers for own in sources):
        return True
    return bool((constants := _constants(sources)) and constants & _constants(_moved_from(first) or []))


def _constants(sources: Sequence[Any]) -> set[complex]:
    """Return the finite, nonzero literals among the sources."""
    found = (complex(x.val.val) for x in sources if is_traced(x) and jaxprs.is_literal(x.val))
    return {x for x in found if x and cmath.isfinite(x)}


def _moved_from(word: Any) -> list[Any] | None:
    """Return the word and all the arrays that its values were moved from, or None if a step may have rounded them."""
    found = [word]
    for own in itertools.islice(found, _MOST_STEPS):
        if (maker := maker_of(own)) is None:
            continue
        if (operands := _moved_operands(maker)) is None:
            return None
        found += operands
    return found


def _moved_operands(maker: Any) -> list[Any] | None:
    """Return the operands whose values a step moves, or None if it may round. An empty list ends the search."""
    name, operands = maker.primitive.name, [x for x in maker.in_tracers if is_floating(jax.typeof(x))]
    if name in ("jit", "custom_jvp_call"):
        inner = next(iter(jaxprs.inner_jaxprs(maker.params).values()))
        function, file = jaxprs.function_of(inner)
        if len(maker.outvars) > 1 or not file.startswith(JAX_FOLDER) or function.lstrip("_") in _EXACT_FUNCTIONS:
            return []
        steps = (x for x in jaxprs.all_equations(inner) if any(is_floating(y.aval) for y in x.outvars))
        return None if ({x.primitive.name for x in steps} & ARITHMETIC) - _EXACT else operands
    if name == "convert_element_type" and operands and not operands[0].weak_type:
        return None if precision(maker.params["new_dtype"]) < precision(operands[0].dtype) else operands
    if name in ("mul", "div") and (factors := list(filter(_changes_no_digit, operands[name == "div" :]))):
        return [x for x in operands if x is not factors[-1]]
    is_interleaving = name == "add" and all((x := maker_of(y)) and x.primitive.name == "pad" for y in operands)
    return operands if name in _EXACT or is_interleaving else None if name in ARITHMETIC else []


def _changes_no_digit(factor: Any) -> bool:
    if (maker := maker_of(factor)) is None:
        return jaxprs.is_literal(factor.val) and abs(math.frexp(abs(factor.val.val))[0]) in (0, 0.5)
    is_mask = maker.primitive.name == "convert_element_type" and maker.in_tracers[0].dtype == bool
    return is_mask or (maker.primitive.name in _EXACT and all(map(_changes_no_digit, maker.in_tracers)))


def _has_new_values(words: Sequence[Any], arguments: dict[str, Any]) -> bool:
    """Whether the words hold a value that no wide number among the `arguments` of `jax.tree.map` held."""
    trees = jax.tree.leaves((arguments["tree"], arguments["rest"]), lambda x: isinstance(x, Wide))
    sources = [x._words for x in trees if isinstance(x, Wide) and len(x._words) == len(words)]
    if (found := _on_host(words)) is None or any(own[-1] is words[-1] for own in sources):
        return False
    given = list(map(_on_host, sources))
    if not given or any(own is None for own in given):
        return False
    if any(_has_absorbed(found, *pair) for pair in itertools.permutations(given[:4], 2)):
        return True
    places = np.flatnonzero(np.isfinite(found[0]) & np.any(found, 0))
    sample = [x[places[:: len(places) // _SAMPLES + 1]] for x in found]
    sample = [x[(abs(np.frexp(sample[0])[0]) != 0.5) | (sample[1] != 0)] for x in sample]
    missing = np.unique(_significand_hashes(sample))
    for own in _same_size_first(given, found):
        if not missing.size:
            break
        digits = _significand_hashes(own)
        missing = np.setdiff1d(missing, digits[missing[np.searchsorted(missing[:-1], digits)] == digits])
    return bool(missing.size)


@np.errstate(all="ignore")
def _has_absorbed(found: Sequence[NDArray[Any]], x: Any, y: Any) -> bool:
    """Whether `found` is x, and also `x + y` for a nonzero y that is too small to change any word."""
    is_x = x[0].shape == y[0].shape and all(map(np.array_equal, found, x))
    return is_x and bool(np.any(y[0][np.isfinite(x[0])])) and all(map(np.array_equal, found, map(np.add, x, y)))


def _same_size_first(given: Sequence[Any], found: Sequence[NDArray[Any]]) -> Iterator[Any]:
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
def _significand_hashes(words: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    """Hash each value, leaving out its sign and its exponent."""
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
