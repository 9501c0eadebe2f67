"""A formula as XLA's operations, for GPUs, exported programs, and installs without the engine.

A very long kernel takes seconds to compile, so the steps are cut into *segments*. What one leaves for later is stored.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.words import bits_of, two_sum
from .lanes import Block, Format, Formula, LaneStep, Recording, lanes_read, needed_steps

_SEGMENT = 600  # steps
_MOST_PATHS = 100_000
_PATHS_THROUGH = {  # from an operand to each result, where that is not 1
    **dict.fromkeys(["abs", "round", "exponent"], (0,)),
    **dict.fromkeys(["minimum", "maximum"], (2,)),
    **{"power_of_two": (4,), "two_sum": (1, 4), "fast_two_sum": (1, 2), "two_product": (1, 8)},
}
_WITH_PLAIN_CONSTANTS = ("and", "or", "xor", "less", "equal", "minimum", "maximum")  # beside a lane that varies


def _as_float(bits: Array, like: Array) -> Array:
    return lax.bitcast_convert_type(bits, like.dtype)


def _select(*operands: Any) -> Array:
    shape = lax.broadcast_shapes(*(x.shape for x in operands))
    return lax.select(*(x if x.shape == shape else jnp.broadcast_to(x, shape) for x in operands))


def _minimum(x: Any, y: Any) -> Array:
    return _select(lax.lt(x, y), x, y)


def _maximum(x: Any, y: Any) -> Array:
    return _select(lax.gt(x, y), x, y)


def _unless_under(limit: float, size: Array, x: Array) -> Array:
    """Return x, or zero where `|size| < limit`. The selection also keeps a product from fusing with the next sum."""
    return _select(lax.lt(lax.abs(size), size.dtype.type(limit)), np.zeros((), x.dtype), x)


def _flushed(x: Array) -> Array:
    return _unless_under(Format.of(x.dtype).floor, x, x)


def _halves(x: Array) -> tuple[Array, Array]:
    bits = bits_of(x)
    unit = bits.dtype.type(1 << (Format.of(x.dtype).precision + 1) // 2)
    upper = _as_float(lax.bitwise_and(lax.add(bits, unit // 2), -unit), x)
    return upper, lax.sub(x, upper)


def _two_product(x: Array, y: Array) -> tuple[Array, Array]:
    """Return the rounded product and its error, by Dekker's method. Each product of halves is exact, fused or not."""
    format, unflushed = Format.of(x.dtype), lax.mul(x, y)
    (a, b), (c, d), product = _halves(x), _halves(y), _flushed(unflushed)
    lost = functools.reduce(lax.add, map(lax.mul, (a, b, b), (d, c, d)), lax.sub(lax.mul(a, c), product))
    return product, _unless_under(format.floor * 2.0**format.precision, unflushed, lost)


def _fast_two_sum(x: Array, y: Array) -> tuple[Array, Array]:
    total = lax.add(x, y)
    return total, lax.add(lax.sub(x, total), y)


