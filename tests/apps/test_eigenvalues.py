"""`eig`, `eigh` of a pair and `lstsq` with a cut, on problems that float64 gets wrong, against FLINT and mpmath."""

import functools
import itertools
from fractions import Fraction
from math import comb, factorial

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from checks import exhaustive_case, slow, sweep
from digits import assert_right, each, exact

from mixpert import wide, widen
from mixpert.apps import linalg
from mixpert.apps.linalg import Status

flint = pytest.importorskip("flint")


@pytest.fixture(autouse=True)
def _many_digits(x64):
    with mpmath.workprec(600), flint.ctx.workprec(600):
        yield


def from_flint(balls):
    return each(lambda x: mpmath.mpc(x.real.mid(), x.imag.mid()), np.array(balls, object))


def judged_eig(a, result):
    """Assert that `error` holds. Return each value's error in roundoffs of the norm, over its condition number."""
    found = flint.acb_mat(exact(a).tolist()).eig(left=True, right=True, algorithm="approx")
    true, left, right = from_flint(found[0]), from_flint(found[1].tolist()), from_flint(found[2].tolist())
    conditions = np.array(
        [mpmath.norm(list(y)) * mpmath.norm(list(x)) / abs(y @ x) for y, x in zip(left, right.T, strict=True)]
    )
    distances = abs(exact(result.value[0])[:, None] - true)
    pairs = scipy.optimize.linear_sum_assignment(distances.astype(float))
    assert distances[pairs].max() <= float(result.error) * abs(true).max()
    return distances[pairs] / conditions[pairs[1]] / mpmath.ldexp(np.linalg.norm(a.words[0], 2), -53 * len(a.words))


def hidden(a):
    """Under a dense similarity, which balancing cannot undo."""
    q = flint.arb_mat(np.linalg.qr(np.random.default_rng(0).standard_normal(a.shape))[0].tolist())
    return each(lambda x: mpmath.mpf(x.mid()), np.array(q.solve(flint.arb_mat(a.tolist()) * q).tolist(), object))


def chain(n, ratio):
    return hidden(ratio * np.eye(n, k=1) + np.eye(n, k=-1) / ratio)


# Each with the fewest words in which it converges. Of those that two words serve, only the first runs in four too.
MATRICES = {
    "normal entries": (lambda: np.random.default_rng(1).standard_normal((64, 64)), 2),
    "Hatano-Nelson, 1e19": (lambda: chain(64, 2.0), 2),
    "Hatano-Nelson, 1e38": (lambda: chain(64, 4.0), 3),
    "Frank": (lambda: np.triu(32.0 - np.maximum.outer(np.arange(32), np.arange(32)), -1), 3),
    "Grcar": (lambda: sum(np.eye(128, k=k) for k in range(4)) - np.eye(128, k=-1), 2),
    "bidiagonal": (lambda: hidden(np.diag(np.arange(1.0, 41)) + 40 * np.eye(40, k=1)), 2),
    "Jordan block": (lambda: hidden(np.diag([1.0] * 4 + list(range(2, 10))) + np.diag([1.0] * 3 + [0] * 8, 1)), 5),
}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        pytest.param(name, words, marks=[slow, *[pytest.mark.exhaustive] * ((name, words) != ("bidiagonal", 2))])
        for name, words in itertools.product(MATRICES, (2, 4))
        if words == 2 or MATRICES[name][1] > 2 or name == "normal entries"
    ],
)
def test_each_value_is_as_right_as_its_condition_allows(name, words):
    matrix, fewest_words = MATRICES[name]
    a = wide.asarray(matrix(), words=words)
    result = jax.jit(linalg.eig)(a)
    shares = judged_eig(a, result)
    assert result.status == (Status.CONVERGED if words >= fewest_words else Status.STALLED)
    assert shares.max() <= 16 or not result.converged


