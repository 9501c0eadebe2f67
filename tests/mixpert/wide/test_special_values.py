"""Inf, NaN, signed zeros and values outside a domain, against NumPy."""

import itertools
import operator
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import needs_engine, slow, sweep

from mixpert import wide
from scripts.search_wide import other_bits

pytestmark = pytest.mark.usefixtures("x64")

SIZES = [0.0, 5e-324, 1e-200, 0.5, 1.0, 2.0, 3.0, 800.0, 1e300, np.inf]
REAL = np.array([*SIZES, *(-x for x in SIZES), np.nan])
PARTS = [0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan]
COMPLEX = np.array([complex(*parts) for parts in itertools.product(PARTS, PARTS)])
OPERATORS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv}
OF_TWO = OPERATORS | {"pow": operator.pow, "atan2": wide.atan2, "hypot": wide.hypot, "remainder": operator.mod}
OF_ONE = ["abs", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
OF_ONE += ["asin", "acos", "atan", "asinh", "acosh", "atanh", "log2", "log10", "exp2", "cbrt"]
OF_ONE += ["floor", "ceil", "round", "trunc", "sign"]


def check(function, name, *operands, is_signed=True):
    first, second = map(np.asarray, function(*map(wide.asarray, operands)).words)
    with np.errstate(all="ignore"):
        expected = (getattr(np, name) if isinstance(name, str) else name)(*operands)
    for part in (np.real, np.imag):
        wanted, found = part(expected), part(first)
        is_right = np.isclose(found, wanted, rtol=1e-15, atol=5e-324 * (wanted != 0), equal_nan=True)
        is_right &= (np.signbit(found) == np.signbit(wanted)) | np.isnan(wanted) | ~np.asarray(is_signed)
        assert [(*(x[i] for x in operands), first[i], expected[i]) for i in np.flatnonzero(~is_right)] == []
        assert not part(second)[~np.isfinite(found)].any()


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


@pytest.mark.parametrize("name", OF_ONE)
def test_a_real_function(name):
    check(getattr(wide, name), name, REAL)


@pytest.mark.parametrize("name", OF_TWO)
def test_a_real_function_of_two(name):
    check(OF_TWO[name], name, *pairs(REAL))


@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_the_larger_or_smaller(name):
    x, y = pairs(REAL)
    check(getattr(wide, name), name, x, y, is_signed=x != y)
    assert np.signbit(getattr(wide, name)(np.array([0.0, -0.0]), np.array([-0.0, 0.0])).high).all() == (
        name == "minimum"
    )


@pytest.mark.parametrize("name", ["erf", "erfc", "lgamma", "digamma"])
def test_a_special_function(name):
    """C's `lgamma` is Inf at -Inf, and SciPy's overflows at a subnormal number."""
    special = pytest.importorskip("scipy.special")
    given = np.array([x for x in REAL if name != "lgamma" or not (x == -np.inf or abs(x) == 5e-324)])
    check(getattr(wide, name), getattr(special, name.replace("lgamma", "gammaln")), given)
    assert wide.lgamma(-np.inf) == np.inf


@pytest.mark.parametrize("exponent", [0, 1, -1, 2, -3, 18])
def test_an_integer_power(exponent):
    check(lambda x, _: x**exponent, "pow", REAL, np.full(len(REAL), exponent))


@pytest.mark.parametrize("name", OPERATORS)
def test_a_complex_operator(name):
    check(OPERATORS[name], name, *pairs(COMPLEX))


@pytest.mark.parametrize("name", ["abs", "sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh"])
def test_a_complex_function(name):
    """C leaves some signs open where an infinite part meets NaN or Inf."""
    is_open = np.isinf(COMPLEX.real) & ~np.isfinite(COMPLEX.imag) & (name in ("sqrt", "exp"))
    is_open |= ~np.isfinite(COMPLEX.real if name in ("sin", "cos", "tan") else COMPLEX.imag) & (
        name[:3] in "sin cos tan"
    )
    is_open |= np.isnan(COMPLEX) & (name in ("cos", "cosh"))
    check(getattr(wide, name), name, COMPLEX, is_signed=~is_open)


@needs_engine
@slow
@sweep("name", ["tanh", "sinh", "log", "sqrt", "pow", "divide"])
def test_xla_gives_the_engines_bits_on_them(name):
    function = OF_TWO.get(name) or getattr(wide, name)
    for values in (REAL, COMPLEX):
        assert other_bits(function, list(map(wide.asarray, pairs(values)[: 1 + (name in OF_TWO)]))) == []


def test_a_small_part_of_a_complex_value_keeps_its_own_digits():
    z = wide.asarray(1 + 1e-200j)
    assert [complex(x) for x in (z * z, 1 / z, wide.sqrt(z))] == [1 + 2e-200j, 1 - 1e-200j, 1 + 5e-201j]


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.complex64, jnp.bfloat16, jnp.float16])
def test_widening_keeps_subnormal_values(dtype):
    info = jnp.finfo(dtype)
    sizes = [0.0, float(info.smallest_subnormal), float(info.tiny) / 3, float(info.tiny), 1.5, np.inf]
    given = np.array([*sizes, *(-x for x in sizes)]).astype(dtype)
    if dtype == jnp.complex64:
        given.imag = given.real[::-1]
    for convert in (wide.asarray, jax.jit(wide.asarray)):
        found = np.asarray(convert(jnp.asarray(given)).high)
        assert found.tobytes() == given.astype(found.dtype).tobytes()


def test_subnormal_float32_words_count_beside_float64_ones():
    x = wide.asarray(["1e-31", "-1e-39"], dtype="float32")
    exact = x.to_fractions().tolist()
    assert abs(exact[0] / Fraction("1e-31") - 1) < 1e-14
    assert wide.asarray(x, dtype="float64").to_fractions().tolist() == exact
    assert (x + jnp.zeros(2)).to_fractions().tolist() == exact
    assert x.astype(np.float64).tolist() == list(map(float, exact))


def test_narrowing_rounds_to_subnormal_values():
    rng = np.random.default_rng(0)
    drawn = np.ldexp(rng.uniform(-1, 1, 200), rng.integers(-152, -95, 200))
    given = np.concatenate([drawn, np.ldexp([0.5, -0.5, 1.5, 2.5, 2**23 - 0.5], -149)])
    high = np.float32(given)
    for run in (lambda function: function, jax.jit):
        found = run(lambda x: wide.asarray(x, dtype="float32"))(jnp.asarray(given))
        np.testing.assert_array_equal(np.asarray(found.words), [high, np.float32(given - high)])
        assert np.asarray(run(lambda x: x.astype(np.float32))(wide.asarray(given))).tobytes() == high.tobytes()


def test_a_subnormal_value_has_a_derivative():
    assert jax.grad(lambda x: wide.asarray(x).high)(jnp.float32(1e-39)) == 1
    assert jax.grad(lambda x: wide.asarray(x, dtype="float32").high)(jnp.float64(1e-39)) == 1
