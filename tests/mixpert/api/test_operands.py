"""The promise is about the values that the caller passed, in whatever container and type. x64 is off unless said."""

import contextlib
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mixpert
from mixpert import DoubleWord

CANCELLING = [1 + 1e-10, -1.0]
LEFT_OVER = np.float32(float(Fraction(1 + 1e-10) - 1))
ONES = np.ones(2, np.float32)


def memory_mapped(values, folder):
    np.save(folder / "x.npy", values)
    return np.load(folder / "x.npy", mmap_mode="r")


CONTAINERS = {
    "list": lambda x, _: x.tolist(),
    "tuple": lambda x, _: tuple(map(tuple, x.tolist())),
    "ndarray": lambda x, _: x,
    "big-endian": lambda x, _: x.astype(">f8"),
    "longdouble": lambda x, _: x.astype(np.longdouble),
    "matrix": lambda x, _: x.view(np.matrix),
    "memmap": memory_mapped,
    "rows": lambda x, _: list(x),
}

CALLS = {
    "matmul": lambda a, b, **options: mixpert.matmul(a, b, **options),
    "dot_general": lambda a, b, **options: mixpert.dot_general(a, b, (((0,), (0,)), ((), ())), **options),
    "einsum": lambda a, b, **options: mixpert.einsum("i,i", a, b, **options),
    "prepare": lambda a, b, **options: mixpert.matmul(mixpert.prepare(a, "left", **options), b, **options),
}


def same(found, expected):
    np.testing.assert_array_equal(np.asarray(found), expected, strict=True)


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_keeps_its_digits(container, tmp_path):
    a = CONTAINERS[container](np.array([CANCELLING]), tmp_path)
    same(mixpert.matmul(a, [1.0, 1.0], tol=0), np.array([LEFT_OVER]))
    [beside_words] = mixpert.matmul(a, DoubleWord(ONES)).to_fractions()
    assert abs(beside_words - (Fraction(1 + 1e-10) - 1)) <= 2 * 16 * 2.0**-48


@pytest.mark.parametrize("call", CALLS)
def test_every_entry_point_keeps_them_eagerly_and_as_constants_under_jit(call):
    def product(b):
        return CALLS[call](CANCELLING, b, tol=0)

    same(product(ONES), LEFT_OVER)
    same(jax.jit(product)(ONES), LEFT_OVER)


@pytest.mark.parametrize("unit", [1.0, 1j])
def test_derivatives_and_batches_keep_them(unit):
    a, x = unit * np.array([CANCELLING]).T, np.ones(1, np.result_type(np.float32, unit))
    expected = np.array([unit * LEFT_OVER], x.dtype)
    [pulled] = jax.jit(lambda x: jax.vjp(lambda y: mixpert.matmul(a, y, tol=0), x)[1](ONES.astype(x.dtype)))(x)
    same(pulled, expected)
    same(jax.vmap(lambda y: mixpert.matmul(y, a, tol=0))(np.ones((3, 2), x.dtype)), np.tile(expected, (3, 1)))


def test_values_beyond_float32s_range_count():
    assert mixpert.matmul([1e-60, 1e50], [1e60, 1e-50]) == 2
    assert mixpert.matmul([2.0**-140], [2.0**120]) == 2.0**-20


@pytest.mark.parametrize("options", [{"tol": 2.0**-23}, {}, {"bound": "normwise"}], ids=str)
def test_float64_input_keeps_the_promise_at_the_cost_of_float32(options):
    rng = np.random.default_rng(0)
    # Float32 would round each value down by almost its unit roundoff.
    a, b = (rng.uniform(1, 1.01, x).astype(np.float32).astype(float) + 0.999 * 2.0**-24 for x in ((40, 64), (64, 40)))
    found, narrow = mixpert.explain(a, b, **options), mixpert.explain(np.float32(a), np.float32(b), **options)
    assert (found.way, found.products) == ("usual", narrow.products)
    c = np.asarray(mixpert.matmul(a, b, **options))
    assert c.dtype == np.float32
    assert (abs(c - a @ b) <= 1.0001 * found.error_bound * (a @ b)).all()
    assert found.error_bound <= found.tol


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_a_prepared_float64_operand_keeps_its_packing_and_has_a_gradient():
    b = np.random.default_rng(0).standard_normal((64, 40))
    weight, a = mixpert.prepare(b), np.eye(40, 64, dtype=np.float32) + 1
    assert (weight.dtype, weight.config) == (np.float32, mixpert.prepare(np.float32(b)).config)
    assert (abs(jax.jit(mixpert.matmul)(a, weight) - a @ b) <= 2.0**-20 * (a @ abs(b))).all()
    gradient = jax.grad(lambda w: mixpert.matmul(a, w).sum(), allow_int=True)(weight)
    np.testing.assert_array_equal(gradient.values, a.T @ np.ones((40, 40)))


@pytest.mark.parametrize(
    ("integers", "expected"),
    [
        (np.array([2**40, 1]), 2.0**40),
        (np.array([2**24 + 1, -(2**24)], np.int32), 1),
        ([2**62 + 3, -(2**62)], 3),
        ([-(2**63), 2**63 - 1], -1),
        ([2**70, 0.5 - 0.25], 2.0**70),
    ],
    ids=str,
)
def test_integers_count_as_given(integers, expected):
    same(mixpert.matmul(integers, ONES, tol=0), np.float32(expected))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "floats"), [("int16", "bfloat16"), ("int32", "float32"), ("uint64", "float64")])
