"""Products of three and four words and of complex ones, against `Fraction`s."""

from fractions import Fraction

import jax
import numpy as np
import pytest
from checks import exhaustive_case, needs_engine, slow, x64_for
from reference import random

import mixpert
from mixpert import MultiWord, Residues, wide
from mixpert._engines.backends.catalog import KERNEL_NAMES, obstacle
from mixpert._words.array import WordArray, product

pytestmark = pytest.mark.usefixtures("x64")


def words(seed, shape, count, dtype=np.float64, spread=0):
    scales, step = np.exp2(np.random.default_rng(seed).integers(-spread, spread + 1, shape)), np.finfo(dtype).eps / 16
    own = [(random(seed + 10 * index, shape, dtype) * scales * step**index).astype(dtype) for index in range(count)]
    return MultiWord(*own) if count > 1 else own[0]


def parts(x):
    x = x if isinstance(x, MultiWord) else wide.asarray(x, dtype=x.dtype)
    return x.real.to_fractions(), x.imag.to_fractions()


def error(c, a, b, multiply=np.matmul):
    """Over `|a| |b|`, in the unit roundoff to the power of the count of words."""
    (p, q), (r, s), (real, imaginary) = parts(a), parts(b), parts(c)
    errors = real - multiply(p, r) + multiply(q, s), imaginary - multiply(p, s) - multiply(q, r)
    sizes = (np.hypot(*(np.asarray(x, float) for x in own)) for own in (errors, (p, q), (r, s)))
    return np.max(next(sizes) / multiply(*sizes)) / float(np.finfo(c.dtype).eps / 2) ** len(c.words)


def kind(left, right, dtype, other=None):
    return pytest.param(left, right, dtype, other or dtype, id=f"{left} by {right} {np.dtype(dtype)}")


KINDS = [
    kind(4, 4, float),
    kind(3, 1, float),
    kind(2, 2, complex),
    kind(2, 4, float, complex),
    kind(2, 2, np.complex64),
]


def cases(backend, quick=0, always=0):
    for index, case in enumerate(KINDS):
        marks = [] if index < quick else [slow] if index < always else [pytest.mark.exhaustive]
        marks += [pytest.mark.kernels] * (backend in KERNEL_NAMES)
        yield pytest.param(backend, *case.values, marks=marks, id=f"{backend}, {case.id}")


@pytest.mark.parametrize(
    ("backend", "left", "right", "left_type", "right_type"),
    [
        *cases("cpu", 1, 4),
        *cases("xla", always=1),
        *(case for name in KERNEL_NAMES for case in list(cases(name))[:3:2]),
    ],
)
def test_the_promise_on_every_back_end_with_the_same_bits(backend, left, right, left_type, right_type):
    if backend in KERNEL_NAMES and (reason := obstacle(backend, None)):
        pytest.skip(reason)
    for spread, way in ((0, "usual"), (30, "exact")):
        with x64_for(left_type):
            a, b = words(0, (12, 40), left, left_type, spread), words(1, (40, 9), right, right_type, spread)
            found, expected = (mixpert.matmul(a, b, scheme="residues", backend=x) for x in (backend, "cpu"))
            explanation = mixpert.explain(a, b, scheme="residues", backend=backend)
            assert (explanation.way, explanation.backend, bool(explanation.kernel)) == (way, backend, backend == "cpu")
            unit = float(np.finfo(left_type).eps / 2) ** max(left, right)
            assert error(found, a, b) <= explanation.error_bound / unit <= 16
            np.testing.assert_array_equal(found.words, expected.words)


@slow
def test_a_tolerance_sets_the_cost():
    a, b = words(0, (12, 40), 4), words(1, (40, 12), 4)
    products = []
    for tol in (1e-20, 1e-30, 2.0**-210):
        assert error(mixpert.matmul(a, b, tol=tol, scheme="residues"), a, b) * 2.0**-212 <= tol
        products.append(mixpert.explain(a, b, tol=tol, scheme="residues").products)
    assert products[0] < products[1] < products[2]


@slow
@pytest.mark.parametrize("options", [{"bound": "normwise"}, exhaustive_case({"config": Residues(30)})])
def test_a_normwise_bound_holds_at_any_range(options):
    a, b = words(0, (5, 40), 3, spread=100), words(1, (40, 3), 3, spread=100)
    norms = np.outer(np.linalg.norm(a.words[0], axis=1), np.linalg.norm(b.words[0], axis=0))
    errors = abs(mixpert.matmul(a, b, **options).to_fractions() - a.to_fractions() @ b.to_fractions())
    bound = mixpert.explain(a, b, **options).error_bound
    assert (errors <= bound * norms).all()
    assert bound <= (16 * 2.0**-159 if "bound" in options else 1e-30)


