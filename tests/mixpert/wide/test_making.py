"""Making wide numbers, mixing their precisions, and reading them back."""

import itertools
import math
import pickle
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import slow

import mixpert
from mixpert import DoubleWord, MultiWord, wide

pytestmark = pytest.mark.usefixtures("x64")

with mpmath.workprec(400):
    PI, ROOT = (Fraction(int(x.man)) * Fraction(2) ** int(x.exp) for x in (+mpmath.pi, mpmath.sqrt(2)))
    MPMATHS_ROOT = mpmath.sqrt(2)


def nearest(value, count):
    words = []
    for _ in range(count):
        words.append(float(value - sum(map(Fraction, words))))
    return words


def words_of(x):
    return np.array(x.words).T.tolist()


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize(
    ("given", "value"),
    [
        ("0.1", Fraction(1, 10)),
        (" -1/3", Fraction(-1, 3)),
        ("1e-300", Fraction(1, 10**300)),
        (0.1, Fraction(0.1)),
        (7**100, Fraction(7**100)),
        (np.uint64(2**64 - 1), Fraction(2**64 - 1)),
        (np.longdouble(1) / 3, Fraction(*(np.longdouble(1) / 3).as_integer_ratio())),
        (Decimal("2.7e5") / 7, Fraction(Decimal("2.7e5") / 7)),
        (Fraction(22, 7), Fraction(22, 7)),
        (MPMATHS_ROOT, ROOT),
        (mpmath.pi, PI),
        (wide.pi, PI),
        (True, Fraction(1)),
    ],
    ids=lambda x: type(x).__name__,
)
def test_each_word_is_the_nearest(given, value, count):
    assert words_of(wide.asarray(given, words=count)) == nearest(value, count)
    assert words_of(wide.asarray([[given, 0.5]], words=count))[0][0] == nearest(value, count)


def test_special_and_complex_values():
    x = wide.asarray(["inf", "-0.0", "nan", "1e-999999999", mpmath.mpf("-inf"), Decimal("-0")])
    assert str(x) == "[inf, -0.0, nan, 0.0, -inf, -0.0]"
    z = wide.asarray(["0.1-2e-1j", "(1/3+j)", "1e+2J", mpmath.mpc(1, 2), 3, 1j])
    assert words_of(z.real[:2]) == [nearest(Fraction(1, 10), 2), nearest(Fraction(1, 3), 2)]
    assert words_of(z.imag)[:4] == [nearest(Fraction(-1, 5), 2), [1, 0], [100, 0], [2, 0]]
    assert wide.asarray(mpmath.matrix([[1, 2], [3, 4]])).to_fractions().tolist() == [[1, 2], [3, 4]]
    assert wide.asarray([]).shape == (0,)
    assert wide.asarray(1, dtype=complex).dtype == np.complex128


def test_two_words_are_a_double_word():
    x = np.ones(3)
    assert type(MultiWord(x, x)) is type(wide.asarray(x)) is DoubleWord
    assert [len(x.words) for x in (wide.zeros(2, words=3), wide.ones((2, 1)), wide.eye(2, words=4))] == [3, 2, 4]
    assert wide.eye(2, 3, k=1).to_fractions().tolist() == [[0, 1, 0], [0, 0, 1]]


def test_mixed_operands_give_the_wider():
    narrow, three = wide.asarray("1/3", dtype="float32"), wide.asarray("1/3", words=3)
    for total in (narrow + three, wide.stack([narrow, three]), wide.asarray([narrow, three, "0.1"])):
        assert (len(total.words), total.dtype) == (3, np.float64)
    assert ((narrow + 0.1).dtype, (narrow + np.float64(0.1)).dtype) == (np.float32, np.float64)
    assert words_of(wide.asarray(three, words=2)) == nearest(Fraction(1, 3), 2)
    assert words_of(wide.asarray(three, dtype="float32")) == words_of(narrow)


@slow
def test_constants_take_the_precision_of_what_they_meet():
    def function(x):
        return x * (2 * wide.pi / wide.sqrt(2))

    for count in (2, 4):
        found = jax.jit(function)(wide.ones((), words=count))
        assert len(found.words) == count
        assert abs(found.to_fractions() / (2 * PI / ROOT) - 1) < 2 ** (1 - 53 * count)
    assert abs(wide.log(wide.e) - 1) < 2.0**-210
    assert complex(wide.exp(1j * wide.pi)).real == -1
    with jax.enable_x64(False):
        found = jax.jit(lambda x: x * (-wide.pi / 3))(wide.ones((), dtype="float32"))
        with pytest.raises(TypeError, match="jax_enable_x64"):
            jax.jit(wide.exp)(wide.pi)
    assert abs(found.to_fractions() * 3 / PI + 1) < 2**-47


