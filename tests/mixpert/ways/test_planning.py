"""What INT8 serves, and in how many products."""

import re

import jax
import numpy as np
import pytest
import scipy.io
from checks import check_promise, run, slow
from reference import SHARED_DATA, needs_data, random

import mixpert
from mixpert import Limbs, Residues

N = 256
A, B = random(0, (N, N)), random(1, (N, N))


FAMILIES = {
    "normal": lambda rng, shape: rng.standard_normal(shape),
    "uniform": lambda rng, shape: rng.uniform(-1, 1, shape),
    "log-normal": lambda rng, shape: (rng.random(shape) - 0.5) * np.exp(rng.standard_normal(shape)),
    "Student's t": lambda rng, shape: rng.standard_t(3, shape),
}


def ordinary_pairs(lines, inner, dtype):
    rng = np.random.default_rng(0)
    pairs = {name: (draw(rng, (lines, inner)), draw(rng, (inner, lines))) for name, draw in FAMILIES.items()}
    pairs["ReLU"] = np.maximum(pairs["normal"][0], 0), pairs["normal"][1]
    return {name: (a.astype(dtype), b.astype(dtype)) for name, (a, b) in pairs.items()}


@pytest.mark.parametrize("inner", [256, *(pytest.param(x, marks=slow) for x in (4096, 8192, 16384))])
def test_ordinary_input_takes_eight_products_on_the_usual_way(inner):
    for name, (a, b) in ordinary_pairs(64, inner, np.float32).items():
        explanation = check_promise(a, b, tol=1e-6, int8_share=1, jit=False)[1]
        assert (explanation.way, explanation.products) == ("usual", 8), name


@slow
def test_normal_input_of_any_deviation_takes_the_usual_way():
    a, b = random(0, (64, 16384)), random(1, (16384, 64))
    for left, right in np.float32(np.exp2(np.random.default_rng(0).uniform(-8, 8, (12, 2)))):
        assert mixpert.explain(a * left, b * right, tol=1e-6).way == "usual"


@pytest.mark.parametrize("inner", [256, pytest.param(4096, marks=slow)])
def test_float64_takes_sixteen_products_on_the_usual_way(inner):
    for name, (a, b) in ordinary_pairs(12, inner, np.float64).items():
        explanation = check_promise(a, b, int8_share=1, jit=False)[1]
        assert (explanation.way, explanation.products) == ("usual", 16), name


@slow
def test_a_loose_tolerance_takes_limbs_and_then_residues():
    assert check_promise(A, B, tol=2e-3, int8_share=1)[1].config == Limbs(2)
    explanation = check_promise(A**5, B**5, tol=2e-3, int8_share=1)[1]
    assert (explanation.way, type(explanation.config)) == ("careful", Residues)


@pytest.mark.slow
def test_outside_jit_only_the_way_that_runs_is_compiled_and_tolerances_share_it(caplog):
    def compilations(a, b, tol):
        caplog.clear()
        with jax.log_compiles():
            mixpert.matmul(a, b, tol=tol)
        return sum(record.getMessage().startswith("Compiling jit(_run)") for record in caplog.records)

    a, b = A[:19, :201], B[:201, :23]
    assert [compilations(a, b, tol) for tol in (1e-6, 2e-6, 5e-6)] == [1, 0, 0]
    assert [compilations(np.tril(a), b, tol) for tol in (1e-6, 2e-6)] == [1, 0]


def test_a_gram_matrix_is_symmetric_under_either_bound():
    a = np.float32(1.3) * random(0, (200, 1000))
    for options in ({}, {"bound": "normwise"}):
        result, _ = check_promise(a, a.T, int8_share=1, jit=False, **options)
        np.testing.assert_array_equal(result, result.T)


@needs_data
@pytest.mark.parametrize("scheme", [None, "limbs"])
@pytest.mark.parametrize("name", ["qkv", "mlp_up"])
@pytest.mark.slow
def test_network_operands(name, scheme):
    operands = np.load(SHARED_DATA / "nn" / f"{name}.npz")
    _, explanation = check_promise(operands["a"], operands["b"], tol=1e-6, scheme=scheme, int8_share=1)
    assert explanation.products <= (16 if scheme else 8)
    assert scheme or explanation.way == "usual"


@needs_data
@pytest.mark.slow
def test_attention():
    operands = np.load(SHARED_DATA / "nn" / "attention.npz")
    check_promise(operands["a"], np.tile(operands["b"], 4), tol=1e-6, int8_share=0.9)


