"""A seeded search for a wrong answer from the solvers, against mpmath and FLINT.

    python scripts/search_solvers.py [--problems 10000] [--seed 0] [--only eigh svd ...]

It draws sizes, spectra, clusters, scalings and precisions, and also matrices far from normal, slight asymmetry, zeros
in the answer, and float32 words near underflow. A fault is an answer marked converged that misses its documented
accuracy, an `error` under the true one, or a refusal of a problem that is well within reach.
"""

import argparse
import collections
import functools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import flint
import jax
import mpmath
import numpy as np
from mpmath import mp, mpf
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from mixpert import MultiWord
from mixpert.apps import linalg

_BITS = 800


class Precision(NamedTuple):
    words: int  # 1 for plain floats
    dtype: Any

    @property
    def bits(self) -> int:
        return self.words * (np.finfo(self.dtype).nmant + 1)

    @property
    def eps(self) -> Any:
        return mpf(2) ** -self.bits

    @property
    def is_complex(self) -> bool:
        return np.dtype(self.dtype).kind == "c"

    def rounded(self, values: Any) -> Any:
        words = []
        for _ in range(self.words):
            words.append(np.asarray(values.astype(complex if self.is_complex else float), self.dtype))
            values = values - exact(words[-1])
        return MultiWord(*words) if self.words > 1 else words[0]


PRECISIONS = [
    *(Precision(words, np.float64) for words in (2, 3, 4, 1)),
    *(Precision(words, np.complex128) for words in (2, 4)),
    *(Precision(words, np.float32) for words in (2, 1)),
    Precision(1, np.complex64),
]


@np.errstate(invalid="ignore")
def exact(x: Any) -> Any:
    """An array of mpmath's numbers."""
    convert = np.vectorize(mpmath.mpmathify, otypes=[object])
    return sum(convert(np.asarray(word).astype(object)) for word in getattr(x, "words", [x]))


def _array(matrix: Any) -> Any:
    return np.array(matrix.tolist(), object)


def _largest(x: Any) -> Any:
    return max(map(abs, np.ravel(x)))


def _longest_column(x: Any) -> Any:
    return max(mpmath.norm(list(column)) for column in x.T)


def _adjoint(x: Any) -> Any:
    return np.vectorize(mpmath.conj, otypes=[object])(x).T


def _singular_values(a: Any) -> Any:
    return np.sort(_array(mpmath.svd(mp.matrix(a.tolist()), compute_uv=False)).ravel())[::-1]


def _inverse(a: Any) -> Any:
    return _array(mp.matrix(a.tolist()) ** -1)


