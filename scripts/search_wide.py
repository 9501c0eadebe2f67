"""A seeded search for the worst relative error of each wide function, against mpmath.

    python scripts/search_wide.py [--examples 5000] [--seed 0] [--only exp log ...]

It prints a table in units of `u**words`, and fails if an error is over 64 of those plus the least subnormal number.
"""

import argparse
import math
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import mpmath
import numpy as np
from mpmath import mp, mpf

from mixpert import MultiWord, wide

BOUND = 64
PRECISIONS = {"2 x float32": (2, np.float32), "2": (2, np.float64), "3": (3, np.float64), "4": (4, np.float64)}
_BITS = 2600  # for a sum of words from both ends of the range, and for the sine of the largest


class Draws:
    """Each method gives one value, which need not fit the words."""

    def __init__(self, count: int, dtype: Any, seed: int) -> None:
        self.count, self.dtype, self.info, self.rng = count, dtype, np.finfo(dtype), np.random.default_rng(seed)
        self.bits = count * (self.info.nmant + 1)

    def sign(self) -> int:
        return int(self.rng.choice([-1, 1]))

    def within(self, lowest: int, highest: int) -> Any:
        """Most have all their bits. Some have few, some runs of ones, and some a gap of zeros."""
        ones, kind = (1 << self.bits + 20) - 1, self.rng.integers(8)
        cut, gap = (int(self.rng.integers(1, self.bits + 20)) for _ in range(2))
        bits = int.from_bytes(self.rng.bytes(40), "little") & ones
        fraction = [bits >> cut << cut, ones - (bits >> cut), mpf(bits) / 2 ** (cut + gap)][kind] if kind < 3 else bits
        return self.sign() * mpmath.ldexp(1 + mpf(fraction) / (ones + 1), int(self.rng.integers(lowest, highest)))

    def ordinary(self) -> Any:
        return self.within(-4, 3)

    def small(self) -> Any:
        return self.within(-self.bits - 20, -2)

    def anywhere(self) -> Any:
        return self.within(self.info.minexp - self.info.nmant, self.info.maxexp - 1)

    def at_an_end(self) -> Any:
        low, high = self.info.minexp, self.info.maxexp - 1
        return self.within(low, low + self.bits) if self.sign() < 0 else self.within(high - 3, high)

    def near_one(self) -> Any:
        return 1 + self.small()

    def near_minus_one(self) -> Any:
        return abs(self.small()) - 1

    def exponent(self) -> Any:
        return abs(self.within(0, 1) / 2) * self.sign() * self.rng.uniform(0, 0.75 * self.info.maxexp)

    def near_a_zero(self) -> Any:
        """Of the sine or the cosine, most of them as near as the words can be."""
        quarters = int(self.rng.integers(1, 2 ** int(self.rng.integers(1, 22))))
        return self.sign() * quarters * mp.pi / 2 + self.small() * (self.rng.integers(3) == 0)

    def large(self) -> Any:
        return self.within(3, 21)

    def one_of(self, kinds: str) -> Any:
        return getattr(self, self.rng.choice(kinds.split()))()

    def words(self, value: Any) -> list[Any]:
        """The nearest, and sometimes out of order."""
        if isinstance(value, mpmath.mpc):
            return list(map(complex, self.words(value.real), self.words(value.imag)))
        words = []
        for _ in range(self.count):
            words.append(
                float(self.dtype(np.clip(float(value), -self.info.max, self.info.max))) + 0.0
            )  # mpmath has no -0
            value -= words[-1]
        return words[::-1] if self.rng.integers(16) == 0 else words


_GENERAL = "ordinary ordinary small near_one anywhere at_an_end"
_ANGLES = "ordinary small large near_a_zero near_a_zero anywhere"
_EXPONENTS = "ordinary small exponent exponent anywhere"


def _one(kinds: str, change: Callable[[Any], Any] = operator.pos) -> Callable[[Draws], list[Any]]:
    return lambda draws: [change(draws.one_of(kinds))]


def _two(draws: Draws) -> list[Any]:
    x = draws.one_of(_GENERAL)
    return [
        x,
        draws.one_of(_GENERAL)
        if draws.sign() < 0
        else x * draws.near_one() * draws.sign() / 2 ** draws.rng.integers(2),
    ]


def _base_and_exponent(draws: Draws) -> list[Any]:
    x = abs(draws.one_of(_GENERAL))
    y = draws.one_of("ordinary small exponent") / (mpmath.log(x) or 1) * 0.9
    return [-x, mpmath.nint(y) % 1000] if draws.rng.integers(6) == 0 else [x, y]


def _complex(count: int, real: str = _GENERAL, imaginary: str = _GENERAL) -> Callable[[Draws], list[Any]]:
    def one(draws: Draws) -> Any:
        x = draws.one_of(real)
        return mpmath.mpc(
            x, x * draws.ordinary() / 8 if draws.sign() < 0 and real == imaginary else draws.one_of(imaginary)
        )

    return lambda draws: [one(draws) for _ in range(count)]


class Function(NamedTuple):
    ours: Callable[..., MultiWord]
    reference: Callable[..., Any]
    operands: Callable[[Draws], list[Any]]


def _operator(function: Callable[..., Any], operands: Callable[[Draws], list[Any]]) -> Function:
    return Function(function, function, operands)