def test_traced_integers_count_as_given(dtype, floats):
    largest = np.iinfo(dtype).max
    with jax.enable_x64(floats == "float64"):
        integers, signs = np.array([largest, largest - 1], dtype), np.array([1, -1], jnp.dtype(floats))
        product = jax.jit(lambda a, b: mixpert.matmul(a, b, tol=0))
        same(product(integers, signs), signs[0])
        same(product(signs, integers), signs[0])


def test_a_long_integer_times_inf_is_inf():
    with jax.enable_x64(True):
        same(mixpert.matmul(jnp.array([[3, -(2**60)]]), np.diag([np.inf, 1.0])), np.array([[np.inf, -(2.0**60)]]))


@pytest.mark.parametrize("values", [[2**53 + 1, 0.5], [2**70 + 1, 1], [Fraction(1, 3), 1]], ids=str)
def test_what_no_array_holds_is_refused(values):
    with pytest.raises(ValueError, match=r"No JAX array can hold .* Round them first"):
        mixpert.matmul(values, ONES)


def test_what_is_no_number_is_refused():
    with pytest.raises(TypeError, match="not of NoneType"):
        mixpert.matmul([None, 1.0], ONES)


def test_integers_past_32_bits_need_x64_for_an_integer_result():
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        mixpert.matmul(np.array([2**40, 1]), np.array([1, 1]))


@pytest.mark.parametrize("is_compiled", [False, True])
def test_an_exact_product_of_integers_does_not_wrap(is_compiled):
    def product(a, b):
        exact = lambda *x: mixpert.matmul(*x, tol=0)  # noqa: E731
        return np.asarray((jax.jit(exact) if is_compiled else exact)(np.int32(a), np.int32(b)))

    same(product([2**30, 2**30 - 1], [1, 1]), np.int32(2**31 - 1))
    same(product([2**30, 1 - 2**30], [2**30, 2**30]), np.int32(2**30))
    with pytest.raises((OverflowError, jax.errors.JaxRuntimeError), match="does not fit int32"):
        product([2**30, 2**30], [1, 1])


def test_an_exact_product_of_long_integers():
    as_floats = {"dimension_numbers": (((0,), (0,)), ((), ())), "preferred_element_type": np.float32}
    same(mixpert.dot_general([2**40 + 1, -(2**40)], [1, 1], tol=0, **as_floats), np.float32(1))
    with jax.enable_x64(True):
        same(mixpert.matmul([2**62, 2**62 - 1], [1, 1], tol=0), np.int64(2**63 - 1))
        with pytest.raises(OverflowError, match="does not fit int64"):
            mixpert.matmul([2**62, 2**62], [1, 1], tol=0)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.int8])
def test_pythons_numbers_take_the_type_of_their_list(dtype):
    same(mixpert.matmul([dtype(1), 2], np.ones(2, dtype)), np.array(3, dtype))


def test_values_too_small_for_float32_words_are_not_lost():
    large, small = DoubleWord(np.float32([1e30])), [1.2345678901234e-35, 1e-50, 0.3, 1e-300]
    exact = large.to_fractions() * [Fraction(x) for x in small]
    for given in (small, np.array(small)):
        assert (abs((large * given).to_fractions() - exact) <= 9 * 2.0**-48 * exact + 2.0**-126).all()
    with pytest.raises(ValueError, match=r"cannot hold the digits of values under 4e-31\. Rescale"):
        mixpert.matmul(large, np.array([1e-50]))


SETTINGS = {
    "strict promotion": [lambda: jax.numpy_dtype_promotion("strict")],
    "no rank promotion": [lambda: jax.numpy_rank_promotion("raise")],
    "no transfers": [lambda: jax.transfer_guard("disallow")],
    "NaN checks": [lambda: jax.debug_nans(True), jax.disable_jit],
}


@pytest.mark.slow
@pytest.mark.parametrize("setting", SETTINGS)
def test_double_words_work_under_jaxs_checks(setting):
    plain = jnp.array([[1.0, 2], [3, 4]])

    def value(x):
        return (mixpert.matmul(DoubleWord(x), x) * x + mixpert.matmul(x, DoubleWord(x, x)) - 0.1 * DoubleWord(x)).high

    expected = value(plain)
    with contextlib.ExitStack() as stack:
        for context in SETTINGS[setting]:
            stack.enter_context(context())
        found = value(plain)
        are_equal = DoubleWord(plain) == plain
    np.testing.assert_array_equal(found, expected)
    assert are_equal.all()


@pytest.mark.slow
@pytest.mark.usefixtures("x64")
@pytest.mark.parametrize("setting", SETTINGS)
def test_widen_works_under_jaxs_checks(setting):
    def value(x):
        return jnp.sum(jax.nn.softmax(x @ x / 7) * jnp.where(x > 2, x.at[jnp.zeros(2, int)].add(0.1), 0))

    plain = jnp.array([[1.0, 2], [3, 4]])
    with contextlib.ExitStack() as stack:
        for context in SETTINGS[setting]:
            stack.enter_context(context())
        found = mixpert.widen(jax.grad(value), 3)(plain)
    np.testing.assert_allclose(found.astype(float), jax.grad(value)(plain), 1e-13)
