"""Eigenvalues and singular values, with a proven bound on their error."""

from typing import Any

from mixpert._arithmetic.settings import unchecked
from mixpert._linalg import derivatives
from mixpert._linalg.products import Backend, Scheme
from mixpert._linalg.result import Result
from mixpert._linalg.spectra.general import general_eigenpairs
from mixpert._linalg.spectra.hermitian import eigenpairs, singular_triplets
from mixpert._linalg.spectra.pencil import definite_eigenpairs

from ._arguments import check_matrix
from ._calling import computed
from ._failures import reported
from ._operands import with_method


@unchecked()
def eig(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The eigenvalues of any square matrix and its eigenvectors in columns, as `value = (w, v)`, both complex.

    They have the precision of `a`, which is plain or wide. The values ascend by their real parts. Each vector has
    length 1, and a real largest entry. `error` is a proven bound on each value's distance from its own exact
    eigenvalue, over the largest magnitude, for `a` as given. For a defective matrix, `converged` is false. Inf or NaN
    raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    [matrix], method = with_method([a], scheme, backend)
    check_matrix(matrix, square=True)
    remedy = "The matrix is defective, or too near one that is for these words. More words narrow the bound."
    return reported(computed(general_eigenpairs, derivatives.of_general_eigenpairs, method, [matrix]), remedy)


@unchecked()
def eigh(a: Any, b: Any = None, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The ascending eigenvalues of a Hermitian matrix and its eigenvectors in columns, as `value = (w, v)`.

    With a positive definite `b`, they solve `a @ v = b @ v * w`, and `v^H @ b @ v` is the identity.

    They have the precision of the operands, which are plain or wide. `error` is a proven bound on each eigenvalue's
    error over the largest magnitude, for the operands as given. Asymmetry of more than a few roundoffs leaves
    `converged` false. Asymmetry in the first half of the digits, an indefinite `b`, Inf or NaN raises
    `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    matrices, method = with_method([a] if b is None else [a, b], scheme, backend)
    check_matrix(matrices[0], square=True)
    if matrices[-1].shape != matrices[0].shape:
        raise ValueError(f"b must have the shape of a, {matrices[0].shape}, not {matrices[-1].shape}.")
    solver = eigenpairs if b is None else definite_eigenpairs
    remedy = "If rounding has left a matrix asymmetric, pass (a + a.conj().T) / 2."
    return reported(computed(solver, derivatives.of_eigenpairs, method, matrices), remedy)


@unchecked()
def svd(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The thin decomposition `a = (u * s) @ vh` with s descending, as `value = (u, s, vh)`, for any shape and rank.

    The factors have the precision of `a`, which is plain or wide. `error` is a proven bound on each singular value's
    error over the largest. Inf or NaN raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    [matrix], method = with_method([a], scheme, backend)
    check_matrix(matrix, square=False)
    return reported(computed(singular_triplets, derivatives.of_singular_triplets, method, [matrix]))
