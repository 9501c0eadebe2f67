"""The solvers on wide numbers, and those that only have that method, against mpmath."""

import functools
from fractions import Fraction

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
import scipy.linalg
from checks import exhaustive_case, slow, sweep
from reference import SHARED_DATA, needs_data

from mixpert import wide, widen
from mixpert.apps import linalg
from mixpert.apps.linalg import Status
from scripts.search_solvers import FUNCTIONS, PRECISIONS, Finding, Precision, exact, search

pytestmark = pytest.mark.usefixtures("x64")

TWO_AND_FOUR = [pytest.param(2, marks=slow), exhaustive_case(4)]


def search_cases():
    for name, function in FUNCTIONS.items():
        for own in PRECISIONS:
            shape = function.shapes[-2:][0]
            case, label = (name, own, shape), f"{name}-{own.words}-{own.dtype.__name__}"
            if own == PRECISIONS[0] or label == "cholesky-2-float32":  # which turns x64 on inside a caller's jit
                yield pytest.param(*case, id=label, marks=[slow] * (name != "eigh"))
            else:
                yield exhaustive_case(*case, id=label)


@pytest.mark.parametrize(("name", "own", "shape"), list(search_cases()))
def test_a_search_finds_no_wrong_answer(name, own, shape):
    finding = search(name, own, shape, range(25), Finding())
    assert not finding.faults
    assert finding.statuses["CONVERGED"] >= 15


@mpmath.workprec(800)
def assert_right(name, *operands):
    result = getattr(linalg, name)(*operands)
    own = Precision(len(operands[0].words), operands[0].dtype)
    shares = FUNCTIONS[name].judged(own, result, *map(exact, operands)).shares
    assert result.converged
    assert max(shares.values()) <= 1, shares
    return result


def ising_chain(spins):
    states = np.arange(2**spins)
    signs = 1 - 2 * (states[:, None] >> np.arange(spins) & 1)
    h = np.diag(-(signs * np.roll(signs, 1, 1)).sum(1) * 1.0)
    h[states[:, None], states[:, None] ^ 1 << np.arange(spins)] = -(2.0**-9)
    return h


def wilkinsons_tridiagonal(n):
    return np.diag(abs(np.arange(n) - (n - 1) / 2)) + np.eye(n, k=1) + np.eye(n, k=-1)


def hilbert(n, words):
    return 1 / wide.asarray(np.arange(n)[:, None] + np.arange(n) + 1.0, words=words)


@slow
@sweep("words", [2, 4])
def test_close_pairs_repeats_and_graded_spectra(words):
    near_identity = wide.eye(32, words=words) + 2.0 ** (2 - 53 * words)
    for a in (wilkinsons_tridiagonal(32), ising_chain(5), hilbert(32, words), near_identity):
        assert_right("eigh", wide.asarray(a, words=words))


@pytest.mark.parametrize("words", TWO_AND_FOUR)
def test_a_kernels_graded_singular_values(words):
    t = wide.asarray([Fraction(2 * k - 31, 32) for k in range(32)], words=words)
    result = assert_right("svd", wide.exp(-5 * t * (t[:, None] + 1)) / (1 + wide.exp(-10 * t)))
    assert float(result.value[1][20]) == pytest.approx(4.87e-18, rel=1e-2, abs=0)


@needs_data
@pytest.mark.parametrize("words", TWO_AND_FOUR)
@pytest.mark.parametrize("name", ["Julien_30", "T_0016_smalleig", "T_bug126_U", "B_bug316_gesdd"])
def test_matrices_that_lapack_gets_wrong(name, words):
    _, diagonal, beside = np.loadtxt(SHARED_DATA / "spectra" / f"{name}.dat", str, skiprows=1).T
    a = np.full((len(diagonal),) * 2, "0", object)
    np.fill_diagonal(a, diagonal)
    for part in (a[:, 1:], a[1:])[: 1 + (name[0] != "B")]:
        np.fill_diagonal(part, beside[:-1])
    assert_right("svd" if name[0] == "B" else "eigh", wide.asarray(a, words=words))


@needs_data
@pytest.mark.parametrize("words", TWO_AND_FOUR)
def test_filip_gets_every_certified_digit(words):
    lines = [line.split() for line in (SHARED_DATA / "nist" / "Filip.dat").read_text().splitlines()]
    y, x = np.vectorize(Fraction, otypes=[object])(lines[60:142]).T
    found = linalg.lstsq(
        wide.asarray(x[:, None] ** np.arange(11).astype(object), words=words), wide.asarray(y, words=words)
    )
    assert [f"{x:.14e}" for x in found.value] == [f"{float(line[1]):.14e}" for line in lines[30:41]]


