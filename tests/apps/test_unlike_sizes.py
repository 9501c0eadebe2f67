"""Blocks, rows and columns of unlike size. Each entry of an answer is judged in rational arithmetic."""

import collections
import functools

import jax
import numpy as np
import pytest
import scipy.linalg
from checks import exhaustive_case, slow, sweep, x64_for
from reference import random

from mixpert.apps.linalg import Status, cho_solve, lstsq, solve

flint = pytest.importorskip("flint")

F32, F64 = np.float32, np.float64
SQUARE, TALL, WIDE = (6, 6), (8, 5), (5, 8)


def rational(x):
    return np.array([[flint.fmpq(*y.as_integer_ratio()) for y in row] for row in np.asarray(x, float).tolist()])


def as_system(solver, a, b):
    """`K z = f`, with the entries of a and b as they are, and the rows of z that are the answer."""
    (m, n), zeros = a.shape, np.zeros((a.shape[1], b.shape[1]))
    if solver is solve:
        return a, b, slice(None)
    if solver is cho_solve:
        return np.block([[a, 0 * a], [-np.eye(n), a.T]]), np.vstack([b, zeros]), slice(n, None)
    if m < n:
        return np.block([[np.eye(n), a.T], [a, np.zeros((m, m))]]), np.vstack([zeros, b]), slice(n)
    return np.block([[np.eye(m), a], [a.T, np.zeros((n, n))]]), np.vstack([b, zeros]), slice(m, None)


def exact_answer(solver, a, b):
    """With how far each entry moves, to first order, per relative change of the data's entries."""
    k, f, answer = as_system(solver, a, b)
    k, f = rational(k), rational(f)
    inverse = np.array(flint.fmpq_mat(k.tolist()).inv().tolist())
    z = inverse @ f
    return z[answer], abs(inverse[answer]) @ (abs(k) @ abs(z) + abs(f))


