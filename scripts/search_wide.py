"""A seeded search for the worst relative error of each wide function, against mpmath.

    python scripts/search_wide.py [--examples 2000] [--seed 0] [--only exp log ...] [--same-bits]

It prints a table in units of `u**words`, and fails if an error is over 64 of those plus the least subnormal number.
With --same-bits it also fails unless each kernel of the CPU engine gives the bits that XLA does.
"""

import argparse
import functools
import math
import operator
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple
from unittest import mock

import jax
import mpmath
import numpy as np
from mpmath import mp, mpf

from mixpert import MultiWord, wide
from mixpert._engines.cpu import library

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

    def near_a_whole(self) -> Any:
        """Or near half way between two, or just there."""
        return mpmath.nint(self.within(-1, int(self.rng.choice([3, 7, self.bits])))) / 2 + self.tail()

    def tail(self) -> Any:
        return self.one_of("small small at_an_end") % 1 * self.sign() * (self.rng.integers(4) > 0)

    def moderate(self) -> Any:
        return self.within(0, 8)

    def near_a_zero_of_gamma(self) -> Any:
        return [1, 2, _zero_of_digamma()][self.rng.integers(3)] + self.small() * (self.rng.integers(8) > 0)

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


@functools.cache
@mp.workprec(600)
def _zero_of_digamma() -> Any:
    return mpmath.findroot(mpmath.digamma, 1.46)


_GENERAL = "ordinary ordinary small near_one anywhere at_an_end"
_ANGLES = "ordinary small large near_a_zero near_a_zero anywhere"
_EXPONENTS = "ordinary small exponent exponent anywhere"
_GAMMAS = "ordinary ordinary moderate moderate small anywhere near_a_whole near_a_zero_of_gamma"
_WHOLES = "ordinary near_a_whole near_a_whole near_a_whole anywhere"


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
    scale: Callable[..., Any] = lambda *_: 0  # of the operands. The error counts against this where the value is less
    is_exact: bool = False


def _operator(function: Callable[..., Any], operands: Callable[[Draws], list[Any]]) -> Function:
    return Function(function, function, operands)


