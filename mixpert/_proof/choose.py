"""Configurations for callers that do their own error analysis and pass `config=` alone."""

from typing import Literal, TypeAlias

from .._engines.problem import LONGEST_INNER
from .._engines.schemes import SCHEMES, Config, check_is_config, scheme_of
from .._errors import check_choice, checked_integer
from .configs import within, worst_errors

Int8Scheme: TypeAlias = Literal["limbs", "residues"]


def normwise_bound(config: Config, inner: int) -> float:
    """The most that `config` is off on any input, over `norm2(row) * norm2(column)`, before the result is rounded.

    That one rounding is to nearest. `inner` counts the real values in a row: twice the inner size for complex input.
    """
    check_is_config(config)
    fewest = scheme_of(config).useful_configs(_checked_inner(inner))[0]
    if config.products < fewest.products:
        raise ValueError(f"{config} cannot hold a sum of {inner} terms. Use at least {fewest}.")
    return worst_errors([config], inner)[0]


def normwise_config(bound: float, inner: int, scheme: Int8Scheme | None = None) -> Config:
    """The configuration with the fewest products whose `normwise_bound` is at most `bound`."""
    adequate = []
    for name in _schemes(scheme):
        configs = SCHEMES[name].useful_configs(_checked_inner(inner))
        adequate += within(bound, configs, worst_errors(configs, inner))
    return _cheapest(adequate, f"is within {bound:g} at an inner size of {inner}. Ask for a larger bound")


def exact_config(largest_a: int, largest_b: int, inner: int, scheme: Int8Scheme | None = None) -> Config:
    """The configuration with the fewest products that is exact on real integers up to these magnitudes.

    The integers are passed as floats, in a type that holds the result.
    """
    inner = _checked_inner(inner)
    a, b = (checked_integer("The largest magnitude", x, 0, 2**53) for x in (largest_a, largest_b))
    exact = [config for name in _schemes(scheme) for config in SCHEMES[name].exact_configs(a, b, inner)]
    return _cheapest(exact, "is exact on integers this large. Split them")


def _checked_inner(inner: int) -> int:
    return max(1, checked_integer("The inner size", inner, 0, 2 * LONGEST_INNER))


def _schemes(scheme: Int8Scheme | None) -> list[str]:
    check_choice("scheme", scheme, (*SCHEMES, None))
    return [name for name in SCHEMES if scheme in (name, None)]


def _cheapest(configs: list[Config], otherwise: str) -> Config:
    if not configs:
        raise ValueError(f"No configuration {otherwise}.")
    return min(configs, key=lambda config: config.products)
