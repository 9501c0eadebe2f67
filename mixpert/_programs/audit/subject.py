"""The function under audit: its trace, its arguments and its native results."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._arithmetic.settings import standard_rules
from ..._folders import FOLDERS, PACKAGE
from ..._jax.lowering import platform_of
from ..._jaxpr import jaxprs
from ..._jaxpr.program import Program, is_array, trace
from ..._ways.platforms import require_ieee
from ..._widen.interpreter import is_floating, is_scalar_constant
from ..._widen.tracing import most_words_named, traced_words
from ...wide._number import MultiWord
from .lines import LineFinder, SourceLine
from .steps import Runner, Steps, native_widening, reference_widening

# Code in these folders is traced differently under `widen`, for each count of words.
_KNOWS_WORDS = tuple(f"{folder}{os.sep}" for folder in (PACKAGE / "wide", FOLDERS["apps"] / "linalg"))
_LARGEST_KEPT = 256  # a constant of up to this many values stays in the jaxpr, where `widen` may recognize it
# A loop that converges linearly takes 27 times as many iterations for four words as for bfloat16.
_TURNS_FACTOR, _SPARE_TURNS = 32, 1 << 16


def _stand_in(x: Any) -> Any:
    """`x` if it is to be traced, and else None. That is as under `jit`, but Python's integers are not traced."""
    return x if is_array(x) or isinstance(x, float | complex | np.inexact) else None


def _refuse_wide(tree: Any, role: str) -> None:
    if any(isinstance(x, MultiWord) for x in jax.tree.leaves(tree, lambda x: isinstance(x, MultiWord))):
        raise TypeError(
            f"audit measures a program of plain floats, but {role} is a wide number. Convert it with "
            ".astype(float), or compare widen's results in two counts of words."
        )


def _stays_in_jaxpr(constant: Any) -> bool:
    return is_scalar_constant(constant) or (isinstance(constant, np.ndarray) and constant.size <= _LARGEST_KEPT)


def _on_device(x: Any) -> Any:
    """A copy of `x` on the device, since its owner may change or donate it before the last field is worked out."""
    return jnp.array(x)


@np.errstate(over="ignore")
def _is_narrowed(x: Any) -> bool:
    """Whether `jit` changes the value of `x`, by rounding it to 32 bits with x64 off."""
    if isinstance(x, jax.Array) or not jnp.issubdtype((given := np.asarray(x)).dtype, np.inexact):
        return False
    dtype = jax.dtypes.canonicalize_dtype(given.dtype)
    return dtype != given.dtype and not np.array_equal(given.astype(dtype), given, equal_nan=True)


class Audited:
    def __init__(self, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], caller: SourceLine) -> None:
        _refuse_wide((args, kwargs), "an argument")
        self.has_x64 = jax.enable_x64.value
        self._trace = functools.partial(trace, f, args, kwargs, stand_in=_stand_in)
        try:
            self._program: Program = self._trace()
        except jax.errors.ConcretizationTypeError as error:
            error.add_note("audit traces arrays and floats, as jit does. Bind a fixed one with functools.partial.")
            raise
        self._program.check_concrete("audit")
        self._finder = LineFinder(f, caller)
        self.platform = platform_of(*self._program.inputs)
        require_ieee(self.platform, np.float64)
        with standard_rules():
            self.arguments = list(map(_on_device, self._program.inputs))
        self.has_narrowed = any(map(_is_narrowed, self._program.inputs))
        held = jaxprs.hoisted(self._program.jaxpr, is_scalar_constant)[1]
        self.holds_floats = any(is_floating(jax.typeof(x)) for x in held)

        self.paths = self._program.paths()
        self.avals = self._program.jaxpr.out_avals[: len(self.paths)]
        self.floating = [index for index, x in enumerate(self.avals) if is_floating(x) and x.size]
        self.has_other_outputs = not all(map(is_floating, self.avals))
        found = self.run_natively(lambda function: function)
        _refuse_wide(self._program.result(found), "a result")
        self.results = [np.asarray(found[index]) for index in self.floating]

        self._by_count = self._traces_by_count()
        self.has_float64 = any(jnp.finfo(x.dtype).bits == 64 for x in self.results)
        self.words_named = max(1, *(most_words_named(x.jaxpr) for x, _ in self._by_count.values()))
        self.fewest_words = max(1 + self.has_float64, self.words_named)

    def run_natively(self, transform: Callable[[Callable[..., Any]], Callable[..., Any]]) -> list[Any]:
        with jax.enable_x64(self.has_x64), jax.debug_nans(False), jax.debug_infs(False):
            return list(jax.jit(transform(jaxprs.as_function(self._program.jaxpr)))(*self.arguments))

    def _traces_by_count(self) -> dict[int, tuple[Steps, list[Any]]]:
        """For each count of words, the steps and the constants that have become their first operands.

        One trace serves all counts, unless the function calls code that is traced differently for each.
        """

        def prepared(program: Program) -> tuple[Steps, list[Any]]:
            jaxpr, held = jaxprs.hoisted(program.jaxpr, _stays_in_jaxpr)
            jaxpr = jaxprs.without_dead_code(jaxpr, range(len(self.paths)))
            with standard_rules():
                return Steps(jaxpr, self.floating, self._finder), list(map(_on_device, held))

        files = {code.co_filename for x in jaxprs.all_equations(self._program.jaxpr) for code in jaxprs.codes_of(x)}
        if not any(file.startswith(_KNOWS_WORDS) for file in files):
            return dict.fromkeys(range(1, 5), prepared(self._program))
        return {x: prepared(self._trace(context=functools.partial(traced_words, x))) for x in range(1, 5)}

    def steps(self, count: int) -> Steps:
        return self._by_count[count][0]

    def native_operands(self, count: int) -> list[Any]:
        return [*self._by_count[count][1], *self.arguments]

    def operands(self, count: int) -> list[Any]:
        """The operands for a run in words, with each floating one as a tuple of one word."""
        return [(x,) if is_floating(jax.typeof(x)) else x for x in self.native_operands(count)]

    def native_runner(self, count: int) -> Runner:
        return Runner(self.steps(count), native_widening(count))

    def runner(self, count: int, *, reads_constants: bool = False) -> Runner:
        most_turns = _TURNS_FACTOR * self.while_turns + _SPARE_TURNS
        return Runner(self.steps(count), reference_widening(count, reads_constants=reads_constants), most_turns)

    @functools.cached_property
    def while_turns(self) -> int:
        """The iterations of all `while` loops in the native run."""
        runner = self.native_runner(self.fewest_words)
        if not any(x.is_in_while for x in runner.steps):
            return 0
        count = runner.compiled(lambda operands: runner(operands).while_turns)
        return int(count(self.native_operands(self.fewest_words)))