class Draws:
    def __init__(self, precision: Precision, seed: int) -> None:
        self.precision, self.rng = precision, np.random.default_rng(seed)

    def one_of(self, *choices: Any) -> Any:
        return choices[self.rng.integers(len(choices))]

    def power(self, lowest: float, highest: float) -> Any:
        return mpf(2) ** self.rng.uniform(lowest, highest)

    def normal(self, *shape: int) -> Any:
        parts = exact(self.rng.standard_normal((2, *shape))) / 3
        return parts[0] + 1j * parts[1] if self.precision.is_complex else parts[0]

    def unitary(self, n: int) -> Any:
        """Some are dense, and some near the identity."""
        q = exact(np.eye(n))
        for _ in range(self.one_of(1, 3)):
            v = self.normal(n, 1) * self.one_of(1, 1, np.array([[self.power(-60, 0)] for _ in range(n)]))
            q = q - (q @ v) @ _adjoint(v) * (2 / (_adjoint(v) @ v)[0, 0].real)
        return q

    def spectrum(self, n: int, bits: float) -> Any:
        """Positive values from 1 down to `2**-bits`."""
        depth, centres = self.rng.uniform(0, bits), [mpf(1), self.power(-3, 0), self.power(-bits, 0)]
        kinds: list[Callable[[int], Any]] = [
            lambda k: self.power(-3, 0),
            lambda k: mpf(2) ** (-depth * k / max(n - 1, 1)),
            lambda k: self.power(-bits, 0),
            lambda k: self.one_of(*centres),
            lambda k: self.one_of(*centres) * (1 + self.power(-self.precision.bits - 5, -10)),
            lambda k: 1 + k * mpf(2) ** -self.rng.uniform(depth, depth + 2),
            lambda k: mpf(2) ** (-bits * (k == n - 1)),
        ]
        return np.array(list(map(self.one_of(*kinds), range(n))))

    def matrix(self, rows: int, columns: int, bits: float) -> Any:
        n, kind = min(rows, columns), self.rng.integers(8)
        if kind == 0:
            return exact(self.rng.integers(-2, 3, (rows, columns)) * (self.rng.random((rows, columns)) < 0.6) * 1.0)
        if kind == 1:
            return self.normal(rows, columns)
        if kind == 2:
            return np.triu(np.tril(self.normal(rows, columns), self.one_of(1, n)), self.one_of(0, -1)) + mpf(0)
        return (self.unitary(rows)[:, :n] * self.spectrum(n, bits)) @ self.unitary(columns)[:n]

    def hermitian(self, n: int, bits: float, *, is_definite: bool = False) -> Any:
        if not is_definite and self.rng.integers(4) == 0:
            a = self.matrix(n, n, bits)
        else:
            signs, q = 1 if is_definite else self.one_of(1, -1, self.rng.choice([-1, 0, 1], n)), self.unitary(n)
            a = (q * (self.spectrum(n, bits) * signs)) @ _adjoint(q)
        return (a + _adjoint(a)) / 2

    def units(self, *shape: int) -> Any:
        """Factors that are alike, or far apart."""
        reach = self.one_of(0, 0, 0.02, 0.1) * np.finfo(self.precision.dtype).maxexp
        return np.array([self.power(-reach, reach) for _ in range(math.prod(shape))]).reshape(shape)

    def size(self) -> Any:
        """A factor for a whole matrix. In float32 it often makes the first word subnormal, or the last."""
        info = np.finfo(self.precision.dtype)
        if info.bits == 32 and self.rng.integers(3) == 0:
            return self.power(info.minexp - 6, info.minexp + self.precision.bits)
        return self.units(1)[0]

    def rotated_triangle(self, n: int) -> Any:
        """Small eigenvalues under large entries, in a basis where the powers cancel."""
        above = self.one_of(np.ones((n, n)), self.normal(n, n)) * self.power(0, self.one_of(8, 27, 40))
        q = self.one_of(self.unitary(n), exact(np.eye(n) - 2 / n))
        return q @ (np.triu(above, 1) + np.diag(self.normal(n) * 3)) @ _adjoint(q)


class Verdict(NamedTuple):
    shares: dict[str, Any]  # each true error over what is allowed
    is_within_reach: bool = True


class Function(NamedTuple):
    shapes: list[tuple[int, int]]
    operands: Callable[[Draws, int, int], list[Any]]
    judged: Callable[..., Verdict]  # from the precision, the result and the exact operands
    options: Mapping[str, Any] = {}


def _over(error: Any, allowed: Any) -> Any:
    return 0 if error == 0 else error / allowed if allowed else mpmath.inf


def _judged_spectrum(own: Precision, result: Any, true: Any, values: Any, residual: Any, *bases: Any) -> Verdict:
    error, allowed = _largest(values - true), 16 * math.sqrt(max(residual.shape)) * own.eps
    defect = max(_longest_column(_adjoint(x) @ x - np.eye(x.shape[1])) for x in bases)
    return Verdict(
        {
            "values": _over(error, 16 * own.eps * _largest(true)),
            "error": _over(error, float(result.error) * _largest(true)),
            "residuals": _over(_longest_column(residual), allowed * _largest(true)),
            "orthogonality": defect / allowed,
        }
    )


def judged_eigh(own: Precision, result: Any, a: Any) -> Verdict:
    (w, v), skew = map(exact, result.value), _largest(a - _adjoint(a))
    if skew:
        true = np.array(sorted(mpmath.eig(mp.matrix(a.tolist()), right=False), key=mpmath.re))
    else:
        true = np.sort(_array(mpmath.eigh(mp.matrix(a.tolist()), eigvals_only=True)).ravel())
    shares = _judged_spectrum(own, result, true, w, a @ v - v * w, v).shares
    return Verdict(shares, skew * len(a) <= 8 * own.eps * _largest(true))


