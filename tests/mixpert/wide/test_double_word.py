"""`DoubleWord` and its products, against `Fraction`s. Naming a scheme brings these small shapes to INT8."""

import operator
from fractions import Fraction

import jax
import numpy as np
import pytest
from checks import slow, x64_for
from reference import random

import mixpert
from mixpert import DoubleWord, Limbs, Residues
from mixpert.apps.neighbors import knn

matmul = jax.jit(mixpert.matmul, static_argnames=("tol", "bound", "scheme", "config", "backend"))
_fractions = np.vectorize(lambda x: Fraction(float(x)), otypes=[object])


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    with x64_for(request.param):
        yield request.param


def squared_roundoff(dtype):
    return (Fraction(float(np.finfo(dtype).eps)) / 2) ** 2


def value(x):
    return value(x.high) + value(x.low) if isinstance(x, DoubleWord) else _fractions(np.asarray(x))


def words(seed, shape, dtype=np.float32, spread=0):
    rng = np.random.default_rng(seed)
    high = np.ldexp(random(seed, shape, dtype), rng.integers(-spread, spread + 1, shape))
    return DoubleWord(high, (np.spacing(high) * rng.uniform(-0.5, 0.5, shape)).astype(dtype))


def error(c, a, b):
    """Over `|a| |b|`, in squared roundoffs."""
    return np.max(abs(value(c) - value(a) @ value(b)) / (abs(value(a)) @ abs(value(b)))) / squared_roundoff(c.dtype)


@slow
@pytest.mark.parametrize(("operation", "bound"), [(operator.add, 3), (operator.sub, 3), (operator.mul, 8)])
def test_operators_keep_their_bounds(dtype, operation, bound):
    x, y = words(0, 500, dtype, 3), words(1, 500, dtype, 3)
    cancelling = DoubleWord(x.high * np.sign(y.high), y.low * abs(x.high / y.high))
    for a, b in ((x, y), (x, cancelling), (x, y.high), (np.asarray(x.high), y)):
        expected = operation(value(a), value(b))
        for found in (operation(a, b), jax.jit(operation)(a, b)):
            assert (abs(value(found) - expected) <= bound * squared_roundoff(dtype) * abs(expected)).all()


def test_a_compiler_cancels_no_constant_and_fuses_no_product(dtype):
    x = words(0, 100, dtype)
    tiny = x.low
    assert (value(jax.jit(lambda y: (DoubleWord(y) + 1) - 1)(tiny)) == value(tiny)).all()
    rounded, total = jax.jit(lambda x: (x * x, DoubleWord(x * x) + x))(x.high)
    assert (value(total) == value(rounded) + value(x.high)).all()


def test_inf_and_nan_stay_in_the_high_word():
    x = DoubleWord(np.float32([np.inf, -np.inf, np.nan, 3e38]))
    for found, expected in (
        (x + 3e38, [np.inf, -np.inf, np.nan, np.inf]),
        (x * -2, [-np.inf, np.inf, np.nan, -np.inf]),
    ):
        np.testing.assert_array_equal([found.high, found.low], [expected, [0] * 4])


def test_moving_and_negating_are_exact():
    x = words(0, (2, 3, 4))
    moves = operator.neg, lambda x: x.T, lambda x: x.mT, lambda x: x.transpose(1, 0, 2), lambda x: x[1, ::-1, None]
    for move in (*moves, lambda x: x.reshape(6, 4)):
        np.testing.assert_array_equal(value(jax.jit(move)(x)), move(value(x)))
    assert (x.shape, x.ndim, x.dtype, len(x), len(list(x))) == ((2, 3, 4), 3, np.float32, 2, 2)


def test_conversions_are_exact_where_the_value_fits(dtype):
    x = words(0, (2, 5), dtype, 20)
    assert (x.to_fractions() == value(x)).all()
    assert (value(DoubleWord.from_fractions(value(x))) == value(x)).all()
    third = value(DoubleWord.from_fractions(Fraction(1, 3)))
    assert abs(third * 3 - 1) < squared_roundoff(dtype)
    assert value(DoubleWord.from_fractions([2**40 + 1, "0.5"])).tolist() == [2**40 + 1, 0.5]
    wide = np.longdouble([1, -3, np.inf]) + np.longdouble(2.0 ** (-60 if dtype == np.float64 else -40))
    np.testing.assert_array_equal(DoubleWord.from_longdouble(wide).to_longdouble(), wide)


def test_numpys_and_pythons_values_keep_their_digits():
    x, fine = DoubleWord(np.float32([1, 2])), np.array([1 + 2.0**-30, 2])
    assert value(x - fine).tolist() == value(jax.jit(lambda x: x - fine.tolist())(x)).tolist() == [-(2.0**-30), 0]
    assert value(x + (2**40 + 1)).tolist() == [2**40 + 2, 2**40 + 3]
    assert abs(value(x * Fraction(1, 3) * 3 - x)).max() < 2.0**-44
    assert value(mixpert.matmul(x, np.int32([2**24 + 1, 0]))) == 2**24 + 1
    given = [*(Fraction(1, 2**i) for i in np.arange(2)), np.int64(3), np.float32(0.25), np.longdouble(5)]
    assert value(DoubleWord.from_fractions(given)).tolist() == [1, 0.5, 3, 0.25, 5]