@slow
def test_repeated_values_converge_and_a_defective_matrix_does_not():
    basis = np.array([[1.0, 0, 0, 0], [2, 1, 0, 0], [-1, 3, 1, 0], [1, -2, 1, 1]])
    similar = lambda x: wide.asarray(np.round(basis @ x @ np.linalg.inv(basis)))  # noqa: E731
    result = linalg.eig(a := similar(np.diag([2.0, 2, 2, -1])))
    w, v = result.value
    assert_right(w, [-1, 2, 2, 2], 256)
    assert abs(exact(a) @ exact(v) - exact(v) * exact(w)).max() < 1e-29
    assert np.linalg.cond(v.high) < 100
    with pytest.warns(RuntimeWarning, match="defective"):
        result = linalg.eig(similar(np.diag([2.0, 2, 2, -1]) + np.diag([1.0, 0, 0], 1)))
    assert abs(exact(result.value[0]) - [-1, 2, 2, 2]).max() <= 2 * float(result.error) < 1e-12

    w, v = linalg.eig(similar(scipy.linalg.block_diag([[1, 2], [-1, 1]], [[0, 1], [1, 1]]))).value
    root, ratio = mpmath.sqrt(2), mpmath.phi
    assert_right(w, [1 - ratio, 1 - 1j * root, 1 + 1j * root, ratio], 256)
    for x in (w, v):
        assert (x[..., ::3].imag == 0).all() & (x[..., 1] == x[..., 2].conj()).all()
    with pytest.raises(np.linalg.LinAlgError, match="Inf or NaN"):
        linalg.eig(a * np.inf)


@pytest.mark.parametrize("corner", [1e-10, 1e-20, 1e-40])
def test_balancing_spoils_no_vector(corner):
    a = np.array([[2, 1, 0, 0], [1, 3, 0, 0], [1, 1, corner, 0], [0, 0, 0, 5]])
    w, v = map(exact, linalg.eig(wide.asarray(a)).value)
    assert abs(a @ v - v * w).max() < 1e-30
    with pytest.warns(RuntimeWarning, match="defective"):
        linalg.eig(wide.asarray(np.diag([1, 2, corner, corner]) + np.diag([0, 0, 1], 1)))


@slow
def test_no_step_leaves_the_range_before_the_answer_does():
    np.testing.assert_array_equal(linalg.lu(np.diag([1e200, 1e-200])).value[2], np.diag([1e200, 1e-200]))
    slope = jax.jit(jax.grad(lambda a, b: linalg.lstsq(a, b, rcond=0.1).value.sum()))
    a, b = np.array([[2.0, 1], [4, 2.01]]), np.array([1.0, 3])
    for scale in (2.0**-600, 2.0**600):
        np.testing.assert_allclose(slope(a * scale, b * scale) * scale, slope(a, b), rtol=1e-14)


@slow
@sweep("words", [2, 4])
def test_the_least_stable_mode_of_poiseuille_flow(words):
    """Orr and Sommerfeld's operator at a Reynolds number of 10,000, by collocation at Chebyshev points."""
    n, index = 64, np.arange(65)
    x, weights = each(lambda k: mpmath.cospi(mpmath.mpf(int(k)) / n), index), (-1.0) ** index * (1 + (index % n == 0))
    d = np.outer(weights, 1 / weights) / (x[:, None] - x + np.eye(n + 1))
    d = flint.arb_mat((d - np.diag(d.sum(1))).tolist())
    d2, d3, d4 = (from_flint((d**k).tolist())[1:-1, 1:-1] for k in (2, 3, 4))
    x, identity = x[1:-1, None], np.eye(n - 1)
    clamped, laplacian = ((1 - x * x) * d4 - 8 * x * d3 - 12 * d2) / (1 - x * x).T, d2 - identity
    right = (clamped - 2 * d2 + identity) / 10_000 - 2j * identity - 1j * (1 - x * x) * laplacian
    a = wide.asarray(
        from_flint(flint.acb_mat(laplacian.tolist()).solve(flint.acb_mat(right.tolist())).tolist()), words=words
    )
    result = linalg.eig(a)
    assert judged_eig(a, result).max() <= 16
    assert abs(1j * complex(result.value[0][-1]) - (0.23752649 + 0.00373967j)) < 1e-7  # Orszag, 1971