def judged_svd(own: Precision, result: Any, a: Any) -> Verdict:
    u, s, vh = map(exact, result.value)
    return _judged_spectrum(own, result, _singular_values(a), s, a - (u * s) @ vh, u, _adjoint(vh))


def _condition(a: Any) -> Any:
    """With the columns of a tall matrix, the rows of a wide one, or both of a square one scaled."""
    for axis in (1, 0):
        if a.shape[axis] >= a.shape[1 - axis]:
            a = a / np.maximum(abs(a).max(axis, keepdims=True), mpf(2) ** -3000)
    values = _singular_values(a)
    return values[0] / values[-1] if values[-1] > values[0] * mpf(2) ** -400 else mpmath.inf


def judged_solve(own: Precision, result: Any, a: Any, b: Any) -> Verdict:
    if (condition := _condition(a)) == mpmath.inf:
        return Verdict({"value": mpmath.inf}, False)
    with mp.workprec(3000):
        tall = a if len(a) >= a.shape[1] else _adjoint(a)
        inverse = _inverse(_adjoint(tall) @ tall) @ _adjoint(tall)
        inverse = inverse if tall is a else _adjoint(inverse)
        x = inverse @ b
    # In the caller's units, the rounding of b may decide the answer although the scaled matrix is well conditioned.
    condition = max(condition, *map(_over, (abs(inverse) @ (abs(a) @ abs(x) + abs(b))).max(0), abs(x).max(0)))
    error = max(
        _over(_largest(ours - true), _largest(true)) for ours, true in zip(exact(result.value).T, x.T, strict=True)
    )
    shares = {"value": error / (16 * own.eps), "forward_error": _over(error, 2 * float(result.forward_error))}
    return Verdict(shares, condition * own.eps * max(a.shape) < 1 / 8)


def judged_cholesky(own: Precision, result: Any, a: Any) -> Verdict:
    if min(mpmath.eigh(mp.matrix(a.tolist()), eigvals_only=True)) <= 0:  # as underflow can make it
        return Verdict({"value": mpmath.inf}, False)
    lower, roots = exact(result.value), np.array([mpmath.sqrt(x.real) for x in a.diagonal()])
    error = _largest((a - np.tril(lower) @ _adjoint(lower)) / roots / roots[:, None])
    shares = {"value": error / ((16 + math.sqrt(len(a))) * own.eps), "error": _over(error, float(result.error))}
    return Verdict(shares, _condition(a / roots / roots[:, None]) * own.eps * len(a) < 1 / 8)


def judged_slogdet(own: Precision, result: Any, a: Any) -> Verdict:
    if (condition := _condition(a)) == mpmath.inf:
        return Verdict({"value": mpmath.inf}, False)
    with mp.workprec(3000):
        determinant, sensitivity = mpmath.det(mp.matrix(a.tolist())), abs(a * _inverse(a).T).sum()
    (sign, logarithm), true = map(exact, result.value), mpmath.log(abs(determinant))
    error = max(abs(logarithm - true), abs(sign - determinant / abs(determinant)))
    shares = {"value": error / (16 * own.eps * (sensitivity + abs(true))), "error": error / float(result.error)}
    return Verdict(shares, condition * own.eps * len(a) < 1 / 8)


def judged_expm(own: Precision, result: Any, a: Any) -> Verdict:
    """The condition number is taken from below, along two directions."""
    norm, step = functools.partial(mpmath.norm, p=2), mpf(2) ** -300
    changes = 0, a * step, (np.cos(np.arange(a.size) ** 2).reshape(a.shape) * _largest(a)) * step
    true, *moved = (_array(mpmath.expm(mp.matrix((a + change).tolist()))).ravel() for change in changes)
    condition = max(norm(list(x - true)) for x in moved) / norm(list(true)) / step
    least = np.finfo(own.dtype).smallest_normal * len(a)
    allowed = 16 * own.eps * (1 + condition) * norm(list(true)) + float(least)
    is_in_range = float(least) / own.eps < _largest(true) < float(np.finfo(own.dtype).max) / 1e6
    error, size = norm(list(exact(result.value).ravel() - true)), norm(list(a.ravel()))
    shares = {
        "value": error / allowed,
        "value by the norm": error / (128 * own.eps * (1 + size) * norm(list(true))),
        "error": error / (float(result.error) * norm(list(true))),
    }
    return Verdict(shares, is_in_range and size * own.eps < 1 / 8)