@slow
@needs_data
def test_sparse_matrices_from_applications():
    """Each is padded to one order, which changes no entry's promise."""
    paths = sorted((SHARED_DATA / "mtx").glob("*.mtx"))
    matrices = [x for x in (scipy.io.mmread(path, spmatrix=False).toarray() for path in paths) if x.dtype.kind != "c"]
    assert len(matrices) == 9
    for matrix in matrices:
        a = np.pad(np.float32(matrix), (0, 1030 - len(matrix)))
        check_promise(a, a, tol=1e-6)
        check_promise(a, random(0, a.shape), tol=1e-6)


def _rbf_kernel(length):
    points = random(2, (N, 2))
    return np.exp(-((points[:, None] - points) ** 2).sum(-1) / (2 * length**2))


BLOCKS = np.kron(np.eye(16, dtype=np.float32), np.ones((16, 16), np.float32))
UNITS = np.exp2(np.linspace(-20, 20, N, dtype=np.float32))
NEAR_IDENTITY = np.eye(N, dtype=np.float32) + 3e-4 * A


@pytest.mark.parametrize(
    ("a", "b", "share"),
    [
        pytest.param(np.tril(A), B, 0.9, id="triangular"),
        pytest.param(A * BLOCKS, B * BLOCKS, 1, id="block diagonal"),
        pytest.param(_rbf_kernel(1), B, 0.9, id="wide kernel"),
        pytest.param(_rbf_kernel(0.05), B, 0.9, id="narrow kernel"),
        pytest.param(A * UNITS, B / UNITS[:, None], 1, id="inner-scaled"),
        pytest.param(np.maximum(A, 0), np.maximum(B, 0), 1, id="half zero"),
        pytest.param(NEAR_IDENTITY, NEAR_IDENTITY, 0.9, id="near the identity"),
    ],
)
@pytest.mark.slow
def test_structured_input_stays_on_int8(a, b, share):
    check_promise(a, b, tol=1e-6, int8_share=share)


@slow
def test_the_backward_products_of_a_relu_classifier_with_padded_rows():
    x, w1, w2 = random(0, (N, 64)), random(1, (64, 128)) / 8, random(2, (128, 10))
    x[200:] = 0
    hidden = np.maximum(x @ w1 - np.linspace(0, 3, 128, dtype=np.float32), 0)  # the last units rarely fire
    labels = np.eye(10, dtype=np.float32)[np.random.default_rng(0).integers(10, size=N)]
    d_logits = (np.asarray(jax.nn.softmax(hidden @ w2)) - labels) * (np.arange(N) < 200)[:, None]
    d_hidden = (d_logits @ w2.T) * (hidden > 0)
    for a, b in ((hidden.T, d_logits), (d_logits, w2.T), (x.T, d_hidden), (d_hidden, w1.T)):
        check_promise(a, b, tol=1e-6, scheme="residues", int8_share=0.9)


def _with_one_unprovable_row():
    """Row 5 has its weight where most of `b` is zero, and a value 2**-70 of that elsewhere."""
    a, b = A.copy(), B.copy()
    a[5], a[5, :2], b[0, 1:] = 0, (2.0**35, 1.1 * 2.0**-35), 0
    return a, b


@slow
def test_one_awkward_row_or_column_is_all_that_falls_back():
    a, b = _with_one_unprovable_row()
    by_row = check_promise(a, b, tol=1e-6)[1]
    by_column = check_promise(b.T, a.T, tol=1e-6)[1]
    assert (by_row.unproven_rows, by_row.unproven_columns) == (((0, 5),), ())
    assert (by_column.unproven_rows, by_column.unproven_columns) == ((), ((0, 5),))
    assert by_row.int8_share == by_column.int8_share == 1 - 1 / N
    assert "cannot prove tol=1e-06 for 1 row" in by_row.reason


@slow
def test_an_erratic_row_and_an_erratic_column_spoil_nothing_else():
    a, b = A.copy(), B.copy()
    a[5], a[5, 0], a[5, 1], b[0, 1:] = 0, 2.0**35, 1.1 * 2.0**-35, 0
    b[:, 9], b[2, 9], b[3, 9], a[1:, 2] = 0, 2.0**35, 1.1 * 2.0**-35, 0
    a[7] *= np.exp2(np.random.default_rng(0).uniform(-40, 40, N)).astype(np.float32)
    explanation = check_promise(a, b, tol=1e-6, int8_share=0.98)[1]
    assert (0, 5) in explanation.unproven_rows
    assert (0, 9) in explanation.unproven_columns


