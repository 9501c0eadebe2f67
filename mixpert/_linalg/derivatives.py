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
    changes: Sequence[Array]  # their tangents
    value: Any
    kept: Any  # what the solver gave beside its result, such as its factors
    call: Callable[..., Any]  # from a solver, its rule or None, its operands and what else it takes, to its value


Rule: TypeAlias = Callable[[Point], Any]
"""It gives the tangent of the value."""


def _product(at: Point) -> Callable[[Array, Array], Array]:
    return at.method.products.working if at.method.words == 1 else native


def _of_system(at: Point, apply: Callable[[Array, Array], Array], again: Any, units: Units, change: Array) -> Array:
    """`apply` gives the equilibrated `K z` from the caller's matrix. `again` solves with the kept factors."""
    a, (rows, unknowns, excess), z = at.operands[0], units, as_columns(at.value)
    _, moved = jax.jvp(lambda a: apply(a, times_power(z, -unknowns - excess)), (a,), (at.changes[0],))

    def solved(b: Array, is_adjoint: bool) -> Array:
        return at.call(functools.partial(again, is_adjoint=is_adjoint), None, [b], at.kept).astype(b.dtype)  # type: ignore[no-any-return]

    found: Array = lax.custom_linear_solve(
        lambda x: times_power(apply(a, times_power(x, -unknowns)), -rows),
        change - times_power(moved, excess - rows),
        solve=lambda _, b: solved(b, False),
        transpose_solve=lambda _, b: solved(b.conj(), True).conj(),
    )
    return found.reshape(at.value.shape)


def of_solution(at: Point, tol: float | None = None) -> Array:
    (factored, units), shape = at.kept, at.operands[0].shape

    def apply(a: Array, z: Array) -> Array:
        return times_system(_product(at), times_power(as_tall(a, shape), factored.rows + factored.columns), z)

    return _of_system(at, apply, functools.partial(solved_again, tol=tol), units, stacked(at.changes[1], shape))


def of_substitution(at: Point, is_squared: bool) -> Array:
    def apply(a: Array, x: Array) -> Array:
        lower = times_power(jnp.tril(a), at.kept[1].rows)
        return _product(at)(lower, _product(at)(adjoint(lower), x) if is_squared else x)

    again = functools.partial(substituted_again, is_squared=is_squared)
    return _of_system(at, apply, again, at.kept[1], as_columns(at.changes[1]))


def _hermitian(x: Array) -> Array:
    return (x + adjoint(x)) / 2


def _inverse_times(at: Point, a: Array, b: Array) -> Array:
    solved = functools.partial(at.call, solution, None)
    x: Array = lax.custom_linear_solve(
        functools.partial(native, a), b, lambda _, b: solved([a, b]), lambda _, b: solved([a.T, b])
    )
    return x


def of_cholesky(at: Point) -> Array:
    """`dL = L lower(inv(L) da inv(L)^H)`, where `lower` takes the lower triangle and halves the diagonal."""
    lower, change = times_power(at.value, at.kept), _hermitian(times_power(at.changes[0], at.kept + at.kept.T))
    inner = solve_triangular(lower, adjoint(solve_triangular(lower, change, lower=True)), lower=True)
    return times_power(_product(at)(lower, jnp.tril(inner) / (1 + jnp.eye(len(inner), dtype=inner.dtype))), -at.kept)


def _over_upper(x: Array, upper: Array) -> Array:
    return lax.linalg.triangular_solve(upper, x, left_side=False, lower=False)


def of_lu(at: Point) -> tuple[Array, Array, Array]:
    """With L and U made square, `inv(L) P^T da inv(U)` is `inv(L) dL` under its diagonal, and else `dU inv(U)`."""
    permutation, lower, upper = at.value
    rows, (size, columns) = len(lower), upper.shape
    lower, upper = (
        jnp.eye(rows, dtype=lower.dtype).at[:, :size].set(lower),
        jnp.eye(columns, dtype=lower.dtype).at[:size].set(upper),
    )
    inner = _over_upper(solve_triangular(lower, native(permutation.T, at.changes[0]), lower=True), upper)
    return (
        jnp.zeros_like(permutation),
        native(lower, jnp.tril(inner, -1))[:, :size],
        native(jnp.triu(inner), upper)[:size],
    )


