"""A formula as a *tape*: the instructions that the CPU engine plays, in the form that `cpu/src/tape.h` reads."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from .lanes import Format, Formula, LaneStep, Recording, needed_steps
from .routines import ROUTINES, UNCHECKED, counts_of_words

MOST_REGISTERS = 1 << 16

_PAIRED = "usual_difference", "usual_product", "usual_sum"  # in alphabetical order
_FARTHEST_PARTNER = 16  # steps
_CONTROLS = "skip", "look_up", "call", "return"
_OPERATIONS = {  # in the engine's order, with their counts of operands and results
    **dict.fromkeys(["add", "subtract", "multiply", "scale", "and", "or", "xor"], (2, 1)),
    **dict.fromkeys(["less", "equal", "minimum", "maximum"], (2, 1)),
    **dict.fromkeys(["two_sum", "fast_two_sum", "two_product"], (2, 2)),
    **dict.fromkeys(["select", "outside", "overlaps"], (3, 1)),
    **dict.fromkeys(["not", "abs", "inverse", "sqrt", "round", "exponent", "power_of_two", "move"], (1, 1)),
}


@functools.cache
def _routines(format: Format) -> dict[str, tuple[int, Formula]]:
    """Return each routine's count of operands and formula, by name. An operation is a routine of one step."""

    def single(name: str, results: int) -> Formula:
        return lambda *lanes: lanes[0].recording.step(name, *lanes, results=results)

    def on_words(formula: Formula, count: int) -> Formula:
        return lambda *lanes: formula(*(list(lanes[i : i + count]) for i in range(0, len(lanes), count)), count=count)

    def both(first: str, second: str) -> Formula:
        return lambda *lanes: [*UNCHECKED[first][0](*lanes[:4]), *UNCHECKED[second][0](*lanes[4:])]

    return (
        {name: (operands, single(name, results)) for name, (operands, results) in _OPERATIONS.items()}
        | {
            f"{name} {count}": (operands * count, on_words(formula, count))
            for name, (formula, operands) in ROUTINES.items()
            for count in counts_of_words(format)
        }
        | {name: (operands, formula) for name, (formula, operands) in UNCHECKED.items()}
        | {" and ".join(names): (8, both(*names)) for names in itertools.combinations_with_replacement(_PAIRED, 2)}
    )


def compiled_routines(format: Format, constants: list[int]) -> Iterator[tuple[int, int, list[tuple[int, ...]]]]:
    """Yield each routine's counts of operands and results, and its steps as `tape.h` has them. Fill `constants`."""
    codes = {name: code for code, name in enumerate([*_OPERATIONS, "constant"])}
    for operands, formula in _routines(format).values():
        recording = Recording(format, operands, is_for_xla=False)
        results = [x.number for x in formula(*recording.inputs)]
        steps = needed_steps(recording.steps, set(results))
        loads = []
        for number, value in recording.constants.items():
            if (bits := np.array(value, format.dtype).view(f"u{format.dtype.itemsize}").item()) not in constants:
                constants.append(bits)
            loads.append(LaneStep("constant", (number,), (), constants.index(bits)))
        steps = [*loads, *steps, *(LaneStep("move", (), (x,)) for x in results)]
        slots = {number: number for number in range(operands)}
        slots |= {x: operands + 2 * i + j for i, step in enumerate(steps) for j, x in enumerate(step.results)}
        rows = [(codes[x.operation], *([slots[y] for y in x.operands] or [x.detail]), 0, 0)[:4] for x in steps]
        yield operands, len(results), rows


@functools.lru_cache(maxsize=512)
def tape_of(formula: Formula, format: Format, inputs: int, *, may_call: bool = False) -> NDArray[np.int32]:
    recording = Recording(format, inputs, is_for_xla=False, may_call=may_call)
    return _Assembly(recording, formula).integers()


@functools.lru_cache(maxsize=512)
def _subroutine(formula: Formula, format: Format, inputs: int) -> "_Assembly":
    return _Assembly(Recording(format, inputs, is_for_xla=False), formula)


def outputs_of(tape: NDArray[np.int32]) -> int:
    return int(tape[4])


