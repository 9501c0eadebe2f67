"""What an engine does. Every way but the sums of floats ends in this one operation:

    c    =  round(2**-(r + s) * sum over k of A_k * B_k)
    A_k  =  sum over the words w of a_k of rint(w * 2**(r + o_k))

and likewise B_k, with its own scale s and offsets. `rint` gives the nearest integer and `round` the nearest float, both
with ties to even. A result of several words has in each the float nearest to what the words before it leave. The sum is
exact, so there is one right answer, and every engine gives the same bits. A line whose scale is POISONED gives NaN.

A *way* chooses the scales and proves the error. An engine computes the product and nothing else.
"""

from typing import NamedTuple, Protocol

from jax import Array

from .fitted import Fitted
from .operand import Operand, Planes
from .problem import Problem
from .schedule import Schedule
from .schemes import Config


class Spanned(NamedTuple):
    """The lines have any scales, at which their integers may be of any length."""

    lengths: tuple[Array, Array]  # of each row's and each column's integers, in bits, or under zero if all are zero
    norm: Array  # a level at or above that of every line's 2-norm
    schedule: Schedule | None  # for INT8 units. The compiled engine makes its own


class Engine(Protocol):
    """An operand has 1 to 4 real or complex words that do not overlap, and its scales."""

    def prepare(self, problem: Problem, operand: Operand, config: Config) -> Planes:
        """Pack an operand that is `Fitted` to `config` into planes that `multiply` can take."""

    def multiply(self, problem: Problem, left: Operand, right: Operand, size: Fitted | Spanned) -> list[Array]:
        """Return the `problem.words` words of the result, each in the holder of the result's type."""
