import ast
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from reference import entrywise_error, normwise_error, random, rounded_product

from mixpert.accuracy import Reference, reference

F32 = np.finfo(np.float32)


def compare(a, b, c, dtype=np.float32):
    return Reference(np.array(a, dtype), np.array(b, dtype)).compare(np.array(c, dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, ml_dtypes.bfloat16])
def test_only_the_nearest_float_is_not_misrounded(dtype):
    a, b = random(0, (3, 9), dtype), random(1, (9, 2), dtype)
    a[0] *= ml_dtypes.finfo(dtype).smallest_normal / 16
    c, exact = rounded_product(a, b), Reference(a, b)
    assert not exact.misrounded(c).any()
    c.view(np.uint8)[:, 0] ^= 1
    assert exact.misrounded(c).reshape(3, 2).tolist() == [[True, False]] * 3


def test_it_imports_nothing_from_the_product():
    imports = [x for x in ast.walk(ast.parse(Path(reference.__file__).read_text())) if isinstance(x, ast.ImportFrom)]
    assert not [x.module for x in imports if x.level or x.module.startswith("mixpert")]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128, ml_dtypes.bfloat16])
def test_it_agrees_with_fractions(dtype):
    a = (random(0, (2, 3, 9), dtype) * np.exp2(8.0 * np.arange(9))).astype(dtype)
    b = random(1, (9, 4), dtype)
    c = (a @ b).astype(dtype)
    errors = Reference(a, b).compare(c).errors()
    assert errors.entrywise == pytest.approx(entrywise_error(c, a, b), rel=1e-6)
    assert errors.normwise == pytest.approx(normwise_error(c, a, b), rel=1e-6)
    assert errors.entrywise > 0


def test_the_metrics_of_a_known_error():
    errors = compare([[3, 4, 0], [0, 0, 1]], [[4], [-3], [12]], [[0.5], [12]]).errors()
    assert errors.entrywise == pytest.approx(0.5 / 24)
    assert errors.normwise == pytest.approx(0.5 / (5 * 13))
    assert errors.frobenius == pytest.approx(0.5 / 12)
    assert errors.blas_ratio == pytest.approx(0.5 / 24 * 2**23)


def test_it_is_exact_where_float64_is_not():
    a, b = [[2.0**1000, 1, -(2.0**1000)]], [[2.0**20], [2.0**-900], [2.0**20]]
    assert compare(a, b, [[2.0**-900]], np.float64).errors().frobenius == 0
    assert compare(a, b, [[0]], np.float64).errors().frobenius == pytest.approx(1)


@pytest.mark.parametrize(
    ("a", "b", "allowed", "wrong"),
    [
        ([1, 0], [0, 1], [0], [1e-30]),
        ([1], [1], [1, 1 + 2**-20], [1 + 2**-19, np.inf, np.nan]),
        ([2.0**100], [2.0**100], [np.inf], [F32.max]),
        ([2.0**-100], [2.0**-30], [0, 2.0**-130], [2.0**-120]),
        ([2.0**-130], [2.0**100], [2.0**-30], [0, 2.0**-28]),
        ([2.0**-130], [np.inf], [np.inf], [np.nan]),
        ([np.inf, 1], [-1, 1], [-np.inf], [np.inf, np.nan, 0]),
        ([np.inf, np.inf], [1, -1], [np.nan], [np.inf]),
        ([np.inf], [0], [np.nan], [0]),
        ([np.inf, 2.0**64], [-1, 2.0**64], [-np.inf, np.nan], [np.inf, 0]),
        ([np.inf, 2.0**64], [-1, 2.0**63], [-np.inf], [np.nan, np.inf, 0]),
    ],
)
def test_only_the_ends_of_the_range_are_excused(a, b, allowed, wrong):
    assert [compare(a, b, c).violates(1e-6) for c in (*allowed, *wrong)] == [False] * len(allowed) + [True] * len(wrong)


def test_a_large_product_is_sampled():
    a, b = random(0, (600, 2)), random(1, (2, 3))
    exact = Reference(a, b, seed=1)
    assert (exact.is_sample, exact.checked_entries) == (True, 256 * 3)
    assert exact.rows.tolist() == Reference(a, b, seed=1).rows.tolist() != Reference(a, b, seed=2).rows.tolist()
    c = a @ b
    assert not exact.compare(c).violates(1e-6)
    c[exact.rows[-1], 2] += 1
    assert exact.compare(c).violates(1e-6)
    assert not Reference(a, b, sample=False).is_sample


def test_a_result_of_another_shape():
    with pytest.raises(ValueError, match=r"shape \(1, 2\), and the product has shape \(2, 1\)"):
        compare([[1], [1]], [[1]], [[1, 1]])
