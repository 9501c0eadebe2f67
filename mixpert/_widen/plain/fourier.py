"""The discrete Fourier transform of any length, on real and imaginary parts apart, which tapes take as one chain.

A power of two takes Pease's form of the fast transform, whose stages all have one shape and so are one loop. Any other
length is a convolution of such a length, by `j k = (j**2 + k**2 - (k - j)**2) / 2` (Bluestein).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .real_functions import cospi, sinpi


class _Parts(NamedTuple):
    """A complex array, held as its real and imaginary parts."""

    real: Array
    imag: Array

    def plus(self, other: "_Parts") -> "_Parts":
        return _Parts(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "_Parts") -> "_Parts":
        return _Parts(self.real - other.real, self.imag - other.imag)

    def times(self, other: "_Parts") -> "_Parts":
        return _Parts(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def conj(self) -> "_Parts":
        return _Parts(self.real, -self.imag)

    def at(self, *index: Any) -> "_Parts":
        return _Parts(self.real[index], self.imag[index])


def _roots(powers: Any, order: int) -> _Parts:
    """`exp(-2 pi i powers / order)`."""
    half_turns = jnp.asarray(powers, float) * 2 / order
    return _Parts(cospi(half_turns), -sinpi(half_turns))


def _all_roots(order: int) -> _Parts:
    """Return all the roots of unity of this order.

    Each is the product of two from short tables, since a sine takes as long as a value's whole transform.
    """
    step = 1 << order.bit_length() // 2
    both = _roots(jnp.concatenate([jnp.arange(step), jnp.arange(0, order, step)]), order)
    return _Parts(*(x.ravel() for x in both.at(slice(step, None), None).times(both.at(slice(step)))))


def _butterflies(x: Sequence[_Parts]) -> list[_Parts]:
    """The transform of two values or four."""
    if len(x) == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    (a, b), (c, d) = _butterflies(x[::2]), _butterflies(x[1::2])
    return [a.plus(c), _Parts(b.real + d.imag, b.imag - d.real), a.minus(c), _Parts(b.real - d.imag, b.imag + d.real)]


def _of_power_of_two(x: _Parts) -> _Parts:
    """Transform each row, whose length is a power of two, in radix 4 after at most one stage of radix 2."""
    n = x.real.shape[1]
    roots, (fours, has_two) = _all_roots(n), divmod(n.bit_length() - 1, 2)

    def stage(x: _Parts, radix: int, done: Array | int) -> _Parts:
        """Apply one stage of butterflies and twiddle factors. Earlier ones took `done` bits of the frequency."""
        size = n // radix
        powers = jnp.arange(size, dtype=np.int32) >> done << done
        factors = [
            _Parts(*(part.at[k * powers].get(mode="promise_in_bounds", wrap_negative_indices=False) for part in roots))
            for k in range(1, radix)
        ]
        first, *others = _butterflies([x.at(slice(None), slice(k * size, (k + 1) * size)) for k in range(radix)])
        found = [first, *map(_Parts.times, others, factors)]
        return _Parts(*(jnp.stack(parts, -1).reshape(-1, n) for parts in zip(*found, strict=True)))

    x = stage(x, 2, 0) if has_two else x
    x = lax.fori_loop(np.int32(0), np.int32(fours), lambda k, x: stage(x, 4, has_two + 2 * k), x) if fours else x
    # The digits of each frequency are left in reverse order.
    index = jnp.arange(n, dtype=np.int32)
    digits = ((index >> has_two + 2 * k & 3) << 2 * (fours - 1 - k) for k in range(fours))
    return x.at(slice(None), sum(digits, (index & has_two) << 2 * fours))


def _of_any_length(x: _Parts) -> _Parts:
    """Transform each row by Bluestein's method."""
    n = x.real.shape[1]
    size = 1 << (2 * n - 2).bit_length()
    chirp = _roots(np.arange(n, dtype=np.int64) ** 2 % (2 * n), 2 * n)

    def with_kernel(rows: Array, kernel: Array) -> Array:
        wrapped = jnp.concatenate([kernel, jnp.zeros(size - 2 * n + 1), kernel[:0:-1]])
        return jnp.vstack([wrapped, jnp.pad(rows, ((0, 0), (0, size - n)))])

    found = _of_power_of_two(_Parts(*map(with_kernel, x.times(chirp), chirp.conj())))
    convolution = _of_power_of_two(found.at(slice(1, None)).times(found.at(slice(1))).conj()).conj()
    return _Parts(*(part / size for part in convolution.at(slice(None), slice(n)).times(chirp)))


def _along(x: Array, axis: int) -> Array:
    moved = jnp.moveaxis(x, axis, -1)
    n = moved.shape[-1]
    rows = _Parts(moved.real.reshape(-1, n), moved.imag.reshape(-1, n))
    found = _of_any_length(rows) if n & (n - 1) else _of_power_of_two(rows)
    return jnp.moveaxis(lax.complex(*found).reshape(moved.shape), -1, axis)


def fft(x: Array, *, fft_type: Any, fft_lengths: Sequence[int]) -> Array:
    """Compute `lax.fft`. The inverse is the conjugate of the transform of the conjugate, divided by the length."""
    is_inverse, n = fft_type in (lax.FftType.IFFT, lax.FftType.IRFFT), fft_lengths[-1]
    x = x.conj() if is_inverse else x
    for axis in range(-len(fft_lengths), -1):
        x = _along(x, axis)
    if fft_type == lax.FftType.IRFFT:
        x = jnp.concatenate([x, x[..., (n - 1) // 2 : 0 : -1].conj()], -1)
    x = _along(x, -1)
    if not is_inverse:
        return x[..., : n // 2 + 1] if fft_type == lax.FftType.RFFT else x
    real, imag = (part / math.prod(fft_lengths) for part in (x.real, x.imag))
    return real if fft_type == lax.FftType.IRFFT else lax.complex(real, -imag)
