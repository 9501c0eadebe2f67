"""Compare wide results with mpmath's, in the precision that the test has set."""

import jax
import mpmath
import numpy as np
from reference import assert_same_bits


def each(function, *arrays):
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def exact(x):
    """The values of a wide or a plain array, as mpmath's numbers."""
    words = [np.asarray(word) for word in getattr(x, "words", [x])]
    terms = [word.astype(complex if word.dtype.kind == "c" else float) for word in words]
    return each(lambda *own: mpmath.fsum(map(mpmath.mpmathify, own)), *terms)


def assert_right(found, expected, roundoffs=64):
    """Relative to the largest value, in roundoffs of all the words that `found` has."""
    expected = np.asarray(expected, object)
    assert found.shape == expected.shape
    error = max(np.ravel(abs(exact(found) - expected)), key=lambda x: mpmath.inf if mpmath.isnan(x) else x)
    unit = mpmath.ldexp(max(map(abs, expected.flat)), -53 * len(found.words))
    assert error <= roundoffs * unit, f"off by {mpmath.nstr(error / (unit or 1), 3)} roundoffs"


def assert_same_words(found, expected):
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_same_bits(*(np.where(x == x, x, np.nan) for x in map(np.asarray, (a, b))))
