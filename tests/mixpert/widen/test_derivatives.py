"""A derivative has every word, or is refused. It is never a chain rule in floats."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from digits import assert_right, each, exact
from jax import lax

import mixpert
from mixpert import wide, widen
from mixpert.apps import linalg

TINY = 1e-12


def cancelling(x):
    """At `TINY`, its chain rule in float64 keeps no digit."""
    return (jnp.exp(x) - 1) / x


def slope(x, order=1):
    return mpmath.diff(lambda x: mpmath.expm1(x) / x, x, order, h=mpmath.mpf(2) ** -150)


def test_a_third_derivative():
    found = widen(jax.grad(jax.grad(jax.grad(lambda x: jnp.sin(jnp.pi * x / 3) * 0.1))), 3)(1.0)
    assert_right(found, -((mpmath.pi / 3) ** 3) / 20)


@pytest.mark.parametrize("transform", [jax.jacfwd, jax.jacrev, jax.hessian])
def test_jacobians_inside(transform):
    x, order = wide.asarray(["1/3", "2"]), 1 + (transform is jax.hessian)
    expected = np.empty((2,) * order, object)
    for index in np.ndindex(expected.shape):
        expected[index] = mpmath.diff(lambda a, b: a**b / mpmath.cos(a * b), exact(x), np.bincount(index, minlength=2))
    assert_right(widen(transform(lambda x: x[0] ** x[1] / jnp.cos(x.prod())))(x), expected)


def test_custom_rules_and_checkpoints():
    @jax.custom_jvp
    def forward(x):
        return x

    @jax.custom_vjp
    def backward(x):
        return x

    forward.defjvps(lambda t, _, x: t * x / 3)
    backward.defvjp(lambda x: (x, x), lambda x, t: (t * 0.1 / x,))
    found = widen(jax.grad(jax.checkpoint(lambda x: jnp.exp(forward(backward(x))))))(2.0)
    assert_right(found, mpmath.exp(2) / 30)


@pytest.mark.parametrize(
    "outside",
    [
        jax.grad,
        lambda f: jax.jit(jax.grad(f)),
        lambda f: jax.grad(lambda x: f(x).astype(float)),
        lambda f: jax.grad(jax.jit(lambda x: f(x).astype(float))),
        lambda f: jax.grad(lambda x: lax.cond(x > 0, f, f, x).astype(float)),
        lambda f: jax.grad(lambda x: lax.map(f, x[None]).astype(float)[0]),
        lambda f: lambda x: jax.value_and_grad(f)(x)[1],
        lambda f: lambda x: jax.vmap(jax.grad(f))(jnp.full(2, x))[1],
    ],
)
def test_the_gradient_at_a_float_is_the_nearest_float(outside):
    assert outside(widen(cancelling, 4))(TINY) == float(slope(TINY))


def test_a_second_derivative_outside():
    assert jax.grad(jax.grad(widen(cancelling, 4)))(TINY) == float(slope(TINY, 2))


def test_jacobians_outside():
    x, function = np.array([0.5, 3]), widen(jnp.sin)
    expected = np.diag(each(mpmath.cos, exact(x)))
    assert_right(jax.jit(jax.jacfwd(function))(x), expected)
    assert_right(jax.jacrev(function)(wide.asarray(x)), expected)
    assert jax.jit(jax.jacrev(function))(x).tolist() == expected.astype(float).tolist()
    assert jax.jit(jax.hessian(widen(cancelling, 4)))(TINY) == float(slope(TINY, 2))


def test_a_wide_result_that_reaches_grad_names_the_remedy():
    with pytest.raises(TypeError, match=r"astype\(float\)"):
        jax.grad(jax.jit(widen(jnp.sin)))(0.5)


@pytest.mark.parametrize("compiled", [lambda f: f, jax.jit])
def test_the_gradient_at_a_wide_number_has_every_word(compiled):
    x = wide.asarray("1/3", words=3)
    assert_right(
        compiled(jax.grad(widen(lambda x: x * jnp.sin(x), 3)))(x),
        mpmath.diff(lambda x: x * mpmath.sin(x), exact(x)[()]),
    )


def test_auxiliary_results_keep_their_words():
    gradient, third = jax.grad(widen(lambda x: (x * x, x / 3)), has_aux=True)(1.0)
    assert gradient == 2
    assert_right(third, mpmath.mpf(1) / 3, 1)


DOUBLED = widen(lambda x: 2 * x * x)
OF_A_WIDE_NUMBER = {
    "arithmetic": lambda x: x * x,
    "a function": wide.exp,
    "a sum": lambda x: wide.stack([x, x]).sum(),
    "a product": lambda x: x[None] @ np.ones(1),
    "a solver": lambda x: linalg.solve(x[None, None], np.ones(1)).value[0],
}


@pytest.mark.parametrize("name", OF_A_WIDE_NUMBER)
def test_outside_widen_it_is_refused(name):
    function = OF_A_WIDE_NUMBER[name]
    for call in (
        lambda: jax.eval_shape(jax.grad(lambda x: function(x).astype(float)), wide.ones(())),
        lambda: jax.eval_shape(jax.jacfwd(lambda x: function(wide.asarray(x))), 1.0),
    ):
        with pytest.raises(TypeError, match=r"widen\(jax.grad\(f\)\)"):
            call()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: jax.grad(lambda x: DOUBLED(x).astype(float) + DOUBLED(x).astype(float))(x),
        lambda x: jax.grad(lambda x: DOUBLED(DOUBLED(x)).astype(float))(x),
        lambda x: jax.grad(lambda x: lax.fori_loop(0, 2, lambda _, y: DOUBLED(y), x).astype(float))(x),
        jax.grad(lambda x: widen(jnp.multiply)(x, jax.jit(lambda x: x)(x)).astype(float)),
        lambda x: jax.grad(lambda x: sum(jax.vmap(DOUBLED)(x).astype(float)[0] for _ in range(2)))(x[None]),
        jax.jacfwd(DOUBLED),
        lambda _: jax.jacrev(lambda x: widen(jnp.multiply)(x, x))(0.3),
    ],
    ids=["two uses", "a chain", "a loop", "a use through jit", "two through vmap", "forward", "a wide cotangent"],
)
def test_what_jax_would_add_word_by_word_is_refused(call):
    with pytest.raises(TypeError, match=r"widen\(jax.grad\(f\)\)"):
        call(wide.asarray("1/3"))


def test_a_function_in_mixperts_own_terms():
    def function(x):
        y = wide.sin(x) * jnp.cos(x) + wide.pi * x
        return mixpert.matmul(y, x, tol=1e-6).astype(float)

    x = wide.asarray(["1/3", "2"])
    expected = each(lambda x: mpmath.sin(2 * x) / 2 + x * mpmath.cos(2 * x) + 2 * mpmath.pi * x, exact(x))
    assert_right(widen(jax.grad(function))(x), expected)