def _matched(ours: Any, true: Any) -> Any:
    """The true values in the order that keeps the largest distance from ours least."""
    distances = abs(ours[:, None] - true)
    ranks = np.argsort(np.argsort(distances.ravel())).reshape(distances.shape)
    matchings = (maximum_bipartite_matching(csr_array(ranks <= limit), "column") for limit in range(ranks.size))
    return true[next(x for x in matchings if (x >= 0).all())]


def judged_eig(own: Precision, result: Any, a: Any) -> Verdict:
    """A value's condition number is taken from our own vectors, which its residual ties to the true ones."""
    w, v = map(exact, result.value)
    with flint.ctx.workprec(3000):
        found = flint.acb_mat(a.tolist()).eig(right=True, algorithm="approx", maxiter=5000)
    with mp.workprec(3000):
        true = np.array([mpmath.mpc(x.real.mid(), x.imag.mid()) for x in found[0]])
    if not all(map(mpmath.isfinite, w)):
        return Verdict({})
    true, size = _matched(w, true), mpmath.norm(list(a.ravel()))
    shares = {"error": _over(_largest(w - true), float(result.error) * _largest(true)) if result.error < np.inf else 0}
    gaps = abs(true - true[:, None]) + np.eye(len(a)) * size
    if not result.converged:
        basis = np.array([[mpmath.mpc(x.real.mid(), x.imag.mid()) for x in row] for row in found[1].tolist()])
        values = _singular_values(basis / [mpmath.norm(list(x)) or 1 for x in basis.T])
        return Verdict(shares, 2**20 * own.eps * size < values[-1] ** 2 * gaps.min())
    conditions = np.array([mpmath.norm(list(row)) for row in _inverse(v)])
    allowed = 16 * math.sqrt(len(a)) * own.eps
    shares["values"] = max(map(_over, abs(w - true), allowed * size * conditions))
    growth = 1 + conditions.max() * min(2**-53 + conditions.max() * own.eps, 1)
    shares["residuals"] = _over(_longest_column(a @ v - v * w), allowed * size * growth)
    return Verdict(shares | {"lengths": max(abs(mpmath.norm(list(x)) - 1) for x in v.T) / allowed})


def judged_pencil(own: Precision, result: Any, a: Any, b: Any) -> Verdict:
    roots = np.array([mpmath.sqrt(abs(x)) for x in b.diagonal()])
    if not roots.all() or min(mpmath.eigh(mp.matrix((b / roots / roots[:, None]).tolist()), eigvals_only=True)) <= 0:
        return Verdict({"value": mpmath.inf}, False)
    a, b, (w, v) = a / roots / roots[:, None], b / roots / roots[:, None], map(exact, result.value)
    inverse, v, condition = _inverse(_array(mpmath.cholesky(mp.matrix(b.tolist())))), v * roots[:, None], _condition(b)
    true = np.sort(
        _array(mpmath.eigh(mp.matrix((inverse @ a @ _adjoint(inverse)).tolist()), eigvals_only=True)).ravel()
    )
    error, allowed = _largest(w - true), 16 * math.sqrt(len(a) * condition) * own.eps
    shares = {
        "values": _over(error, 16 * own.eps * _largest(true)),
        "error": _over(error, float(result.error) * _largest(true)),
        "residuals": _over(_longest_column(inverse @ (a @ v - b @ v * w)), allowed * _largest(true)),
        "orthogonality": _longest_column(_adjoint(v) @ b @ v - np.eye(len(a))) / allowed,
    }
    return Verdict(shares, condition * own.eps * len(a) < 1 / 8)


