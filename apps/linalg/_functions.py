"""Functions of a square matrix: its determinant and its exponential."""

from typing import Any

from mixpert._arithmetic.settings import unchecked
from mixpert._linalg import derivatives
from mixpert._linalg.determinant import log_determinant
from mixpert._linalg.exponential.checked import exponential
from mixpert._linalg.products import Backend, Scheme
from mixpert._linalg.result import Result

from ._arguments import check_matrix
from ._calling import computed
from ._failures import reported
from ._operands import with_method


@unchecked()
def slogdet(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The determinant as NumPy's `value = (sign, logabsdet)`, in the precision of `a`, which is plain or wide.

    `error` estimates the absolute error of each. A singular or non-finite matrix raises `numpy.linalg.LinAlgError`, or
    under `jit` has `converged` false.
    """
    [matrix], method = with_method([a], scheme, backend)
    check_matrix(matrix, square=True)
    return reported(computed(log_determinant, derivatives.of_determinant, method, [matrix]))


@unchecked()
def expm(a: Any, *, scheme: Scheme | None = None, backend: Backend | None = None) -> Result:
    """The matrix exponential in the precision of `a`, which is plain or wide.

    `error` estimates the relative error in the Frobenius norm, for any matrix. A matrix that is far from normal is
    worked on in more words. Inf, NaN or an answer that overflows raises `numpy.linalg.LinAlgError`, or under `jit` has
    `converged` false.
    """
    [matrix], method = with_method([a], scheme, backend)
    check_matrix(matrix, square=True)
    remedy = "Near underflow, add a multiple of the identity to the matrix. Otherwise balance it."
    return reported(computed(exponential, derivatives.of_exponential, method, [matrix]), remedy)
