"""What a widened function takes and gives, where it may be called, and what it refuses."""

import functools
from decimal import Decimal
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import slow, sweep
from digits import assert_right, assert_same_words, each, exact
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import mixpert
from mixpert import MultiWord, wide, widen
from mixpert.apps import linalg

X = np.random.default_rng(0).standard_normal((4, 4))


def third(x):
    return x / 3


def test_arguments_and_results_are_pytrees():
    @widen
    def function(tree, count, *, name):
        """Its own words."""
        return {name: [x / count for x in tree], "sign": tree[0] > 0, "place": tree[1].argmax(), "none": None}

    found = function([1.0, np.float32([1, 2]), wide.asarray("1+1j"), jnp.ones((), jnp.bfloat16)], 3, name="thirds")
    for own, expected in zip(found["thirds"], (1, [1, 2], 1 + 1j, 1), strict=True):
        assert_right(own, exact(expected) / 3, 1)
    assert (found["sign"].dtype, found["place"], found["none"]) == (bool, 1, None)
    assert (function.__name__, function.__doc__) == ("function", "Its own words.")


@pytest.mark.parametrize("kind", [Fraction, Decimal, mpmath.mpf, functools.partial(wide.asarray, words=4)])
def test_an_argument_keeps_its_digits(kind):
    assert_right(widen(third, 4)(kind("0.1")), mpmath.mpf(1) / 30, 2)


def test_an_argument_with_more_words_is_not_rounded_first():
    x = wide.asarray(1 + Fraction(1, 3 * 2**100), words=4)
    found = widen(lambda x: x - 1)(x)
    assert len(found.words) == 2
    assert_right(found, exact(x) - 1, 1)


def test_float32_words_and_integer_arrays():
    x = wide.asarray("1/3", dtype="float32")
    assert_right(widen(third)(x), exact(x) / 3, 1)
    assert widen(lambda n: n + 0.5)(np.array([2**62 + 1])).to_fractions() == 2**62 + Fraction(3, 2)
    assert widen(lambda x: (x * 2**62 + 1).astype(int))(1.0) == 2**62 + 1


def test_transformations_outside():
    assert_right(
        jax.jit(jax.vmap(widen(lambda x, y: x @ y / 3), (0, None)))(X, wide.asarray(X[0])), exact(X) @ exact(X[0]) / 3
    )
    assert_right(lax.fori_loop(0, 3, lambda _, x: widen(third)(x), wide.ones(())), mpmath.mpf(1) / 27, 2)


def test_a_closed_over_value_may_change():
    held = [wide.asarray("0.1")]
    function = widen(lambda x: jnp.exp(held[0]) * x)
    assert_right(function(1.0), mpmath.exp("0.1"))
    held[0] = wide.asarray("0.2")
    assert_right(function(1.0), mpmath.exp("0.2"))
    assert_right(jax.jit(lambda y: widen(lambda x: x / y)(1.0))(3.0), mpmath.mpf(1) / 3, 1)


def test_one_inside_another_runs_in_the_words_of_the_wider():
    assert_right(widen(lambda x: widen(lambda y: (1 + y / 3) - 1, 4)(x))(2.0**-100), mpmath.ldexp(1, -100) / 3, 2)
    assert wide.signbit(widen(widen(jnp.negative))(0.0))


def test_a_compiled_function_serves_inside_and_outside():
    function = jax.jit(lambda x: wide.sqrt(wide.asarray(x)) / 3)
    for found in (function(2.0), widen(function, 4)(2.0), function(2.0)):
        assert_right(found, mpmath.sqrt(2) / 3)


@pytest.mark.parametrize(
    "product",
    [
        jnp.matmul,
        functools.partial(mixpert.matmul, tol=1e-3),
        pytest.param(functools.partial(mixpert.matmul, tol=0), marks=slow),
        functools.partial(mixpert.einsum, "ij,jk"),
        functools.partial(jnp.dot, precision="bfloat16"),
        mixpert.emulate(jnp.matmul, tol=1e-3),
        lambda a, b: mixpert.matmul(a, mixpert.prepare(b)),
    ],
)
def test_any_product_has_every_word(product):
    assert_right(widen(lambda x: product(x / 3, x / 7))(X), exact(X) @ exact(X) / 21)


@slow
def test_a_large_product_runs_on_integers():
    a = np.random.default_rng(0).integers(-999, 999, (48, 48))
    function = widen(lambda x: (x / 3) @ x, 3)
    assert "dot_general" in str(jax.make_jaxpr(function)(np.float64(a)))
    assert_right(function(np.float64(a)), exact(a @ a) / 3)


@slow
def test_a_solver_under_vmap():
    def solved(a):
        result = linalg.solve(a / 3, a[0])
        return result.value, result.converged

    found, converged = widen(jax.vmap(solved))(X[None])
    assert converged.all()
    assert_right(found.reshape(4), list(3 * mpmath.lu_solve(X.tolist(), X[0].tolist())), 1000)


