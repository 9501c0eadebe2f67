"""The few steps of which every formula is made, and their recording.

A *lane* stands for one float of each value. No step's result depends on whether the device fuses a product with a sum,
or flushes subnormal numbers, because of one rule: **each float that is added or multiplied is a multiple of the least
normal number**. Sums keep that. A product keeps it by giving zero under the *floor*, which is `1 / u` times
that number, so each errs by under the floor. A subnormal operand is read and written by its bits, in `ranges.py`.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Operand: TypeAlias = "Lane | float"
Lanes: TypeAlias = list["Lane"]
Formula: TypeAlias = Callable[..., Lanes]

# Up to this many steps, XLA is better off without a loop or a branch around them.
_SHORT_LOOP = 80
_SHORT_BLOCK = 200


class Format(NamedTuple):
    """The type of a real word."""

    dtype: np.dtype[Any]
    precision: int
    bias: int  # the largest exponent. The least of a normal number is 1 - bias

    @classmethod
    @functools.cache
    def of(cls, dtype: np.dtype[Any]) -> "Format":
        info = np.finfo(dtype)
        return cls(info.dtype, info.nmant + 1, info.maxexp - 1)

    @property
    def floor(self) -> float:
        """The size under which a product gives zero: the least normal number over u."""
        return 2.0 ** (1 - self.bias + self.precision)


class LaneStep(NamedTuple):
    operation: str
    results: tuple[int, ...]
    operands: tuple[int, ...]
    detail: Any = None  # a table, a Block, or the formula of a subroutine


class Block(NamedTuple):
    """The steps of `unless_rare` or `repeat`."""

    steps: list[LaneStep]
    results: tuple[int, ...]
    state: tuple[int, ...] = ()  # a loop's counter, and then what it carries
    turns: int = 0


class Recording:
    """The steps of one formula. Lanes are numbered, the inputs first, and a repeated step is recorded only once."""

    def __init__(self, format: Format, inputs: int, *, is_for_xla: bool, may_call: bool = False) -> None:
        self.format, self.is_for_xla, self.may_call = format, is_for_xla, may_call
        self.steps: list[LaneStep] = []
        self.constants: dict[int, float] = {}
        self.tables: dict[int, NDArray[Any]] = {}  # kept alive, since their ids are keys of `_known`
        self._known: dict[Any, Lanes] = {}
        self._constants: dict[str, Lane] = {}
        self._count = 0
        self.inputs = self.new_lanes(inputs)

    def new_lanes(self, count: int) -> Lanes:
        self._count += count
        return [Lane(self, number) for number in range(self._count - count, self._count)]

    def lane(self, value: Operand) -> "Lane":
        if isinstance(value, Lane):
            return value
        if (name := float(value).hex()) not in self._constants:
            [self._constants[name]] = self.new_lanes(1)
            self.constants[self._constants[name].number] = float(value)
        return self._constants[name]

    def step(self, operation: str, *operands: Operand, results: int = 1, table: NDArray[Any] | None = None) -> Lanes:
        numbers = tuple([self.lane(x).number for x in operands])
        key = operation, numbers, id(table)
        if key not in self._known:
            self._known[key] = found = self.new_lanes(results)
            self.steps.append(LaneStep(operation, tuple([x.number for x in found]), numbers, table))
            if table is not None:
                self.tables[id(table)] = table
        return list(self._known[key])

    def block(self, function: Callable[[], Sequence[Operand]]) -> Block:
        """Record the steps of `function` as a block, apart from the steps around it."""
        outer = self.steps, self._known
        self.steps, self._known = [], dict(self._known)
        results = tuple(self.lane(x).number for x in function())
        steps, (self.steps, self._known) = self.steps, outer
        return Block(steps, results)

    def enclose(self, operation: str, operands: Sequence[Operand], block: Block) -> Lanes:
        """Record a block as one step, and return the lanes of its results."""
        found, numbers = self.new_lanes(len(block.results)), tuple(self.lane(x).number for x in operands)
        self.steps.append(LaneStep(operation, tuple(x.number for x in found), numbers, block))
        return found


def _operator(operation: str, *, is_reflected: bool = False) -> Callable[["Lane", Operand], "Lane"]:
    if is_reflected:
        return lambda x, y: x.recording.step(operation, y, x)[0]
    return lambda x, y: x.recording.step(operation, x, y)[0]


class Lane:
    """A float, or the mask that a comparison gives. `*` gives zero under the floor, and `&`, `|` and `^` take bits."""

    __slots__ = ("number", "recording")
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, recording: Recording, number: int) -> None:
        self.recording, self.number = recording, number

    __add__ = __radd__ = _operator("add")
    __mul__ = __rmul__ = _operator("multiply")
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __gt__ = _operator("less"), _operator("less", is_reflected=True)
    __eq__ = _operator("equal")  # type: ignore[assignment]

    def __ne__(self, other: Operand) -> "Lane":  # type: ignore[override]
        return ~(self == other)

    def __invert__(self) -> "Lane":
        return self.recording.step("not", self)[0]

    def __neg__(self) -> "Lane":
        return self ^ -0.0

    def __abs__(self) -> "Lane":
        return self.recording.step("abs", self)[0]

    def __bool__(self) -> bool:
        raise TypeError("A lane has no single value. Use where.")

    @property
    def format(self) -> Format:
        return self.recording.format

    def constant(self, value: Operand) -> "Lane":
        return self.recording.lane(value)

    @property
    def sign_bit(self) -> "Lane":
        """A zero with this float's sign."""
        return self & -0.0

    @property
    def is_signed(self) -> "Lane":
        """Whether the sign bit is set, as it is for -0."""
        return (self.sign_bit | 1.0) < 0

    @property
    def is_zero(self) -> "Lane":
        """Whether it is zero, judged by its bits: on some devices `== 0` holds for a subnormal number too."""
        return (exponent_of(self) == -self.format.bias) & ((abs(self) | 1.0) == 1)

    @property
    def is_finite(self) -> "Lane":
        return abs(self) < math.inf

    @property
    def is_infinite(self) -> "Lane":
        return abs(self) == math.inf

    @property
    def is_nan(self) -> "Lane":
        return self != self

    @property
    def is_ordinary(self) -> "Lane":
        """Whether it is finite and not zero."""
        return self.is_finite & (self != 0)