@slow
def test_a_constant_keeps_its_digits_until_it_meets_a_wide_number():
    made = wide.pi * np.ones(1), wide.stack([wide.pi]), wide.where(np.array([True]), wide.pi, 0), wide.sum(wide.pi)
    for x, count in itertools.product(made, (2, 4)):
        found = x * wide.ones(1, words=count)
        assert len(found.words) == count
        assert abs(found.to_fractions() / PI - 1) < 2 ** (1 - 53 * count)
    assert wide.pi * np.ones(()) != wide.asarray(wide.pi)
    root = jax.jit(lambda n: wide.sqrt(n) * wide.ones((), words=4))(2)
    assert abs(root.to_fractions() / ROOT - 1) < 2**-211


@slow
def test_a_transformation_takes_a_constant_as_four_words():
    assert mixpert.widen(jax.grad(lambda x: x * x), 4)(wide.pi) == 2 * wide.pi
    assert jax.vmap(lambda _: wide.e)(np.arange(3)).shape == (3,)
    assert jax.lax.while_loop(lambda x: x < 10, lambda x: x * 2, wide.pi) == 4 * wide.pi
    assert jax.lax.cond(False, lambda: wide.pi, lambda: wide.e) == wide.e


def test_a_string_is_an_operand():
    assert words_of(wide.ones(1, words=3).at[0].set("0.1")) == [nearest(Fraction(1, 10), 3)]


@pytest.mark.parametrize("tiny", [Fraction(1, 10**400), 1e-60j, "1e-40", wide.pi], ids=lambda x: type(x).__name__)
def test_float32_words_refuse_a_factor_whose_digits_they_cannot_hold(tiny):
    x, tiny = wide.asarray([1e30], dtype="float32"), wide.pi * 2.0**-99 * 2.0**-40 if tiny is wide.pi else tiny
    with pytest.raises(ValueError, match="cannot hold the digits"):
        x * tiny


def test_unpickling_drops_no_digit():
    saved = pickle.dumps(wide.asarray("1/3"))
    assert words_of(pickle.loads(saved)) == nearest(Fraction(1, 3), 2)
    with jax.enable_x64(False), pytest.raises(TypeError, match="jax_enable_x64"):
        pickle.loads(saved)


def test_a_range_leaves_out_an_end_that_only_rounding_moved():
    assert [len(wide.arange(0, wide.asarray(2), wide.asarray(Fraction(2, n)))) for n in range(1, 30)] == [*range(1, 30)]
    assert [len(wide.arange(*x)) for x in ((0, 1, 1 / 3), (0, 0.9, 0.3), (2.0**53, 2.0**53 + 4), (1e-20,))] == [
        3,
        3,
        4,
        1,
    ]
    assert len(wide.arange(0, 1 + Fraction(1, 10**90))) == 2


def test_ranges_are_the_nearest_to_their_exact_values():
    assert words_of(wide.linspace(-1, 1, 7, words=3)) == [nearest(Fraction(k, 3), 3) for k in range(-3, 4)]
    assert words_of(wide.linspace(0, wide.pi, 2, endpoint=False)) == [[0, 0], nearest(PI / 2, 2)]
    assert words_of(wide.arange("0.1", "0.4", "0.1")) == [nearest(Fraction(k, 10), 2) for k in (1, 2, 3)]
    assert wide.arange(3).to_fractions().tolist() == [0, 1, 2]
    assert wide.linspace(0, 3j, 4).imag.to_fractions().tolist() == [0, 1, 2, 3]
    assert (wide.arange(3, 0).shape, wide.linspace(0, 1, 0).shape, wide.linspace(5, 6, 1) == 5) == ((0,), (0,), True)


@slow
def test_the_ends_of_a_range_may_be_traced():
    found = jax.jit(lambda stop: wide.linspace(0, stop, 4))(wide.asarray(1, words=3))
    assert abs(found.to_fractions() - [Fraction(k, 3) for k in range(4)]).max() < 2**-158


def test_plain_floats_are_the_nearest():
    past_a_tie = MultiWord(1.0, 2.0**-53, 2.0**-200)
    assert float(past_a_tie) == past_a_tie.astype(float) == 1 + 2.0**-52
    assert DoubleWord(1 + 2.0**-24, 2.0**-80).astype(np.float32) == 1 + 2.0**-23
    assert wide.asarray(1 + 2.0**-40, dtype="float32").astype(np.float64) == 1 + 2.0**-40
    assert (int(DoubleWord(2.0**80, -0.5)), bool(DoubleWord(1.0, -1.0)), complex(wide.asarray(2j))) == (
        2**80 - 1,
        False,
        2j,
    )


