"""Comparing, ordering, moving and reducing wide arrays, against `Fraction`s."""

import itertools
import operator
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pytest
from checks import slow

from mixpert import DoubleWord, MultiWord, wide

pytestmark = pytest.mark.usefixtures("x64")

ORDERS = operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt
TABLE = np.array([[Fraction(i * j - 5, 7 + i) for j in range(4)] for i in range(3)])


def near_ties():
    """Words in any order, many of whose sums are equal or differ only in a subnormal number."""
    choices = [1, 1 + 2.0**-52], [2.0**-53, -(2.0**-53), 2.0**-106 - 2.0**-53], [0, 2.0**-106, 5e-324, -5e-324]
    rows = np.array(list(itertools.product(*choices)))
    return MultiWord(*np.concatenate([rows, -rows[:, ::-1], rows[:, [1, 2, 0]]]).T)


def test_comparisons_are_exact():
    x = near_ties()
    exact = x.to_fractions()
    for order in ORDERS:
        np.testing.assert_array_equal(order(x[:, None], x), order(exact[:, None], exact).astype(bool))


def test_a_comparison_counts_the_digits_that_the_words_lack():
    others = Fraction(1, 10), 10**400, -(10**400), Fraction(1, 10**400), 0.1, np.inf, np.nan
    x = wide.asarray(["0.1", 0, 1e308])
    for order, other in itertools.product(ORDERS, others):
        assert order(x, other).tolist() == [order(value, other) for value in x.to_fractions()]
    rounded = wide.asarray(wide.pi)
    assert (bool(rounded > wide.pi), bool(wide.pi > rounded), bool(wide.pi > 3)) == (True, False, True)
    assert (wide.asarray([1j, 1 + 1j]) == 1j).tolist() == [True, False]


def test_sorting_and_extremes_are_exact():
    x = near_ties()
    exact = x.to_fractions()
    assert wide.argsort(x).tolist() == sorted(range(len(x)), key=exact.__getitem__)
    assert wide.max(x).to_fractions() == exact.max()


@slow
def test_orders_along_axes_and_beside_nan():
    x = wide.asarray(TABLE)
    exact = x.to_fractions()
    assert (wide.sort(x, axis=0, descending=True).to_fractions() == np.sort(exact, 0)[::-1]).all()
    assert (wide.min(x, axis=0, keepdims=True).to_fractions() == exact.min(0, keepdims=True)).all()
    assert wide.argmin(x, axis=1).tolist() == exact.argmin(1).tolist()
    odd = wide.asarray([1, np.nan, -np.inf, 0.0, -0.0])
    assert [str(f(odd)) for f in (wide.sort, wide.max, wide.min)] == ["[-inf, 0.0, -0.0, 1.0, nan]", "nan", "nan"]
    assert (wide.isnan(odd).tolist(), wide.isfinite(odd).tolist()) == ([0, 1, 0, 0, 0], [1, 0, 0, 1, 1])


def test_moves_keep_every_word():
    x = wide.asarray(TABLE, words=3)
    exact, mask = x.to_fractions(), np.eye(3, 4, dtype=bool)
    changed = exact.copy()
    changed[1:, 0] = exact[0, :2]
    for found, expected in (
        (wide.where(mask, x, 2), np.where(mask, exact, 2)),
        (wide.concat([x, np.ones((3, 1))], axis=1), np.concatenate([exact, np.ones((3, 1), int)], 1)),
        (wide.stack([x, -x], axis=-1), np.stack([exact, -exact], -1)),
        (wide.reshape(x, (2, -1)), exact.reshape(2, -1)),
        (wide.tril(x, k=1), np.tril(exact, 1)),
        (wide.triu(x), np.triu(exact)),
        (x[jnp.array([2, 0]), ::2], exact[[2, 0], ::2]),
        (x[mask], exact[mask]),
        (x.at[1:, 0].set(x[0, :2]), changed),
        (wide.conj(wide.asarray(x, dtype=complex)).real, exact),
    ):
        assert found.to_fractions().tolist() == expected.tolist()
    assert wide.zeros(2).at[0].set(Fraction(1, 3))[0] == wide.asarray("1/3")


def test_a_sum_is_the_nearest_however_much_cancels():
    x = DoubleWord(np.array([1e300, 1, -1e300, -1]), np.array([3, 2.0**-900, -3, 0]))
    assert wide.sum(x).to_fractions() == Fraction(2) ** -900


@slow
def test_reductions_along_axes():
    x = wide.asarray(TABLE)
    exact = x.to_fractions()
    for found, expected in (
        (wide.sum(x, axis=(0, -1), keepdims=True), exact.sum(keepdims=True)),
        (wide.mean(x, axis=0), exact.sum(0) / 3),
        (wide.prod(x, axis=1), exact.prod(1)),
        (wide.cumulative_sum(x, axis=1, include_initial=True), np.cumsum(np.insert(exact, 0, 0, 1), 1)),
        (wide.sum(x[:0], axis=0), [0] * 4),
        (wide.prod(x[:0], axis=0), [1] * 4),
    ):
        assert found.shape == np.shape(expected)
        assert (abs(found.to_fractions() - expected) <= abs(np.asarray(expected)) * Fraction(2) ** -105).all()


@slow
def test_only_the_result_of_a_product_can_leave_the_range():
    rows = [
        [1e-200, 1e-200, 1e300, 1e100],
        [1e200, 1e200, 1e200, 1],
        [0, -1, 2, 3],
        [np.inf, 0, 1, 1],
        [5e-324, 1e300, 1, 1],
    ]
    np.testing.assert_allclose(wide.prod(np.array(rows), axis=1).high, [1, np.inf, 0, np.nan, 5e-324 * 1e300], 1e-15)
    assert complex(wide.sum(wide.asarray([complex(np.inf, 1), 2j]))) == complex(np.inf, 3)


@slow
def test_a_running_sum_overflows_only_with_its_value():
    found = wide.cumulative_sum(wide.asarray([5e-324, -1e308, 1e308, 1e308, 1e308]))
    assert found.high.tolist() == [5e-324, -1e308, pytest.approx(0, abs=1e-300), 1e308, np.inf]