def split_by_lengths(flat: Sequence[Any], lengths: Sequence[int]) -> list[Any]:
    return [flat[first:stop] for first, stop in itertools.pairwise(itertools.accumulate(lengths, initial=0))]


def two_sum(x: Lane, y: Operand) -> Lanes:
    """Return the rounded sum and its rounding error."""
    return x.recording.step("two_sum", x, y, results=2)


def fast_two_sum(x: Lane, y: Lane) -> Lanes:
    """Return `two_sum(x, y)` in fewer steps. `x` must be a multiple of the last place of `y`, as a larger one is."""
    return x.recording.step("fast_two_sum", x, y, results=2)


def two_product(x: Lane, y: Operand) -> Lanes:
    """Return the rounded product and its rounding error. An error that could be under the floor is given as zero."""
    return x.recording.step("two_product", x, y, results=2)


def ieee_product(x: Lane, y: Operand) -> Lane:
    """IEEE's product, with no floor. It is for powers of two, and for finding signed zeros, Inf and NaN."""
    return x.recording.step("scale", x, y)[0]


def float64_inverse(x: Lane) -> Lane:
    """Return `1 / x`, for a value that is far from the ends of the range."""
    return x.recording.step("inverse", x)[0]


def float64_root(x: Lane) -> Lane:
    return x.recording.step("sqrt", x)[0]


def nearest_whole(x: Lane) -> Lane:
    """Round to the nearest whole number, with ties to even."""
    return x.recording.step("round", x)[0]


def minimum(x: Lane, y: Operand) -> Lane:
    """Return the smaller operand. Neither may be NaN."""
    return x.recording.step("minimum", x, y)[0]


def maximum(x: Lane, y: Operand) -> Lane:
    """Return the larger operand. Neither may be NaN."""
    return x.recording.step("maximum", x, y)[0]


def exponent_of(x: Lane) -> Lane:
    """`floor(log2 |x|)`. It is `-bias` for zero and the subnormal numbers, and `bias + 1` for Inf and NaN."""
    return x.recording.step("exponent", x)[0]


def power_of_two(exponent: Lane) -> Lane:
    """Return `2**exponent`, which is zero under the normal range and stops at the largest power of two."""
    return exponent.recording.step("power_of_two", exponent)[0]


def where(mask: Lane, x: Operand, y: Operand) -> Lane:
    return mask.recording.step("select", mask, x, y)[0]