def helium(order):
    """The energy and the overlap of `s**l t**m u**n exp(-2 s)`, with s = r1 + r2, t = r1 - r2, u = r12 and even m."""

    def integral(*terms):
        """Of the sum of `c s**l t**m u**n exp(-4 s)` over `0 < t < u < s`."""
        own = ((c, sum(powers) + 2, *powers[1:]) for c, *powers in terms if c)
        return sum(Fraction(c * factorial(k), (m + 1) * (m + n + 2) * 4 ** (k + 1)) for c, k, m, n in own)

    def times(*sums):
        return [
            (np.prod([x[0] for x in own]).item(), *map(sum, list(zip(*own, strict=True))[1:]))
            for own in itertools.product(*sums)
        ]

    def parts(i, m, n):
        return [(1, i, m, n)], [(i, i - 1, m, n), (-2, i, m, n)], [(m, i, m - 1, n)], [(n, i, m, n - 1)]

    volume, along_s, along_t = (
        [(1, 2, 0, 1), (-1, 0, 2, 1)],
        [(1, 1, 0, 2), (-1, 1, 2, 0)],
        [(1, 2, 1, 0), (-1, 0, 1, 2)],
    )
    potential = [(-8, 1, 0, 1), (1, 2, 0, 0), (-1, 0, 2, 0)]

    def entries(left, right):
        (f, fs, ft, fu), (g, gs, gt, gu) = parts(*left), parts(*right)
        products = [(volume, fs, gs), (volume, ft, gt), (volume, fu, gu), (potential, f, g)]
        products += [(along_s, fs, gu), (along_s, fu, gs), (along_t, ft, gu), (along_t, fu, gt)]
        return sum(integral(*times(*own)) for own in products), integral(*times(volume, f, g))

    basis = [x for x in itertools.product(range(order + 1), repeat=3) if sum(x) <= order and x[1] % 2 == 0]
    return np.array([[entries(x, y) for y in basis] for x in basis], object).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("order", "words"), [pytest.param(4, 2, marks=slow), exhaustive_case(9, 2), exhaustive_case(9, 4)]
)
def test_heliums_ground_state(order, words):
    a, b = (wide.asarray(x, words=words) for x in helium(order))
    result = linalg.eigh(a, b)
    given = [flint.arb_mat(exact(x).tolist()) for x in (a, b)]
    true = np.sort(each(mpmath.re, from_flint(flint.acb_mat(given[1].solve(given[0])).eig(algorithm="approx"))))
    w, v = map(exact, result.value)
    assert abs(w - true).max() <= float(result.error) * abs(true).max()
    assert_right(result.value[0], true, 16)
    assert result.error <= 2.0 ** (10 - 53 * words)
    assert 0 < w[0] + 2.903724377034 < (1e-4 if order == 4 else 1e-6)  # Pekeris's value, and its successors'
    assert abs(v.T @ (exact(b) @ v[:, 0]) - np.eye(len(v))[0]).max() <= 2.0 ** (30 - 53 * words)


@slow
def test_a_pair_whose_second_matrix_is_bad():
    a, hilbert = wide.eye(20), 1 / wide.asarray(np.arange(20)[:, None] + np.arange(20) + 1.0)
    true = sorted(1 / x for x in mpmath.eigsy(mpmath.matrix(exact(hilbert).tolist()), eigvals_only=True))
    assert_right(linalg.eigh(a, hilbert).value[0], true, 16)  # at a condition number of 2e28
    for b, cause in [(-hilbert, "definite"), (hilbert - 1e-20 * a, "definite"), (wide.tril(hilbert), "not symmetric")]:
        with pytest.raises(np.linalg.LinAlgError, match=cause):
            linalg.eigh(a, b)


