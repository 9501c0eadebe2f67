"""The derivatives of the exact answers, as formulas on plain arrays. Inside `widen` those stand for wide numbers.

A tangent has a size of its own, unrelated to the operands'. So it stays in the caller's units, and is scaled only
inside a linear solve, by its own size.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from .._arithmetic.scaling import times_power
from .._words.array import adjoint, native
from .exponential.derivative import exponential_tangent
from .matrices import as_columns
from .method import Method
from .spectra.hermitian import singular_triplets
from .systems.solution import Units, as_tall, solution, solved_again, stacked
from .systems.system import times_system
from .triangular import substituted_again


class Point(NamedTuple):
    """Where a derivative is taken."""

    method: Method
    operands: Sequence[Array]
    tangents: Sequence[Array]  # one for each operand
    value: Any
    kept: Any  # what the solver gave beside its result, such as its factors
    call: Callable[..., Any]  # `call(solver, rule or None, operands, *others)` returns that solver's value


Rule: TypeAlias = Callable[[Point], Any]
"""A derivative rule, which returns the tangent of a solver's value."""


def _product(at: Point) -> Callable[[Array, Array], Array]:
    return at.method.products.working if at.method.words == 1 else native


def _of_system(at: Point, apply: Callable[[Array, Array], Array], again: Any, units: Units, tangent: Array) -> Array:
    """The tangent dz of the solution of `K z = f`, from `K dz = df - dK z`, where `tangent` is df.

    `apply` gives the equilibrated `K z` from the caller's matrix. `again` solves with the kept factors.
    """
    a, (rows, unknowns, excess), z = at.operands[0], units, as_columns(at.value)
    _, of_matrix = jax.jvp(lambda a: apply(a, times_power(z, -unknowns - excess)), (a,), (at.tangents[0],))

    def solved(b: Array, is_adjoint: bool) -> Array:
        return at.call(functools.partial(again, is_adjoint=is_adjoint), None, [b], at.kept).astype(b.dtype)  # type: ignore[no-any-return]

    found: Array = lax.custom_linear_solve(
        lambda x: times_power(apply(a, times_power(x, -unknowns)), -rows),
        tangent - times_power(of_matrix, excess - rows),
        solve=lambda _, b: solved(b, False),
        transpose_solve=lambda _, b: solved(b.conj(), True).conj(),
    )
    return found.reshape(at.value.shape)


def of_solution(at: Point, tol: float | None = None) -> Array:
    (factored, units), shape = at.kept, at.operands[0].shape

    def apply(a: Array, z: Array) -> Array:
        return times_system(_product(at), times_power(as_tall(a, shape), factored.rows + factored.columns), z)

    return _of_system(at, apply, functools.partial(solved_again, tol=tol), units, stacked(at.tangents[1], shape))


def of_substitution(at: Point, is_cholesky: bool) -> Array:
    def apply(a: Array, x: Array) -> Array:
        lower = times_power(jnp.tril(a), at.kept[1].rows)
        return _product(at)(lower, _product(at)(adjoint(lower), x) if is_cholesky else x)

    again = functools.partial(substituted_again, is_cholesky=is_cholesky)
    return _of_system(at, apply, again, at.kept[1], as_columns(at.tangents[1]))


def _hermitian(x: Array) -> Array:
    return (x + adjoint(x)) / 2


def _inverse_times(at: Point, a: Array, b: Array) -> Array:
    """`inv(a) @ b` by a refined solve, which JAX can differentiate and transpose."""
    solved = functools.partial(at.call, solution, None)
    x: Array = lax.custom_linear_solve(
        functools.partial(native, a), b, lambda _, b: solved([a, b]), lambda _, b: solved([a.T, b])
    )
    return x


def of_cholesky(at: Point) -> Array:
    """The tangent `dL = L lower(inv(L) da inv(L)^H)`, where `lower` takes that triangle and halves the diagonal."""
    lower, tangent = times_power(at.value, at.kept), _hermitian(times_power(at.tangents[0], at.kept + at.kept.T))
    inner = solve_triangular(lower, adjoint(solve_triangular(lower, tangent, lower=True)), lower=True)
    return times_power(_product(at)(lower, jnp.tril(inner) / (1 + jnp.eye(len(inner), dtype=inner.dtype))), -at.kept)


def _over_upper(x: Array, upper: Array) -> Array:
    """`x @ inv(upper)`, for an upper triangular matrix."""
    return lax.linalg.triangular_solve(upper, x, left_side=False, lower=False)


def of_lu(at: Point) -> tuple[Array, Array, Array]:
    """The tangents of P, L and U.

    With L and U made square, `inv(L) P^T da inv(U)` is `inv(L) dL` under its diagonal, and `dU inv(U)` elsewhere.
    """
    permutation, lower, upper = at.value
    rows, (size, columns) = len(lower), upper.shape
    lower, upper = (
        jnp.eye(rows, dtype=lower.dtype).at[:, :size].set(lower),
        jnp.eye(columns, dtype=lower.dtype).at[:size].set(upper),
    )
    inner = _over_upper(solve_triangular(lower, native(permutation.T, at.tangents[0]), lower=True), upper)
    return (
        jnp.zeros_like(permutation),
        native(lower, jnp.tril(inner, -1))[:, :size],
        native(jnp.triu(inner), upper)[:size],
    )