@slow
def test_more_rows_than_one_panel_are_repaired():
    a = A.copy()
    a[::3, 0] = np.inf
    result, explanation = run(a, B, tol=1e-6)
    np.testing.assert_array_equal(result[::3], np.broadcast_to(np.inf * B[0], result[::3].shape))
    assert np.isfinite(np.delete(result, slice(None, None, 3), 0)).all()
    assert explanation.int8_share == 1 - 86 / N


@slow
def test_each_matrix_of_a_batch_has_its_own_lines_repaired():
    a, b = random(0, (3, 70, 40)), random(1, (3, 40, 66))
    a[0, 5, 0], a[1, 69, 0], b[2, 0, 65] = np.inf, -np.inf, np.inf
    result, explanation = run(a, b)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result, np.float64(a) @ b, atol=1e-4)
    assert (explanation.non_finite_rows, explanation.non_finite_columns) == (((0, 5), (1, 69)), ((2, 65),))
    assert explanation.int8_share == 1 - (66 + 66 + 70) / result.size


def test_hopeless_input_runs_no_int8_product():
    a, b = (x * np.exp2(np.float32(12) * random(seed, (N, N))) for seed, x in ((2, A), (3, B)))
    explanation = check_promise(a, b, tol=1e-6)[1]
    assert (explanation.config, explanation.products, explanation.fallback) == (None, 0, "float64")
    assert 'Try a larger tol or bound="normwise"' in str(explanation)


def test_the_fallback_can_warn_or_raise():
    a, b = _with_one_unprovable_row()
    with pytest.warns(mixpert.FallbackWarning, match="1 row") as caught:
        mixpert.matmul(a, b, tol=1e-6, fallback="warn")
    assert caught[0].filename == __file__
    with pytest.raises(mixpert.FallbackError, match="1 row"):
        mixpert.matmul(a, b, tol=1e-6, fallback="raise")


@slow
def test_the_fallback_raises_inside_jit():
    strict = jax.jit(lambda a, b: mixpert.matmul(a, b, config=Residues(7), tol=1e-6, fallback="raise"))
    strict(A, B).block_until_ready()
    with pytest.raises(Exception, match="mixpert fell back from INT8"):
        strict(*_with_one_unprovable_row()).block_until_ready()


@pytest.mark.slow
def test_a_configuration_with_a_tolerance_runs_only_where_it_is_proven():
    a, b = np.round(4 * A[:8]), np.round(4 * B[:, :8])
    assert check_promise(a, b, config=Limbs(1), tol=1e-6, int8_share=1)[1].config == Limbs(1)
    assert check_promise(A[:8], B[:, :8], config=Limbs(1), tol=1e-6)[1].int8_share == 0


def test_the_normwise_bound_takes_seven_products_and_no_branch():
    a, b = random(0, (8, 4096)), random(1, (4096, 8))
    assert check_promise(a, b, bound="normwise", tol=1e-6, int8_share=1)[1].products == 7
    program = jax.jit(lambda a, b: mixpert.matmul(a, b, bound="normwise", tol=1e-6, backend="xla"))
    program = program.lower(a, b).compile().as_text()
    assert " conditional(" not in program
    assert re.search(r"s8\[", program)


@pytest.mark.parametrize("options", [{"bound": "normwise"}, {"config": Limbs(3, products=6)}])
def test_without_a_proof_an_entry_depends_only_on_its_lines(options):
    a, b = A[:8] * np.float32(1e6), B[:, :8].copy()
    a[0] = A[0]
    alone = check_promise(a[:1], b, **options)[0]
    a[3, 3], b[4, 4] = np.nan, np.inf
    among_others = run(a, b, **options)[0]
    np.testing.assert_array_equal(np.delete(among_others[0], 4), np.delete(alone[0], 4))
    np.testing.assert_array_equal(np.isfinite(among_others), np.outer(np.arange(8) != 3, np.arange(8) != 4))


def test_fastest_takes_the_fallback_for_a_small_product():
    explanation = check_promise(A[:4, :8], B[:8, :4], scheme="fastest")[1]
    assert (explanation.products, explanation.fallback) == (0, "native")


@pytest.mark.parametrize(
    "family", [lambda shape: random(0, shape), lambda shape: np.float32(np.random.default_rng(0).uniform(-1, 1, shape))]
)
def test_eight_limb_products_beat_the_papers_error(family):
    a, b = family((64, 4096)), family((4096, 64))
    result, _ = check_promise(a, b, config=Limbs(3, products=8), int8_share=1)
    exact = np.float64(a) @ b
    assert np.linalg.norm(result - exact) / np.linalg.norm(exact) < 4.46e-7