def of_qr(at: Point) -> tuple[Array, Array]:
    """`Q^H dQ` is skew, and `dR inv(R)` is upper triangular with a real diagonal."""
    (q, r), [a], [change] = at.value, at.operands, at.changes
    moved = _over_upper(change[:, : len(r)], r[:, : len(r)])
    inner = native(adjoint(q), moved)
    under = jnp.tril(inner) / (1 + jnp.eye(len(r), dtype=r.dtype))
    of_q = moved + native(q, under - adjoint(under) - inner)
    return of_q, jnp.triu(native(adjoint(of_q), a) + native(adjoint(q), change))


def of_determinant(at: Point) -> tuple[Array, Array]:
    sign, trace = at.value[0], jnp.trace(_inverse_times(at, at.operands[0], at.changes[0]))
    return (1j * trace.imag * sign if jnp.iscomplexobj(sign) else jnp.zeros_like(sign)), trace.real


def of_exponential(at: Point) -> Array:
    return exponential_tangent(at.method, at.operands[0], at.changes[0], at.value)


def _over(x: Array, divisors: Array, is_used: Array) -> Array:
    return x * jnp.where(is_used, 1 / jnp.where(is_used, divisors, 1), 0).astype(x.dtype)


def _over_gaps(x: Array, values: Array) -> Array:
    """`x[i, j] / (values[j] - values[i])`, with a zero diagonal."""
    return _over(x, values - values[:, None], ~jnp.eye(len(values), dtype=bool))


def of_eigenpairs(at: Point) -> tuple[Array, Array]:
    """That of the Hermitian parts'. With a second matrix b, `v^H b v` stays the identity."""
    values, vectors = at.value
    image, *of_b = (native(_hermitian(change), vectors) for change in at.changes)
    image -= sum(own * values for own in of_b)
    shrinking = sum(vectors * (vectors.conj() * own).sum(0).real / 2 for own in of_b)
    return (vectors.conj() * image).sum(0).real, native(
        vectors, _over_gaps(native(adjoint(vectors), image), values)
    ) - shrinking


def of_general_eigenpairs(at: Point) -> tuple[Array, Array]:
    """Each vector keeps its length, and its largest entry stays real."""
    values, vectors = at.value
    inner = _inverse_times(at, vectors, native(at.changes[0].astype(vectors.dtype), vectors))
    moved, index = native(vectors, _over_gaps(inner, values)), jnp.arange(len(values))
    pivots = jnp.where(vectors.imag == 0, vectors.real, 0).argmax(0), index
    along = (vectors.conj() * moved).sum(0).real + 1j * moved[pivots].imag / vectors[pivots].real
    return inner[index, index], moved - vectors * along


def of_singular_triplets(at: Point) -> tuple[Array, ...]:
    left, values, right, [change] = at.value[0], at.value[1], adjoint(at.value[2]), at.changes
    image = native(change, right)
    inner, sums = native(adjoint(left), image), values + values[:, None]
    turn, skew = _over_gaps(_hermitian(inner), values), _over((inner - adjoint(inner)) / 2, sums, sums != 0)
    of_left, of_right = native(left, turn + skew), native(right, turn - skew)
    if len(left) > len(right):
        of_left += (image - native(left, inner)) / values
    elif len(right) > len(left):
        of_right += (native(adjoint(change), left) - native(right, adjoint(inner))) / values
    return of_left, (left.conj() * image).sum(0).real, adjoint(of_right)


def of_truncated_solution(at: Point, rcond: float) -> Array:
    """The inverse is `V g(s) U^H`, with g the reciprocal above the cut and zero under it. Its divided differences are
    finite at repeated values too."""
    (a, b), (of_a, of_b) = map(as_columns, at.operands), map(as_columns, at.changes)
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
