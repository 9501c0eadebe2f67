"""The array API's Fourier transforms on wide numbers, of any length. Each is its namesake in `jax.numpy.fft`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from ._making import asarray
from ._number import MultiWord
from ._standard import moving, widened

fft = widened(jnp.fft.fft)
fftn = widened(jnp.fft.fftn)
fftshift = moving(jnp.fft.fftshift)
hfft = widened(jnp.fft.hfft)
ifft = widened(jnp.fft.ifft)
ifftn = widened(jnp.fft.ifftn)
ifftshift = moving(jnp.fft.ifftshift)
ihfft = widened(jnp.fft.ihfft)
irfft = widened(jnp.fft.irfft)
irfftn = widened(jnp.fft.irfftn)
rfft = widened(jnp.fft.rfft)
rfftn = widened(jnp.fft.rfftn)


def fftfreq(
    n: int, /, *, d: Any = 1, words: int | None = None, dtype: DTypeLike | None = None, device: Any = None
) -> MultiWord:
    """The frequencies of `fft` for `n` samples that lie `d` apart. A wide `d` sets the default precision."""
    return _frequencies((np.arange(n) + n // 2) % n - n // 2, n, asarray(d, words=words, dtype=dtype, device=device))


def rfftfreq(
    n: int, /, *, d: Any = 1, words: int | None = None, dtype: DTypeLike | None = None, device: Any = None
) -> MultiWord:
    """The frequencies of `rfft` for `n` samples that lie `d` apart. A wide `d` sets the default precision."""
    return _frequencies(np.arange(n // 2 + 1), n, asarray(d, words=words, dtype=dtype, device=device))


def _frequencies(cycles: Any, n: int, d: MultiWord) -> MultiWord:
    if n < 1 or d.ndim:
        raise ValueError(f"Frequencies need at least one sample and one spacing, not {n} and the shape {d.shape}.")
    return cycles / (d * n)  # type: ignore[no-any-return]


__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
