"""The schemes that write a float product as INT8 products."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from jax import Array
from jax.typing import DTypeLike

from ..backends.interface import Recipe
from ..operand import Side
from .common import Bound, Lines, Rounding
from .limbs import Limbs, LimbScheme
from .residues import Residues, ResidueScheme

__all__ = ["SCHEMES", "Config", "Limbs", "Residues", "Scheme", "check_is_config", "scheme_of"]

Config: TypeAlias = Limbs | Residues
"""Each has `scheme`, the name of its scheme, and `products`, its cost."""


class Scheme(Protocol):
    """Methods take several of the scheme's configurations at once. `inner` is the number of real values in a line."""

    shares_code: bool
    """Whether one recipe can run any of several configurations, picked at run time."""

    def useful_configs(self, inner: int, *, is_complex: bool = False) -> Sequence[Config]:
        """By cost. With each, `a @ a.T` is symmetric and `a @ a.conj().T` Hermitian."""

    def ladder(self, useful: Sequence[Any], usual: int) -> Sequence[Config]:
        """The configurations that the careful way chooses from, when ordinary input needs `useful[usual]`."""

    def exact_configs(self, largest_a: int, largest_b: int, inner: int) -> Sequence[Config]:
        """Some that are exact on real integers up to these magnitudes, the cheapest among them."""

    def scales(self, configs: Sequence[Any], inner: int, lines: Lines, side: Side) -> Array:
        """(configs, batch, lines). A line's scale depends on that line alone."""

    def largest_norm(self, configs: Sequence[Any], inner: int, side: Side) -> Bound:
        """The largest 2-norm that a line's integers can have at those scales."""

    def widest_step(self, configs: Sequence[Any], inner: int, side: Side) -> Bound:
        """The largest step that any line can have, over its 2-norm."""

    def ordinary_step(self, configs: Sequence[Any], inner: int, side: Side) -> Bound:
        """The step of an ordinary line, over its mean magnitude. It only decides which configuration is tried."""

    def error(self, configs: Sequence[Any], a: Rounding, b: Rounding) -> Bound:
        """The error before the final rounding, in the product of the two lines' units."""

    def recipe(self, configs: Sequence[Any], index: int | Array, inner: int, dtype: DTypeLike) -> Recipe:
        """The product in `configs[index]`, rounded to the real `dtype` in its holder. It takes each line's scale."""

    def direct_recipe(self, config: Any, inner: int, dtype: DTypeLike, operand_type: DTypeLike) -> Recipe:
        """A recipe for the same bits without INT8 units: with no moduli, wider planes, and INT64 sums."""


SCHEMES: dict[str, Scheme] = {Limbs.scheme: LimbScheme(), Residues.scheme: ResidueScheme()}


def scheme_of(config: Config) -> Scheme:
    return SCHEMES[config.scheme]


def check_is_config(config: object) -> None:
    if not isinstance(config, Config):
        raise TypeError(f"config must be a mixpert.Limbs or a mixpert.Residues, not {config!r}.")
