"""Formulas that are known to lose digits, each with a twin that does not. mpmath gives the right values."""

import contextlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from jax import lax

import mixpert

mp = mpmath.mp.clone()
mp.prec = 400
sqrt, log, exp = (np.vectorize(x, otypes=[object]) for x in (mp.sqrt, mp.log, mp.exp))


def exact(x):
    with np.errstate(invalid="ignore"):
        return np.vectorize(mp.mpf, otypes=[object])(np.asarray(x, np.float64))[()]


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def one_pass_variance(x):
    squares = jnp.mean(x * x)  # guilty
    mean = jnp.mean(x)  # guilty
    return squares - mean * mean  # cancels


def two_pass_variance(x):
    centred = x - jnp.mean(x)
    return jnp.mean(centred * centred)


def small_root(a, b, c):
    root = jnp.sqrt(b * b - 4 * a * c)  # guilty
    top = root - b  # cancels
    return top / (2 * a)


def small_root_by_vieta(a, b, c):
    root = jnp.sqrt(b * b - 4 * a * c)
    return -2 * c / (b + root)


def log_of_one_plus(x):
    y = 1 + x  # guilty
    return jnp.log(y)


def softmax_with_no_shift(x):
    powers = jnp.exp(x)  # guilty
    total = powers.sum()
    return powers / total


def distances_by_squares(x, y):
    own = (x * x).sum(1)[:, None] + (y * y).sum(1)  # guilty
    mixed = x @ y.T  # guilty
    squares = own - 2 * mixed  # cancels
    return jnp.sqrt(jnp.maximum(squares, 0))


def distances_by_differences(x, y):
    return jnp.sqrt(((x[:, None] - y) ** 2).sum(2))


def long_sum(x):
    def add(total, _):
        term = x * x
        return total + term, None  # guilty

    return lax.scan(add, jnp.zeros_like(x), length=100_000)[0]


def kahan_sum(x):
    def add(state, _):
        total, lost = state
        term = x * x - lost
        new = total + term
        return (new, (new - total) - term), None

    return lax.scan(add, (jnp.zeros_like(x),) * 2, length=100_000)[0][0]


def classical_gram_schmidt(a):
    def next_column(q, k):
        overlaps = q.T @ a[:, k]  # guilty
        rest = a[:, k] - q @ overlaps  # guilty, cancels
        return q.at[:, k].set(rest / jnp.linalg.norm(rest)), None  # guilty

    return lax.scan(next_column, jnp.zeros_like(a), jnp.arange(a.shape[1]))[0]


def householder(a):
    q, r = jnp.linalg.qr(a)
    return q * jnp.sign(jnp.diag(r))


def exact_q(a):
    q, r = mp.qr(mp.matrix(a.tolist()), mode="skinny")
    return np.array(q.tolist()) * [mp.sign(r[k, k]) for k in range(r.rows)]


def normal_equations(a, b):
    gram = a.T @ a  # guilty
    right = a.T @ b  # guilty
    x = jnp.linalg.solve(gram, right)  # guilty
    return x * 3


def fit_by_qr(a, b):
    q, r = jnp.linalg.qr(a)
    return jax.scipy.linalg.solve_triangular(r, q.T @ b) * 3


def exact_fit(a, b):
    return np.array(mp.qr_solve(mp.matrix(a.tolist()), mp.matrix(b.tolist()))[0].tolist())[:, 0] * 3


def muller(x, y, turns=25):
    for _ in range(turns):
        x, y = y, 111 - (1130 - 3000 / x) / y  # guilty, cancels
    return y / 3


def muller_without_its_third_root(x, y):
    for _ in range(25):
        y = 11 - 30 / y
    return y / 3


def rump(a, b):
    first = 333.75 * b**6 + a**2 * (11 * a**2 * b**2 - b**6 - 121 * b**4 - 2)  # guilty
    second = 5.5 * b**8  # guilty
    rest = a / (2 * b)
    return first + second + rest  # cancels


def rump_reduced(a, b):
    return a / (2 * b) - 2


def layer_norm(x):
    mean = x.mean(-1, keepdims=True)  # guilty
    squares = (x * x).mean(-1, keepdims=True)  # guilty
    spread = squares - mean * mean  # guilty, cancels
    scale = lax.rsqrt(spread + 2**-10)
    return (x - mean) * scale


def layer_norm_in_float32(x):
    centred = x.astype(jnp.float32) - x.astype(jnp.float32).mean(-1, keepdims=True)
    return (centred * lax.rsqrt((centred * centred).mean(-1, keepdims=True) + 2**-10)).astype(x.dtype)


