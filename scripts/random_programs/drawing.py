"""Draws a program: a few steps, each of which names one vector, and some of which have functions of their own."""

import itertools
import random
import string
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from mpmath import mp, mpf

from .arrays import ARRAYS
from .control import CONTROL, DERIVATIVES
from .elementwise import COMPLEX, INTO_DOMAIN, REAL, TO_REAL
from .operation import LENGTH, Operation

OPERATIONS = REAL | TO_REAL | COMPLEX | INTO_DOMAIN | ARRAYS | CONTROL | DERIVATIVES
CONSTANTS: dict[str, Callable[[], Any]] = {
    "0.1": lambda: mpf(1) / 10,
    "-0.7": lambda: mpf(-7) / 10,
    "1e-3": lambda: mpf(1) / 1000,
    "1.5": lambda: mpf(3) / 2,
    "(8 / 3)": lambda: mpf(8) / 3,
    "(jnp.pi / 3)": lambda: mp.pi / 3,
    "(2 * jnp.pi)": lambda: 2 * mp.pi,
}
_PLAIN_FAMILIES = [REAL] * 4 + [ARRAYS] * 3 + [COMPLEX]
_LENGTHS = [(2, 2, 3), (1, 1, 2), (1,)]  # the operations that a function may draw, by its depth
_MOST_DERIVATIVES = 2  # which `control.STEP` allows for


class Step(NamedTuple):
    variable: str
    operation: str
    fields: dict[str, Any]  # a variable's name, a constant's text, a list of indices, or a `Function`

    def functions(self) -> list["Function"]:
        return [x for x in self.fields.values() if isinstance(x, Function)]


class Function(NamedTuple):
    name: str
    parameters: tuple[str, ...]
    steps: list[Step]

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            for inner in step.functions():
                yield from inner.all_steps()
            yield step


class Argument(NamedTuple):
    values: list[Fraction]
    words: int  # 1 for a plain array


class Program(NamedTuple):
    function: Function
    arguments: list[Argument]
    words: int


class _Scope(NamedTuple):
    reals: list[str]
    depth: int
    derivatives: tuple[str, ...]  # that are taken of everything in it


class _Drawer:
    def __init__(self, rng: random.Random) -> None:
        self.rng, self.numbers = rng, itertools.count()

    def function(self, outer: _Scope) -> Function:
        name = f"f{next(self.numbers)}"
        parameters, steps = (f"{name}_x", f"{name}_y"), list[Step]()
        scope = outer._replace(reals=[*outer.reals, *parameters[::-1]])
        families = _PLAIN_FAMILIES + [CONTROL, DERIVATIVES] * (scope.depth + 1 < len(_LENGTHS))
        for _ in range(self.rng.choice(_LENGTHS[scope.depth])):
            self.add(self.operation(families, scope), scope, steps)
            while OPERATIONS[steps[-1].operation].is_complex:
                self.add(self.operation([COMPLEX] + [TO_REAL] * 3, scope), scope, steps)
        return Function(name, parameters, steps)

    def operation(self, families: list[dict[str, Operation]], scope: _Scope) -> str:
        while True:
            name, drawn = self.rng.choice(list(self.rng.choice(families).items()))
            has_room = len(scope.derivatives + drawn.derivatives) <= _MOST_DERIVATIVES
            if has_room and not set(drawn.refuses) & set(scope.derivatives):
                return name

    def add(self, name: str, scope: _Scope, steps: list[Step]) -> str:
        """Append the step, after any that its operands need, and return its variable."""
        operation = OPERATIONS[name]
        # The first operand is the newest value, so that steps form a chain. The second differs, which avoids ties.
        newest, other = scope.reals[-1], self.rng.choice(scope.reals[:-1])
        fields: dict[str, Any] = {}
        for field in dict.fromkeys(x for _, x, _, _ in string.Formatter().parse(operation.source) if x):
            match field:
                case "a" | "b" | "c":
                    fields[field] = {"a": newest, "b": other, "c": self.rng.choice(scope.reals)}[field]
                case "z" if steps and OPERATIONS[steps[-1].operation].is_complex:
                    fields[field] = steps[-1].variable
                case "z":
                    fields[field] = self.add("complex", scope, steps)
                case "w":  # from other reals than `z` is
                    fields[field] = self.add("complex", scope._replace(reals=scope.reals[::-1]), steps)
                case "k":
                    fields[field] = self.rng.choice(list(CONSTANTS))
                case "i":
                    fields[field] = self.rng.choices(range(LENGTH), k=LENGTH)
                case "f" | "g":
                    seen = scope.reals if operation.allows_closure else []
                    fields[field] = self.function(
                        _Scope(seen, scope.depth + 1, scope.derivatives + operation.derivatives)
                    )
                case _:
                    fields[field] = self.add(field, scope, steps)
        steps.append(Step(f"v{next(self.numbers)}", name, fields))
        if not operation.is_complex:
            scope.reals.append(steps[-1].variable)
        return steps[-1].variable


def _argument(rng: random.Random, words: int) -> Argument:
    """Values under 2 that fill their words. Their exponents differ, so that even a sum of two needs rounding."""
    bits = 53 * words
    fractions = [1 + Fraction(rng.getrandbits(bits - 1), 2 ** (bits - 1)) for _ in range(LENGTH)]
    return Argument([rng.choice([-1, 1]) * x / rng.choice([1, 1, 2, 2, 4, 8]) for x in fractions], words)


def draw(rng: random.Random, words: int) -> Program:
    arguments = [_argument(rng, rng.choice([1, 1, 2, words, words])) for _ in range(2)]
    return Program(_Drawer(rng).function(_Scope([], 0, ())), arguments, words)
