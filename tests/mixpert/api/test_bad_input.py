import jax
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

import mixpert
from mixpert import Limbs, Residues

A, B = np.ones((2, 4096), np.float32), np.ones((4096, 3), np.float32)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        *(({"tol": tol}, ValueError, "between 0 and 1") for tol in (1, -1e-6, float("nan"), float("inf"))),
        ({"tol": "1e-6"}, TypeError, "must be a number"),
        ({"tol": 1e-7}, ValueError, r"tol=1e-07 .* float32 .* tol >= 1.19.* tol=0 .* mixpert.DoubleWord"),
        ({"tol": 0, "bound": "normwise"}, ValueError, 'Leave bound="normwise" out'),
        ({"tol": 0, "scheme": "limbs"}, ValueError, "tol=0 needs residues"),
        ({"tol": 0, "config": Limbs(8)}, ValueError, r"config=Limbs\(8.* cannot serve"),
        ({"tol": 0, "config": Residues(6)}, ValueError, r"cannot hold the exact product .* to 49 residues"),
        ({"bound": "rowwise"}, ValueError, "'rowwise' is not known. Use one of 'entrywise', 'normwise'"),
        ({"scheme": "ozaki"}, ValueError, "'ozaki' is not known"),
        ({"backend": "cublas"}, ValueError, "'cublas' is not known. Use one of 'xla'"),
        ({"fallback": True}, ValueError, "fallback=True is not known"),
        ({"config": 3}, TypeError, "mixpert.Limbs or a mixpert.Residues"),
        ({"config": Limbs(3), "scheme": "residues"}, ValueError, "contradicts"),
        ({"config": Residues(2)}, ValueError, "K=4096 terms. Use from 3 to 49 residues"),
    ],
)
def test_bad_options(options, error, message):
    for call in (mixpert.matmul, mixpert.explain, lambda a, b, **options: mixpert.einsum("ij,jk", a, b, **options)):
        with pytest.raises(error, match=message):
            call(A, B, **options)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Limbs(0), ValueError, "from 1 to 16, not 0"),
        (lambda: Limbs(2, 2.5), TypeError, "not 2.5"),
        (lambda: Limbs(3, products=10), ValueError, "3 x 3 limbs must be an integer from 1 to 9"),
        (lambda: Residues(50), ValueError, "from 1 to 49, not 50"),
        (lambda: mixpert.matmul(A, A), TypeError, r"\(2, 4096\) and \(2, 4096\) do not match"),
        (lambda: mixpert.einsum(A, B), TypeError, "list of labels"),
        (lambda: mixpert.matmul(A, 2.0), ValueError, "at least one axis"),
        (lambda: jax.jit(lambda tol: mixpert.matmul(A, B, tol=tol))(1e-6), TypeError, "cannot be traced"),
        (lambda: jax.jit(mixpert.explain)(A, B), TypeError, "outside jit"),
        (lambda: mixpert.explain(A.astype(int), B.astype(int)), TypeError, "straight to jnp.matmul"),
    ],
)
def test_bad_arguments(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    "call",
    [
        mixpert.matmul,
        mixpert.explain,
        jax.jit(mixpert.matmul),
        lambda a, b: mixpert.matmul(b.T, a),
        lambda a, b: mixpert.dot_general(a, b, (((1,), (0,)), ((), ()))),
        lambda a, b: mixpert.einsum("ij,jk", a, b),
        lambda a, b: mixpert.prepare(a),
    ],
)
def test_a_sparse_operand_is_refused_with_the_remedy(call):
    sparse = [BCOO((np.ones(1), np.zeros((1, 2), int)), shape=(4096, 4096)), scipy.sparse.eye_array(4096)]
    for a in sparse[:1] if hasattr(call, "lower") else sparse:  # JAX itself refuses SciPy's as an argument of jit
        with pytest.raises(TypeError, match=r"dense arrays, not a .*todense"):
            call(a, B)


def test_configurations_are_values():
    assert Limbs(3) == Limbs(3, 3, products=9) != Limbs(3, products=8)
    for config in (Limbs(3), Limbs(2, 3), Limbs(3, products=6), Residues(np.int64(7))):
        assert eval(repr(config)) in {config}
