"""A seeded search for the worst error of `+`, `*` and `/`, among words that cancel or that barely overlap.

    python -m scripts.search_word_arithmetic [--examples 1000000] [--seed 0] [--same-bits]

The reference is Python's integers. It prints a table in units of `u**words`, and fails if an error is over its bound.
With --same-bits it also fails unless each kernel of the CPU engine gives the bits that XLA does.
"""

import argparse
import operator
import sys
from typing import Any

import jax
import numpy as np

from mixpert import MultiWord
from scripts.search_wide import Finding, other_bits, report

OPERATORS = {"+": (operator.add, 3), "*": (operator.mul, 8), "/": (operator.truediv, 2)}
_UNIT = 900  # every word here is a multiple of 2**-_UNIT
_BATCH = 100_000


def _significands(rng: np.random.Generator, size: int, dtype: Any) -> Any:
    """From 1 to 2. Most are within a few last places of an end, or have few bits."""
    place, near = float(np.finfo(dtype).eps), rng.integers(0, 4, size)
    kinds = [1 + near * place, 2 - (near + 1) * place, 1 + near / 4, rng.uniform(1, 2 - place, size)]
    return np.choose(rng.integers(0, 4, size), kinds) * rng.choice([-1, 1], size)


def _next_word(rng: np.random.Generator, word: Any) -> Any:
    """Most are near half of the last place, over it or under. Some lie far down, and some are zero."""
    size, bits = len(word), np.finfo(word.dtype).nmant
    drop = np.choose(rng.choice(4, size, p=[0.6, 0.2, 0.05, 0.15]), [2, 1, 0, rng.integers(3, bits // 2, size)])
    found = np.ldexp(_significands(rng, size, word.dtype) * np.spacing(abs(word)), -drop)
    return np.where((word == 0) | (rng.integers(0, 24, size) == 0), 0, found).astype(word.dtype)


def operands(rng: np.random.Generator, size: int, count: int, dtype: Any) -> list[list[Any]]:
    """The second starts as the first's negative for some words, or a last place from that, or at one of its words."""
    bits = np.finfo(dtype).nmant + 1
    x = [_significands(rng, size, dtype).astype(dtype)]
    shift = rng.integers(-2, 3, size) - bits * rng.integers(0, count, size) * (rng.integers(0, 3, size) == 0)
    shared, y = rng.integers(-2, count + 1, size), []
    for index in range(count):
        if index:
            x.append(_next_word(rng, x[-1]))
        fresh = _next_word(rng, y[-1]) if index else np.ldexp(_significands(rng, size, dtype), shift)
        nudge = np.spacing(x[-1]) * rng.integers(-1, 2, size) * (shared == index + 1) * (x[-1] != 0)
        y.append(np.where(shared > index, nudge - x[-1], fresh).astype(dtype))
    # The engine takes its short way only on a whole tile of normalized words, so the first half holds just those.
    for words in (x, y):
        for index in range(1, count):
            overlaps = (words[index - 1] + words[index] != words[index - 1]) & (np.arange(size) < size // 2)
            while overlaps.any():
                for later in words[index:]:
                    later[overlaps] /= 2
                overlaps &= words[index - 1] + words[index] != words[index - 1]
    return [x, y]


def _integers(words: Any) -> Any:
    return sum(np.array([int(x) for x in np.ldexp(np.asarray(word, float), _UNIT)], object) for word in words)


def search(name: str, count: int, dtype: Any, examples: int, seed: int = 0, *, same_bits: bool = False) -> Finding:
    (function, bound), rng = OPERATORS[name], np.random.default_rng(seed)
    bits, worst = count * (np.finfo(dtype).nmant + 1), 0.0
    drawn = np.concatenate([operands(rng, min(_BATCH, examples), count, dtype) for _ in range(0, examples, _BATCH)], -1)
    if name == "/":
        drawn[1] = np.ldexp(drawn[1], -np.frexp(drawn[1, 0])[1])  # which keeps the quotient's words in the range
    with jax.enable_x64(dtype == np.float64):
        given = [MultiWord(*words) for words in drawn]
        found = np.array(jax.jit(function)(*given).words)
        faults = other_bits(function, given) if same_bits else []
    for first in range(0, examples, _BATCH):
        ours, x, y = (_integers(words[:, first : first + _BATCH]) for words in (found, *drawn))
        ours, exact = {"+": (ours, x + y), "*": (ours << _UNIT, x * y), "/": (ours * y, x << _UNIT)}[name]
        errors = (abs(ours - exact) << bits) / np.maximum(abs(exact), 1)
        worst = max(worst, errors.max())
        faults += [f"{name} of {drawn[..., first + index].tolist()}" for index in np.flatnonzero(errors > bound)[:10]]
    return Finding(worst, faults)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--examples", type=int, default=10**6)
    return report(OPERATORS, search, parser)


if __name__ == "__main__":
    sys.exit(main())
