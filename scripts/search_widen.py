"""A seeded search for a random program on which `mixpert.widen` differs from mpmath.

    python -m scripts.search_widen [--programs 5000] [--seed 0] [--first 0] [--optimized] [--float64]

A program fails if a result is off by over 64 eps, times its sensitivity to an error of eps in each step.
With --float64 plain JAX runs the programs, with float64's eps. That checks the search itself.
"""

import argparse
import collections
import random
import sys
import traceback
from typing import Any, NamedTuple

import jax
import mpmath
import numpy as np

import mixpert
from scripts.random_programs import in_jax, in_mpmath
from scripts.random_programs.control import BITS
from scripts.random_programs.drawing import OPERATIONS, Argument, Program, draw
from scripts.random_programs.operation import UnsuitableError, Vector, each

BOUND = 64
_CLEARING_PERIOD = 100  # in programs. Each compiled kernel maps memory, of which a process has a limited count


class Case(NamedTuple):
    program: Program
    expected: list[in_mpmath.Expected]
    discards: list[str]  # why each earlier draw was not kept


class Finding(NamedTuple):
    worst: float  # in eps times the sensitivity
    fault: str | None


def case_of(seed: int, number: int) -> Case:
    """Each has a generator of its own, so that it can be replayed alone."""
    rng, discards = random.Random(f"{seed} {number}"), []
    while True:
        program = draw(rng, words=2 + number % 3)
        try:
            return Case(program, in_mpmath.expected(program), discards)
        except UnsuitableError as reason:
            discards.append(str(reason))


def _array(argument: Argument) -> Any:
    if argument.words == 1:
        return np.array(argument.values, float)
    return mixpert.wide.asarray(argument.values, words=argument.words)


@mpmath.workprec(BITS)
def _sum_of(words: Any) -> Vector:
    return sum(each(mpmath.mpmathify, np.asarray(word)) for word in words)


@jax.enable_x64(True)
def widened(program: Program) -> list[Vector]:
    function = mixpert.widen(in_jax.traceable(program), words=program.words)
    return [_sum_of(x.words) for x in jax.jit(function)(*map(_array, program.arguments))]


@jax.enable_x64(True)
def in_float64(program: Program) -> list[Vector]:
    arguments = [np.array(x.values, float) for x in program.arguments]
    return [_sum_of([x]) for x in jax.jit(in_jax.traceable(program))(*arguments)]


def compare(case: Case, found: list[Vector], words: int) -> Finding:
    errors = [in_mpmath.error(x, wanted, words) for x, wanted in zip(found, case.expected, strict=True)]
    for step, error, x, wanted in zip(case.program.function.steps, errors, found, case.expected, strict=True):
        if error > BOUND:
            exact, ours = (mpmath.nstr(list(own), 16 * words + 2) for own in (wanted.values, x))
            return Finding(max(errors), f"{step.variable} is off by {error:.3g}. It is\n{exact}, not\n{ours}")
    return Finding(max(errors), None)


def check(case: Case, *, float64: bool = False) -> Finding:
    try:
        found = (in_float64 if float64 else widened)(case.program)
    except Exception as error:  # a failure like any other, after which the search goes on
        return Finding(0.0, "".join(traceback.format_exception_only(error)).strip())
    return compare(case, found, 1 if float64 else case.program.words)


def listing(program: Program) -> str:
    arguments = [
        f"{name} = wide.asarray({list(map(str, x.values))}, words={x.words})"
        if x.words > 1
        else f"{name} = np.array({list(map(float, x.values))})"
        for name, x in zip("xy", program.arguments, strict=True)
    ]
    call = f"jax.jit(mixpert.widen({program.function.name}, words={program.words}))(x, y)"
    return "\n".join([in_jax.source(program), *arguments, call])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first program")
    parser.add_argument("--optimized", action="store_true", help="compile as JAX does by default, which is slower")
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_disable_most_optimizations", not options.optimized)

    uses, discards = collections.Counter(dict.fromkeys(OPERATIONS, 0)), collections.Counter[str]()
    worst, failures = (0.0, options.first), 0
    for number in range(options.first, options.first + options.programs):
        case = case_of(options.seed, number)
        uses.update({step.operation for step in case.program.function.all_steps()})
        discards.update(case.discards)
        finding = check(case, float64=options.float64)
        worst = max(worst, (finding.worst, number))
        if finding.fault:
            failures += 1
            print(f"--seed {options.seed} --first {number} --programs 1: {finding.fault}")
            print(listing(case.program), end="\n\n", flush=True)
        if (number + 1) % _CLEARING_PERIOD == 0:
            jax.clear_caches()
    print("Programs by operation:", ", ".join(f"`{name}` {count}" for name, count in uses.items()))
    print("Draws discarded:", ", ".join(f"{count} {reason}" for reason, count in discards.items()) or "none")
    print(f"The worst error is {worst[0]:.3g} eps times the sensitivity, in program {worst[1]}. The bound is {BOUND}.")
    print(f"{failures} of {options.programs} programs failed.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