@pytest.mark.parametrize(
    "spec", ["", "e", ".0e", ".30E", "+.20f", " 012.3f", "*^30.5g", "<9G", ",.2f", ".1%", ".3", "=+9.1f"]
)
def test_one_word_is_formatted_as_python_formats_a_float(spec):
    for x in (0.0, -0.0, 0.5, 100.0, -1234567.125, 2.0**-15, 2.0**40, 999.9996 * bool(spec), math.inf, math.nan):
        assert format(wide.asarray(x), spec) == format(x, spec)


def test_every_printed_digit_is_right():
    assert f"{wide.pi:.60f}" == "3.141592653589793238462643383279502884197169399375105820974945"
    assert f"{wide.asarray('2/3', words=3) * 1e-10:.20e}" == "6.66666666666666690955e-11"
    assert repr(wide.asarray(["0.1", "-7/9"])) == f"DoubleWord([0.1, -0.{'7' * 32}8], dtype=float64)"
    assert repr(wide.asarray("1/3+1e100j", words=3)) == f"MultiWord(0.{'3' * 49}+1e+100j, words=3, dtype=complex128)"
    assert str(wide.asarray("1/3", dtype="float32")) == f"0.{'3' * 15}"
    assert f"{wide.arange(2000):.0f}" == "[0, 1, 2, ..., 1997, 1998, 1999]"
    jax.eval_shape(lambda x: print(x), wide.ones(2))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: wide.asarray(1, words=5), ValueError, "2, 3 or 4 words.*python-flint"),
        (lambda x: MultiWord(*[1.0] * 5), ValueError, "2, 3 or 4 words"),
        (lambda x: MultiWord(1.0), ValueError, "wide.asarray"),
        (lambda x: wide.zeros(1, words=3, dtype="float32"), ValueError, "2 of float32"),
        (lambda x: MultiWord(np.ones(2), np.ones(3), np.ones(2)), ValueError, "must be alike.*Broadcast"),
        (lambda x: MultiWord(np.ones(2), np.ones(2, complex), np.ones(2)), TypeError, "must be alike.*convert"),
        (lambda x: wide.asarray("0,1"), ValueError, "'0,1' is not a number. Write"),
        (lambda x: wide.asarray("1/0"), ValueError, "is not a number"),
        (lambda x: wide.asarray([None]), TypeError, "NoneType is not a number"),
        (lambda x: wide.asarray([[1, 2], [3]]), ValueError, "one length"),
        (lambda x: wide.asarray("1e999999999"), OverflowError, "Rescale"),
        (lambda x: wide.asarray(1j, dtype=float), TypeError, "complex dtype"),
        (lambda x: wide.arange(10**9), ValueError, "up to 10,000,000"),
        (lambda x: wide.arange(0, 1, 0), ValueError, "not zero"),
        (lambda x: wide.linspace(0, np.inf, 3), ValueError, "finite"),
        (np.asarray, TypeError, "would drop"),
        (jnp.asarray, TypeError, "would drop"),
        (jnp.exp, TypeError, "MultiWord"),
        (np.exp, TypeError, "MultiWord"),
        (float, TypeError, "Index it"),
        (lambda x: x.astype(int), TypeError, "to_fractions"),
        (lambda x: f"{x:d}", ValueError, "not a format"),
        (lambda x: x < 1j, TypeError, "no order"),
        (lambda x: wide.erf(wide.asarray(1j)), TypeError, "real values only"),
        (lambda x: wide.asarray(1j).to_fractions(), TypeError, "x.real.to_fractions"),
        (lambda x: wide.max(x[:0]), ValueError, "zero-size"),
        (mixpert.prepare, TypeError, "astype"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call(wide.ones(2, words=3))


def test_nobody_gets_14_digits_by_accident():
    made_with_x64 = wide.ones(2)
    with jax.enable_x64(False):
        calls = wide.asarray, wide.exp, lambda x: wide.zeros(1), lambda x: wide.linspace(0, 1, 3), lambda x: wide.pi * x
        for call in (*calls, lambda x: made_with_x64 + 1):
            with pytest.raises(TypeError, match="jax_enable_x64"):
                call(np.float32([1]))
        assert wide.asarray("0.1", dtype=jnp.float32).dtype == np.float32
