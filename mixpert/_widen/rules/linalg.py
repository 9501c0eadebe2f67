"""The primitives of `lax.linalg`, with their conventions. An answer that did not converge is NaN."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ... import blocked
from ..._arithmetic.settings import unchecked
from ..._linalg.exponential.checked import exponential
from ..._linalg.factorizations import packed_reflectors, q_and_r
from ..._linalg.method import Method
from ..._linalg.products import Products
from ..._linalg.result import Result
from ..._linalg.spectra.general import general_eigenpairs, left_vectors, without_isolated_zeros
from ..._linalg.spectra.hermitian import eigenpairs, singular_triplets
from ..._words.array import WordArray, adjoint, concatenate, each, product, where
from ..interpreter import Rule, Step
from ..values import Stored


def _on_matrices(function: Callable[..., Sequence[Any]], step: Step) -> Sequence[Any]:
    """Map `function` over stacks of matrices. It takes the step, and one matrix of each operand."""
    mapped: Callable[..., Sequence[Any]] = functools.partial(function, step)
    for _ in step.avals[0].shape[:-2]:
        mapped = jax.vmap(mapped)
    found = mapped(*(WordArray(step.words(index)).in_words(step.count) for index in range(len(step.operands))))
    return [
        Stored(x.words) if step.widens(aval) else x.astype(aval.dtype)
        for x, aval in zip(found, step.results, strict=True)
    ]


def _value_or_nan(solver: Callable[..., Result], a: WordArray) -> Any:
    """Run a solver in the precision of `a`, and return its value, or NaN if it did not converge."""
    method = Method(a.dtype, a.count, a.dtype, allows_underflow=True)
    with unchecked(np.float64):
        result = solver(method.working(a.words), method)
        return each(lambda word: jnp.where(result.converged, word, jnp.nan), result.value)


def _lu(_: Step, a: WordArray) -> Sequence[Any]:
    return blocked.lu(a, product)


def _cholesky(_: Step, a: WordArray) -> Sequence[Any]:
    return [blocked.cholesky(a, product)]


def _triangular_solve(step: Step, a: WordArray, b: WordArray) -> Sequence[Any]:
    is_lower, is_left = step.params["lower"], step.params["left_side"]
    a = where(jnp.eye(len(a), dtype=bool), 1, a) if step.params["unit_diagonal"] else a
    a, b = a.conj() if step.params["conjugate_a"] else a, b if is_left else b.T
    if step.params["transpose_a"] == is_left:
        a, is_lower = a.T, not is_lower
    # With its rows and columns reversed, an upper triangle is a lower one.
    x = blocked.solve_lower(a, b, product) if is_lower else blocked.solve_lower(a[::-1, ::-1], b[::-1], product)[::-1]
    return [x if is_left else x.T]


def _qr(step: Step, a: WordArray) -> Sequence[Any]:
    if step.params["pivoting"]:
        step.refuse("QR with pivoting", "Leave pivoting out, or use svd to find the rank.")
    return q_and_r(a, Products(), step.results[0].shape[-1])


def _subset(step: Step) -> slice:
    return slice(*step.params["subset_by_index"] or [None])


def _eigh(step: Step, a: WordArray) -> Sequence[Any]:
    a = a if step.params["lower"] else adjoint(a)
    hermitian = where(jnp.eye(len(a), dtype=bool), a.real, where(jnp.tri(len(a), dtype=bool), a, adjoint(a)))
    values, vectors = _value_or_nan(eigenpairs, hermitian)
    return vectors[:, _subset(step)], values[_subset(step)]


def _svd(step: Step, a: WordArray) -> Sequence[Any]:
    def completed(basis: WordArray) -> WordArray:
        if not step.params["full_matrices"] or len(basis) == basis.shape[1]:
            return basis[:, _subset(step)]
        found: WordArray = concatenate([basis, q_and_r(basis, Products(), len(basis))[0][:, basis.shape[1] :]], 1)
        return found

    left, values, right = _value_or_nan(singular_triplets, a)
    return values[_subset(step)], *(
        [completed(left), adjoint(completed(adjoint(right)))] if step.params["compute_uv"] else []
    )


def _eig(step: Step, a: WordArray) -> Sequence[Any]:
    if len(step.results) == 1:
        # `jnp.roots` counts on exact zeros, and makes a Jordan block of them.
        a, zeros = without_isolated_zeros(a)
        values = _value_or_nan(general_eigenpairs, a)[0]
        ranks = jnp.argsort(jnp.argsort(values.exponents))
        return [where((ranks < zeros) & values.is_finite, 0, values)]
    values, vectors = _value_or_nan(general_eigenpairs, a)
    left = [left_vectors(vectors)] if step.params["compute_left_eigenvectors"] else []
    return values, *left, *[vectors] * step.params["compute_right_eigenvectors"]


def _schur(step: Step, a: WordArray) -> Sequence[Any]:
    """Find the complex Schur form from the QR factorization of the eigenvectors."""
    if a.dtype.kind != "c" or step.params["sort_eig_vals"]:
        step.refuse("a real or a sorted Schur form", "Ask for the complex one, unsorted.")
    q = q_and_r(_value_or_nan(general_eigenpairs, a)[1], Products(), len(a))[0]
    return each(jnp.triu, adjoint(q) @ (a @ q)), *[q] * step.params["compute_schur_vectors"]


def expm(step: Step) -> Sequence[Any]:
    return _on_matrices(lambda _, a: [_value_or_nan(exponential, a)], step)


_FUNCTIONS: dict[str, Callable[..., Sequence[Any]]] = {
    "lu": _lu,
    "cholesky": _cholesky,
    "triangular_solve": _triangular_solve,
    "qr": _qr,
    "geqrf": lambda _, a: packed_reflectors(a, Products()),
    "eigh": _eigh,
    "svd": _svd,
    "eig": _eig,
    "schur": _schur,
}
RULES: dict[str, Rule] = {name: functools.partial(_on_matrices, own) for name, own in _FUNCTIONS.items()}