def judged_cut(own: Precision, result: Any, a: Any, b: Any) -> Verdict:
    u, s, vh = map(_array, mpmath.svd(mp.matrix(a.tolist())))
    s, cut = s.ravel(), RCOND * s.max()
    is_clear = bool((abs(s - cut) > 2**10 * own.eps * s.max()).all())
    if not (is_kept := s > cut).any():
        return Verdict({"value": _over(_largest(exact(result.value)), 0)})
    x = (_adjoint(vh[is_kept]) / s[is_kept]) @ (_adjoint(u[:, is_kept]) @ b)
    least = s[is_kept].min()
    gap, errors = least - s[~is_kept].max(initial=0), abs(exact(result.value) - x).max(0)
    rests = np.array([mpmath.norm(list(y)) for y in (b - a @ x).T])
    allowed = 16 * own.eps * s.max() / gap * (np.array([mpmath.norm(list(y)) for y in x.T]) + rests / least)
    forward = max(map(_over, errors, abs(x).max(0))) if result.forward_error < np.inf else 0
    shares = {"value": max(map(_over, errors, allowed)), "forward_error": _over(forward, float(result.forward_error))}
    return Verdict(shares, is_clear)


def judged_lu(own: Precision, result: Any, a: Any) -> Verdict:
    p, lower, upper = map(exact, result.value)
    error = _over(_largest(a - p @ np.tril(lower) @ np.triu(upper)), _largest(a))
    shares = {"value": error / ((16 + min(a.shape)) * own.eps), "error": _over(error, float(result.error))}
    return Verdict(shares | {"multipliers": _largest(lower) / 1.5}, _is_normal(own, _largest(a)))


def judged_qr(own: Precision, result: Any, a: Any) -> Verdict:
    (q, r), norms = map(exact, result.value), [mpmath.norm(list(x)) for x in a.T]
    error = max(map(_over, (mpmath.norm(list(x)) for x in (a - q @ np.triu(r)).T), norms))
    shares = {"value": error / ((16 + min(a.shape)) * own.eps), "error": _over(error, float(result.error))}
    shares["orthogonality"] = _longest_column(_adjoint(q) @ q - np.eye(len(r))) / (16 * math.sqrt(len(a)) * own.eps)
    return Verdict(shares, all(_is_normal(own, x) for x in norms))


def _is_normal(own: Precision, size: Any) -> bool:
    return bool(size == 0 or size * own.eps > float(np.finfo(own.dtype).smallest_normal))


def judged_substitution(own: Precision, result: Any, a: Any, b: Any, *, is_squared: bool) -> Verdict:
    """Substitution has a small backward error in every entry. Its `error` is only a random sample of that."""
    factors, x = [np.tril(a), _adjoint(np.tril(a))] if is_squared else [np.triu(a)], exact(result.value)
    if not a.diagonal().all():
        return Verdict({"value": mpmath.inf}, False)
    image, sizes = x, abs(x)
    for factor in reversed(factors):
        image, sizes = factor @ image, abs(factor) @ sizes
    errors = map(_over, abs(b - image).ravel(), (sizes + abs(b)).ravel())
    is_whole = all(_is_normal(own, abs(y)) and y != 0 for y in x.ravel())
    return Verdict({"value": max(errors) / (16 * len(factors) * own.eps)} if is_whole else {})


def _nearly_hermitian(draws: Draws, n: int, _: int) -> list[Any]:
    bits = draws.precision.bits
    a = draws.hermitian(n, 1.2 * bits)
    if n <= 5 and draws.rng.integers(4) == 0:  # mpmath is slow at larger ones
        a = a + draws.normal(n, n) * _largest(a) * draws.power(-bits - 3, draws.one_of(5 - bits, -bits / 2 - 2))
    return [a * draws.size()]


