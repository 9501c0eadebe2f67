"""Eigenvalues and singular values, with a proven bound on their error."""

from typing import Any

from .._products import Backend, Scheme
from .._settings import own_settings
from ._arguments import check_matrix
from ._result import Result, reported
from ._wide.decompositions import eigenpairs, eigenpairs_tangent, singular_triplets, singular_triplets_tangent
from ._wide.outcome import computed
from ._wide.precision import leading, taken_in


@own_settings()
def eigh(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The ascending eigenvalues of a Hermitian matrix and its eigenvectors in columns, as `value = (w, v)`.

    They have the precision of `a`, which is plain or wide. `error` is a proven bound on each eigenvalue's error over
    the largest magnitude, for `a` as given. Asymmetry of more than a few roundoffs is not converged. Asymmetry in the
    first half of the digits, Inf or NaN raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    [matrix], method = taken_in(scheme, backend, a)
    check_matrix(leading(matrix), square=True)
    remedy = "If rounding has left the matrix asymmetric, pass (a + a.conj().T) / 2."
    return reported(computed(method, eigenpairs, eigenpairs_tangent, matrix), remedy)


@own_settings()
def svd(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The thin decomposition `a = (u * s) @ vh` with s descending, as `value = (u, s, vh)`, for any shape and rank.

    They have the precision of `a`, which is plain or wide. `error` is a proven bound on each singular value's error
    over the largest. Inf or NaN raises `numpy.linalg.LinAlgError`, or under `jit` has `converged` false.
    """
    [matrix], method = taken_in(scheme, backend, a)
    check_matrix(leading(matrix), square=False)
    return reported(computed(method, singular_triplets, singular_triplets_tangent, matrix))
