"""What an audit finds. An *error* is an output's largest deviation, over the largest of its right values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import jax.numpy as jnp

from ..._arithmetic.floats import unit_roundoff

EventKind: TypeAlias = Literal["overflow", "underflow", "nan", "branch"]


def digits_of(error: float) -> float:
    return -math.log10(error) if error else math.inf


def digits_in(dtype: str) -> float:
    return digits_of(unit_roundoff(dtype))


def usual_loss(dtype: str) -> float:
    """The digits that a stable program of many steps may lose."""
    return min(1.5, digits_in(dtype) / 3)


@dataclass(frozen=True)
class Output:
    """A floating array that the function returns. `error` is NaN if it has no reference."""

    dtype: str
    error: float
    index: tuple[int, ...]  # of the worst entry
    value: float | complex  # of that entry, as the function gave it
    right_value: float | complex
    is_zero: bool = False  # whether the reference is zero. `error` is then over the largest right value of any output

    @property
    def digits(self) -> float:
        return digits_of(self.error)

    @property
    def is_accurate(self) -> bool:
        """Whether it has about all the digits of its type."""
        return self.digits >= digits_in(self.dtype) - usual_loss(self.dtype)

    @property
    def fits_its_type(self) -> bool:
        info = jnp.finfo(self.dtype)
        return self.right_value == 0 or float(info.tiny) <= abs(self.right_value) <= float(info.max)


def weakest_of(outputs: Sequence[Output]) -> int:
    """The index of the *weakest* output, which loses the most digits of its own type. In one type, it is the worst."""
    return max(range(len(outputs)), key=lambda index: outputs[index].error / unit_roundoff(outputs[index].dtype))


@dataclass(frozen=True)
class Line:
    source: str  # as in "stats.py:12"
    text: str
    error: float  # of the worst output, when only this line rounds


@dataclass(frozen=True)
class Cancellation:
    source: str
    text: str
    bits: float  # how many the sum loses, in the entries that matter to the output
    error: float  # of the worst output, when only the terms of this sum are rounded


@dataclass(frozen=True)
class Event:
    kind: EventKind
    source: str
    text: str
    is_in_reference: bool = False  # whether the reference has it too. Listed only if no digits can be claimed


@dataclass(frozen=True)
class Remedy:
    call: str
    digits: float
    shift: float = 0.0  # the relative change of the right result when `widen` reads constants such as 0.1 as exact