@pytest.mark.parametrize(
    "draw",
    [
        lambda key: jax.random.normal(key, (5,)),
        lambda key: jax.random.uniform(key, (5,), jnp.float32, 0.1, 0.7),
        lambda key: jax.random.bernoulli(key, 0.3, (50,)),
        pytest.param(lambda key: jax.random.gamma(key, 2.5, (5,)), marks=slow),
        pytest.param(lambda key: jax.random.permutation(key, X[0]), marks=slow),
        pytest.param(lambda key: jax.random.categorical(key, X), marks=slow),
    ],
)
def test_random_draws_are_those_of_the_function(draw):
    assert (widen(draw)(jax.random.key(0)) == jax.jit(draw)(jax.random.key(0))).all()


@slow
@pytest.mark.parametrize("words", [1, 2])
def test_a_gamma_draw_with_a_computed_shape(words):
    def draw(shape):
        return jax.random.gamma(jax.random.key(0), shape + 1, dtype="float32")

    assert float(widen(draw, words)(np.float32(1))) == pytest.approx(float(draw(1.0)), rel=1e-6)


def test_a_broadcast_that_also_transposes():
    assert (widen(lambda x: lax.broadcast_in_dim(x, (4, 2), (1, 0)))(X[:2]) == X[:2].T).all()


def test_one_word_runs_a_float32_program_in_float64():
    def variance(x):
        return jnp.mean(x * x) - jnp.mean(x) ** 2 + 0.1

    x = np.float32(1e4 + X)
    with jax.enable_x64(False):
        found = widen(variance, 1)(x)
        with pytest.raises(TypeError, match=r"jax_enable_x64.*words=1"):
            widen(variance)(x)
    assert found.dtype == np.float64
    assert abs(np.asarray(found) - np.float64(x).var() - 0.1) < 1e-7


def on_two_devices(kind):
    return jax.set_mesh(mesh := jax.make_mesh((2,), ("x",), (kind,), devices=jax.devices()[:2])), mesh


@slow
@pytest.mark.parametrize("checks", [True, False])
def test_sums_and_maxima_across_devices(checks):
    def body(x):
        y = x / 3
        return lax.psum(y, "x"), lax.pmean(y, "x"), lax.pmax(y, "x"), lax.ppermute(y, "x", [(0, 1), (1, 0)])

    context, mesh = on_two_devices(AxisType.Auto)
    specs = {"in_specs": PartitionSpec("x"), "out_specs": (*[PartitionSpec()] * 3, PartitionSpec("x"))}
    with context:
        found = widen(jax.shard_map(body, mesh=mesh, check_vma=checks, **specs))(X)
    a, b = exact(X[:2]) / 3, exact(X[2:]) / 3
    for own, expected in zip(found, (a + b, (a + b) / 2, each(max, a, b), np.vstack([b, a])), strict=True):
        assert_right(own, expected, 4)


@slow
@sweep("kind", [AxisType.Explicit, AxisType.Auto])
def test_sharding_changes_no_bit(kind):
    function = widen(lambda x: (x * 0.1 + x.max(1, keepdims=True) - x.mean(0)) / 3)
    context, mesh = on_two_devices(kind)
    expected = function(X)
    with context:
        assert_same_words(function(jax.device_put(X, NamedSharding(mesh, PartitionSpec("x")))), expected)


def test_a_mapped_sum():
    found = widen(jax.vmap(lambda x: lax.psum(x / 3, "i"), axis_name="i", out_axes=None))(X)
    assert_right(found, exact(X).sum(0) / 3, 4)


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (lambda x: jax.pure_callback(np.sin, jax.typeof(x), x), "pure_callback"),
        (lambda x: lax.bitcast_convert_type(x, jnp.int64), "bitcast_convert_type"),
        (lambda x: x.view(jnp.int64), "bitcast_convert_type"),
        (lambda x: jax.scipy.special.i0e(x), "i0e"),
        (lambda x: jax.scipy.special.ndtri(x), "ndtri"),
        (lambda x: jax.scipy.special.betaln(x, x), "betaln" if jax.__version_info__ < (0, 12) else "bitcast"),
    ],
)
def test_a_step_with_no_rule_is_named_with_its_line(step, name):
    line = f"test_calls.py:{step.__code__.co_firstlineno}"
    with pytest.raises(NotImplementedError, match=f"widen cannot run .*{name}.*, at {line}.* Write"):
        widen(lambda x: lax.cond(x[0] > 0, step, step, x))(X[0])


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: widen(third, 5), ValueError, "words.*1.*4"),
        (lambda: widen(third, 2.5), TypeError, "words"),
        (lambda: widen(4), TypeError, "function"),
        (lambda: widen(float)(1.0), jax.errors.ConcretizationTypeError, "float"),
        (lambda: widen(np.sin)(1.0), jax.errors.TracerArrayConversionError, "numpy"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_after_an_error_wide_numbers_are_as_before():
    with pytest.raises(ZeroDivisionError):
        widen(lambda _: 1 / 0)(1.0)
    assert isinstance(wide.ones(()) / 3, MultiWord)
