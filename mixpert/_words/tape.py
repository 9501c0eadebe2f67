"""A formula as a *tape*: the instructions that the CPU engine plays, in the form that `cpu/src/tape.h` reads."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .lanes import Format, Formula, Recording, Step, needed_steps

OPERATIONS = (
    *("add", "subtract", "multiply", "scale", "divide", "sqrt", "round", "two_sum", "fast_two_sum", "two_product"),
    *("and", "or", "xor", "select", "less", "equal", "minimum", "maximum", "exponent", "power_of_two", "look_up"),
    *("outside", "overlaps", "move", "skip"),
)
MOST_REGISTERS = 1 << 15

_CODES = {name: code for code, name in enumerate(OPERATIONS)}
_ALL_BITS, _ALL_BUT_THE_SIGN = -1, -2  # the lanes of two constants that are not numbers


@functools.lru_cache(maxsize=512)
def tape_of(formula: Formula, format: Format, inputs: int) -> NDArray[np.int32]:
    recording = Recording(format, inputs, is_for_xla=False)
    outputs = [x.number for x in formula(*recording.inputs)]
    return _Assembly(recording, outputs).integers()


def outputs_of(tape: NDArray[np.int32]) -> int:
    return int(tape[4])


def _flattened(steps: Sequence[Step]) -> Iterator[Step]:
    """In the engine's operations, and with an "open" and a "close" around each block."""
    for step in steps:
        operation, results, operands, detail = step
        if operation == "unless_rare":
            yield Step("open", results, operands)
            yield from _flattened(detail.steps)
            yield Step("close", results, detail.results)
        elif operation == "look_up":
            for column, result in enumerate(results):
                yield Step(operation, (result,), operands, detail[:, column])
        elif operation == "not":
            yield Step("xor", results, (*operands, _ALL_BITS))
        elif operation == "abs":
            yield Step("and", results, (*operands, _ALL_BUT_THE_SIGN))
        else:
            yield step


class _Assembly:
    """Gives each lane a register, which is free again after the lane's last use."""

    def __init__(self, recording: Recording, outputs: list[int]) -> None:
        self.recording, self.outputs = recording, outputs
        steps = list(_flattened(needed_steps(recording.steps, set(outputs))))
        self.last_use = {number: place for place, step in enumerate(steps) for number in step.operands}
        self.last_use |= dict.fromkeys(outputs, len(steps))
        self.constants = [x for x in self.last_use if x < 0 or x in recording.constants]
        self.last_use |= dict.fromkeys(self.constants, len(steps))
        fixed = [*range(len(recording.inputs)), *self.constants]
        self.registers = {number: register for register, number in enumerate(fixed)}
        self.count = len(fixed)
        self.free: list[int] = []
        self.code: list[list[int]] = []
        self.tables: dict[bytes, int] = {}
        self.skips: list[int] = []
        self.ends = {step.results: place for place, step in enumerate(steps) if step.operation == "close"}
        self.lent: set[int] = set()  # the lanes whose registers have passed to a block's results
        for place, step in enumerate(steps):
            {"open": self._open, "close": self._close}.get(step.operation, self._plain)(place, step)

    def _new_register(self) -> int:
        if self.free:
            return self.free.pop()
        self.count += 1
        return self.count - 1

    def _release(self, place: int, numbers: Sequence[int]) -> None:
        for number in numbers:
            if self.last_use.get(number, place) == place and number in self.registers and number not in self.lent:
                self.free.append(self.registers.pop(number))

    def _emit(self, operation: str, *registers: int, number: int = 0) -> None:
        self.code.append([_CODES[operation], number, *registers, *[0] * (4 - len(registers))])

    def _plain(self, place: int, step: Step) -> None:
        operands = [self.registers[x] for x in step.operands]
        self._release(place, step.operands)
        results = [self._new_register() for _ in step.results]
        self.registers.update(zip(step.results, results, strict=True))
        self._release(place, step.results)
        table = 0 if step.detail is None else self.tables.setdefault(step.detail.tobytes(), len(self.tables))
        self._emit(step.operation, *results, *operands, number=table)

    def _open(self, place: int, step: Step) -> None:
        """A result starts as the usual value. It shares that lane's register if nothing after the block reads the lane."""
        for result, usual in zip(step.results, step.operands[2:], strict=True):
            if self.last_use[usual] < self.ends[step.results] and usual not in self.lent:
                self.lent.add(usual)
                self.registers[result] = self.registers[usual]
            else:
                self.registers[result] = self._new_register()
                self._emit("move", self.registers[result], self.registers[usual])
        self.skips.append(len(self.code))
        self._emit("skip", *(self.registers[x] for x in step.operands[:2]))
        self._release(place, step.operands)

    def _close(self, place: int, step: Step) -> None:
        for result, found in zip(step.results, step.operands, strict=True):
            self._emit("move", self.registers[result], self.registers[found])
        self._release(place, step.operands)
        skip = self.skips.pop()
        self.code[skip][1] = len(self.code) - skip - 1

    def integers(self) -> NDArray[np.int32]:
        code, dtype = np.array(self.code, np.int64).reshape(-1, 6), self.recording.format.dtype
        if self.count > MOST_REGISTERS or code.max(initial=0) >= 1 << 16:
            raise ValueError("This run of wide operations is too long for one tape. Split it into shorter ones.")
        bits = np.array([self.recording.constants.get(x, 0) for x in self.constants], dtype).view(f"i{dtype.itemsize}")
        for number, pattern in ((_ALL_BITS, -1), (_ALL_BUT_THE_SIGN, np.iinfo(bits.dtype).max)):
            bits[np.equal(self.constants, number)] = pattern
        sizes = [len(table) // dtype.itemsize for table in self.tables]
        firsts = np.cumsum([len(bits), *sizes])
        counts = self.count, len(self.recording.inputs), len(bits), len(self.outputs), len(sizes), len(code), firsts[-1]
        header = [dtype.itemsize == 8, *counts, *(self.registers[x] for x in self.outputs)]
        index: Any = np.column_stack([firsts[:-1], sizes])
        parts = np.array(header, np.int32), index.astype(np.int32), code.astype(np.uint16), bits
        return np.frombuffer(b"".join([*(x.tobytes() for x in parts), *self.tables]), np.int32)
