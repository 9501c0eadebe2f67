"""The gradient of a Gaussian process's likelihood, with no jitter added to its kernel matrix.

A smooth kernel on close points gives a matrix that is singular in float64. The usual remedy adds a little to its
diagonal, which changes the model. `widen` differentiates the model as it is written.
"""

import jax
import jax.numpy as jnp

import mixpert

jax.config.update("jax_enable_x64", True)
times = jnp.arange(20) / 16


def negative_log_likelihood(length, times, jitter=0.0):
    observed = jnp.sin(3 * times)
    kernel = jnp.exp(-(((times[:, None] - times) / length) ** 2) / 2) + jitter * jnp.eye(len(times))
    factor = jnp.linalg.cholesky(kernel)
    whitened = jax.scipy.linalg.solve_triangular(factor, observed, lower=True)
    return whitened @ whitened / 2 + jnp.log(jnp.diag(factor)).sum()


gradient = jax.grad(negative_log_likelihood)
print(f"float64:               {gradient(0.5, times):.12f}")
print(f"float64, jitter 1e-10: {gradient(0.5, times, 1e-10):.12f}")

slope = mixpert.widen(gradient, words=4)(0.5, times)  # grad goes inside widen
print(f"64 digits:             {slope:.12f}")
