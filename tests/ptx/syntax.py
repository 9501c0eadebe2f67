"""Parses the one kernel of a PTX module, and finds the function that executes each instruction."""

import collections
import functools
import re
from collections.abc import Callable
from typing import NamedTuple

_TOKEN = re.compile(r"\s*([{}]|[\w$]+:(?!:)|[^;]+;)")
_OPERAND = re.compile(r"\[.*?\]|\{.*?\}|[^,\s]+")
_NAME = re.compile(r"[%\w$]+")
_KNOWN = []


class SimulationError(Exception):
    """The kernel did what PTX forbids or leaves undefined, or what the simulator does not know."""


class Address(NamedTuple):
    base: str
    offset: int
    coordinates: list[str]  # of a tensor copy


class Instruction(NamedTuple):
    text: str
    guard: str | None
    operands: list
    execute: Callable
    is_collective: bool  # whether it waits for all lanes of the warp


class Kernel(NamedTuple):
    name: str
    parameters: list[str]
    shared_arrays: list[str]  # names for the start of dynamic shared memory
    widths: dict[str, int]  # of each register, in bits
    unread: set[str]  # the registers that only one instruction names
    labels: dict[str, int]
    code: list[Instruction]


def instruction(pattern, *, is_collective=False):
    """Register a function for the opcodes that match all of `pattern`, so that a new modifier is an error.

    It gets the warps, the operands, and the pattern's named groups. It may return the threads that must try again.
    """

    def register(function):
        _KNOWN.append((re.compile(pattern), function, is_collective))
        return function

    return register


def parse(ptx):
    ptx = re.sub(r"//.*|^\s*\.(loc|pragma)\b.*", "", ptx, flags=re.MULTILINE)
    [(name, head)] = re.findall(r"\.entry (\w+)\((.*?)\)", ptx, re.DOTALL)
    statements, declared, widths, labels = _statements(ptx[ptx.index("{", ptx.index(".entry")) :])
    code = [_instruction(_renamed(text, scopes, declared)) for text, scopes in statements]
    shared_arrays = re.findall(r"\.shared \.align \d+ \.b8 (\w+)(?:\[\])?;", ptx)
    mentions = collections.Counter(_NAME.findall(" ".join(step.text for step in code)))
    unread = {register for register in widths if mentions[register] == 1}
    return Kernel(name, re.findall(r"(\w+_param_\d+)", head), shared_arrays, widths, unread, labels, code)


def _statements(body):
    """Inline assembly repeats its names, so one that an inner scope declares gets that scope's number."""
    statements, declared, widths, labels, scopes = [], {}, {}, {}, ()

    def declare(name):
        declared[scopes[-1], name] = f"{name}${scopes[-1]}" if len(scopes) > 1 else name
        return declared[scopes[-1], name]

    for number, token in enumerate(match[1] for match in _TOKEN.finditer(body)):
        if token in "{}":
            scopes = (*scopes, number) if token == "{" else scopes[:-1]
            if not scopes:
                break
        elif token.endswith(":"):
            labels[declare(token[:-1])] = len(statements)
        elif registers := re.match(r"\.reg\s+\.(?:pred|[a-z]+(\d+))\s+(.*);", token):
            for name, count in re.findall(r"([%\w$]+)(?:<(\d+)>)?", registers[2]):
                for each in [f"{name}{index}" for index in range(int(count))] if count else [name]:
                    widths[declare(each)] = int(registers[1] or 1)
        elif not token.startswith(".shared"):
            statements.append((" ".join(token[:-1].split()), scopes))
    return statements, declared, widths, labels


def _renamed(text, scopes, declared):
    def innermost(name):
        return next((declared[x, name[0]] for x in reversed(scopes) if (x, name[0]) in declared), name[0])

    return _NAME.sub(innermost, text) if len(scopes) > 1 else text


def _instruction(text):
    guard, opcode, rest = re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", text).groups()
    return Instruction(text, guard, [_operand(x) for x in _OPERAND.findall(rest)], *_decoded(opcode))


def _operand(text):
    if address := re.fullmatch(r"\[\s*([%\w$]+)\s*(?:\+\s*(-?\w+))?\s*(?:,\s*\{(.*)\})?\s*\]", text):
        return Address(address[1], int(address[2] or "0", 0), re.findall(r"[^,\s]+", address[3] or ""))
    return re.findall(r"[^{},|\s]+", text) if text[0] == "{" or "|" in text else text


@functools.cache
def _decoded(opcode):
    for pattern, function, is_collective in _KNOWN:
        if match := pattern.fullmatch(opcode):
            return functools.partial(function, **match.groupdict()), is_collective
    raise SimulationError(f"unknown instruction {opcode}")
