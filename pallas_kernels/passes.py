"""Counts the launches of a compiled program, and the bytes that they read and write, from its HLO text.

A launch counts all of its operands and results once, even one of which it touches only a slice. A loop counts as often
as XLA knows that it runs, or else once.
"""

import functools
import math
import re
from collections.abc import Iterable
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)$", re.MULTILINE)
_ARRAY = re.compile(r"\b(pred|[a-z]+(\d+))\[([\d,]*)\]")
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "opt-barrier", "copy-done"}


class Passes(NamedTuple):
    bytes: int = 0
    launches: int = 0
    product_kernels: int = 0


class Launch(NamedTuple):
    """A launch, or a conditional."""

    operation: str
    text: str  # the instruction, with the body of a fusion
    bytes: int = 0

    @property
    def is_product(self) -> bool:
        """A kernel of mixpert's, or one of XLA's own INT8 products."""
        if self.operation == "custom-call":
            return "mixpert_product" in self.text or ("__cublas" in self.text and "= (s32[" in self.text)
        return re.search(r"= s32\S+ dot\(", self.text) is not None


_Path = tuple[Launch, ...]


def count_passes(hlo: str, product_kernels: int) -> Passes:
    """Along the path through the branches that moves the fewest bytes while it runs this many products."""
    return _totals(cheapest_path(hlo, product_kernels))


def cheapest_path(hlo: str, product_kernels: int) -> _Path:
    """The steps that `count_passes` counts."""
    computations = _COMPUTATION.findall(hlo)
    bodies = {name: body for _, name, body in computations}

    @functools.cache
    def paths(computation: str) -> list[_Path]:
        instructions = list(_INSTRUCTION.finditer(bodies[computation]))
        sizes = {x[1]: _bytes(x[2]) for x in instructions}
        so_far: list[_Path] = [()]
        for instruction in instructions:
            name, _, operation, operands, rest = instruction.groups()
            if operation in _FREE or operation.endswith("-done"):
                continue
            attributes = rest.partition("metadata=")[0].partition("backend_config=")[0]
            called = [x for x in re.findall(r"%([\w.-]+)", attributes) if x in bodies]
            if operation in ("conditional", "call"):
                opening = (Launch(operation, instruction[0]),) if operation == "conditional" else ()
                choices = [opening + path for branch in called for path in paths(branch)]
            elif operation == "while":
                [body] = re.findall(r"body=%([\w.-]+)", rest)
                [trips] = re.findall(r'"known_trip_count":\{"n":"(\d+)"', rest) or [1]
                choices = [int(trips) * path for path in paths(body)]
            else:
                moved = sizes[name] + sum(sizes[operand] for operand in set(re.findall(r"%([\w.-]+)", operands)))
                choices = [(Launch(operation, "\n".join([instruction[0], *(bodies[x] for x in called)]), moved),)]
            so_far = _cheapest(x + y for x in so_far for y in choices)
        return so_far

    [entry] = (name for is_entry, name, _ in computations if is_entry)
    return min((path for path in paths(entry) if _totals(path).product_kernels >= product_kernels), key=_totals)


def _totals(path: _Path) -> Passes:
    launches = [step for step in path if step.operation != "conditional"]
    return Passes(sum(step.bytes for step in launches), len(launches), sum(step.is_product for step in launches))


def _cheapest(paths: Iterable[_Path]) -> list[_Path]:
    return list({_totals(path).product_kernels: path for path in sorted(paths, key=_totals, reverse=True)}.values())


def _bytes(shape: str) -> int:
    return sum(math.prod(map(int, re.findall(r"\d+", x))) * int(bits or 8) // 8 for _, bits, x in _ARRAY.findall(shape))