def of_qr(at: Point) -> tuple[Array, Array]:
    """The tangents of Q and R, given that `Q^H dQ` is skew and `dR inv(R)` upper triangular with a real diagonal."""
    (q, r), [a], [tangent] = at.value, at.operands, at.tangents
    quotient = _over_upper(tangent[:, : len(r)], r[:, : len(r)])
    inner = native(adjoint(q), quotient)
    under = jnp.tril(inner) / (1 + jnp.eye(len(r), dtype=r.dtype))
    of_q = quotient + native(q, under - adjoint(under) - inner)
    return of_q, jnp.triu(native(adjoint(of_q), a) + native(adjoint(q), tangent))


def of_determinant(at: Point) -> tuple[Array, Array]:
    sign, trace = at.value[0], jnp.trace(_inverse_times(at, at.operands[0], at.tangents[0]))
    return (1j * trace.imag * sign if jnp.iscomplexobj(sign) else jnp.zeros_like(sign)), trace.real


def of_exponential(at: Point) -> Array:
    return exponential_tangent(at.method, at.operands[0], at.tangents[0], at.value)


def _over(x: Array, divisors: Array, is_used: Array) -> Array:
    """`x / divisors` where `is_used`, and zero elsewhere."""
    return x * jnp.where(is_used, 1 / jnp.where(is_used, divisors, 1), 0).astype(x.dtype)


def _over_gaps(x: Array, values: Array) -> Array:
    """`x[i, j] / (values[j] - values[i])`, with a zero diagonal."""
    return _over(x, values - values[:, None], ~jnp.eye(len(values), dtype=bool))


def of_eigenpairs(at: Point) -> tuple[Array, Array]:
    """The tangents of `eigh`, for the Hermitian parts of the operands. With a second matrix b, `v^H b v` stays I."""
    values, vectors = at.value
    image, *of_b = (native(_hermitian(tangent), vectors) for tangent in at.tangents)
    image -= sum(own * values for own in of_b)
    shrinking = sum(vectors * (vectors.conj() * own).sum(0).real / 2 for own in of_b)
    return (vectors.conj() * image).sum(0).real, native(
        vectors, _over_gaps(native(adjoint(vectors), image), values)
    ) - shrinking


def of_general_eigenpairs(at: Point) -> tuple[Array, Array]:
    """The tangents of `eig`, under which each vector keeps its length and its largest entry stays real."""
    values, vectors = at.value
    inner = _inverse_times(at, vectors, native(at.tangents[0].astype(vectors.dtype), vectors))
    unnormalized, index = native(vectors, _over_gaps(inner, values)), jnp.arange(len(values))
    pivots = jnp.where(vectors.imag == 0, vectors.real, 0).argmax(0), index
    along = (vectors.conj() * unnormalized).sum(0).real + 1j * unnormalized[pivots].imag / vectors[pivots].real
    return inner[index, index], unnormalized - vectors * along


def of_singular_triplets(at: Point) -> tuple[Array, ...]:
    left, values, right, [tangent] = at.value[0], at.value[1], adjoint(at.value[2]), at.tangents
    image = native(tangent, right)
    inner, sums = native(adjoint(left), image), values + values[:, None]
    angle, skew = _over_gaps(_hermitian(inner), values), _over((inner - adjoint(inner)) / 2, sums, sums != 0)
    of_left, of_right = native(left, angle + skew), native(right, angle - skew)
    if len(left) > len(right):
        of_left += (image - native(left, inner)) / values
    elif len(right) > len(left):
        of_right += (native(adjoint(tangent), left) - native(right, adjoint(inner))) / values
    return of_left, (left.conj() * image).sum(0).real, adjoint(of_right)


def of_truncated_solution(at: Point, rcond: float) -> Array:
    """The tangent of `lstsq` with `rcond`, from the divided differences of g, which are finite at repeated values too.

    The pseudoinverse is `V g(s) U^H`, where g is the reciprocal above `rcond` times the largest value, and else zero.
    """
    (a, b), (of_a, of_b) = map(as_columns, at.operands), map(as_columns, at.tangents)
    left, values, right = at.call(singular_triplets, of_singular_triplets, [a])
    unit = lax.stop_gradient(jnp.where(values[0] > 0, values[0], 1))  # or the squares of g could leave the range
    is_kept, right, values, of_a = values > rcond * values[0], adjoint(right), values / unit, of_a / unit
    g, inner = _over(jnp.ones_like(values), values, is_kept), native(adjoint(left), native(of_a, right))
    differences = _over(g - g[:, None], values - values[:, None], is_kept != is_kept[:, None]) - g * g[:, None]
    sums = _over(g + g[:, None], values + values[:, None], is_kept | is_kept[:, None])
    weights, g = native(adjoint(left), b), g[:, None]
    inside = native(differences * _hermitian(inner) - sums * (inner - adjoint(inner)) / 2, weights)
    inside += g * (native(adjoint(left), of_b) + g * native(adjoint(native(of_a, right)), b - native(left, weights)))
    outside = native(adjoint(of_a), native(left, g * (g * weights)))
    return (outside + native(right, inside - native(adjoint(right), outside))).reshape(at.value.shape) / unit