@slow
@sweep("words", [2, 4])
def test_the_shortest_solution_at_any_rank(words):
    left, right = np.vander(np.arange(6.0), 2), np.array([[1.0, 2, 0, -1], [0, 1, 3, 1]])
    a, b = wide.asarray(left @ right, words=words), np.array([comb(5, k) for k in range(6)]) * 1.0
    factors = [mpmath.matrix(x) for x in (right, left.T)]
    true = (
        factors[0].T
        * (factors[0] * factors[0].T) ** -1
        * (factors[1] * factors[1].T) ** -1
        * factors[1]
        * mpmath.matrix(b)
    )
    assert_right(linalg.lstsq(a, b, rcond=1e-20).value, list(true), 64)
    with pytest.raises(np.linalg.LinAlgError, match="rank-deficient"):
        linalg.lstsq(a, b)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: linalg.eig(np.ones((2, 3))), ValueError, "square"),
        (lambda: linalg.eigh(np.eye(2), np.eye(3)), ValueError, "shape of a"),
        (lambda: linalg.lstsq(np.eye(2), np.ones(2), rcond=-1), ValueError, "from 0 to under 1"),
        (lambda: linalg.lstsq(np.eye(2), np.ones(2), rcond=jnp.ones(())), TypeError, "static"),
    ],
)
def test_bad_arguments(call, error, message):
    with pytest.raises(error, match=message):
        call()


def cut(a):
    return linalg.lstsq(a[:, :2] @ a[:2] + a / 2**20, a[:, 0] * a[:, 0], rcond=1e-3).value


def pair(a):
    w, v = linalg.eigh(a + a.conj().T, a @ a.conj().T).value
    return w, v[:, None] * v.conj()


FUNCTIONS = {
    "eig": ((3, 3), lambda a: linalg.eig(a).value),
    "eigh": ((3, 3), pair),
    "rcond": ((4, 3), cut),
    "rcond, wide": ((3, 4), cut),
    "lu": ((4, 3), lambda a: linalg.lu(a).value),
    "qr": ((3, 4), lambda a: linalg.qr(a).value),
    "solve_triangular": ((3, 3), lambda a: linalg.solve_triangular(a, a[0] * a[0]).value),
    "cho_solve": ((3, 3), lambda a: linalg.cho_solve(a, a * a).value),
}


@slow
@sweep("kind", [float, complex])
@sweep("name", FUNCTIONS)
def test_gradients_are_the_limits_of_differences(name, kind):
    shape, function = FUNCTIONS[name]
    parts = np.random.default_rng(0).standard_normal((2, 2, *shape))
    a, direction = parts[0] + 1j * parts[1] if kind is complex else parts[0]

    def total(t):
        return sum(jnp.sin((x + 2j * x).real).sum() for x in jax.tree.leaves(function(a + t * direction)))

    both, step = jax.jit(widen(jax.value_and_grad(total))), 2.0**-40
    slope = (exact(both(step)[0]) - exact(both(-step)[0])) / (2 * step)
    assert abs(exact(both(0.0)[1]) - slope) <= 1e-17 * abs(slope)
    if kind is float:
        assert float(jax.jit(jax.jacfwd(total))(0.0)) == pytest.approx(float(slope), rel=1e-9)


@slow
def test_a_stack_of_plain_floats_with_x64_off():
    stack = np.float32([[[0, 1], [-1, 0]], [[1, 1], [0, 1]], [[1, np.nan], [0, 1]], [[2, 0], [0, -3]]])
    with jax.enable_x64(False):
        result = jax.jit(jax.vmap(linalg.eig))(stack)
        cut = jax.jit(jax.vmap(functools.partial(linalg.lstsq, rcond=0.5)))(stack, stack[:, 0])
    assert result.status.tolist() == [Status.CONVERGED, Status.STALLED, Status.NON_FINITE, Status.CONVERGED]
    assert result.value[0].dtype == np.complex64
    np.testing.assert_allclose(result.value[0][::3], [[-1j, 1j], [-3, 2]], atol=1e-30)
    np.testing.assert_allclose(cut.value[::3], [[-1, 0], [1, 0]], atol=1e-30)