@slow
@pytest.mark.parametrize("backend", ["cpu", exhaustive_case("xla")])
def test_with_no_tolerance_each_word_is_the_nearest(backend):
    a, b = words(0, (3, 7), 3, spread=200), words(1, (7, 2), 3, spread=200)
    a = MultiWord(*a.words[::-1])
    expected = wide.asarray(a.to_fractions() @ b.to_fractions(), words=3)
    np.testing.assert_array_equal(mixpert.matmul(a, b, tol=0, backend=backend).words, expected.words)


@slow
@pytest.mark.parametrize("form", ["ij,kj->ki", "ij,kl->k", exhaustive_case("ii,ij->j"), exhaustive_case("ij,ij->ij")])
def test_einsum_keeps_the_tightest_promise_over_all_terms(form):
    a, b = words(0, (4, 4), 3), words(1, (4, 4), 3)
    found = jax.jit(lambda a, b: mixpert.einsum(form, a, b, tol=4 * 2.0**-159))(a, b)
    assert error(found, a, b, lambda x, y: np.einsum(form, x, y)) <= 4


def test_every_entry_point_takes_them():
    a, b = words(0, (2, 5), 3), words(1, (5, 2), 1)
    expected = a @ b
    assert error(expected, a, b) <= 16
    for found in (mixpert.dot_general(a, b, (((1,), (0,)), ((), ()))), mixpert.einsum("ij,jk", a, b)):
        np.testing.assert_array_equal(found.words, expected.words)
    np.testing.assert_array_equal(mixpert.einsum("ij->ji", a).words, a.T.words)
    [site] = mixpert.explain(lambda a: a @ b, a)
    assert (site.dtype, site.calls) == ("3 words of float64", 1)


@slow
def test_batches_and_derivatives():
    a, b = words(0, (3, 2, 5), 3, complex), words(1, 5, 2)
    assert error(jax.vmap(lambda x: b @ x.T)(a), a, b) <= 16
    mapped_low = jax.vmap(lambda low: mixpert.DoubleWord(b.high, low) @ b)(np.stack([b.low, 0 * b.low]))
    assert error(mapped_low[0], b, b) <= 16
    assert mapped_low[0] != mapped_low[1]
    gradient = mixpert.widen(jax.grad(lambda b: (a @ b).real.sum()), 3)(b)
    assert abs(gradient - a.real.sum((0, 1))).max() <= 2**-150 * abs(a).max()


@slow
def test_inf_and_nan_stay_in_their_entries():
    a = wide.asarray([[np.inf, 1], ["1/3", 1]], words=3)
    found = a @ np.array([[1.0, 0], [1, 1]])
    assert str(found[0]) == "[inf, nan]"
    assert abs(found[1, 0].to_fractions() - Fraction(4, 3)) < 2**-158


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda x: mixpert.matmul(x, x, tol=1e-48), ValueError, "3 words of float64.*tol >= 5.47"),
        (lambda x: x @ x[:1], ValueError, "do not match"),
        (lambda x: mixpert.einsum("ij,kl->", x, x, tol=0), ValueError, "broadcast the other"),
        (lambda x: mixpert.einsum("ij,jk", x, x, preferred_element_type="float32"), TypeError, "astype"),
    ],
)
def test_bad_input(call, kind, message):
    with pytest.raises(kind, match=message):
        call(wide.ones((2, 2), words=3))


@needs_engine
@pytest.mark.parametrize("shape", [(3, 2, 1), (40, 50, 33)])
def test_the_solvers_product_is_the_nearest_even_where_words_overlap(shape):
    """Every first word is the largest under 2, so the second takes each sum past the power of two above its line."""
    sizes = shape[:2], shape[1:]
    a, b = (WordArray((np.full(x, 2 - 2.0**-52), abs(random(0, x, np.float64)) * 2.0**-48)) for x in sizes)
    compiled = jax.jit(product).lower(a, b).compile()
    assert "mixpert_multiply" in compiled.as_text()
    assert "conditional" not in compiled.as_text()
    true, fractions = np.matmul(*(MultiWord(*x.words).to_fractions() for x in (a, b))), np.vectorize(Fraction)
    high, low = compiled(a, b).words
    np.testing.assert_array_equal(high, true.astype(float))
    np.testing.assert_array_equal(low, (true - fractions(high)).astype(float))