def _limited(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """mpmath would write out the exponential of 1e300."""
    return lambda x: function(min(max(x, -3000), 3000))


def _rows(ours: Callable[..., MultiWord], reference: Callable[..., Any], kinds: str) -> Function:
    """A reduction of 24 values, the last of which nearly cancels the sum of the others."""

    def operands(draws: Draws) -> list[Any]:
        values = [draws.one_of(kinds) for _ in range(23)]
        return [*values, -sum(values) * (1 + draws.within(-draws.info.nmant + 8, -2))]

    return Function(lambda *x: ours(wide.stack(x)), lambda *x: reference(x), operands)


FUNCTIONS = {
    "+": _operator(operator.add, _two),
    "*": _operator(operator.mul, _two),
    "/": _operator(operator.truediv, _two),
    "**": _operator(operator.pow, _base_and_exponent),
    "** 15": _operator(lambda x: x**15, _one(_GENERAL)),
    "** -1001": _operator(lambda x: x**-1001, _one("ordinary near_one near_one")),
    "sqrt": Function(wide.sqrt, mpmath.sqrt, _one(_GENERAL, abs)),
    **{x: Function(getattr(wide, x), _limited(getattr(mpmath, x)), _one(_EXPONENTS)) for x in ("exp", "expm1")},
    "log": Function(wide.log, mpmath.log, _one(_GENERAL + " near_one", abs)),
    "log1p": Function(wide.log1p, mpmath.log1p, _one(_GENERAL + " near_minus_one", lambda x: abs(x) if x < -1 else x)),
    **{x: Function(getattr(wide, x), getattr(mpmath, x), _one(_ANGLES)) for x in ("sin", "cos", "tan")},
    "atan2": Function(wide.atan2, mpmath.atan2, _two),
    **{x: Function(getattr(wide, x), _limited(getattr(mpmath, x)), _one(_EXPONENTS)) for x in ("sinh", "cosh", "tanh")},
    "sum": _rows(lambda x: wide.sum(x, axis=0), mpmath.fsum, "ordinary small large"),
    "mean": _rows(lambda x: wide.mean(x, axis=0), lambda x: mpmath.fsum(x) / len(x), "ordinary small large"),
    "cumulative_sum": _rows(lambda x: wide.cumulative_sum(x, axis=0)[-1], mpmath.fsum, "ordinary small"),
    "prod": _rows(lambda x: wide.prod(x, axis=0), mpmath.fprod, "ordinary near_one large"),
    "complex +": _operator(operator.add, _complex(2)),
    "complex *": _operator(operator.mul, _complex(2)),
    "complex /": _operator(operator.truediv, _complex(2)),
    "complex abs": _operator(abs, _complex(1)),
    "complex sqrt": Function(wide.sqrt, mpmath.sqrt, _complex(1)),
    "complex exp": Function(wide.exp, mpmath.exp, _complex(1, "ordinary small exponent", _ANGLES)),
    "complex log": Function(wide.log, mpmath.log, _complex(1)),
}


class Finding(NamedTuple):
    worst: float  # in `u**words`, where the result's last word can be normal
    faults: list[str]


def _values(words: Any) -> list[Any]:
    return [mpmath.fsum(own) for own in zip(*(np.asarray(word).tolist() for word in words), strict=True)]


@mp.workprec(_BITS)
def search(name: str, count: int, dtype: Any, examples: int, seed: int = 0) -> Finding:
    function, draws = FUNCTIONS[name], Draws(count, dtype, seed)
    drawn = np.array([list(map(draws.words, function.operands(draws))) for _ in range(examples)]).transpose(1, 2, 0)
    drawn = drawn.astype(np.result_type(dtype, 1j if np.iscomplexobj(drawn) else 1.0))
    with jax.enable_x64(dtype == np.float64):
        found = _values(jax.jit(function.ours)(*(MultiWord(*words) for words in drawn)).words)
    unit, least, largest = mpf(2) ** -draws.bits, float(draws.info.smallest_subnormal), float(draws.info.max)
    worst, faults = 0.0, []
    for index, (ours, *given) in enumerate(zip(found, *map(_values, drawn), strict=True)):
        try:
            exact = function.reference(*given)
        except ZeroDivisionError:
            continue
        if not mpmath.isfinite(exact) or max(abs(exact.real), abs(exact.imag)) > largest:
            is_right = not mpmath.isfinite(ours) or abs(ours) >= largest
        else:
            is_right = abs(ours - exact) <= BOUND * unit * abs(exact) + least * (1 + isinstance(ours, mpmath.mpc))
            if unit * abs(exact) >= 16 * least:
                worst = max(worst, float(abs(ours - exact) / abs(exact) / unit))
        if not is_right:
            faults.append(
                f"{name} of {drawn[..., index].tolist()} is {mpmath.nstr(exact, 70)}, not {mpmath.nstr(ours, 70)}"
            )
    return Finding(worst, faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--examples", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=FUNCTIONS, default=FUNCTIONS, metavar="NAME")
    settings, status = parser.parse_args(), 0
    print(f"| Words | {' | '.join(PRECISIONS)} |")
    for name in settings.only:
        findings = [search(name, *own, settings.examples, settings.seed) for own in PRECISIONS.values()]
        print(f"| `{name}` | {' | '.join(f'{math.ceil(100 * x.worst) / 100:g}' for x in findings)} |", flush=True)
        for faults in filter(None, (x.faults for x in findings)):
            print(f"{len(faults)} faults. The first: {faults[0]}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