def _limited(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """mpmath would write out the exponential of 1e300."""
    return lambda x: function(min(max(x, -3000), 3000))


def _named(name: str, operands: Callable[[Draws], list[Any]], reference: Any = None, **options: Any) -> Function:
    return Function(getattr(wide, name), reference or getattr(mpmath, name), operands, **options)


def _within_one(x: Any) -> Any:
    return x if abs(x) <= 1 else 1 / x


def _shorter(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """mpmath is slow at these. It takes the argument as it is, and raises its own precision near their zeros."""
    return lambda x: mp.workprec(700)(function)(x)


def _lgamma(x: Any) -> Any:
    """Reflected here, where the distance from a whole number keeps all its bits."""
    if x <= 0:
        return mpmath.log(mp.pi / abs(x * mpmath.sinpi(x))) - _lgamma(-x) if x % 1 else mpmath.inf
    return mpmath.loggamma(x) if min(abs(x - 1), abs(x - 2)) < 2**-300 else _shorter(mpmath.loggamma)(x)


def _digamma(x: Any) -> Any:
    if x <= 0:
        return _digamma(1 - x) - mp.pi * mpmath.cospi(x) / mpmath.sinpi(x)
    return _shorter(mpmath.digamma)(x)


def _mirrored(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: max(abs(function(1 - x)), 1) if x < 0 else 0


def _remainder(x: Any, y: Any) -> Any:
    with mp.workprec(2 * _BITS):
        return x - y * mpmath.floor(x / y)


def _dividend_and_divisor(draws: Draws) -> list[Any]:
    x, y = _two(draws)
    near_a_multiple = mpmath.fsum(draws.words(y)) * mpmath.nint(draws.within(0, draws.bits))
    return [near_a_multiple if draws.rng.integers(3) == 0 and abs(near_a_multiple) < draws.info.max else x, y]


def _complex_base_and_exponent(draws: Draws) -> list[Any]:
    [z], [exponent] = _complex(1)(draws), _complex(1, "ordinary small exponent", "ordinary small large")(draws)
    return [z, exponent / (mpmath.log(z) or 1)]


def _limited_part(function: Callable[[Any], Any], is_real: bool) -> Callable[[Any], Any]:
    limit = _limited(operator.pos)
    return lambda z: function(mpmath.mpc(limit(z.real), z.imag) if is_real else mpmath.mpc(z.real, limit(z.imag)))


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
    "** -8": _operator(lambda x: x**-8, _one(_GENERAL)),
    "** -1001": _operator(lambda x: x**-1001, _one("ordinary near_one near_one")),
    "sqrt": Function(wide.sqrt, mpmath.sqrt, _one(_GENERAL, abs)),
    **{x: Function(getattr(wide, x), _limited(getattr(mpmath, x)), _one(_EXPONENTS)) for x in ("exp", "expm1")},
    "log": Function(wide.log, mpmath.log, _one(_GENERAL + " near_one", abs)),
    "log1p": Function(wide.log1p, mpmath.log1p, _one(_GENERAL + " near_minus_one", lambda x: abs(x) if x < -1 else x)),
    **{x: Function(getattr(wide, x), getattr(mpmath, x), _one(_ANGLES)) for x in ("sin", "cos", "tan")},
    "atan2": Function(wide.atan2, mpmath.atan2, _two),
    **{x: Function(getattr(wide, x), _limited(getattr(mpmath, x)), _one(_EXPONENTS)) for x in ("sinh", "cosh", "tanh")},
    "exp2": _named("exp2", _one(_EXPONENTS + " near_a_whole"), _limited(lambda x: mpf(2) ** x)),
    "log2": _named("log2", _one(_GENERAL, abs), lambda x: mpmath.log(x, 2)),
    "log10": _named("log10", _one(_GENERAL, abs)),
    "cbrt": _named("cbrt", _one(_GENERAL), lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))),
    "hypot": _named("hypot", _two),
    **{x: _named(x, _one(_GENERAL + " near_minus_one", _within_one)) for x in ("asin", "acos", "atanh")},
    **{x: _named(x, _one(_GENERAL)) for x in ("atan", "asinh")},
    "acosh": _named("acosh", _one(_GENERAL, lambda x: 1 + abs(x))),
    **{x: _named(x, _one(_GENERAL + " moderate"), _limited(_shorter(getattr(mpmath, x)))) for x in ("erf", "erfc")},
    "lgamma": _named("lgamma", _one(_GAMMAS), _lgamma, scale=_mirrored(_lgamma)),
    "digamma": _named("digamma", _one(_GAMMAS), _digamma, scale=_mirrored(_digamma)),
    "remainder": _named("remainder", _dividend_and_divisor, _remainder),
    **{x: _named(x, _one(_WHOLES), is_exact=True) for x in ("floor", "ceil", "sign")},
    "round": _named("round", _one(_WHOLES), mpmath.nint, is_exact=True),
    "trunc": _named("trunc", _one(_WHOLES), int, is_exact=True),
    "maximum": _named("maximum", _two, max, is_exact=True),
    "minimum": _named("minimum", _two, min, is_exact=True),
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
    "complex **": _operator(operator.pow, _complex_base_and_exponent),
    "complex ** 15": _operator(lambda z: z**15, _complex(1)),
    **{
        f"complex {x}": _named(x, _complex(1, _EXPONENTS, _ANGLES), _limited_part(getattr(mpmath, x), True))
        for x in ("sinh", "cosh", "tanh")
    },
    **{
        f"complex {x}": _named(x, _complex(1, _ANGLES, _EXPONENTS), _limited_part(getattr(mpmath, x), False))
        for x in ("sin", "cos", "tan")
    },
}


class Finding(NamedTuple):
    worst: float  # in `u**words`, where the result's last word can be normal
    faults: list[str]


def _values(words: Any) -> list[Any]:
    return [mpmath.fsum(own) for own in zip(*(np.asarray(word).tolist() for word in words), strict=True)]