def past_one_over_u():
    rng, seconds = np.random.default_rng(0), 1.7e9 + 7.3 * np.arange(9)
    yield "solve", np.eye(60) - 2 * np.eye(60, k=1)
    yield "lstsq", np.vander(np.linspace(0, 1, 60), 30)
    yield "lstsq", np.vander(seconds, 3)
    yield "lstsq", rng.standard_normal((9, 3)) * np.where(np.arange(9) == 4, 1e17, 1)[:, None]


@pytest.mark.parametrize("words", TWO_AND_FOUR)
@sweep("index", range(4), always=[0, 3])
def test_past_one_over_u_plain_floats_are_refused_and_wide_numbers_solved(index, words):
    name, a = list(past_one_over_u())[index]
    b = np.random.default_rng(1).standard_normal((len(a), 1))
    with pytest.raises(np.linalg.LinAlgError, match=r"wide.asarray\(a, words=2\)"):
        getattr(linalg, name)(a, b)
    assert_right(name, wide.asarray(a, words=words), wide.asarray(b, words=words))


@pytest.mark.parametrize("words", TWO_AND_FOUR)
def test_blocks_of_unlike_size_get_their_own_answers(words):
    rng = np.random.default_rng(0)
    a, b = scipy.linalg.block_diag(*rng.standard_normal((2, 4, 2))), rng.standard_normal((8, 1))
    for scale in (2.0**-113, 2.0**-500):
        units = np.repeat([1, scale], 4)[:, None]
        assert_right("lstsq", wide.asarray(a * units, words=words), wide.asarray(b * units, words=words))


