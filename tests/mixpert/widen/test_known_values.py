"""Programs in plain `jax.numpy` whose answers float64 cannot reach, against mpmath or published digits."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import slow
from digits import assert_right, each, exact
from jax import lax

from mixpert import widen

# OEIS A006890
FEIGENBAUM = "4.66920160910299067185320382046620161725818557747576863274565134300413433"


def lorenz_by_taylor(start, steps, order=56):
    """The series of a step comes from Cauchy products of the terms before."""
    powers = jnp.arange(order + 1)

    def add_term(k, terms):
        x, y, z = terms
        mirrored = jnp.where(powers <= k, x[k - powers], 0)
        slopes = jnp.stack([10 * (y[k] - x[k]), 28 * x[k] - y[k] - mirrored @ z, mirrored @ y - 8 / 3 * z[k]])
        return terms.at[:, k + 1].set(slopes * 0.01 / (k + 1))

    def step(_, state):
        return lax.fori_loop(0, order, add_term, jnp.zeros((3, order + 1)).at[:, 0].set(state)).sum(1)

    return lax.fori_loop(0, steps, step, start)


def lorenz_in_integers(start, steps, order, bits=280):
    """In fixed point, with steps of 1/50."""
    state = [x << bits for x in start]
    for _ in range(steps):
        x, y, z = ([own] for own in state)
        for k in range(order):
            xz, xy = (sum(map(int.__mul__, reversed(x), other)) >> bits for other in (z, y))
            slopes = 10 * (y[k] - x[k]), 28 * x[k] - y[k] - xz, xy - 8 * z[k] // 3
            for terms, slope in zip((x, y, z), slopes, strict=True):
                terms.append(slope // (50 * (k + 1)))
        state = list(map(sum, (x, y, z)))
    return [mpmath.ldexp(x, -bits) for x in state]


@pytest.mark.parametrize(("time", "digits"), [(1, 60), pytest.param(50, 42, marks=slow)])
def test_the_lorenz_system(time, digits):
    """Its errors grow tenfold in each 2.5 units of time."""
    found = widen(lorenz_by_taylor, 4)(jnp.array([-13.0, -12, 35]), 100 * time)
    assert abs(exact(found) - lorenz_in_integers([-13, -12, 35], 50 * time, 80)).max() < 10.0**-digits


def feigenbaum(size):
    """Newton's method on `g(x) = g(g(x g(1))) / g(1)`, for an even g with g(0) = 1, and then the largest eigenvalue."""
    orders = jnp.arange(size)
    points = jnp.cos(jnp.pi * (orders + 0.5) / (2 * size))

    def g(terms, x):
        def clenshaw(later, term):
            return (term + 2 * (2 * x * x - 1) * later[0] - later[1], later[0]), None

        (first, second), _ = lax.scan(clenshaw, (0 * x, 0 * x), terms, reverse=True)
        return 1 + x * x * (first - (2 * x * x - 1) * second)

    def doubled(terms):
        scale = g(terms, jnp.ones(()))
        return g(terms, g(terms, scale * points)) / scale

    def newton(_, terms):
        def residual(terms):
            return doubled(terms) - g(terms, points)

        return terms - jnp.linalg.solve(jax.jacfwd(residual)(terms), residual(terms))

    terms = lax.fori_loop(0, 8, newton, jnp.zeros(size).at[:2].set(jnp.array([-1.46, 0.064])))
    operator = jnp.linalg.solve(jax.jacfwd(g)(terms, points), jax.jacfwd(doubled)(terms))
    vector = lax.fori_loop(0, 300, lambda _, v: operator @ v / v[0], jnp.ones(size))
    return vector[0]


@slow
def test_feigenbaums_constant_to_50_digits():
    assert abs(exact(widen(feigenbaum, 4)(44)) - mpmath.mpf(FEIGENBAUM)) < 1e-50


@slow
@pytest.mark.parametrize("words", [2, 4])
def test_gauss_legendre_nodes_and_weights(words):
    def legendre(x):
        def raised(pair, k):
            return (pair[1], ((2 * k + 1) * x * pair[1] - k * pair[0]) / (k + 1)), None

        return lax.scan(raised, (jnp.ones_like(x), x), jnp.arange(1, 20))[0][1]

    @widen(words=words)
    def rule():
        slope = jax.vmap(jax.grad(legendre))
        start = jnp.cos(jnp.pi * (jnp.arange(20) + 0.75) / 20.5)
        x = lax.fori_loop(0, 8, lambda _, x: x - legendre(x) / slope(x), start)
        return x, 2 / ((1 - x * x) * slope(x) ** 2)

    nodes, weights = rule()
    roots = each(lambda x: mpmath.findroot(lambda y: mpmath.legendre(20, y), x), exact(nodes))
    assert len(set(np.float32(roots))) == 20
    assert_right(nodes, roots, 4)
    assert_right(weights, 2 * (1 - roots**2) / (21 * each(lambda x: mpmath.legendre(21, x), roots)) ** 2)


def test_a_derivative_that_cancels():
    found = widen(jax.grad(lambda x: (jnp.exp(x) - 1) / x), 4)(1e-20)
    assert abs(exact(found) - 0.5 - mpmath.mpf(1e-20) / 3) < 1e-23


@slow
@pytest.mark.parametrize(("words", "error"), [(2, 1e-9), (4, 1e-40)])
def test_the_derivative_of_an_ill_conditioned_determinant(words, error):
    def log_determinant(s):
        t = jnp.arange(12) / 16
        return jnp.linalg.slogdet(jnp.exp(-s * (t[:, None] - t) ** 2))[1]

    squares = exact((np.arange(12)[:, None] - np.arange(12)) ** 2 / 256)
    expected = mpmath.diff(lambda s: mpmath.log(mpmath.det(each(mpmath.exp, -s * squares).tolist())), 1)
    assert float(expected) == 64.891540021318936
    assert abs(exact(widen(jax.grad(log_determinant), words)(1.0)) - expected) < error
