"""A formula as XLA's operations, for GPUs, exported programs, and installs without the engine.

On a CPU, XLA compiles a kernel for each array of a result, which repeats all the arithmetic that leads to it, and a very
long kernel takes seconds. So the steps are cut into *stretches*. What one leaves for later is stored as a single array.
"""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.words import bits_of, two_sum
from .lanes import Block, Format, Formula, Recording, Step, lanes_read, needed_steps

_STRETCH = int(os.environ.get("STRETCH", 300))  # in operations of XLA's
_MODE = os.environ.get("MODE", "rows")
_COSTS = {"two_sum": 6, "fast_two_sum": 3, "two_product": 16, "multiply": 4, "exponent": 4, "power_of_two": 4}
_ARITHMETIC = ("add", "subtract", "multiply", "scale", "divide", "two_sum", "fast_two_sum", "two_product")


def _as_float(bits: Array, like: Array) -> Array:
    return lax.bitcast_convert_type(bits, like.dtype)


def _select(mask: Array, x: Array, y: Array) -> Array:
    shape = lax.broadcast_shapes(mask.shape, x.shape, y.shape)
    return lax.select(*(z if z.shape == shape else jnp.broadcast_to(z, shape) for z in (mask, x, y)))


def _unless_under(limit: float, size: Array, x: Array) -> Array:
    """The selection also keeps a compiler from fusing a product with the sum after it."""
    return _select(lax.lt(lax.abs(size), size.dtype.type(limit)), np.zeros((), x.dtype), x)  # type: ignore[arg-type]


def _flushed(x: Array) -> Array:
    return _unless_under(Format.of(x.dtype).floor, x, x)


