"""The multiply-adds of a site. A factorization has the leading term of its usual count."""

import math

from ..._jaxpr.jaxprs import Equation, has_symbolic_sizes
from .products import ProductKind, sizes


def work_of(eqn: Equation, product: ProductKind) -> int | None:
    """In one call, or None if that is not known."""
    if has_symbolic_sizes(eqn):
        return None
    if product.is_visible:
        return math.prod(sizes(eqn))
    each = _of_one_matrix(eqn)
    return None if each is None else round(each * math.prod(_shape(eqn, 0)[:-2]))


def _shape(eqn: Equation, operand: int) -> tuple[int, ...]:
    return tuple(getattr(eqn.invars[operand].aval, "shape", ())) if eqn.invars else ()


def _of_one_matrix(eqn: Equation) -> float | None:
    if len(shape := _shape(eqn, 0)) < 2:
        return None
    (n, m), params = sorted(shape[-2:]), eqn.params
    householder = m * n**2 - n**3 / 3
    match eqn.primitive.name:
        case "cholesky":
            return n**3 / 6
        case "lu":
            return householder / 2
        case "triangular_solve":
            return n * math.prod(_shape(eqn, 1)[-2:]) / 2
        case "geqrf" | "geqp3" | "householder_product":
            return householder
        case "qr":  # and then Q is formed
            rows = shape[-2]
            return householder + (
                2 * rows * n * (rows - n) + 2 * n**3 / 3 if params["full_matrices"] else rows * n**2 - n**3 / 3
            )
        case "ormqr":
            return (2 - n / m) * n * math.prod(_shape(eqn, 2)[-2:])
        case "tridiagonal":
            return 2 * n**3 / 3
        case "hessenberg":
            return 5 * n**3 / 3
        case "eigh":
            return 4.5 * n**3
        case "eig" | "schur":
            has_vectors = any(value for name, value in params.items() if name.startswith("compute_"))
            return (12.5 if has_vectors else 5) * n**3
        case "svd" if not params["compute_uv"]:
            return 2 * householder
        case "svd":
            return 2 * m**2 * n + 4 * m * n**2 + 4.5 * n**3 if params["full_matrices"] else 7 * m * n**2 + 4 * n**3
    return None
