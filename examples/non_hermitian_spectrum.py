"""The spectrum of a Hatano-Nelson chain, on which a particle hops to the right more readily than to the left.

With open ends its eigenvalues are real, and known: 2 sqrt(right * left) cos(k pi / (n + 1)). But the eigenvectors pile
up at one end, so float64's rounding moves the eigenvalues far off the real axis.
"""

import jax
import numpy as np

from mixpert import wide
from mixpert.apps import linalg

jax.config.update("jax_enable_x64", True)
SITES, RIGHT, LEFT = 60, 1.0, 0.25

hamiltonian = RIGHT * np.eye(SITES, k=-1) + LEFT * np.eye(SITES, k=1)
exact = 2 * wide.sqrt(RIGHT * LEFT) * wide.cos(wide.pi * np.arange(SITES, 0, -1) / (SITES + 1))

native = np.sort_complex(np.linalg.eigvals(hamiltonian))
print(f"float64:   error {float(abs(native - exact).max()):.0e}, imaginary parts up to {abs(native.imag).max():.2f}")

result = linalg.eig(wide.asarray(hamiltonian, words=3))
values, vectors = result.value
print(f"48 digits: error {float(abs(values - exact).max()):.0e}, and proven to be under {result.error:.0e}")
print(f"The largest is {values[-1].real:.30f}")
