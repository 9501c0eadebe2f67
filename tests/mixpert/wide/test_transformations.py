"""Wide numbers under JAX's transformations."""

import contextlib
import itertools

import jax
import mpmath
import numpy as np
import pytest
from checks import slow, sweep
from digits import exact
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

import mixpert
from mixpert import wide, widen

pytestmark = pytest.mark.usefixtures("x64")


def of_a_half(ours, reference):
    return lambda x: ours(x / 2), lambda x: reference(x / 2)


OF_ONE = ["sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh", "abs"]
FUNCTIONS = {name: (getattr(wide, name), getattr(mpmath, name, abs)) for name in OF_ONE} | {
    **{x: (getattr(wide, x), getattr(mpmath, x)) for x in ("atan", "asinh", "acosh", "log10", "cbrt", "erf", "erfc")},
    **{x: of_a_half(getattr(wide, x), getattr(mpmath, x)) for x in ("asin", "acos", "atanh")},
    "base 2": (lambda x: wide.exp2(x) * wide.log2(x), lambda x: 2**x * mpmath.log(x, 2)),
    "gamma": (lambda x: wide.lgamma(x) + wide.digamma(-x), lambda x: mpmath.loggamma(x) + mpmath.digamma(-x)),
    "hypot": (lambda x: wide.hypot(x, x * x), lambda x: mpmath.hypot(x, x * x)),
    "remainder": (lambda x: x**5 % (x + 1),) * 2,
    "steps": (
        lambda x: wide.maximum(x**2, 1) + wide.minimum(x**3, 1) * wide.sign(x) + wide.floor(x) + wide.round(x),
        lambda x: x**2,
    ),
    "complex functions": (
        lambda x: abs(wide.tan(x + 1j) + wide.cosh(x * 1j + 1) + (x + 1j) ** x),
        lambda x: abs(mpmath.tan(x + 1j) + mpmath.cosh(x * 1j + 1) + (x + 1j) ** x),
    ),
    "quotient": (lambda x: (x + 1) / (x * x * 4),) * 2,
    "powers": (lambda x: x**x + x**3,) * 2,
    "atan2": (lambda x: wide.atan2(x, 2 - x), lambda x: mpmath.atan2(x, 2 - x)),
    "complex": (lambda x: abs(wide.sqrt(x + 1j) * x), lambda x: abs(mpmath.sqrt(x + 1j) * x)),
    "prod": (lambda x: wide.prod(wide.stack([x, x, x + 1])), lambda x: x * x * (x + 1)),
    "sums": (lambda x: wide.mean(wide.cumulative_sum(wide.stack([x * x, x]))), lambda x: x * x + x / 2),
    "order": (lambda x: wide.max(wide.sort(wide.stack([x * x, -x]))), lambda x: x * x),
}


@slow
@pytest.mark.parametrize("name", FUNCTIONS)
@mpmath.workprec(200)
def test_derivatives_inside_widen_have_every_word(name):
    """At the nearest words to pi / 2, of whose cosine the first word alone says nothing."""
    ours, reference = FUNCTIONS[name]
    x = wide.asarray(mpmath.pi / 2)
    first = jax.grad(lambda x: ours(x).astype(float))
    for order, derivative in enumerate(widen(lambda x: (first(x), jax.jacfwd(first)(x)))(x), 1):
        expected = mpmath.diff(reference, exact(x)[()], order)
        assert abs(exact(derivative) - expected) <= 1e-29 * abs(expected) + 1e-50


def test_loops_and_batches():
    def newton(y):
        return lax.while_loop(lambda x: abs(x * x - y) > 1e-30, lambda x: (x + y / x) / 2, y)

    def sums(x):
        return lax.scan(lambda total, x: (total + x, total), wide.zeros(()), x)[1]

    y = wide.asarray([2, 3])
    roots = jax.jit(jax.vmap(newton))(y).to_fractions()
    assert abs(roots**2 - [2, 3]).max() <= 1e-30
    assert sums(y).to_fractions().tolist() == [0, 2]