def test_equality_is_of_values():
    x = DoubleWord(np.float32([1, 1, np.inf, np.nan]), np.float32([2, 2.0**-40, 0, 0]))
    assert (x == np.float32([3, 1, np.inf, np.nan])).tolist() == [True, False, True, False]
    assert (x != x + 0).tolist() == [False, False, False, True]


def check_products(dtype, scheme, backend=None):
    for spread in (0, 25):
        a, b = words(0, (5, 40), dtype, spread), words(1, (40, 3), dtype, spread)
        explanation = mixpert.explain(a, b, scheme=scheme, backend=backend)
        assert explanation.int8_share == (scheme is not None)
        bound = explanation.error_bound / squared_roundoff(dtype)
        assert error(matmul(a, b, scheme=scheme, backend=backend), a, b) <= bound <= 16


@pytest.mark.parametrize(
    ("dtype", "scheme"),
    [(np.float32, None), *(pytest.param(x, "residues", marks=slow) for x in (np.float32, np.float64))],
    indirect=["dtype"],
)
@pytest.mark.parametrize("backend", ["cpu", pytest.param("xla", marks=slow)])
def test_products_keep_the_promise(dtype, scheme, backend):
    check_products(dtype, scheme, backend)


@pytest.mark.parametrize("backend", ["cpu", pytest.param("xla", marks=slow)])
def test_the_low_word_is_the_nearest_however_far_down_it_lies(backend):
    with jax.enable_x64(True):
        x = DoubleWord(np.array([1, 2.0**-100]))
        square = matmul(x, x, backend=backend)
        assert (square.high, square.low) == (1, 2.0**-200)


@slow
def test_words_that_overlap_give_the_bits_of_their_sum():
    a, b = words(0, (20, 40)), words(1, (40, 20))
    expected = matmul(a, b, backend="xla")
    for left in (a, DoubleWord(a.low, a.high)):
        found = matmul(left, b, backend="cpu")
        np.testing.assert_array_equal([found.high, found.low], [expected.high, expected.low])


@slow
@pytest.mark.parametrize("scheme", [None, "residues"])
def test_the_tightest_tol_with_a_plain_operand(scheme):
    with jax.enable_x64(True):
        a, b = random(0, (5, 40), np.float64), words(1, 40, np.float64)
        assert error(matmul(a, b, tol=2.0**-104, scheme=scheme), a, b) <= 4


@slow
def test_a_looser_tol_takes_fewer_residues_and_a_config_alone_is_normwise():
    a, b = words(0, (5, 40)), words(1, (40, 3))
    loose, tight = (mixpert.explain(a, b, tol=tol, scheme="residues") for tol in (1e-9, None))
    assert loose.products < tight.products
    assert error(matmul(a, b, tol=1e-9, scheme="residues"), a, b) * squared_roundoff(np.float32) <= 1e-9
    norms = np.outer(np.linalg.norm(a.high, axis=1), np.linalg.norm(b.high, axis=0))
    errors = abs(value(matmul(a, b, config=Residues(12))) - value(a) @ value(b))
    assert (errors <= mixpert.explain(a, b, config=Residues(12)).error_bound * norms).all()


@slow
def test_vmap():
    a, b = words(0, (5, 40)), words(1, 40)
    assert error(jax.vmap(mixpert.matmul, (0, None))(a, b), a, b) <= 16


X = np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: DoubleWord(X, X[0]), ValueError, "must be alike.*Broadcast"),
        (lambda x: DoubleWord(X, X.astype(np.float16)), TypeError, "complex128, not float16"),
        (lambda x: DoubleWord(X.astype(np.float64)), TypeError, "jax_enable_x64"),
        (lambda x: DoubleWord(0.1), ValueError, "wide.asarray"),
        (lambda x: DoubleWord([2**53 + 1, 0.5]), ValueError, "wide.asarray"),
        (lambda x: DoubleWord(x), TypeError, "plain array"),
        (lambda x: DoubleWord.from_fractions(10**40), OverflowError, "Rescale"),
        (lambda x: (x * np.inf).to_fractions(), ValueError, "to_longdouble"),
        (lambda x: mixpert.matmul(x, X[:1]), ValueError, "do not match"),
        (lambda x: mixpert.matmul(x, X, tol=1e-14), ValueError, "tol >= 1.42"),
        (lambda x: mixpert.matmul(x, X, config=Limbs(3)), ValueError, "needs residues"),
        (lambda x: mixpert.matmul(x, X, tol=1e-13, config=Residues(5)), ValueError, "leave config= out"),
        (lambda x: knn(x, X, 1), TypeError, "astype"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call(DoubleWord(X))


def test_words_of_two_types_are_refused():
    with jax.enable_x64(True), pytest.raises(TypeError, match="must be alike"):
        DoubleWord(X.astype(np.float64), X)