def _scaled_columns(draws: Draws, rows: int, columns: int) -> list[Any]:
    """Where only the columns of the answer's zeros are scaled, b is exact in its first column and those stay zeros."""
    reach = draws.one_of(10, 30, 30, np.finfo(draws.precision.dtype).maxexp // 4)
    a, x = (exact(draws.rng.integers(-9, 10, shape) * 1.0) for shape in ((rows, columns), (columns, 1)))
    units, is_zero = np.array([draws.power(-reach, reach) for _ in range(columns)]), draws.rng.random(columns) < 0.4
    units, x = np.where(is_zero, units, draws.one_of(1, 1, units)), x * ~is_zero[:, None]
    return [a * units, (a * units) @ np.hstack([x, x / 3])]


def _system(draws: Draws, rows: int, columns: int) -> list[Any]:
    if draws.rng.integers(3) == 0:
        return _scaled_columns(draws, rows, columns)
    a = draws.matrix(rows, columns, draws.precision.bits * draws.one_of(0.3, 0.7, 0.95, 1.1))
    if draws.rng.integers(4) == 0:  # independent blocks
        a = a * ((np.arange(rows)[:, None] % 2) == (np.arange(columns) % 2))
    a, size = a * draws.units(rows, 1) * draws.units(columns), draws.size()
    return [a * size, np.hstack([a @ draws.normal(columns, 1), draws.normal(rows, 1) * draws.units(1, 1)]) * size]


def _definite(draws: Draws, n: int, _: int) -> list[Any]:
    units = draws.units(n)
    return [draws.hermitian(n, draws.precision.bits, is_definite=True) * (units * units[:, None] * draws.size())]


def _generator(draws: Draws, n: int, _: int) -> list[Any]:
    if draws.rng.integers(2) == 0:
        return [draws.rotated_triangle(n)]
    a = draws.matrix(n, n, 20)
    return [draws.one_of(a, a - _adjoint(a), -a @ _adjoint(a)) * draws.power(*draws.one_of((-40, 0), (0, 5)))]


def _general(draws: Draws, n: int, _: int) -> list[Any]:
    """Also with repeated values, Jordan blocks, vectors of any condition, and rows and columns of unlike sizes."""
    bits, kind, q = draws.precision.bits, draws.rng.integers(8), draws.unitary(n)
    integers = np.tril(draws.rng.integers(-1, 2, (n, n)), -1) + np.eye(n)
    if kind == 0:
        basis = (q * draws.spectrum(n, bits * draws.one_of(0.05, 0.3, 0.6))) @ draws.unitary(n)
        a = (basis * draws.spectrum(n, bits) * draws.rng.choice([-1, 1], n)) @ _inverse(basis)
    elif kind == 1:  # exactly repeated, and perhaps defective
        jordan = np.diag(np.sort(draws.rng.integers(-1, 2, n))) + np.diag(
            draws.rng.random(n - 1) < draws.one_of(0, 0.5), 1
        )
        a = exact(np.round(integers @ jordan @ np.linalg.inv(integers)))
    elif kind == 2:
        ratio = draws.power(0, bits / n)
        a = q @ (np.eye(n, k=1) * ratio + np.eye(n, k=-1) / ratio) @ _adjoint(q)
    elif kind == 3:
        a = draws.rotated_triangle(n) if n < 6 else draws.hermitian(n, bits)
    elif kind == 4:
        a = np.vstack([draws.normal(n) * draws.power(0, 4) ** np.arange(n), np.eye(n - 1, n)]) + mpf(0)
    elif kind == 5:  # which balancing can spoil
        sizes = np.array([draws.one_of(0, 1, 1, draws.power(-1.3 * bits, 0)) for _ in range(n * n)])
        a = draws.normal(n, n) * sizes.reshape(n, n)
    else:
        units = draws.units(n)
        a = draws.matrix(n, n, bits) * units / units[:, None]
    return [a * draws.size()]


def _pair(draws: Draws, n: int, _: int) -> list[Any]:
    units, bits = draws.units(n), draws.precision.bits
    a, b = draws.hermitian(n, bits), draws.hermitian(n, bits * draws.one_of(0.2, 0.9, 1.05), is_definite=True)
    return [x * (units * units[:, None] * draws.size()) for x in (draws.one_of(a, a, a + 3 * b, b), b)]


def _deficient(draws: Draws, rows: int, columns: int) -> list[Any]:
    rank = draws.rng.integers(1, min(rows, columns) + 1)
    a = draws.one_of(draws.matrix(rows, rank, 8) @ draws.matrix(rank, columns, 8), draws.matrix(rows, columns, 30))
    return [x * draws.size() for x in (a, np.hstack([a @ draws.normal(columns, 1), draws.normal(rows, 1)]))]


def _scaled_matrix(draws: Draws, rows: int, columns: int) -> list[Any]:
    return _system(draws, rows, columns)[:1]


RCOND = 2.0**-14
_SQUARES = [(2, 2), (5, 5), (12, 12)]
FUNCTIONS = {
    "eigh": Function(_SQUARES, _nearly_hermitian, judged_eigh),
    "svd": Function(
        [(3, 3), (9, 9), (11, 6), (2, 4)],
        lambda x, m, n: [x.matrix(m, n, 1.2 * x.precision.bits) * x.size()],
        judged_svd,
    ),
    "solve": Function([(2, 2), (8, 8)], _system, judged_solve),
    "lstsq": Function([(9, 6), (4, 7)], _system, judged_solve),
    "cholesky": Function([(7, 7)], _definite, judged_cholesky),
    "slogdet": Function([(6, 6)], _scaled_matrix, judged_slogdet),
    "expm": Function([(4, 4)], _generator, judged_expm),
    "eig": Function([(2, 2), (4, 4), (9, 9)], _general, judged_eig),
    "eigh-pair": Function([(6, 6)], _pair, judged_pencil),
    "lstsq-rcond": Function([(7, 5), (4, 6)], _deficient, judged_cut, {"rcond": RCOND}),
    "lu": Function([(7, 5), (4, 6)], _scaled_matrix, judged_lu),
    "qr": Function([(7, 5), (4, 6)], _scaled_matrix, judged_qr),
    "solve_triangular": Function([(6, 6)], _system, functools.partial(judged_substitution, is_squared=False)),
    "cho_solve": Function([(6, 6)], _system, functools.partial(judged_substitution, is_squared=True)),
}


@dataclass
class Finding:
    statuses: collections.Counter[str] = field(default_factory=collections.Counter)
    worst: dict[str, float] = field(default_factory=dict)  # among the answers that must keep each bound
    faults: list[str] = field(default_factory=list)


@mp.workprec(_BITS)
def search(name: str, own: Precision, shape: tuple[int, int], seeds: range, finding: Finding) -> Finding:
    function = FUNCTIONS[name]
    with jax.enable_x64(np.finfo(own.dtype).bits == 64):
        solver = jax.jit(functools.partial(getattr(linalg, name.split("-")[0]), **function.options))
        for seed in seeds:
            operands = list(map(own.rounded, function.operands(Draws(own, seed), *shape)))
            result = solver(*operands)
            status, case = linalg.Status(int(result.status)).name, f"{name}, {own}, {shape}, seed {seed}"
            finding.statuses[status] += 1
            shares, is_within_reach = function.judged(own, result, *map(exact, operands))
            if status != "CONVERGED":
                is_out_of_range = status == "UNDERFLOW" or (status == "OVERFLOW" and name != "expm")
                finding.faults += [f"{case}: {status}"] * (is_within_reach and not is_out_of_range)
                shares = {kind: x for kind, x in shares.items() if status == "STALLED" and kind.endswith("error")}
            for kind, share in shares.items():
                finding.worst[kind] = max(finding.worst.get(kind, 0), float(share))
                finding.faults += [f"{case}: {kind} is at {float(share):.3g} of its bound"] * (not share <= 1)
    return finding


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problems", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=FUNCTIONS, default=FUNCTIONS, metavar="NAME")
    settings, status = parser.parse_args(), 0
    for name in settings.only:
        finding, shapes = Finding(), FUNCTIONS[name].shapes
        # Compiling takes most of the time, so each precision takes every other shape. The next seed takes the rest.
        cases = [(own, x) for i, own in enumerate(PRECISIONS, settings.seed) for x in shapes[i % 2 :: 2] or shapes]
        each = -(-settings.problems // (len(FUNCTIONS) * len(cases)))
        for index, case in enumerate(cases, settings.seed * (len(cases) + 1)):
            search(name, *case, range(index * each, (index + 1) * each), finding)
            jax.clear_caches()
        worst = ", ".join(f"{kind} {share:.2f}" for kind, share in finding.worst.items())
        print(
            f"{name}: {dict(finding.statuses)}. Worst shares of the bounds: {worst}",
            *finding.faults,
            sep="\n",
            flush=True,
        )
        status |= bool(finding.faults)
    return status


if __name__ == "__main__":
    sys.exit(main())
