"""`jnp.linalg`, SciPy's solves and `expm` under `widen`, against mpmath and with JAX's conventions."""

import functools
import math

import jax
import jax.numpy as jnp
import jax.scipy.linalg as jsl
import mpmath
import numpy as np
import pytest
from checks import exhaustive_case, slow, sweep
from digits import assert_right, each, exact
from jax import lax

from mixpert import ConstantWarning, wide, widen

la = jnp.linalg


def drawn(*shape, kind=float):
    parts = np.random.default_rng(sum(shape)).standard_normal((2, *shape))
    return parts[0] + 1j * parts[1] if kind is complex else parts[0]


def in_mpmath(function, *matrices):
    found = function(*(mpmath.matrix(exact(x).tolist()) for x in matrices))
    return np.array(found.tolist(), object) if isinstance(found, mpmath.matrix) else found


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def definite(a):
    return a @ adjoint(a) + jnp.eye(a.shape[-2])


def rebuilt_eigh(a, **options):
    w, v = la.eigh(a, **options)
    return w, (v * w[..., None, :] ** 2) @ adjoint(v)


def rebuilt_svd(a):
    (u, s, vh), size = la.svd(a), min(a.shape)
    return s, u[:, :size] @ vh[:size], adjoint(u) @ u, vh @ adjoint(vh)


def rebuilt_eig(a):
    w, left, right = lax.linalg.eig(a)
    return (right * w**2) @ la.inv(right), adjoint(left) @ a - w[:, None] * adjoint(left), la.norm(left, axis=0)


def every_triangular_solve(a):
    options = [(True, False, False, False, False), (False, True, True, True, False), (True, True, True, False, True)]
    names = "left_side", "lower", "transpose_a", "conjugate_a", "unit_diagonal"
    return [lax.linalg.triangular_solve(a, a * a, **dict(zip(names, own, strict=True))) for own in options]


# Each gives only what does not depend on the order or the phases of vectors.
FUNCTIONS = {
    "solve": ((2, 3, 3), lambda a: (la.solve(a, a * a), la.inv(a), la.tensorsolve(a[0], a[1, 0]))),
    "det": ((4, 4), lambda a: (la.det(a), *la.slogdet(a), la.matrix_power(a, -2))),
    "cholesky": ((2, 3, 3), lambda a: (la.cholesky(definite(a)), la.cholesky(definite(a), upper=True))),
    "qr": ((4, 3), lambda a: (*la.qr(a), *la.qr(a.T))),
    "qr, whole": ((4, 3), lambda a: (*la.qr(a, "complete"), *la.qr(a.T, "raw"))),
    "eigh": ((2, 3, 3), lambda a: rebuilt_eigh(a, UPLO="U", symmetrize_input=False)),
    "svd": ((4, 2), rebuilt_svd),
    "norms": ((3, 3), lambda a: (la.norm(a, 2), la.norm(a, "nuc"), la.cond(a), la.matrix_rank(a))),
    "pinv": ((2, 4), lambda a: (la.pinv(a), la.lstsq(a, a[:, 0])[0])),
    "eigvals": ((3, 3), lambda a: jnp.exp(la.eigvals(a)).sum()),
    "eig": ((3, 3), rebuilt_eig),
    "triangular": ((3, 3), every_triangular_solve),
    "scipy": (
        (3, 3),
        lambda a: (
            *jsl.lu(a[:2]),
            jsl.lu_solve(jsl.lu_factor(a), a[0], trans=2),
            jsl.cho_solve(jsl.cho_factor(definite(a)), a[0]),
            jsl.solve(definite(a), a[0], assume_a="pos"),
        ),
    ),
    "sylvester": ((3, 3), lambda a: jsl.solve_sylvester(a, a * a, a.T)),
    "expm": ((2, 3, 3), jsl.expm),
}
JAX_HAS_NO_DERIVATIVE = "qr, whole", "svd", "eig", "sylvester"


def assert_as_jax_but_with_every_word(function, a):
    floats, found, finer = (
        jax.tree.leaves(f(a), is_wide) for f in (jax.jit(function), widen(function), widen(function, 3))
    )
    for rough, ours, true in zip(floats, found, finer, strict=True):
        assert rough.shape == ours.shape
        size = max(float(abs(rough).max()), 1)
        assert np.max(abs(exact(ours) - exact(rough))) <= 1e-12 * size
        assert np.max(abs(exact(ours) - exact(true))) <= 1e-28 * size


