"""`widen` against mpmath on the programs of `scripts/search_widen.py`, and that search against known errors."""

import mpmath
import pytest

from scripts.random_programs import in_mpmath
from scripts.random_programs.operation import each
from scripts.search_widen import case_of, check, compare, in_float64, listing


def assert_widen_agrees(numbers):
    for number in numbers:
        case = case_of(0, number)
        fault = check(case).fault
        assert not fault, f"Program {number}: {fault}\n{listing(case.program)}"


def test_widen_agrees_with_mpmath():
    assert_widen_agrees(range(6))


@pytest.mark.slow
def test_widen_agrees_with_mpmath_on_more_programs():
    assert_widen_agrees(range(6, 66))


@pytest.mark.slow
def test_float64_passes_at_its_own_precision_and_at_no_higher():
    for number in range(20):
        case = case_of(0, number)
        found = in_float64(case.program)
        assert not compare(case, found, words=1).fault
        assert compare(case, found, case.program.words).fault


@pytest.mark.parametrize("number", range(3))
def test_one_step_that_lacks_a_word_is_found(number):
    case = case_of(0, number)
    program, last = case.program, case.program.function.steps[-1].variable

    def fault(words):
        with_fewer_bits = mpmath.workprec(53 * words)(lambda x: +x)
        found = in_mpmath.evaluate(program, lambda name, x: each(with_fewer_bits, x) if name == last else x)
        return compare(case, found, program.words).fault

    assert not fault(program.words)
    assert fault(program.words - 1)