def growing(kind, n):
    if kind == "Wilkinson":
        return np.where(np.arange(n) == n - 1, 1, np.eye(n) - np.tri(n, k=-1))
    step = scipy.linalg.expm(0.3 * np.array([[-1 / 6, 1], [1, -1 / 6]]))
    return np.eye(n) - np.kron(np.eye(n // 2, k=-1), step) + np.eye(n, k=n - 2)


@pytest.mark.parametrize(
    ("kind", "n", "words"),
    [
        pytest.param("Wilkinson", 100, 1, marks=slow),
        *(exhaustive_case(kind, 400, words) for kind in ("Wilkinson", "Wright") for words in (1, 2, 4)),
    ],
)
def test_pivot_growth(kind, n, words):
    a, x = growing(kind, n), np.arange(n) % 7 - 3.0
    b = wide.asarray(a, words=max(words, 2)) @ x
    found = linalg.solve(a, b if words > 1 else b.high).value
    assert (abs(found - x) <= 48 * 2.0 ** (-53 * words)).all()
    if words > 1 and kind == "Wilkinson":
        logarithm = linalg.slogdet(wide.asarray(a, words=words)).value[1]
        assert abs(logarithm / wide.log(2) - (n - 1)) < 16 * n * 2.0 ** (-53 * words)


@slow
def test_an_inverse_and_many_right_sides():
    a, true = wide.asarray(np.round(420 * scipy.linalg.hilbert(4))), scipy.linalg.invhilbert(4, exact=True)
    assert abs(linalg.inv(a).value.to_fractions() * 420 - true).max() < 1e-26
    many = np.arange(4 * 131.0).reshape(4, 131)
    assert abs(linalg.solve(a, many).value.to_fractions() * 420 - true @ many.astype(int)).max() < 1e-24


@slow
def test_cholesky_in_panels_and_its_solve():
    a, b = hilbert(70, 2) + 1e-20 * np.eye(70), np.ones(70)
    factor = assert_right("cholesky", a)
    x = linalg.cho_solve(factor, b).value
    assert (abs(a @ x - b) < 1e-30 * abs(x).max()).all()


@slow
def test_failures_are_named_and_under_jit_and_vmap_are_not_converged():
    fine, skew, broken = np.array([[[2.0, 1], [1, 2]], [[2, 1], [0, 2]], [[1, np.nan], [np.nan, 1]]])
    for call, cause in [
        (lambda: linalg.eigh(wide.asarray(skew)), "not symmetric"),
        (lambda: linalg.eigh(wide.asarray(broken)), "Inf or NaN"),
        (lambda: linalg.eigh(wide.asarray(fine) * 8e307), "overflows"),
        (lambda: linalg.eigh(wide.asarray([[1e-300, 1e-300], [1e-300, 0]])), "underflows"),
        (lambda: linalg.solve(wide.asarray([["1/3", 1], [1, 3]]), fine), "singular.* 2 float64 words.*words=3"),
        (lambda: linalg.solve(wide.zeros((2, 2)), fine), "singular"),
        (lambda: linalg.solve(wide.asarray(fine), broken), "Inf or NaN"),
    ]:
        with pytest.raises(np.linalg.LinAlgError, match=cause):
            call()
    found = jax.jit(jax.vmap(linalg.eigh))(wide.asarray(np.stack([fine, skew, broken])))
    assert found.status.tolist() == [Status.CONVERGED, Status.ASYMMETRIC, Status.NON_FINITE]
    assert (abs(found.value[0][0] - [1, 3]) < 1e-31).all()
    assert wide.isnan(found.value[0][1:]).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: linalg.eigh(np.ones((2, 3))), "square"),
        (lambda: linalg.svd(wide.ones((2, 2, 2))), "vmap"),
        (lambda: linalg.solve(wide.eye(2), np.ones(3)), "2 rows"),
        (lambda: linalg.solve(wide.eye(2), np.ones(2), 1e-40), "2 words of float64, tol must be at least"),
        (lambda: linalg.expm(np.eye(2), scheme="native"), "Leave scheme out"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def projectors(u, vh):
    """Which do not depend on the vectors' phases."""
    return u[:, :, None] * vh


def ours(name, *operands):
    return getattr(linalg, name)(*operands).value


def _of_eigh(w, v):
    return w, projectors(v, v.conj().T)


def _of_svd(u, s, vh):
    return s, projectors(u, vh)


DERIVATIVES = {
    "solve": ((3, 3), lambda f, a: f(a, a[0] * a[0]), jnp.linalg.solve),
    "slogdet": ((3, 3), lambda f, a: tuple(f(a)), jnp.linalg.slogdet),
    "eigh": ((3, 3), lambda f, a: _of_eigh(*f(a + a.conj().T)), jnp.linalg.eigh),
    "svd": ((4, 3), lambda f, a: _of_svd(*f(a)), functools.partial(jnp.linalg.svd, full_matrices=False)),
    "svd, wide": ((3, 4), lambda f, a: _of_svd(*f(a)), functools.partial(jnp.linalg.svd, full_matrices=False)),
    "lstsq": ((4, 3), lambda f, a: f(a, a[:, 0] * a[:, 0]), lambda a, b: jnp.linalg.pinv(a) @ b),
    "lstsq, wide": ((3, 4), lambda f, a: f(a, a[:, 0] * a[:, 0]), lambda a, b: jnp.linalg.pinv(a) @ b),
    "cholesky": ((3, 3), lambda f, a: f(a @ a.conj().T), jnp.linalg.cholesky),
    "expm": ((3, 3), lambda f, a: f(a), jax.scipy.linalg.expm),
}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        pytest.param(
            name, kind, marks=[slow, *[pytest.mark.exhaustive] * (name not in ("solve", "eigh") or kind != "real")]
        )
        for name in DERIVATIVES
        for kind in ("real", "complex", "float32")
    ],
)
def test_derivatives_are_jaxs_own_where_those_are_accurate(name, kind):
    shape, through, theirs = DERIVATIVES[name]
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    a = {"real": parts[0], "complex": parts[0] + 1j * parts[1], "float32": np.float32(parts[0])}[kind]

    def gradient(function):
        return jax.grad(lambda a: sum(jnp.sin(x + 1j * x).real.sum() for x in jax.tree.leaves(through(function, a))))

    own = gradient(functools.partial(ours, name.split(",")[0]))
    with jax.enable_x64(kind != "float32"):
        found, expected = (jax.jit if kind == "float32" else widen)(own)(a), jax.jit(gradient(theirs))(a)
    assert abs(found - expected).max() <= 2000 * np.finfo(a.dtype).eps * abs(expected).max()
    if kind == "real":
        assert abs(found - widen(own, 3)(a)).max() <= 1e-28 * abs(expected).max()


@slow
def test_derivatives_past_one_over_u():
    a = hilbert(16, 2)
    with mpmath.workprec(400):
        inverse = np.array((mpmath.matrix(exact(a).tolist()) ** -1).tolist())
        found = widen(jax.grad(lambda a: linalg.slogdet(a).value[1]))(a)
        assert abs(exact(found) - inverse.T).max() <= 1e-30 * abs(inverse).max()
        found = widen(jax.grad(lambda b: linalg.solve(a, b).value[3]))(np.ones(16))
        assert abs(exact(found) - inverse[3]).max() <= 1e-30 * abs(inverse[3]).max()