def where_each(mask: Lane, xs: Sequence[Operand], ys: Sequence[Operand]) -> Lanes:
    """Apply `where` to each pair of lanes. The shorter list is padded with zeros."""
    length = max(len(xs), len(ys))
    padded = ([*own, *[0.0] * (length - len(own))] for own in (xs, ys))
    return [where(mask, x, y) for x, y in zip(*padded, strict=True)]


def look_up(table: NDArray[Any], index: Operand, like: Lane) -> Lanes:
    """Return row `index` of the table. An index that is out of range gives an arbitrary row."""
    if not isinstance(index, Lane):
        return [like.constant(x) for x in table[int(index)].tolist()]
    return like.recording.step("look_up", index, results=table.shape[1], table=table)


def is_irregular(words: Lanes, least: float, limit: float) -> Lane:
    """Return a mask that is false where the words are *regular*.

    They are then normalized, the first is zero or has a size in `[least, limit)`, and none is under the floor unless it
    is zero.
    """
    step = words[0].recording.step
    [found] = step("outside", words[0], least, limit)
    for word, following in itertools.pairwise(words):
        [found] = step("overlaps", found, word, following)
    return found


def unless_rare(mask: Lane, usual: Sequence[Operand], general: Callable[[], Sequence[Operand]]) -> Lanes:
    """Return the results of `general`, which must have the bits of `usual` wherever the mask is not set.

    The engine skips `general` on a tile where no mask is set. XLA always runs it, and needs neither mask nor `usual`.
    """
    recording = mask.recording
    if recording.is_for_xla:
        return [recording.lane(x) for x in general()]
    return recording.enclose("unless_rare", [mask, *usual], recording.block(general))


def replaced_where(mask: Lane, usual: Sequence[Operand], other: Callable[[], Sequence[Operand]]) -> Lanes:
    """Return `where_each(mask, other(), usual)`, skipping `other` where it can. `usual` must not be the shorter."""
    recording = mask.recording
    block = recording.block(lambda: where_each(mask, other(), usual))
    if recording.is_for_xla and len(block.steps) < _SHORT_BLOCK and all(x.operation != "repeat" for x in block.steps):
        recording.steps += block.steps
        return [Lane(recording, number) for number in block.results]
    return recording.enclose("unless_rare", [mask, *usual], block)


def subroutine(formula: Formula, operands: Lanes, results: int) -> Lanes:
    """`formula(*operands)`. A tape that calls it many times holds its steps once."""
    recording = operands[0].recording
    if not recording.may_call:
        return formula(*operands)
    found = recording.new_lanes(results)
    recording.steps.append(LaneStep("call", tuple(x.number for x in found), tuple(x.number for x in operands), formula))
    return found


def repeat(turns: int, step: Callable[[Operand, Lanes], Sequence[Operand]], state: Lanes) -> Lanes:
    """`state = step(turn, state)` for each turn from 0. A tape spells the turns out, and XLA compiles just one."""
    recording = state[0].recording
    if recording.is_for_xla and turns > 1:
        counter, *carried = own = recording.new_lanes(len(state) + 1)
        block = recording.block(lambda: step(counter, carried))
        if turns * len(block.steps) > _SHORT_LOOP:
            return recording.enclose("repeat", state, block._replace(state=tuple(x.number for x in own), turns=turns))
    for turn in range(turns):
        state = [recording.lane(x) for x in step(float(turn), state)]
    return state


def lanes_read(step: LaneStep) -> set[int]:
    """Return the lanes that a step reads, including those that its block takes from outside."""
    if not isinstance(block := step.detail, Block):
        return set(step.operands)
    read, written = {*step.operands, *block.results}, set(block.state)
    for inner in block.steps:
        read |= lanes_read(inner)
        written.update(inner.results)
    return read - written


def needed_steps(steps: Sequence[LaneStep], needed: set[int]) -> list[LaneStep]:
    """Return the steps that lead to the `needed` lanes, and add the lanes that they read to `needed`."""
    kept = []
    for step in reversed(steps):
        if needed.isdisjoint(step.results):
            continue
        if isinstance(block := step.detail, Block):
            if step.operation == "unless_rare":
                places = [place for place, number in enumerate(step.results) if number in needed]
                block = block._replace(results=tuple(block.results[place] for place in places))
                operands = step.operands[0], *(step.operands[1 + place] for place in places)
                step = step._replace(results=tuple(step.results[place] for place in places), operands=operands)
            needed.update(block.results)
            step = step._replace(detail=block._replace(steps=needed_steps(block.steps, needed)))
        needed.update(step.operands)
        kept.append(step)
    return kept[::-1]
