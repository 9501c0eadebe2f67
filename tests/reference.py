"""Exact products in Python integers, and the promise checked against them. Nothing here comes from mixpert's code."""

import bisect
import decimal
import hashlib
import operator
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
needs_data = pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the real matrices are not beside this checkout")


def default_tol(dtype):
    info = ml_dtypes.finfo(dtype)
    return float(info.eps) * (8 if info.bits >= 32 else 1)


def forward_error(x, a, b):
    """`max|x - exact| / max|exact|` for a real regular system, or for least squares, in rational arithmetic."""
    flint = pytest.importorskip("flint")

    def rational(values):
        values = np.reshape(np.asarray(values, float), (len(values), -1))
        return flint.fmpq_mat([[flint.fmpq(*y.as_integer_ratio()) for y in row] for row in values.tolist()])

    a, b = rational(a), rational(b)
    if a.nrows() < a.ncols():
        exact = a.transpose() * (a * a.transpose()).solve(b)
    else:
        exact = a.solve(b) if a.nrows() == a.ncols() else (a.transpose() * a).solve(a.transpose() * b)
    return float(max(map(abs, (rational(x) - exact).entries())) / max(map(abs, exact.entries())))


def _wide(x):
    x = np.asarray(x)
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)


def _integers(x):
    """Python integers n and an exponent e with x == n * 2**e."""
    fractions, exponents = np.frexp(x)
    lowest = int(exponents[x != 0].min(initial=0))
    shifts = np.where(x != 0, exponents - lowest, 0).astype(object)
    return np.ldexp(fractions, 53).astype(np.int64).astype(object) << shifts, lowest - 53


def exact_product(a, b):
    """Of two real arrays, as Fractions."""
    (left, left_exponent), (right, right_exponent) = _integers(_wide(a)), _integers(_wide(b))
    return (left @ right) * Fraction(2) ** (left_exponent + right_exponent)


def _nearest(x, dtype):
    """By bisection on the bit patterns, in which Inf stands for the next power of two."""
    info, integer = ml_dtypes.finfo(dtype), np.dtype(f"u{np.dtype(dtype).itemsize}").type
    top = int(np.array(info.max, dtype).view(integer))

    def value(bits):
        return Fraction(float(integer(bits).view(dtype))) if bits <= top else 2 * value(top) - value(top - 1)

    above = bisect.bisect_left(range(top + 1), abs(x), key=value)
    bits = min(max(above - 1, 0), above, key=lambda bits: (abs(value(bits) - abs(x)), bits % 2))
    return (-1 if x < 0 else 1) * (float(value(bits)) if bits <= top else np.inf)


def nearest_words(x, dtype, count):
    """Each is the float nearest to what those before it leave of the Fraction. Zeros follow one that is not normal."""
    words = [0.0] * count
    for index in range(count):
        words[index] = float(x) if dtype == np.float64 and abs(x) < 2**1023 else _nearest(x, dtype)
        if not float(ml_dtypes.finfo(dtype).smallest_normal) <= abs(words[index]) < np.inf:
            break
        x -= Fraction(words[index])
    return words


def rounded_product(a, b, dtype=None):
    """Each part of each entry is the float nearest the exact value, and an exact zero is +0."""
    dtype, a, b = np.dtype(dtype or np.asarray(a).dtype), _wide(a), _wide(b)
    nearest = np.vectorize(lambda x: _nearest(x, ml_dtypes.finfo(dtype).dtype), otypes=[float])
    if dtype.kind != "c":
        return nearest(exact_product(a, b)).astype(dtype)
    result = nearest(exact_product(a.real, b.real) - exact_product(a.imag, b.imag)).astype(dtype)
    result.imag = nearest(exact_product(a.real, b.imag) + exact_product(a.imag, b.real))
    return result


def assert_same_bits(actual, expected):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes(), (actual, expected)


def _number_type(*arrays):
    """Decimals if a product of two values could leave the range of float64."""
    exponents = (np.frexp(part)[1] for x in map(_wide, arrays) for part in (x.real, x.imag))
    return Decimal if max(np.abs(x).max(initial=0) for x in exponents) > 480 else float


def _moduli(real, imaginary, number):
    """From floats or Fractions."""
    if number is float:
        return np.hypot(np.asarray(real, float), np.asarray(imaginary, float))
    to_decimal = np.frompyfunc(lambda x: operator.truediv(*map(Decimal, x.as_integer_ratio())), 1, 1)
    return np.sqrt(to_decimal(real) ** 2 + to_decimal(imaginary) ** 2)


def _absolute_errors(c, a, b, number):
    """`|c - a b|` for finite operands. Float64 has 29 bits to spare for narrower types; wide types go exactly."""
    is_narrow = (
        max(ml_dtypes.finfo(np.asarray(x).dtype).bits for x in (c, a, b) if np.asarray(x).dtype.kind != "i") <= 32
    )
    c, a, b = _wide(c), _wide(a), _wide(b)
    if is_narrow:
        return np.abs(c - a @ b)
    is_finite = np.isfinite(c)
    real, imaginary = (np.vectorize(Fraction, otypes=[object])(np.where(is_finite, x, 0)) for x in (c.real, c.imag))
    real = real - exact_product(a.real, b.real)
    if c.dtype.kind == "c":
        real = real + exact_product(a.imag, b.imag)
        imaginary = imaginary - exact_product(a.real, b.imag) - exact_product(a.imag, b.real)
    return np.where(is_finite, _moduli(real, imaginary, number), number("inf"))


def _worst(c, a, b, unit_of):
    info, number = ml_dtypes.finfo(np.asarray(c).dtype), _number_type(a, b)
    errors = _absolute_errors(c, a, b, number)
    unit = unit_of(*(_moduli(x.real, x.imag, number) for x in (_wide(a), _wide(b))))
    assert errors.shape == np.shape(c)
    may_overflow = (unit / number(1 + 1e-12) >= number(float(info.max))) & ~np.isfinite(_wide(c))
    excess = np.asarray(np.where(may_overflow, 0, errors) - np.shape(a)[-1] * number(float(info.smallest_normal)))
    assert (excess == excess).all(), "NaN in a product of finite operands"
    with np.errstate(divide="ignore"), decimal.localcontext(traps=[]):
        return float(np.max(excess[excess > 0] / np.asarray(unit)[excess > 0], initial=0))


def entrywise_error(c, a, b):
    """The largest error over `|a| |b|`, less what the promise excuses at the ends of the range."""
    return _worst(c, a, b, operator.matmul)


def normwise_error(c, a, b):
    def norms(x, axis):
        return np.sqrt((x**2).sum(axis, keepdims=True))

    return _worst(c, a, b, lambda left, right: norms(left, -1) * norms(right, -2))


def random(seed, shape, dtype=np.float32):
    """Standard normal in each real part."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def fixed_operand(name, dtype):
    """48 x 48 values over 8 binades, from a hash, so that no library's generator or rounding has a say."""
    words = np.frombuffer(hashlib.shake_128(name.encode()).digest(48 * 48 * 16), "<i8").reshape(2, 48, 48)
    real, imaginary = np.ldexp((words >> 11).astype(np.float64), (words & 7).astype(np.int32) - 56)
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
