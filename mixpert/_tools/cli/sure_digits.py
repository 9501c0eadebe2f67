"""Finds the digits of a wide answer that are sure. Each written value is within one unit of its last digit."""

import decimal
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...wide._number import MultiWord
from ...wide._text import exact_decimal, in_scientific


class Bounded(NamedTuple):
    """An array, with the decimal place down to which each value is sure."""

    values: Any
    places: Any = -np.inf  # for each value, the exponent of the least power of ten that covers twice its error

    @classmethod
    @np.errstate(divide="ignore")
    def of(cls, values: Any, error: Any, unit: Any = 1) -> "Bounded":
        """Bound each value's error by `error * unit`, a product that may be too small for a float."""
        return cls(values, np.ceil(np.log10(2 * np.asarray(error, float)) + np.log10(np.asarray(unit, float))))

    @np.errstate(divide="ignore", invalid="ignore")
    def fewest_digits(self) -> float:
        """Return the fewest sure digits of any real part or nonzero imaginary part.

        The count may be one too high just under a power of ten.
        """
        first = np.asarray(self.values.words[0])
        sizes = np.where(first.imag == 0, abs(first), np.minimum(abs(first.real), abs(first.imag)))
        counts = np.where(np.isneginf(self.places), np.inf, np.floor(np.log10(sizes)) - self.places + 1)
        return max(float(counts.min(initial=np.inf)), 0)

    def texts(self, digits: int) -> NDArray[np.object_]:
        """Return each value's text in at most `digits` sure digits, with its real and imaginary parts on a last axis.

        A value with no sure digit is a zero at the place of its error, such as 0e-62.
        """
        assert isinstance(self.values, MultiWord)
        words = np.stack([np.asarray(word) for word in self.values.words], -1)
        parts = np.stack([words.real, words.imag][: 1 + np.iscomplexobj(words)], -2)
        places = np.broadcast_to(self.places, self.values.shape)
        found = [_text(exact_decimal(parts[at]), places[at[:-1]], digits) for at in np.ndindex(parts.shape[:-1])]
        return np.array(found, object).reshape(parts.shape[:-1])


def _text(value: Decimal, place: float, digits: int) -> str:
    if np.isneginf(place) or (value and value.adjusted() - place + 1 >= digits):
        return in_scientific(value, digits)
    sure = value.quantize(Decimal(f"1e{place:.0f}"), context=decimal.Context(digits + 1))
    return in_scientific(sure, len(sure.as_tuple().digits)) if sure else f"0e{place:+03.0f}"