def other_bits(function: Callable[..., MultiWord], operands: list[MultiWord]) -> list[str]:
    """Where each kernel of the engine differs from XLA, which is what an exported program has."""
    given, faults = [x.words for x in operands], []

    def on_words() -> Any:
        return jax.jit(lambda given: function(*(MultiWord(*words) for words in given)).words)

    exported = jax.export.export(on_words())(given)
    assert "custom_call @mixpert_" not in exported.mlir_module()
    expected = np.stack(exported.call(given), -1)
    for kernel in library.loaded().kernels:
        with mock.patch.dict(os.environ, {library.KERNEL_VARIABLE: kernel}):
            lowered = on_words().lower(given)
        assert f'kernel = "{kernel}"' in lowered.as_text()
        found = np.stack(lowered.compile()(given), -1)
        faults += [
            f"of {[[word[index].item() for word in words] for words in given]}, "
            f"{kernel} gives {found[index].tolist()} and XLA {expected[index].tolist()}"
            for index in np.flatnonzero((found.view(np.uint8) != expected.view(np.uint8)).any(-1))[:10]
        ]
    return faults


@mp.workprec(_BITS)
def search(name: str, count: int, dtype: Any, examples: int, seed: int = 0, *, same_bits: bool = False) -> Finding:
    function, draws = FUNCTIONS[name], Draws(count, dtype, seed)
    drawn = np.array([list(map(draws.words, function.operands(draws))) for _ in range(examples)]).transpose(1, 2, 0)
    drawn = drawn.astype(np.result_type(dtype, 1j if np.iscomplexobj(drawn) else 1.0))
    with jax.enable_x64(dtype == np.float64):
        operands = [MultiWord(*words) for words in drawn]
        found = _values(jax.jit(function.ours)(*operands).words)
        faults = other_bits(function.ours, operands) if same_bits else []
    unit, least, largest = mpf(2) ** -draws.bits, float(draws.info.smallest_subnormal), float(draws.info.max)
    worst, bound = 0.0, 0 if function.is_exact else BOUND
    for index, (ours, *given) in enumerate(zip(found, *map(_values, drawn), strict=True)):
        try:
            exact = mpmath.mpmathify(function.reference(*given))
        except ZeroDivisionError:
            continue
        if not mpmath.isfinite(exact) or max(abs(exact.real), abs(exact.imag)) > largest:
            is_right = not mpmath.isfinite(ours) or abs(ours) >= largest
        else:
            size, slack = max(abs(exact), function.scale(*given)), least * (1 + isinstance(ours, mpmath.mpc))
            is_right = abs(ours - exact) <= bound * unit * size + slack * (bound > 0)
            if unit * size >= 16 * least:
                worst = max(worst, float(abs(ours - exact) / size / unit))
        if not is_right:
            faults.append(
                f"{name} of {drawn[..., index].tolist()} is {mpmath.nstr(exact, 70)}, not {mpmath.nstr(ours, 70)}"
            )
    return Finding(worst, faults)


def report(names: Iterable[str], search: Callable[..., Finding], parser: argparse.ArgumentParser) -> int:
    """Print each name's findings in every precision, and return the exit status."""
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME")
    parser.add_argument("--same-bits", action="store_true")
    options, status = vars(parser.parse_args()), 0
    print(f"| Words | {' | '.join(PRECISIONS)} |")
    for name in options.pop("only"):
        findings = [search(name, *own, **options) for own in PRECISIONS.values()]
        print(f"| `{name}` | {' | '.join(f'{math.ceil(100 * x.worst) / 100:g}' for x in findings)} |", flush=True)
        for faults in filter(None, (x.faults for x in findings)):
            print(f"{len(faults)} faults. The first: {faults[0]}", file=sys.stderr)
            status = 1
        jax.clear_caches()  # each compiled kernel maps memory, of which a process has a limited count
    return status


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--examples", type=int, default=2000)
    return report(FUNCTIONS, search, parser)


if __name__ == "__main__":
    sys.exit(main())