def _halves(x: Array) -> tuple[Array, Array]:
    bits = bits_of(x)
    unit = bits.dtype.type(1 << (Format.of(x.dtype).precision + 1) // 2)
    upper = _as_float(lax.bitwise_and(lax.add(bits, unit // 2), -unit), x)
    return upper, lax.sub(x, upper)


def _two_product(x: Array, y: Array) -> tuple[Array, Array]:
    """Dekker's. Each product of halves is exact, fused or not."""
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
    _, precision, bias = Format.of(x.dtype)
    return ((bits_of(lax.abs(x)) >> (precision - 1)).astype(np.int32) - bias).astype(x.dtype)


def _power_of_two(exponent: Array) -> Array:
    dtype, precision, bias = Format.of(exponent.dtype)
    field = lax.clamp(np.int32(-bias), exponent.astype(np.int32), np.int32(bias)) + bias
    return _as_float(field.astype(f"i{dtype.itemsize}") << (precision - 1), exponent)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": lax.add,
    "subtract": lax.sub,
    "multiply": lambda x, y: _flushed(lax.mul(x, y)),
    "scale": lax.mul,
    # XLA would turn a division by a broadcast array, or by a root, into a product with its inverse.
    "divide": lambda x, y: _flushed(lax.div(x, _select(lax.ne(x, x), x, y))),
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
    "minimum": lambda x, y: _select(lax.lt(x, y), x, y),
    "maximum": lambda x, y: _select(lax.gt(x, y), x, y),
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
    """The inputs are real, of one type, and broadcast to the outputs' shape."""
    format, shape = Format.of(inputs[0].dtype), lax.broadcast_shapes(*(x.shape for x in inputs))
    block, constants = _recorded(formula, format, len(inputs))
    literals = np.array([*constants.values(), 0], format.dtype)
    # Without the barrier, each kernel would repeat the caller's arithmetic, and XLA would regroup sums of constants.
    *given, hidden = lax.optimization_barrier([*inputs, jnp.asarray(literals)])
    known = {number: lax.expand_dims(x, range(len(shape) - x.ndim)) for number, x in enumerate(given)}
    places = {number: place for place, number in enumerate(constants)}

    @functools.cache
    def hidden_constant(number: int, _: Any) -> Array:
        return lax.index_in_dim(hidden, places[number], keepdims=False)

    def constant(number: int, *, is_hidden: bool, scope: Any) -> Any:
        return hidden_constant(number, scope) if is_hidden else np.asarray(literals[places[number]])

    with jax.disable_jit():  # which traces sooner
        return _Player(format, shape, constant, known).run(block)


def _stretches(block: Block) -> Iterator[tuple[list[Step], list[int]]]:
    """Each with the lanes that it must store. A cut falls where those are few."""
    last_use = {number: place for place, step in enumerate(block.steps) for number in lanes_read(step)}
    last_use |= dict.fromkeys(block.results, len(block.steps))
    first = 0
    while first < len(block.steps):
        live: dict[int, None] = {}
        cuts, cost = [], 0
        for place in range(first, len(block.steps)):
            step = block.steps[place]
            if step.detail is not None and place > first:
                break
            cost += _COSTS.get(step.operation, 1)
            live = {x: None for x in (*live, *step.results) if last_use.get(x, place) > place}
            cuts.append(
                (len(live) + 4 * max(2 * _STRETCH - cost, 0) / _STRETCH + 99 * (cost < _STRETCH / 2), place, live)
            )
            if step.detail is not None or cost > 2 * _STRETCH:
                break
        _, last, live = min(cuts, key=lambda cut: cut[0]) if cost > 2 * _STRETCH else cuts[-1]
        yield block.steps[first : last + 1], list(live)
        first = last + 1


class _Player:
    def __init__(
        self, format: Format, shape: tuple[int, ...], constant: Callable[..., Any], known: dict[int, Array]
    ) -> None:
        self.format, self.shape, self.constant, self.known = format, shape, constant, known

    def read(self, number: int, *, is_hidden: bool = False) -> Array:
        return self.known[number] if number in self.known else self.constant(number, is_hidden=is_hidden, scope=self)

    def run(self, block: Block, *, stores_last: bool = True) -> list[Array]:
        stretches = list(_stretches(block))
        for index, (steps, live) in enumerate(stretches):
            for step in steps:
                self.known.update(zip(step.results, self._take(step), strict=True))
            if steps[0].detail is None and (stores_last or index + 1 < len(stretches)):
                arrays = [self.known[x] for x in live]
                rows = _rows_of(self._as_rows(arrays))
                self.known.update(
                    {x: row != 0 if old.dtype == bool else row for x, row, old in zip(live, rows, arrays, strict=True)}
                )
        return [jnp.broadcast_to(self.read(x), self.shape) for x in block.results]

    def _as_rows(self, arrays: Sequence[Array]) -> Array:
        """That takes one kernel, which finds them all for each row."""
        first, *others = (jnp.broadcast_to(x.astype(self.format.dtype), self.shape)[None] for x in arrays)
        if _MODE == "stack":
            return lax.optimization_barrier(lax.concatenate([first, *others], 0))
        if _MODE == "apart":
            return [x[0] for x in lax.optimization_barrier([first, *others])]
        row, rows = lax.broadcasted_iota(np.int32, (len(arrays), *[1] * len(self.shape)), 0), first
        for index, array in enumerate(others, 1):
            rows = _select(row == index, array, rows)
        kept: Array = lax.optimization_barrier(rows)
        return kept

    def _inner(self, block: Block, known: dict[int, Array]) -> Array:
        player = _Player(self.format, self.shape, self.constant, self.known | known)
        with jax.disable_jit():
            return self._as_rows(player.run(block, stores_last=False))

    def _take(self, step: Step) -> Sequence[Array]:
        operands = [self.read(x, is_hidden=step.operation in _ARITHMETIC) for x in step.operands]
        if step.detail is None:
            found = _OPERATIONS[step.operation](*operands)
            return found if len(step.results) > 1 else [found]
        if step.operation == "look_up":
            rows = jnp.take(step.detail.T, operands[0].astype(np.int32), 1, mode="clip")
            return _rows_of(lax.optimization_barrier(rows))
        block = step.detail
        with jax.disable_jit(False):
            if step.operation == "unless_rare":
                return _rows_of(
                    lax.cond(operands[0].any(), lambda: self._inner(block, {}), lambda: self._as_rows(operands[1:]))
                )

            def turn(state: Array, counter: Array) -> tuple[Array, None]:
                # What the turn reads is tied to its state, so that XLA does not store each of its steps before the loop.
                outer = [x for x in lanes_read(step._replace(operands=())) if x in self.known]
                state, tied = lax.optimization_barrier((state, [self.known[x] for x in outer]))
                known = zip([*block.state, *outer], [counter, *_rows_of(state), *tied], strict=True)
                return self._inner(block, dict(known)), None

            return _rows_of(
                lax.scan(turn, self._as_rows(operands), jnp.arange(block.turns, dtype=self.format.dtype))[0]
            )


def _rows_of(rows: Array) -> list[Array]:
    if isinstance(rows, list):
        return rows
    return [lax.index_in_dim(rows, index, keepdims=False) for index in range(len(rows))]