def is_wide(x):
    return hasattr(x, "words")


def cases(names, kept):
    for name in names:
        for kind in (float, complex):
            marks = [slow, *[pytest.mark.exhaustive] * (name not in kept or kind is float)]
            yield pytest.param(name, kind, marks=marks, id=f"{name}-{kind.__name__}")


@pytest.mark.parametrize(("name", "kind"), list(cases(FUNCTIONS, ["qr", "triangular", "eigh"])))
def test_each_function_is_jaxs_own(name, kind):
    shape, function = FUNCTIONS[name]
    assert_as_jax_but_with_every_word(function, drawn(*shape, kind=kind))


@pytest.mark.parametrize(
    ("name", "kind"), list(cases([x for x in FUNCTIONS if x not in JAX_HAS_NO_DERIVATIVE], ["qr", "eigh"]))
)
def test_each_gradient_is_jaxs_own(name, kind):
    shape, function = FUNCTIONS[name]
    function = (lambda a: la.qr(a)) if name == "qr" else function

    def total(a):
        return sum(jnp.sin((x + 1j * x).real).sum() for x in jax.tree.leaves(function(a)))

    assert_as_jax_but_with_every_word(jax.grad(total), drawn(*shape, kind=kind))


def test_singular_and_indefinite_matrices_give_what_jax_gives():
    sign, logarithm, factor = widen(lambda a: (*la.slogdet(a), la.cholesky(a)))(np.zeros((3, 3)))
    assert (sign == 0) & (logarithm == -np.inf)
    assert wide.isnan(factor[np.tril_indices(3)]).all()


@slow
@sweep("words", [2, 4])
def test_factorizations_of_several_panels(words):
    a = wide.asarray(drawn(70, 70), words=words) / 3

    @functools.partial(widen, words=words)
    def factors(a):
        return (
            *jsl.lu(a[:, :67]),
            *la.qr(a[:45]),
            la.cholesky(definite(a)),
            jsl.solve_triangular(a + 9 * jnp.eye(70), a[:, :2]),
        )

    p, lower, upper, q, r, root, x = map(exact, factors(a))
    a, probe = exact(a), exact(drawn(70))
    for left, right in [
        (p @ (np.tril(lower) @ (np.triu(upper) @ probe[:67])), a[:, :67] @ probe[:67]),
        (q @ (np.triu(r) @ probe), a[:45] @ probe),
        (q.T @ (q @ probe[:45]), probe[:45]),
        (np.tril(root) @ (root.T @ probe), a @ (a.T @ probe) + probe),
        (np.triu(a + 9 * np.eye(70)) @ x, a[:, :2]),
    ]:
        assert abs(left - right).max() <= mpmath.ldexp(64, -53 * words) * abs(right).max()


@slow
@sweep("words", [2, 4])
def test_the_roots_of_wilkinsons_polynomial(words):
    """Their condition number is up to 1e14."""
    coefficients = functools.reduce(np.convolve, (np.array([1, -k], object) for k in range(1, 21)))
    found = widen(functools.partial(jnp.roots, strip_zeros=False), words)(wide.asarray(coefficients))
    assert abs(exact(found) - np.arange(1, 21)).max() <= mpmath.ldexp(1e16, -53 * words)


@slow
def test_zero_coefficients_at_either_end():
    roots = jax.jit(widen(functools.partial(jnp.roots, strip_zeros=False)))
    for coefficients, true in [([0, 1, -3, 2], [1, 2]), ([0, 0, 1, -2], [2]), ([1, -1, 0, 0], [0, 0, 1])]:
        found = roots(np.array(coefficients, float))
        assert_right(wide.sort(found[: len(true)].real), true)
        assert wide.isnan(found[len(true) :]).all()


@slow
def test_an_answer_may_underflow():
    a = np.array([[0, 1.0], [1, 0]])
    for shift in (-690, -800):
        found = widen(jsl.expm)(a + shift * np.eye(2))
        assert abs(exact(found)[0, 0] - mpmath.exp(shift) * mpmath.cosh(1)) <= 2.0**-1070
    assert abs(exact(wide.linalg.svdvals(np.triu(np.full((2, 2), 2.0**-1000))))[0] * 2**1000 - mpmath.phi) < 1e-20


def test_only_expms_own_constants_are_changed():
    with pytest.warns(ConstantWarning):
        assert widen(lambda x: x / 5.371920351148152)(5.371920351148152) == 1


