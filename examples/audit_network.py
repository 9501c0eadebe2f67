"""Find the line that costs a small float32 network its digits, and check the repair.

The inputs have a large mean, as raw sensor readings do, and the first normalisation finds their variance in one pass.
"""

import jax.numpy as jnp
import numpy as np

import mixpert


def normalised_in_one_pass(x):
    mean = x.mean(-1, keepdims=True)
    mean_square = (x * x).mean(-1, keepdims=True)
    variance = mean_square - mean * mean
    return (x - mean) / jnp.sqrt(variance + 1e-6)


def normalised_in_two_passes(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / jnp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-6)


def network(weights, x, normalised):
    hidden = jnp.tanh(normalised(x) @ weights["hidden"])
    return hidden @ weights["output"]


rng = np.random.default_rng(0)
weights = {"hidden": np.float32(rng.normal(0, 1 / 8, (64, 32))), "output": np.float32(rng.normal(0, 1 / 6, (32, 10)))}
readings = np.float32(rng.normal(1000, 1, (16, 64)))

report = mixpert.audit(network, weights, readings, normalised_in_one_pass)
print(report)

repaired = mixpert.audit(network, weights, readings, normalised_in_two_passes)
print(f"\nIn two passes, {repaired.digits:.1f} digits are right.")