def _flattened(steps: Iterable[LaneStep]) -> Iterator[LaneStep]:
    """Yield the steps as the engine's operations, with an "open" and a "close" around each block."""
    for step in steps:
        operation, results, operands, detail = step
        if operation == "unless_rare":
            yield LaneStep("open", results, operands)
            yield from _flattened(detail.steps)
            yield LaneStep("close", results, detail.results)
        elif operation == "look_up":
            for column, result in enumerate(results):
                yield LaneStep(operation, (result,), operands, detail[:, column])
        else:
            yield step


def _paired(steps: Sequence[LaneStep]) -> Iterator[LaneStep]:
    """Join independent steps in pairs, so that they overlap. On one value, an instruction waits for the one before."""
    waiting = list(steps)[::-1]
    while waiting:
        step = waiting.pop()
        unknown = set(step.results)
        for back, other in enumerate(waiting[: -1 - _FARTHEST_PARTNER : -1] if step.operation in _PAIRED else [], 1):
            if other.operation in _PAIRED and unknown.isdisjoint(other.operands):
                a, b = sorted([step, other])
                step = LaneStep(f"{a.operation} and {b.operation}", a.results + b.results, a.operands + b.operands)
                del waiting[-back]
                break
            unknown.update(other.results)
        yield step


class _Assembly:
    """A formula assembled into instructions. Each lane gets a register, which is free again after its last use."""

    def __init__(self, recording: Recording, formula: Formula) -> None:
        self.recording, self.outputs = recording, [x.number for x in formula(*recording.inputs)]
        steps = list(_flattened(_paired(needed_steps(recording.steps, set(self.outputs)))))
        called = dict.fromkeys((step.detail, len(step.operands)) for step in steps if step.operation == "call")
        self.subroutines = {own: _subroutine(own, recording.format, inputs) for own, inputs in called}
        self.last_use = {number: place for place, step in enumerate(steps) for number in step.operands}
        self.last_use |= dict.fromkeys(self.outputs, len(steps))
        self.last_use |= {x: 0 for own in self.subroutines.values() for x in self._constants_of(own)}
        self.constants = [x for x in self.last_use if x in recording.constants]
        self.last_use |= dict.fromkeys(self.constants, len(steps))
        fixed = [*range(len(recording.inputs)), *self.constants]
        self.registers = {number: register for register, number in enumerate(fixed)}
        self.placed = {formula: self._placed(own, len(fixed)) for formula, own in self.subroutines.items()}
        shared = max((own.count - len(own.constants) for own in self.subroutines.values()), default=0)
        self.count: int = len(fixed) + shared
        self.free: list[int] = []
        self.codes = {name: code for code, name in enumerate([*_CONTROLS, *_routines(recording.format)])}
        self.code: list[int] = []
        self.register_places: list[int] = []  # positions in `code`, as in the next three lists
        self.table_places: list[int] = []
        self.skips: list[int] = []
        self.calls: list[tuple[int, Formula]] = []
        self.tables: dict[bytes, int] = {}
        self.ends = {step.results: place for place, step in enumerate(steps) if step.operation == "close"}
        self.lent: set[int] = set()  # the lanes whose registers have passed to a block's results
        takers = {"open": self._open, "close": self._close, "call": self._call}
        for place, step in enumerate(steps):
            takers.get(step.operation, self._plain)(place, step)
        self._emit("return")
        self._append_subroutines()

    def _constants_of(self, subroutine: "_Assembly") -> list[int]:
        return [self.recording.lane(subroutine.recording.constants[x]).number for x in subroutine.constants]

    def _placed(self, subroutine: "_Assembly", first_free: int) -> list[int]:
        """Map a subroutine's registers to this tape's. All subroutines share the registers from `first_free` on."""
        inputs, shared = len(subroutine.recording.inputs), range(first_free, first_free + subroutine.count)
        return [*shared[:inputs], *(self.registers[x] for x in self._constants_of(subroutine)), *shared[inputs:]]

    def _append_subroutines(self) -> None:
        starts = {}
        for formula, own in self.subroutines.items():
            starts[formula], code = len(self.code), np.array(own.code)
            tables = np.array([self.tables.setdefault(table, len(self.tables)) for table in own.tables], int)
            code[own.register_places] = np.array(self.placed[formula])[code[own.register_places]]
            code[own.table_places] = tables[code[own.table_places]]
            self.code += code.tolist()
        for place, formula in self.calls:
            self._jump(place, starts[formula])

    def _jump(self, place: int, target: int) -> None:
        self.code[place - 2 : place] = divmod(target - place, 1 << 16)

    def _new_register(self) -> int:
        if self.free:
            return self.free.pop()
        self.count += 1
        return self.count - 1

    def _release(self, place: int, numbers: Sequence[int]) -> None:
        for number in numbers:
            if self.last_use.get(number, place) == place and number in self.registers and number not in self.lent:
                self.free.append(self.registers.pop(number))

    def _emit(self, operation: str, *registers: int, others: Sequence[int] = ()) -> None:
        self.register_places += range(len(self.code) + 1, len(self.code) + 1 + len(registers))
        self.code += self.codes[operation], *registers, *others

    def _results(self, place: int, step: LaneStep) -> list[int]:
        """Give registers to a step's results. They may reuse those of its operands."""
        self._release(place, step.operands)
        results = [self._new_register() for _ in step.results]
        self.registers.update(zip(step.results, results, strict=True))
        self._release(place, step.results)
        return results

    def _plain(self, place: int, step: LaneStep) -> None:
        operands = [self.registers[x] for x in step.operands]
        table = [] if step.detail is None else [self.tables.setdefault(step.detail.tobytes(), len(self.tables))]
        self._emit(step.operation, *self._results(place, step), *operands, others=table)
        self.table_places += [len(self.code) - 1] * len(table)

    def _call(self, place: int, step: LaneStep) -> None:
        own, placed = self.subroutines[step.detail], self.placed[step.detail]
        for register, operand in zip(placed, step.operands, strict=False):
            self._emit("move", register, self.registers[operand])
        self._emit("call", others=(0, 0))
        self.calls.append((len(self.code), step.detail))
        for register, output in zip(self._results(place, step), own.outputs, strict=True):
            self._emit("move", register, placed[own.registers[output]])

    def _open(self, place: int, step: LaneStep) -> None:
        """Open a block. A result starts as its usual lane, and shares its register if no later step reads it."""
        for result, usual in zip(step.results, step.operands[1:], strict=True):
            if self.last_use[usual] < self.ends[step.results] and usual not in self.lent:
                self.lent.add(usual)
                self.registers[result] = self.registers[usual]
            else:
                self.registers[result] = self._new_register()
                self._emit("move", self.registers[result], self.registers[usual])
        self._emit("skip", self.registers[step.operands[0]], others=(0, 0))
        self.skips.append(len(self.code))
        self._release(place, step.operands)

    def _close(self, place: int, step: LaneStep) -> None:
        for result, found in zip(step.results, step.operands, strict=True):
            self._emit("move", self.registers[result], self.registers[found])
        self._release(place, step.operands)
        self._jump(self.skips.pop(), len(self.code))

    def integers(self) -> NDArray[np.int32]:
        if max(self.count, len(self.tables)) > MOST_REGISTERS:
            raise ValueError(
                "This run of wide operations keeps too many values for one tape. Split it into shorter ones."
            )
        dtype = self.recording.format.dtype
        constants = np.array([self.recording.constants[x] for x in self.constants], dtype)
        sizes = [len(table) // dtype.itemsize for table in self.tables]
        firsts = np.cumsum([len(constants), *sizes])
        counts = self.count, len(self.recording.inputs), len(constants), len(self.outputs), len(sizes), len(self.code)
        header = [dtype.itemsize == 8, *counts, firsts[-1], *(self.registers[x] for x in self.outputs)]
        index = np.column_stack([firsts[:-1], sizes]).astype(np.int32)
        code = np.array(self.code + [0] * (len(self.code) % 2), np.uint16)
        parts = (x.tobytes() for x in (np.array(header, np.int32), index, code, constants))
        return np.frombuffer(b"".join([*parts, *self.tables]), np.int32)