def exact_layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / sqrt((centred * centred).mean(-1, keepdims=True) + 2**-10)


def gradient_of(norm):
    return lambda x, weights: jax.vjp(norm, x)[1](weights)[0]


def exact_gradient(x, weights):
    y, spread = exact_layer_norm(x), ((x - x.mean(-1, keepdims=True)) ** 2).mean(-1, keepdims=True) + 2**-10
    return (weights - weights.mean(-1, keepdims=True) - y * (weights * y).mean(-1, keepdims=True)) / sqrt(spread)


class Case(NamedTuple):
    unstable: object
    stable: object
    exact: object
    args: tuple
    dtype: str = "float32"
    cancels: bool = True


POINTS = 100 + normal(6, 8)
POWERS = np.linspace(0, 1, 30)[:, None] ** np.arange(8)
ACTIVATIONS = 12 + normal(4, 64)
CASES = {
    "variance": Case(one_pass_variance, two_pass_variance, np.var, (300 + normal(1000),)),
    "quadratic": Case(
        small_root, small_root_by_vieta, lambda a, b, c: (sqrt(b * b - 4 * a * c) - b) / (2 * a), (1.1, 700.3, 0.9)
    ),
    "log(1 + x)": Case(log_of_one_plus, jnp.log1p, lambda x: log(1 + x), (3.3e-6,), cancels=False),
    "softmax": Case(
        softmax_with_no_shift, jax.nn.softmax, lambda x: exp(x) / exp(x).sum(), (90 + normal(9),), cancels=False
    ),
    "distances": Case(
        distances_by_squares,
        distances_by_differences,
        lambda x, y: sqrt(((x[:, None] - y) ** 2).sum(2)),
        (POINTS, POINTS + normal(6, 8) / 50),
    ),
    "long sum": Case(long_sum, kahan_sum, lambda x: x * x * 100_000, (0.3,), cancels=False),
    "Gram-Schmidt": Case(classical_gram_schmidt, householder, exact_q, (POWERS,), "float64"),
    "normal equations": Case(normal_equations, fit_by_qr, exact_fit, (POWERS, POWERS.sum(1)), "float64", cancels=False),
    "Muller": Case(muller, muller_without_its_third_root, muller, (2.0, -4.0), "float64"),
    "Rump": Case(rump, rump_reduced, rump, (77617.0, 33096.0)),
    "Rump in float64": Case(rump, rump_reduced, rump, (77617.0, 33096.0), "float64"),
    "layer norm": Case(layer_norm, layer_norm_in_float32, exact_layer_norm, (ACTIVATIONS,), "bfloat16"),
    "its gradient": Case(
        gradient_of(layer_norm),
        gradient_of(layer_norm_in_float32),
        exact_gradient,
        (ACTIVATIONS, normal(4, 64, 1)[..., 0]),
        "bfloat16",
    ),
}


def digits_by_mpmath(case, function, args):
    found, right = exact(jax.jit(function)(*args)), case.exact(*map(exact, args))
    if any(mp.isnan(x) for x in np.ravel(found)):
        return -np.inf
    return float(-mp.log10(max(np.ravel(abs(found - right))) / max(np.ravel(abs(right)))))


@contextlib.contextmanager
def arguments(case):
    with jax.enable_x64(case.dtype == "float64"):
        yield [jnp.asarray(x, case.dtype) for x in case.args]


@pytest.mark.parametrize("name", [x if x == "variance" else pytest.param(x, marks=pytest.mark.slow) for x in CASES])
def test_it_counts_the_digits_blames_the_guilty_line_and_clears_the_twin(name):
    case = CASES[name]
    with arguments(case) as args:
        report, twin = (mixpert.audit(x, *args) for x in (case.unstable, case.stable))
        assert report.digits == pytest.approx(digits_by_mpmath(case, case.unstable, args), abs=0.01)
        assert twin.digits == pytest.approx(digits_by_mpmath(case, case.stable, args), abs=0.01)
    assert "# guilty" in report.lines[0].text
    if case.cancels:
        assert report.cancellations[0].text.endswith("cancels")
    held = -np.log10(float(jnp.finfo(case.dtype).eps) / 2)
    assert twin.digits > min(held, twin.attainable) - 1 > report.digits - 0.5
    assert "unstable" not in str(twin)
    assert report.remedy.digits > held - 1
