"""A linear problem as one equilibrated system `K z = f`, with an approximate inverse M of K.

For a square matrix, K is that matrix. For a tall one t, it is Björck's augmented system `r + t x = f`, `t^H r = g`.
With g = 0, x is the least-squares solution of `t x = f`. With f = 0, r is the shortest solution of `t^H r = g`.
Either is called a *fit*, and its z is r stacked on x.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from ..._arithmetic.floats import unit_roundoff
from ..._arithmetic.scaling import ZERO, exponents, shifted, unit_scale
from ..._words.array import Tree, WordArray, adjoint, concatenate, each, native
from ..ladder import Rung
from ..lu import LU, factor_lu
from ..matrices import random_column, ratio
from ..method import Method
from ..preconditioner import Preconditioned, with_levels, without_levels
from ..qr import factor_qr
from ..regular import has_no_null_vector, is_clear_of_rounding
from ..unbounded import Rows, Unbounded, residual_by_rows


class Factored(NamedTuple):
    given: WordArray  # square or tall
    rows: Array  # the shifts that equilibrate it
    columns: Array
    factors: Preconditioned


class _OfAdjoint(NamedTuple):
    """The LU factors of a square matrix, as those of its adjoint: the t that preconditions it from the left."""

    lu: LU

    def invert(self, b: Array) -> Array:
        return self.lu.invert_adjoint(b)

    def invert_adjoint(self, b: Array) -> Array:
        return self.lu.invert(b)


def _factor(rung: Rung, y: Array) -> Any:
    return rung.factored(factor_qr, y) if len(y) > y.shape[1] else _OfAdjoint(rung.factored(factor_lu, adjoint(y)))


def factors_of(a: Array, rung: Rung) -> Preconditioned:
    """The factors of an equilibrated `a`, with no levels: QR if it is tall, and LU if it is square."""
    return without_levels(a if len(a) > a.shape[1] else adjoint(a), functools.partial(_factor, rung))


def factors_with_levels(a: WordArray, first: Preconditioned, method: Method, is_needed: Array) -> Preconditioned:
    is_fit, factor = len(a) > a.shape[1], functools.partial(_factor, Rung(a.dtype))
    return with_levels(method.products, a if is_fit else adjoint(a), factor, first, is_needed, is_fit=is_fit)[0]


def by_blocks(shape: tuple[int, ...], block: Callable[[list[Tree], bool, Tree], Any], f: Tree, z: Tree) -> Any:
    """Apply `block` to each block row of `K z = f`, and stack the results.

    It takes a list of the row's part of f and any r, whether the row has `a^H`, and the unknowns that this multiplies.
    """
    if shape[0] == shape[1]:
        return block([f], False, z)
    (upper, r), (lower, x) = (
        each(lambda y, rows=rows: y[rows], (f, z)) for rows in (slice(shape[0]), slice(shape[0], None))
    )
    return each(lambda *halves: jnp.concatenate(halves), block([upper, r], False, x), block([lower], True, r))


def times_system(product: Callable[[Array, Array], Array], a: Array, z: Array) -> Array:
    """`K z` in floats."""
    if len(a) == a.shape[1]:
        return product(a, z)
    r, x = jnp.split(z, [len(a)])
    return jnp.concatenate([r + product(a, x), product(adjoint(a), r)])


def magnitudes(scaled: Array, given: Array) -> Array:
    """`|scaled|`, with a floor where `given` is not zero, so that no product of two underflows."""
    floor = 2.0 ** (jnp.finfo(scaled.dtype).minexp // 2)
    return jnp.where(exponents(given) == ZERO, 0, jnp.maximum(jnp.abs(scaled), floor))


@dataclass(frozen=True)
class System:
    method: Method
    given: WordArray  # `a` is `given * 2**(rows + columns)`, but for what underflows
    rows: Array
    columns: Array
    a: WordArray
    factors: Preconditioned
    is_adjoint: bool  # whether `a` is the adjoint of the square matrix that was factored

    @classmethod
    def of(cls, factored: Factored, method: Method, *, is_adjoint: bool = False) -> "System":
        """The system of a factored matrix, or of its adjoint. A fit's system is its own adjoint."""
        given, rows, columns, factors = factored
        if is_adjoint := is_adjoint and len(given) == given.shape[1]:
            given, rows, columns = adjoint(given), columns.T, rows.T
        return cls(method, given, rows, columns, given.scaled(rows + columns), factors, is_adjoint)

    @property
    def is_fit(self) -> bool:
        return len(self.a) > self.a.shape[1]

    @property
    def count(self) -> int:
        return self.method.working_words

    @property
    def eps(self) -> float:
        return self.method.working_eps

    @property
    def weights(self) -> Array | float:
        """Weights that make z's entries comparable: a change in r moves x by as much over the least singular value."""
        is_r = jnp.arange(sum(self.a.shape))[:, None] < len(self.a)
        return jnp.where(is_r, unit_scale(self.factors.smallest), 1) if self.is_fit else 1.0

    def size(self, z: Array) -> Array:
        """The weighted maximum norm of each column of `z`."""
        return jnp.abs(self.weights * z).max(0)

    @property
    def noise(self) -> Array:
        """The relative error of a correction, from the floats of M and the words of its input."""
        spread: Array = jnp.linalg.norm(self.a.first) / self.factors.smallest
        return jnp.maximum(self.eps * spread, self._rounding_of_factors)

    @property
    def _rounding_of_factors(self) -> Array:
        """The relative error from factors in floats. It is 0 for plain floats, whose inner steps take it out."""
        return self.factors.condition * (unit_roundoff(self.a.dtype) * math.sqrt(self.a.shape[1]) * (self.count > 1))

    def error_of_inverse(self, f: Array) -> Array:
        """For each column, about the size of the error of `M f`, where levels on the right magnify it."""
        return self._rounding_of_factors * jnp.abs(f).max(0) / self.factors.smallest

    def is_regular(self) -> Array:
        is_clear = is_clear_of_rounding(self.factors.smallest, self.a.first, self.method.data_eps)
        if self.count > 1:  # the factors are then those of a well-conditioned matrix, and so can be trusted
            return is_clear
        start = random_column(sum(self.a.shape) if self.is_fit else len(self.a), self.a.dtype)
        return is_clear & has_no_null_vector(
            self._times, lambda f: self.invert(WordArray.of(f)).first, start, self.weights
        )

    def invert(self, f: WordArray) -> WordArray:
        """`M f`, the approximate solution of `K z = f`."""
        factors, exact, split = self.factors, self.method.products.exact, len(self.a) * self.is_fit

        def before(g: WordArray) -> Array:
            return factors.inner.invert_adjoint(factors.times_adjoint_levels(exact, g).first)  # type: ignore[no-any-return]

        def after(y: Array) -> WordArray:
            return factors.times_levels(exact, WordArray.of(factors.inner.invert(y), self.count))

        if not self.is_fit:
            return after(f.first) if self.is_adjoint else WordArray.of(before(f), self.count)
        h, d = before(f[split:]), factors.inner.times_q(f.first[:split], is_adjoint=True)
        found: WordArray = concatenate([factors.inner.times_q(d.at[: len(h)].set(h)), after(d[: len(h)] - h)])
        return found

    @property
    def needs_inner_steps(self) -> Array | bool:
        """Whether M alone is too poor a correction. Cheap factors are, and levels on the right magnify its rounding."""
        return self.count == 1 or (
            (self.is_fit or self.is_adjoint) and len(self.factors.levels) > 0 and self.factors.depth > 0
        )

    def _times(self, z: Array) -> Array:
        return times_system(self.method.products.working, self.a.first, z)

    def cheap_residual(self, f: WordArray, z: WordArray) -> WordArray:
        """`f - K z`. For plain floats it is quicker than `residual`, and good only to their own precision."""
        return f - self._times(z.first) if self.count == 1 else self.residual(f, z)

    def residual(self, f: WordArray, z: WordArray) -> WordArray:
        """`f - K z`, with all its words."""

        def block(terms: list[WordArray], is_adjoint: bool, x: WordArray) -> WordArray:
            signed = [terms[0], *(-r for r in terms[1:])]
            return self.method.products.residual(signed, adjoint(self.a) if is_adjoint else self.a, x)

        found: WordArray = by_blocks(self.a.shape, block, f, z)
        return found

    def residual_by_rows(self, f: Unbounded, z: Unbounded, count: int) -> Rows:
        """`f - K z` for one column, with each row in a unit of its own, so that no small equation underflows."""

        def block(terms: list[Unbounded], is_adjoint: bool, x: Unbounded) -> Rows:
            own = self.given, self.rows + self.columns
            a, shifts = adjoint(own) if is_adjoint else own
            return residual_by_rows(
                self.method.products, [terms[0], *(r.negated() for r in terms[1:])], a, shifts, x, count
            )

        found: Rows = by_blocks(self.a.shape, block, f, z)
        return found

    def sizes(self, f: Array, z: Array) -> Array:
        """From `|f|` and `|z|`, the size `|f| + |K| |z|` of each equation, or 0 for one that needs no check."""
        entries = magnitudes(self.a.first, self.given.first)

        def block(terms: list[Array], is_adjoint: bool, x: Array) -> Array:
            found = sum(terms, native(entries.T if is_adjoint else entries, x))
            # With g = 0, a good fit makes the second equation small. Its errors are then small beside the first's too,
            # unless a zero unknown hides them from the first.
            return jnp.where(terms[0].any(0) | (z[len(self.a) :] == 0), found, 0) if is_adjoint else found

        found: Array = by_blocks(self.a.shape, block, f, z)
        return found

    def backward_error(self, f: Array, z: Array, residual: Array) -> Array:
        """The backward error of each column, as docs/solvers.md defines it."""
        return (self._error_of_fit if self.is_fit else self._error_by_rows)(f, z, residual)

    def _error_by_rows(self, b: Array, x: Array, residual: Array) -> Array:
        entries, sizes = jnp.abs(self.a.first), jnp.abs(x)
        as_given = shifted(entries, -self.columns).sum(1, keepdims=True) * shifted(sizes, self.columns.T).max(0)
        reach = jnp.fmin(entries.sum(1, keepdims=True) * sizes.max(0), as_given)
        # The factor covers the rounding in these few lines, and the last term covers that of the residual's product.
        rounding = 1 + 2 * (len(x) + 8) * unit_roundoff(x.dtype)
        return ratio(jnp.abs(residual), jnp.abs(b) + reach).max(0) * rounding + 64 * self.eps**2

    def _error_of_fit(self, *columns: Array) -> Array:
        norm, size = functools.partial(jnp.linalg.norm, axis=0), jnp.linalg.norm(self.a.first)
        (f, g), (r, x), (upper, lower) = (map(norm, jnp.split(z, [len(self.a)])) for z in columns)
        unit = size * x + f
        # Changing the matrix along r mends the second equation. Where g = 0, so does moving all of r into f.
        mended = jnp.minimum(ratio(lower, size * r + g), jnp.where(g == 0, ratio(r, unit), jnp.inf))
        return ratio(upper, unit + r * (g != 0)) + mended
