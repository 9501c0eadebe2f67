"""Subnormal operands count, though a CPU's float arithmetic takes them for zero. test_hard_cases.py has INT8's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import check_promise, exhaustive_case, run, slow, sweep, x64_for
from reference import assert_same_bits, entrywise_error, random

import mixpert
from mixpert import Limbs, Residues

BOTH = [np.float32, pytest.param(np.float64, marks=slow)]
TYPES = [*BOTH, pytest.param(jnp.bfloat16, marks=slow), exhaustive_case(np.complex64), exhaustive_case(np.complex128)]


def sunk(shape, dtype, depth=5):
    """A subnormal left operand, and a right one so large that the product is far from underflow."""
    (rows, inner, columns), info, wide = shape, jnp.finfo(dtype), np.result_type(dtype, np.float64)
    a = random(0, (rows, inner), wide) * 2.0 ** (info.minexp - depth)
    return a.astype(dtype), (random(1, (inner, columns), wide) * 2.0 ** (info.maxexp - 8)).astype(dtype)


@pytest.mark.parametrize("jit", [False, True])
def test_one_term(jit):
    a, b = np.float32([[1e-40]]), np.float32([[1e30]])
    assert run(a, b, tol=1e-6, jit=jit)[0] == np.float32(float(a[0, 0]) * float(b[0, 0]))


@slow
@pytest.mark.parametrize("dtype", TYPES)
@sweep("shape", [(700, 25, 1), (64, 5, 70), (2, 5000, 2)], always=[(700, 25, 1), (64, 5, 70)])
def test_one_value_among_many_on_the_direct_way(shape, dtype):
    """The other rows have the bits that the quick version gives them, which runs only if no value is tiny."""
    tiny, b = sunk(shape, dtype)
    a = (random(2, tiny.shape, np.result_type(dtype, np.float64)) * 2.0**-20).astype(dtype)
    ordinary = check_promise(a, b)[0]
    a[-1], a[-1, -1] = 0, tiny[0, 0]
    for jit in (False, True):
        result, explanation = check_promise(a, b, jit=jit)
        assert explanation.way == "direct"
        assert_same_bits(result[:-1], ordinary[:-1])
    check_promise(b.T, a.T, jit=False)


@pytest.mark.parametrize(
    ("dtype", "tol", "name"),
    [
        (np.float32, 1e-4, "native"),
        (np.float32, 2e-7, "float64"),
        pytest.param(jnp.bfloat16, 1e-2, "native", marks=slow),
        pytest.param(np.float64, 1e-12, "native", marks=slow),
        pytest.param(np.float64, 2e-15, "trees", marks=slow),
        pytest.param(np.float64, 3e-16, "compensated", marks=slow),
        exhaustive_case(np.complex128, 2e-15, "trees"),
    ],
)
def test_every_fallback(dtype, tol, name):
    (a, b), options = sunk((9, 40, 7), dtype), {"tol": tol, "config": Limbs(1), "bound": "normwise"}
    result, explanation = run(a, b, **options)
    assert explanation.fallback == name
    assert entrywise_error(result, a, b) <= explanation.error_bound <= tol
    a[0, 0], b[0, 0] = -jnp.finfo(dtype).smallest_subnormal, np.inf
    assert run(a, b, **options)[0][0, 0].real == -np.inf


@slow
@pytest.mark.parametrize("dtype", BOTH)
@pytest.mark.parametrize(
    ("shape", "config"),
    [((20, 40, 30), Residues(7)), ((20, 40, 30), Limbs(1)), pytest.param((1, 40, 30), None, marks=slow)],
    ids=str,
)
def test_a_line_has_the_same_integers_at_any_depth(shape, config, dtype):
    a, b = np.round(16 * random(0, shape[:2], dtype)), sunk(shape, dtype)[1] / 2**8
    info, options = np.finfo(dtype), {"config": config} if config else {"bound": "normwise"}
    expected = run(a, b, **options)[0]
    for backend in (None, "xla"):
        for exponent in (info.minexp - 5, info.minexp - 14, info.minexp - info.nmant):
            found = run(np.ldexp(a, exponent), b, backend=backend, **options)[0]
            assert_same_bits(found, np.ldexp(expected, exponent))


@slow
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16, np.complex64])
@pytest.mark.parametrize("options", [{}, {"config": Residues(16)}], ids=str)
@jax.enable_x64(True)
def test_beside_a_wider_type(dtype, options):
    a, b = sunk((3, 7, 4), dtype)
    b = b.real.astype(np.float64)
    for multiply in (mixpert.matmul, functools.partial(mixpert.einsum, "ij,jk")):
        assert entrywise_error(jax.jit(functools.partial(multiply, **options))(a, b), a, b) < 1e-14


@slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64, jnp.bfloat16])
def test_a_prepared_operand(dtype):
    a, b = sunk((48, 48, 48), dtype, depth=2)
    with x64_for(dtype):
        prepared = mixpert.prepare(a, "left")
    assert check_promise(prepared, b, int8_share=1)[1].way == "usual"


@slow
@jax.enable_x64(True)
def test_double_words():
    a, b = sunk((20, 20, 20), np.float64)
    result = mixpert.matmul(mixpert.DoubleWord(a), b)
    assert entrywise_error(result.high, a, b) <= 2.0**-53


@slow
def test_sums_of_an_einsum_and_derivatives():
    a, b = sunk((6, 7, 4), np.float32)
    summed = mixpert.einsum("ij,jk->k", a, b, tol=1e-6)
    assert entrywise_error(summed[None], a.reshape(1, -1), np.tile(b, (6, 1))) <= 1e-6
    assert (
        entrywise_error(jax.vjp(lambda x: mixpert.matmul(a.T, x), np.ones((6, 4), np.float32))[1](b)[0], a, b) <= 1e-6
    )