def _on_bits(operation: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda x, y: operation(x, y) if x.dtype == bool else _as_float(operation(bits_of(x), bits_of(y)), x)


def _exponent(x: Array) -> Array:
    """Return the exponent as a float. Writing its field into `2**(precision - 1)` is quicker than a conversion."""
    dtype, precision, bias = Format.of(x.dtype)
    whole, bits = np.array(2.0 ** (precision - 1), dtype), bits_of(lax.abs(x))
    field = lax.shift_right_logical(bits, bits.dtype.type(precision - 1))
    return lax.sub(_as_float(lax.bitwise_or(field, whole.view(bits.dtype)), x), whole + dtype.type(bias))


def _power_of_two(exponent: Array) -> Array:
    dtype, precision, bias = Format.of(exponent.dtype)
    own = _minimum(_maximum(exponent, dtype.type(-bias)), dtype.type(bias))
    bits = bits_of(lax.add(own, dtype.type(2.0 ** (precision - 1) + bias)))
    return _as_float(lax.shift_left(bits, bits.dtype.type(precision - 1)), exponent)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lax.add,
    "subtract": lax.sub,
    "multiply": lambda x, y: _flushed(lax.mul(x, y)),
    "scale": lax.mul,
    # Without the selection, XLA would take the root of an inverse for one operation, which it does not round correctly.
    "inverse": lambda x: _flushed(lax.div(x.dtype.type(1), x)),
    "sqrt": lax.sqrt,
    "round": lambda x: lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN),
    "two_sum": two_sum,
    "fast_two_sum": _fast_two_sum,
    "two_product": _two_product,
    "and": _on_bits(lax.bitwise_and),
    "or": _on_bits(lax.bitwise_or),
    "xor": _on_bits(lax.bitwise_xor),
    "not": lax.bitwise_not,
    "abs": lax.abs,
    "select": _select,
    "less": lax.lt,
    "equal": lax.eq,
    "minimum": _minimum,
    "maximum": _maximum,
    "exponent": _exponent,
    "power_of_two": _power_of_two,
}


@functools.lru_cache(maxsize=512)
def _recorded(formula: Formula, format: Format, inputs: int) -> tuple[Block, dict[int, float]]:
    recording = Recording(format, inputs, is_for_xla=True)
    outputs = tuple(x.number for x in formula(*recording.inputs))
    steps = needed_steps(recording.steps, needed := set(outputs))
    return Block(steps, outputs), {number: x for number, x in recording.constants.items() if number in needed}


def play(formula: Formula, inputs: Sequence[Array]) -> list[Array]:
    """Run a formula as XLA's operations. The inputs are real, of one type, and broadcast to the outputs' shape."""
    format, shape = Format.of(inputs[0].dtype), lax.broadcast_shapes(*(x.shape for x in inputs))
    block, constants = _recorded(formula, format, len(inputs))
    literals = np.array([*constants.values(), -0.0], format.dtype)
    # Without the barrier, XLA would fuse the caller's products with our sums, and regroup sums of constants.
    *given, hidden = lax.optimization_barrier([*inputs, jnp.asarray(literals)])
    known = {number: lax.expand_dims(x, range(len(shape) - x.ndim)) for number, x in enumerate(given)}
    return _Player(shape, known, {number: place for place, number in enumerate(constants)}, literals, hidden).run(block)


