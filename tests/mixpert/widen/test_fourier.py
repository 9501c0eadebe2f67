"""`jnp.fft` under `widen`, against the sums that define it."""

import functools

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from checks import exhaustive_case, slow, sweep
from digits import assert_right, each, exact

from mixpert import wide, widen


def drawn(*shape, words=2):
    parts = np.random.default_rng(0).standard_normal((2, *shape))
    return wide.asarray(parts[0] + 1j * parts[1], words=words) / 3


def matrix(n, frequencies=None):
    powers = np.outer(np.arange(n), np.arange(n) if frequencies is None else frequencies) % n
    return each(lambda k: mpmath.expjpi(mpmath.mpf(-2 * k) / n), np.arange(n).astype(object))[powers]


@pytest.mark.parametrize(
    ("n", "words"),
    [
        (32, 2),
        pytest.param(7, 4, marks=slow),
        *(exhaustive_case(n, 2) for n in (1, 2, 3, 4, 1000, 4096, 4099)),
        *(exhaustive_case(64, words) for words in (3, 4)),
    ],
)
def test_any_length(n, words):
    x, frequencies = drawn(2, n, words=words), np.unique(np.arange(12) ** 3 % n)
    assert_right(wide.fft.fft(x)[:, frequencies], exact(x) @ matrix(n, frequencies), 16)


@slow
@pytest.mark.parametrize("n", [4, exhaustive_case(5)])
def test_real_and_inverse_transforms_along_two_axes(n):
    x = drawn(2, n).real
    spectrum = wide.fft.rfftn(x, norm="ortho")
    assert_right(spectrum, (matrix(2) @ exact(x) @ matrix(n))[:, : n // 2 + 1] / mpmath.sqrt(2 * n), 16)
    assert_right(wide.fft.irfftn(spectrum, s=(2, n), axes=(0, 1), norm="ortho"), exact(x), 32)


@slow
@sweep("name", ["fft", "ifft", "irfft", "hfft", "ihfft", "fft2", "ifftn", "irfft2", "fftshift"])
def test_each_has_jaxs_conventions(name):
    x, function = np.asarray(drawn(4, 3).high), getattr(jnp.fft, name)
    x = x.real if name == "ihfft" else x
    np.testing.assert_allclose(widen(function)(x).words[0], function(x), atol=1e-14)


@slow
def test_a_gradient():
    """By Parseval's identity, the power of the whole spectrum is n times that of the signal."""

    def power(x):
        return (jnp.array([1, 2, 2, 2, 1]) * abs(jnp.fft.rfft(x)) ** 2).sum()

    x = drawn(8).real
    assert_right(widen(jax.grad(power))(x), 16 * exact(x))


def test_frequencies():
    tenths = functools.partial(each, lambda k: mpmath.mpf(10 * int(k)) / 6)
    assert_right(wide.fft.fftfreq(6, d="0.1", words=3), tenths([0, 1, 2, -3, -2, -1]))
    assert_right(wide.fft.rfftfreq(6, d=wide.asarray("0.1")), tenths([0, 1, 2, 3]))