def drawn(solver, shape, dtype, seed):
    """Up to three blocks, which may be coupled. Each has its own units, and so may each line and entry."""
    rng, top, (m, n) = np.random.default_rng(seed), np.finfo(dtype).maxexp, shape
    lines = np.r_[np.arange(min(shape)), rng.integers(0, min(shape), abs(m - n))]
    blocks = rng.integers(0, rng.integers(2, 4), min(shape))
    rows, columns = blocks[lines[:m]][:, None], blocks[lines[:n]][None]

    def powers(own):
        by_block, by_line = rng.choice([0, 0, 12, 40, top // 2]), rng.choice([0, 0, 0, 0, 6, 20, top // 3])
        return rng.integers(-by_block, by_block + 1, 3)[own] + rng.integers(-by_line, by_line + 1, own.shape)

    weak = 2.0 ** -rng.integers(0, top, shape)
    coupling = [0, 0, rows < columns, weak, weak * (rows < columns), rng.random(shape) < 0.2][rng.integers(6)]
    a = rng.standard_normal(shape) * np.where(rows == columns, 1, coupling)
    if rng.random() < 0.25:  # two columns of a block are nearly alike
        twin = np.flatnonzero(columns == columns[0, 0])[-1]
        a[:, twin] = a[:, 0] + a[:, twin] * 2.0 ** -rng.integers(np.finfo(dtype).nmant)
    row_units, column_units = powers(rows), powers(columns)
    if solver is cho_solve:
        a, column_units = np.tril(a, -1) + np.diag(rng.uniform(1, 2, n)), column_units // 16
        row_units = row_units // 2
    elif solver is lstsq and rng.random() < 0.7:  # weights within a block soon pass what lstsq takes
        row_units, column_units = (row_units // 16, column_units) if m > n else (row_units, column_units // 16)
        row_units = row_units + rng.integers(-top // 2, top // 2, 3)[rows] * (np.ndim(coupling) == 0)

    def side():
        a_long = a.astype(np.longdouble)
        x = np.ldexp(np.longdouble(rng.standard_normal((n, 1)) * (rng.random((n, 1)) < 0.9)), powers(columns.T))
        image = a_long @ (a_long.T @ x) if solver is cho_solve else a_long @ x
        free = np.ldexp(np.longdouble(rng.standard_normal((m, 1)) * (rng.random((m, 1)) < 0.8)), powers(rows))
        return [image, image * rng.uniform(0.5, 1.5, (m, 1)), free][rng.integers(3)]

    a, b = np.ldexp(np.longdouble(a), row_units + column_units), np.ldexp(np.hstack([side(), side()]), row_units)
    a, b = (np.clip(x, -np.finfo(dtype).max, np.finfo(dtype).max).astype(dtype) for x in (a, b))
    if solver is cho_solve:
        return a, b
    order = rng.permutation(m)
    return a[order][:, rng.permutation(n)], b[order]


@functools.cache
def compiled(solver, tol):
    return jax.jit(solver if tol is None else functools.partial(solver, tol=tol))


def verdict(solver, shape, dtype, tol, seed):
    a, b = drawn(solver, shape, dtype, seed)
    with x64_for(dtype):
        result = jax.device_get(compiled(solver, tol)(a, b))
    if result.status != Status.CONVERGED:
        return Status(result.status).name
    info, (exact, sensitivity) = np.finfo(dtype), exact_answer(solver, a, b)
    u = float(info.eps) / 2
    # Substitution is as good as data that are off by some roundoffs. Refinement is far better.
    share = tol or (8 * u if solver is cho_solve else u / 64)
    rounding, share, underflow = rational([[4 * u, share, info.smallest_normal]])[0]
    is_right = abs(rational(result.value) - exact) <= rounding * abs(exact) + share * sensitivity + underflow
    return "right" if is_right.all() else "wrong"


def search(solver, shape, dtype, tol, seeds):
    """The seeds, by their verdicts."""
    found = collections.defaultdict(list)
    for seed in seeds:
        found[verdict(solver, shape, dtype, tol, seed)].append(seed)
    return found


KINDS = [
    (lstsq, TALL, F32, None),
    (cho_solve, SQUARE, F32, None),
    (solve, SQUARE, F32, None),
    (lstsq, WIDE, F32, None),
    (solve, SQUARE, F64, None),
    (lstsq, TALL, F64, None),
    (lstsq, WIDE, F64, None),
    (cho_solve, SQUARE, F64, None),
    (solve, SQUARE, F32, 1e-3),
    (lstsq, TALL, F32, 1e-3),
]


@pytest.mark.parametrize(
    ("solver", "shape", "dtype", "tol"),
    [pytest.param(*KINDS[0], marks=slow), *(exhaustive_case(*x) for x in KINDS[1:])],
)
def test_a_converged_answer_is_right_in_every_entry_that_the_data_determine(solver, shape, dtype, tol):
    found = search(solver, shape, dtype, tol, range(150))
    assert not found["wrong"]
    assert not found["STALLED"]
    assert len(found["right"]) > 90


def two_blocks(seed, shapes, power):
    """The second block is times `2**power`, and the rows are shuffled. With each block's own answer."""
    blocks = [(random(seed + i, shape), random(seed + 2 + i, (shape[0], 2))) for i, shape in enumerate(shapes)]
    expected = np.vstack([np.linalg.pinv(F64(a)) @ b for a, b in blocks])
    (a, b), (small_a, small_b) = blocks[0], (np.ldexp(x, power) for x in blocks[1])
    order = np.random.default_rng(seed).permutation(len(a) + len(small_a))
    return scipy.linalg.block_diag(a, small_a)[order], np.vstack([b, small_b])[order], expected


@pytest.mark.parametrize(
    ("solver", "shapes"),
    [
        pytest.param(lstsq, [(4, 2), (4, 3)], marks=slow),
        exhaustive_case(lstsq, [(2, 4), (3, 4)]),
        exhaustive_case(lstsq, [(60, 30), (40, 20)]),
        exhaustive_case(solve, [(30, 30), (20, 20)]),
    ],
)
def test_each_of_two_blocks_gets_its_own_answer(solver, shapes):
    for power in range(-113, 0, 4):
        a, b, expected = two_blocks(-power, shapes, power)
        result = compiled(solver, None)(a, b)
        assert result.converged
        np.testing.assert_allclose(result.value, expected, rtol=2.0**-22)
        assert abs(result.value - expected).max() / abs(expected).max() <= result.forward_error <= 1e-4


@slow
@sweep(
    ("solver", "a", "b", "expected"),
    [
        (lstsq, [[1e-30, 0], [0, 1e30]], [1e-20, 1e30], [1e10, 1]),
        (solve, [[1e-30, 0], [0, 1e30]], [1, 1], [1e30, 1e-30]),
        (solve, [[1e30, 1e-30], [0, 1]], [3, 1e30], [2e-30, 1e30]),
        (cho_solve, [[1e15, 0], [0, 1e-15]], [1e-5, 1e5], [1e-35, 1e35]),
    ],
)
def test_entries_further_apart_than_the_types_range(solver, a, b, expected):
    for function in (solver, compiled(solver, None)):
        np.testing.assert_allclose(function(F32(a), F32(b)).value, expected, rtol=3e-7)


@slow
@sweep("power", [-12, -40])
def test_cho_solve_on_int8_keeps_a_small_block(power):
    lower = np.tril(random(0, (70, 70)) / 8, -1) + np.eye(70, dtype=F32)
    is_small = np.arange(70)[:, None] % 2
    lower, b = lower * (is_small == is_small.T), np.ldexp(random(1, (70, 40)), power * is_small)
    result, expected = cho_solve(lower, b), scipy.linalg.cho_solve((F64(lower), True), F64(b))
    assert result.configs
    np.testing.assert_allclose(*(np.ldexp(x, -power * is_small) for x in (result.value, expected)), atol=2e-5)


@slow
def test_complex_blocks():
    a, b, expected = two_blocks(0, [(4, 2), (4, 3)], -100)
    phases = np.complex64([1, 1j, -1j, 1 + 1j, -1])
    np.testing.assert_allclose(lstsq(a * phases, b * 1j).value, expected * 1j / phases[:, None], rtol=2.0**-22)


@slow
def test_a_derivative_of_one_block_takes_nothing_from_the_other():
    a, b, expected = two_blocks(0, [(4, 2), (4, 3)], -100)
    _, change = jax.jvp(lambda b: lstsq(a, b).value, (b,), (b,))
    np.testing.assert_allclose(change, expected, rtol=1e-5)