@slow
def test_an_answer_that_did_not_converge_is_nan():
    stack = np.array([[[1.0, 1], [0, 1]], [[1, np.nan], [0, 1]], [[1, 1], [0, 2]]])
    found = widen(la.eigvals)(stack)
    assert wide.isnan(found[:2]).all()
    assert_right(found[2], [1, 2])


@slow
@pytest.mark.parametrize("words", [exhaustive_case(2), 4])
def test_the_gradient_of_a_gaussian_process_at_a_condition_number_of_1e22(words):
    n = 40

    def likelihood(length):
        t = jnp.arange(n) / n
        factor = jsl.cho_factor(jnp.exp(-(((t[:, None] - t) / length) ** 2)) + 2e-21 * jnp.eye(n), lower=True)
        y = jnp.sin(9 * t)
        return y @ jsl.cho_solve(factor, y) / 2 + jnp.log(factor[0].diagonal()).sum()

    t, length = exact(np.arange(n)) / n, mpmath.mpf(0.5)
    squares, y = ((t[:, None] - t) / length) ** 2, each(mpmath.sin, 9 * t)
    kernel = each(mpmath.exp, -squares)
    assert 1e22 < np.linalg.norm(kernel.astype(float), 2) / 2e-21 < 2e22
    inverse = np.array((mpmath.matrix((kernel + mpmath.mpf("2e-21") * np.eye(n)).tolist()) ** -1).tolist())
    slope, weights = kernel * 2 * squares / length, inverse @ y
    assert_right(
        widen(jax.grad(likelihood), words)(0.5), ((inverse * slope).sum() - weights @ slope @ weights) / 2, 1e23
    )


@slow
@pytest.mark.parametrize(("words", "dtype"), [(2, float), exhaustive_case(4, float), exhaustive_case(3, np.float32)])
def test_the_derivative_of_expm_has_every_word_at_any_norm(words, dtype):
    a = drawn(3, 3).astype(dtype)
    slope = jax.jit(widen(jax.grad(lambda t: jsl.expm(t * a)[0, 1]), words))
    for t in map(dtype, (2.0**-10, 0.125, 0.5, 7)):
        assert_right(slope(t), (exact(a) @ in_mpmath(lambda a, t=t: mpmath.expm(a * float(t)), a))[0, 1], 2**16)
    assert wide.isnan(slope(dtype(1e5)))


@slow
def test_expm_far_from_normal_and_along_any_axis():
    q = np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]) / 2
    a = q @ (np.diag([1.0, 0, -1, 2]) + 1e7 * np.triu(np.ones((4, 4)), 1)) @ q
    assert_right(widen(jsl.expm)(a), in_mpmath(mpmath.expm, a), 1e10)
    cube = drawn(3, 3, 3)
    assert_right(widen(jax.vmap(jsl.expm, 2))(cube)[1], in_mpmath(mpmath.expm, cube[..., 1]), 256)


@slow
def test_the_array_apis_extension():
    names = """cholesky cross det diagonal eig eigh eigvals eigvalsh inv matmul matrix_norm matrix_power matrix_rank
    matrix_transpose outer pinv qr slogdet solve svd svdvals tensordot trace vecdot vector_norm"""
    assert names.split() == wide.linalg.__all__
    hilbert = 1 / wide.asarray(np.arange(14)[:, None] + np.arange(14) + 1.0)
    assert wide.linalg.matrix_rank(hilbert) == 14 > np.linalg.matrix_rank(hilbert.high)
    assert wide.linalg.matrix_rank(hilbert, rtol=1e-10) == np.linalg.matrix_rank(hilbert.high, rtol=1e-10)
    assert_right(wide.linalg.pinv(hilbert), in_mpmath(lambda a: a**-1, hilbert), 1e20)
    assert_right(wide.linalg.slogdet(hilbert).logabsdet, mpmath.log(in_mpmath(mpmath.det, hilbert)), 1e18)


@slow
def test_float32_words_with_x64_off():
    with jax.enable_x64(False):
        a = wide.asarray([[2, "1/3"], ["1/3", 2]], dtype="float32")
        found = wide.linalg.eigvalsh(a), wide.linalg.solve(a, a[0]), wide.fft.rfft(wide.concat([a[0], a[0, :1]]))
    expected = [5 / 3, 7 / 3], [1, 0], [13 / 3, 5 / 6 + 5j / 6 * math.sqrt(3)]
    for ours, true in zip(found, expected, strict=True):
        assert abs(exact(ours) - true).max() < 1e-12
