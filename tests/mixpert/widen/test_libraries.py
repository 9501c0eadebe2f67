"""Other libraries' code runs under `widen` as it is, and keeps every word."""

import warnings

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import exhaustive_case, slow
from digits import assert_right, each, exact
from jax.experimental.ode import odeint

from mixpert import ConstantWarning, wide, widen

diffrax, eqx, optax = (pytest.importorskip(name, exc_type=ImportError) for name in ("diffrax", "equinox", "optax"))

X = np.random.default_rng(0).standard_normal((3, 4))


def test_odeint_meets_a_tolerance_under_a_floats():
    """The coefficients of its steps are short. Those of its error estimate are not."""

    @widen
    def decayed(start):
        return odeint(lambda y, _: -y * y, start, jnp.array([0, 0.1]), rtol=1e-21, atol=1e-21)[1]

    with pytest.warns(ConstantWarning):
        found = decayed(wide.asarray("1/3"))
    assert abs(exact(found) - 1 / (3 + exact(0.1))) < 1e-19


@slow
def test_the_gradient_of_odeint():
    def decayed(rate):
        return odeint(lambda y, _, k: -k * y, 1.0, jnp.array([0, 0.125]), rate, rtol=1e-20, atol=1e-20)[1]

    with pytest.warns(ConstantWarning):
        found = widen(jax.grad(decayed))(2.0)
    assert abs(exact(found) + mpmath.exp(-0.25) / 8) < 1e-19


def solved(solver, rate, **options):
    term = diffrax.ODETerm(lambda t, y, _: -rate * y)
    return diffrax.diffeqsolve(term, solver, 0, 1, 0.125, jnp.ones(()), **options).ys[0]


@slow
@pytest.mark.parametrize(("name", "order"), [("Euler", 1), ("Bosh3", 3)])
def test_diffrax_takes_the_exact_steps_of_its_method(name, order):
    """On a linear equation, each step of these multiplies by the start of the exponential's series."""
    with warnings.catch_warnings(action="ignore"):  # of the coefficients for an error estimate
        found = widen(lambda rate: solved(getattr(diffrax, name)(), rate))(wide.asarray("1/3"))
    assert_right(found, sum((-mpmath.mpf(1) / 24) ** k / mpmath.factorial(k) for k in range(order + 1)) ** 8)


@slow
@pytest.mark.parametrize("is_differentiated", [False, exhaustive_case(True)])
def test_an_implicit_method_of_diffrax(is_differentiated):
    """Each step solves `(I + h k A) y' = y`, which Newton's method does at once."""
    a, newton = np.array([[2.0, 1], [-3, 900]]), diffrax.VeryChord(rtol=1e-20, atol=1e-20)

    def last(rate):
        term, solver = diffrax.ODETerm(lambda t, y, _: -rate * (a @ y)), diffrax.ImplicitEuler(root_finder=newton)
        return diffrax.diffeqsolve(term, solver, 0, 1, 0.25, jnp.ones(2)).ys[0, 0]

    def true(rate):
        return ((mpmath.eye(2) + mpmath.matrix(a) * rate / 4) ** -4 * mpmath.ones(2, 1))[0]

    found = widen(jax.grad(last) if is_differentiated else last)(0.5)
    assert_right(found, mpmath.diff(true, 0.5, int(is_differentiated)), 256)


@slow
def test_diffraxs_gradient():
    found = widen(jax.grad(lambda rate: solved(diffrax.Heun(), rate)))(0.5)
    assert_right(found, mpmath.diff(lambda k: (1 - k / 8 + k * k / 128) ** 8, 0.5))


@slow
@pytest.mark.parametrize("name", ["Tsit5", "Dopri8"])
def test_diffrax_with_adaptive_steps(name):
    """Their coefficients have only a float's digits."""
    controller = diffrax.PIDController(rtol=1e-15, atol=1e-15)
    with pytest.warns(ConstantWarning):
        found = widen(lambda rate: solved(getattr(diffrax, name)(), rate, stepsize_controller=controller))(1.0)
    assert abs(exact(found) - mpmath.exp(-1)) < 1e-14


def test_steps_of_optax():
    optimizer = optax.adam(0.1)

    @widen
    def step(x, state):
        updates, state = optimizer.update(jax.grad(lambda x: jnp.sum(x**3))(x), state)
        return optax.apply_updates(x, updates), state

    x = wide.asarray(["1/3", "-2"])
    state, expected, mean, square = widen(optimizer.init)(x), exact(x), 0, 0
    for count in (1, 2):
        x, state = step(x, state)
        slope, (b1, b2) = 3 * expected**2, map(mpmath.mpf, ("0.9", "0.999"))
        mean, square = b1 * mean + (1 - b1) * slope, b2 * square + (1 - b2) * slope**2
        expected -= mean / (1 - b1**count) / (each(mpmath.sqrt, square / (1 - b2**count)) + mpmath.mpf("1e-8")) / 10
    assert_right(x, expected, 2000)  # 1 - 0.999**2 cancels


@slow
def test_an_equinox_model_and_its_gradient():
    model = eqx.nn.MLP(4, "scalar", 5, 1, jnp.tanh, key=jax.random.key(0))
    (w, b), (v, c) = ((exact(x.weight), exact(x.bias)) for x in model.layers)
    hidden = each(mpmath.tanh, w @ exact(X[0]) + b)
    assert_right(widen(model)(X[0]), (v @ hidden + c)[0])
    gradient = widen(eqx.filter_grad(lambda model, x: model(x)))(model, X[0])
    assert_right(gradient.layers[0].bias, v[0] * (1 - hidden**2))