def _segments(block: Block) -> Iterator[tuple[list[LaneStep], list[int]]]:
    """Yield each segment's steps, and the lanes that it leaves for later.

    A table look-up or a block is a segment of its own. Other cuts fall where few lanes are left.
    """
    last_use = {number: place for place, step in enumerate(block.steps) for number in lanes_read(step)}
    last_use |= dict.fromkeys(block.results, len(block.steps))
    first = 0
    while first < len(block.steps):
        left: list[list[int]] = [[]]  # after each count of steps
        for place, step in enumerate(block.steps[first : first + _SEGMENT], first):
            if place > first and (step.detail is not None or block.steps[first].detail is not None):
                break
            left.append([x for x in (*left[-1], *step.results) if last_use.get(x, place) > place])
        lengths = range(_SEGMENT, _SEGMENT // 2, -1) if len(left) > _SEGMENT else [len(left) - 1]
        length = min(lengths, key=lambda length: len(left[length]))
        yield block.steps[first : first + length], left[length]
        first += length


def _in_one_kernel(arrays: list[Array]) -> list[Array]:
    """Return the arrays unchanged, but make XLA on a CPU compute them in one kernel.

    It would compile a kernel for each, which repeats all the steps that lead to it. But a reduction of several arrays
    is one kernel, so each is reduced with a copy of itself, by `or`.
    """
    copies, zeros = [lax.broadcast(x, (2,)) for x in arrays], [np.zeros((), x.dtype) for x in arrays]
    return list(lax.reduce(copies, zeros, lambda xs, ys: list(map(_OPERATIONS["or"], xs, ys)), (0,)))


@dataclass(frozen=True)
class _Player:
    shape: tuple[int, ...]
    known: dict[int, Array]
    places: dict[int, int]  # each constant's index in `literals` and `hidden`
    literals: np.ndarray
    hidden: Array  # the same constants behind a barrier, so that XLA cannot fold them

    def run(self, block: Block) -> list[Array]:
        with jax.disable_jit():  # which makes tracing quicker
            for steps, left in _segments(block):
                paths: dict[int, int] = {}
                for step in steps:
                    self.known.update(zip(step.results, self._take(step), strict=True))
                    self._end_paths(step, paths)
                if steps[0].detail is None:
                    self.known.update(zip(left, self._stored([self.known[x] for x in left]), strict=True))
            return self._broadcast(self._read(x) for x in block.results)

    def _end_paths(self, step: LaneStep, paths: dict[int, int]) -> None:
        """Count the paths that lead to each result, and cut them where they are too many.

        LLVM's vectorizer follows every path through plain operations, of which a long run has billions. A maximum ends
        them, and that of a float's bits and the least integer, which has the bits of -0, changes nothing.
        """
        entering = sum(paths.get(x, 1) for x in step.operands)
        for number, through in zip(step.results, _PATHS_THROUGH.get(step.operation, itertools.repeat(1)), strict=False):
            paths[number] = max(entering * through, 1)
            if paths[number] > _MOST_PATHS and self.known[number].dtype != bool:
                least = lax.index_in_dim(self.hidden, -1, keepdims=False)
                paths[number], self.known[number] = 1, _on_bits(lax.max)(self.known[number], least)

    def _read(self, number: int, *, is_hidden: bool = False) -> Any:
        if number in self.known:
            return self.known[number]
        place = self.places[number]
        return lax.index_in_dim(self.hidden, place, keepdims=False) if is_hidden else self.literals[place]

    def _broadcast(self, arrays: Any) -> list[Array]:
        return [jnp.broadcast_to(x, self.shape) for x in arrays]

    def _stored(self, arrays: list[Array]) -> list[Array]:
        own = self._broadcast(arrays)
        if len(own) > 1:
            with jax.disable_jit(False):
                own = lax.platform_dependent(own, cpu=_in_one_kernel, default=list)
        return list(lax.optimization_barrier(own))

    def _inside(self, block: Block, known: dict[int, Array]) -> list[Array]:
        return replace(self, known=self.known | known).run(block)

    def _take(self, step: LaneStep) -> Sequence[Array]:
        is_plain = step.operation in _WITH_PLAIN_CONSTANTS and any(x in self.known for x in step.operands)
        operands = [self._read(x, is_hidden=not is_plain) for x in step.operands]
        if step.detail is None:
            found = _OPERATIONS[step.operation](*operands)
            return found if len(step.results) > 1 else [found]
        if step.operation == "look_up":
            rows = lax.optimization_barrier(jnp.take(step.detail.T, operands[0].astype(np.int32), 1, mode="clip"))
            return [lax.index_in_dim(rows, column, keepdims=False) for column in range(len(rows))]
        block = step.detail

        def turn(state: list[Array], counter: Array) -> tuple[list[Array], None]:
            # The lanes from outside depend on the state, so that XLA does not store the steps on them before the loop.
            outer = [x for x in lanes_read(step._replace(operands=())) if x in self.known]
            state, tied = lax.optimization_barrier((state, [self.known[x] for x in outer]))
            return self._inside(block, dict(zip([*block.state, *outer], [counter, *state, *tied], strict=True))), None

        with jax.disable_jit(False):
            if step.operation == "repeat":
                return lax.scan(turn, self._broadcast(operands), jnp.arange(block.turns, dtype=self.hidden.dtype))[0]
            mask, *usual = operands
            return list(lax.cond(mask.any(), lambda: self._inside(block, {}), lambda: self._broadcast(usual)))