@pytest.mark.parametrize("shape", [(2,), (300, 2)])
@pytest.mark.parametrize("step", [lambda x: x * 3, pytest.param(lambda x: x @ (3 * np.eye(2)), marks=slow)])
def test_a_loop_whose_whole_state_is_one_calls_result_goes_on(step, shape):
    """XLA would move such a call out of the loop. The host counts the turns, so that this cannot hang."""
    turns = itertools.count()

    def goes_on(x):
        return jax.pure_callback(lambda _: np.bool_(next(turns) < 4), jax.ShapeDtypeStruct((), bool), x.high)

    assert (jax.jit(lambda x: lax.while_loop(goes_on, step, x))(wide.ones(shape)) == 81).all()


def everything(x):
    y = wide.sin(x) / (abs(x) + 1) + x[:, :1]
    return wide.where(y > 0, y, wide.log(x * x)), wide.sum(x, axis=1), wide.max(x, axis=1), wide.sort(x), x @ np.ones(3)


def others(x):
    return (
        wide.cumulative_sum(x, axis=0),
        wide.prod(x, axis=0),
        mixpert.einsum("ij,ij->i", x, x),
        wide.sum(x),
        wide.max(x),
    )


@slow
@sweep("function", [everything, others])
@sweep("kind", [AxisType.Auto, AxisType.Explicit, "manual"])
def test_sharding_changes_no_bit(kind, function):
    x = wide.asarray(np.random.default_rng(0).standard_normal((4, 3))) / 3
    mesh = jax.make_mesh((2,), ("x",), (AxisType.Explicit if kind == "manual" else kind,), devices=jax.devices()[:2])
    spread = jax.device_put(x, NamedSharding(mesh, PartitionSpec("x")))
    if kind == "manual":
        expected = jax.jit(jax.vmap(function))(x.reshape(2, 2, 3))
        function = jax.shard_map(
            lambda x, f=function: jax.tree.map(lambda y: y[None], f(x)), out_specs=PartitionSpec("x")
        )
    else:
        expected = jax.jit(function)(x)
    with jax.set_mesh(mesh):
        found = jax.jit(function)(spread)
    np.testing.assert_equal(*(jax.device_get(jax.tree.leaves(y)) for y in (found, expected)))


def test_a_sharded_operand_stays_where_it_is():
    mesh = jax.make_mesh((2,), ("x",), (AxisType.Explicit,), devices=jax.devices()[:2])
    x = jax.device_put(wide.arange(1, 5), NamedSharding(mesh, PartitionSpec("x")))
    with jax.set_mesh(mesh):
        found = 12 / x
    assert found.low.sharding.spec == PartitionSpec("x")
    assert found.to_fractions().tolist() == [12, 6, 4, 3]


@slow
def test_jaxs_checks_apply_only_to_the_callers_operations():
    x = wide.asarray([[1.0, 2], [3, 4]], words=3)

    def function(x):
        return wide.max(wide.sort(wide.log(x * x[0] + 1j).real / 3 + wide.pi)) + wide.sum(x @ x) + wide.prod(x**3)

    expected = function(x)
    with contextlib.ExitStack() as stack:
        for context in (jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"), jax.debug_nans(True)):
            stack.enter_context(context)
        found = function(x)
    assert found == expected


@slow
def test_a_products_gradient_beside_a_zero_and_past_the_range():
    x = wide.asarray([[0.0, 2, 3], [1e-200, 1e-200, 1], [1e200, 1e200, 0.5]])
    found = widen(jax.grad(lambda x: wide.prod(x, axis=1).sum()))(x).high
    assert found.tolist() == [[6, 0, 0], [1e-200, 1e-200, 0], [5e199, 5e199, np.inf]]


@slow
def test_words_that_cancel_stand_for_their_sum():
    x = mixpert.MultiWord(np.array([1.0, 1e300]), np.array([-1.0, -1e300]), np.array([2.0**-70, 2]))
    assert x.to_longdouble().tolist() == [2.0**-70, 2]
    assert x.prod().to_fractions() == 2.0**-69
    assert widen(jax.grad(lambda x: (x * x).sum()))(x).words[0].tolist() == [2.0**-69, 4]