@slow
@sweep("name", ["eigh", "svd", "slogdet", "expm", "inv"])
def test_with_x64_off_plain_floats_count_as_given(name):
    a = np.array([[1, 1], [1, 1 + 1e-10]])
    with mpmath.workprec(200):
        true = mpmath.matrix(a.tolist())
        expected = {"slogdet": mpmath.log(mpmath.det(true)), "expm": mpmath.expm(true)[0, 0], "inv": (true**-1)[0, 0]}
    with jax.enable_x64(False), jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        value = getattr(linalg, name)(a).value
    found = {"eigh": lambda: value[0][1], "svd": lambda: value[1][0], "slogdet": lambda: value[1]}.get(
        name, lambda: value[0, 0]
    )()
    assert found.dtype == np.float32
    assert float(found) == pytest.approx(float(expected.get(name, 2)), rel=2**-22)


@pytest.mark.parametrize("words", TWO_AND_FOUR)
def test_an_unknown_too_small_to_resolve_is_not_marked_converged(words):
    a, b = np.array([[-1e-37, -2e119, 7e-59], [-7e-61, 5e-85, 0], [0, -1e119, -3e-36]]), np.array([[3.0], [-1], [0]])
    solver = jax.jit(linalg.solve)
    for factors in np.random.default_rng(0).uniform(0.5, 2, (40, 3, 3)):
        given = wide.asarray(a * factors, words=words), wide.asarray(b, words=words)
        if (result := solver(*given)).converged:
            with mpmath.workprec(800):
                assert (
                    FUNCTIONS["solve"].judged(Precision(words, float), result, *map(exact, given)).shares["value"] <= 1
                )
        else:
            assert result.status == Status.STALLED


@slow
def test_a_fit_is_zero_only_where_it_is():
    a = wide.asarray([[1.0], [0]])
    assert linalg.lstsq(a, [0, Fraction(1, 3)]).value == 0
    assert linalg.lstsq(a, np.array([1e-200, 1e200])).value == 1e-200
    with pytest.raises(np.linalg.LinAlgError, match="underflows"):
        linalg.lstsq(wide.asarray([[1e150], [1e50]]), [0, 1e-150])
    assert linalg.lstsq(a, np.zeros((2, 0))).value.shape == (1, 0)
    assert linalg.solve(wide.eye(2), np.zeros((2, 0))).value.shape == (2, 0)


@slow
def test_an_exponential_that_lost_its_digits_says_so():
    for a, status in [
        ([[-1e38, 1e38], [3e38, -3e38]], Status.ILL_CONDITIONED),
        ([[0, 1e38], [-1e38, 0]], Status.ILL_CONDITIONED),
        ([[-707, 0], [0, -710]], Status.STALLED),
        ([[-1e40, 0], [0, -1e40]], Status.STALLED),
        ([[0, 1e300], [1e-300, 0]], Status.STALLED),
        ([[800, 0], [0, 0]], Status.OVERFLOW),
        ([[-1, 1e20], [0, -2]], Status.CONVERGED),
    ]:
        assert jax.jit(linalg.expm)(wide.asarray(a)).status == status


@slow
def test_tangents_that_floats_would_lose():
    a, b = np.array([[1e9 + 1, 1e9], [1e9, 1e9 - 1]]), np.array([1 / 3, 0.7])
    x, tangent = widen(lambda t: jax.jvp(lambda t: linalg.solve(a * t, b).value, (t,), (t,)))(1.0)
    assert abs(tangent + x).max() <= 1e-13 * abs(x).max()
    assert abs(widen(jax.jacfwd(lambda t: linalg.slogdet(a * t).value[1]))(1.0) - 2) <= 1e-13
    value, tangent = jax.jvp(lambda a: linalg.expm(a).value, (np.array([[-1, 1e20], [0, -2]]),), (np.eye(2),))
    np.testing.assert_allclose(tangent, value, rtol=1e-13)


@slow
def test_the_vectors_of_tiny_singular_values_stay_orthogonal():
    finding = search("svd", Precision(4, np.float64), (9, 9), range(477, 478), Finding())
    assert (finding.faults, finding.statuses) == ([], {"CONVERGED": 1})
