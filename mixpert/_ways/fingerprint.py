"""A checksum of an operand's floats and their places. An optimizer can replace those and leave the packing as it was.

Each row gives two sums of `word * key` over its 32-bit words. No key is zero and no two of a sum are equal, so changing
one word or swapping two always changes that sum. Any other change goes unseen with a chance of about 2**-64.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .._arithmetic.floats import integer_type, real_parts, to_holder
from .._engines.backends.interface import Backend, Terms, fusion_barrier

# Odd, and near 2**bits over the golden ratio, so each spreads every bit upward.
_MIXERS = {32: 0x9E3779B1, 64: 0x9E3779B97F4A7C15}


def fingerprint(backend: Backend, values: Array) -> Array:
    """64 bits as two UINT32, which need no x64."""
    batch, rows, columns = values.shape
    count = max(values.dtype.itemsize // 4, 1)
    places = count * jnp.arange(columns, dtype=jnp.uint32)[None, None] + 1
    first_keys = [_scrambled(places + index) for index in range(count)]

    def terms(values: Array, *keys: Array) -> Terms:
        products = [jnp.uint64(word) * jnp.uint64(key) for word, key in zip(2 * _words(values), keys, strict=True)]
        sums = {"first": products[:count], "second": products[count:]}
        return Terms(sums={name: functools.reduce(lax.add, x) for name, x in sums.items()})

    sums = backend.reduce(terms, [values, *fusion_barrier([*first_keys, *map(_scrambled, first_keys)])], 2)
    numbers = jnp.arange(batch * rows, dtype=jnp.uint64).reshape(batch, rows)
    by_row = _scrambled(_scrambled(_scrambled(numbers) + sums["first"]) + sums["second"])
    return lax.bitcast_convert_type(by_row.sum(), jnp.uint32)


def _words(values: Array) -> list[Array]:
    parts = real_parts(to_holder(values))  # as a product may widen it
    bits = [lax.bitcast_convert_type(part, integer_type(part.dtype)) for part in parts]
    return [(x >> shift).astype(jnp.uint32) for x in bits for shift in range(0, 8 * x.dtype.itemsize, 32)]


def _scrambled(x: Array) -> Array:
    """One to one, zero only for zero, and each bit of `x` reaches every bit."""
    bits = 8 * x.dtype.itemsize
    for shift in (bits // 2, bits // 2 - 1):
        x = (x ^ (x >> shift)) * np.array(_MIXERS[bits], x.dtype)
    return x ^ (x >> bits // 2)
