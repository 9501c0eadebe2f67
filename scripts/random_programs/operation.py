"""What an operation is, and the checks that keep its operands away from kinks, poles and ties."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

LENGTH = 4  # of every value, so that any step can follow any other
MARGIN = 1e-3  # far above float64's errors, so that every precision takes the same branches

Vector = np.ndarray  # of mpmath's numbers


class Operation(NamedTuple):
    """`source` is a JAX expression with fields, and `exact` takes the same fields by name.

    Fields: `a b c` are real, `z w` complex, `positive`, `within_one` and `above_one` real and in that range,
    `k` is a short constant, `i` indices that may repeat, and `f g` are functions of two real vectors.
    """

    source: str
    exact: Callable[..., Any]
    is_complex: bool = False  # of the result
    derivatives: tuple[str, ...] = ()  # that it takes of its function, each "forward" or "reverse"
    refuses: tuple[str, ...] = ()  # the derivatives that JAX cannot take of it, or gets wrong
    allows_closure: bool = True


class UnsuitableError(Exception):
    """The program has no answer that every precision should agree on. The message says why."""


def each(function: Callable[..., Any], *operands: Any) -> Vector:
    return np.frompyfunc(function, len(operands), 1)(*operands)


def nonzero(x: Any) -> Any:
    if any(abs(own) < MARGIN for own in np.ravel(x)):
        raise UnsuitableError("near a kink, pole or tie")
    return x


def distinct(x: Vector) -> Vector:
    nonzero([high - low for low, high in itertools.pairwise(sorted(x))])
    return x


def fractional(x: Vector) -> Vector:
    nonzero([(own + 0.5) % 1 - 0.5 for own in x])
    return x


def off_axes(z: Vector) -> Vector:
    """Every branch cut and pole of the complex functions lies on an axis."""
    nonzero([part for own in z for part in (own.real, own.imag)])
    return z
