"""Lines that were scaled and rounded to fit a configuration."""

from collections.abc import Sequence
from typing import NamedTuple

from jax import Array

from .schemes import Config


class Fitted(NamedTuple):
    """The lines have the scales of `configs[rung]`, which are of one scheme.

    The lines were rounded, so the result saturates.
    """

    configs: Sequence[Config]
    rung: int | Array = 0
    is_direct: bool = False  # the shape is too thin for INT8 units
