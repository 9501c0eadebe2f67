"""A layer whose output bits do not depend on the batch.

A float product may sum in another order at another batch size, so one request can get different answers as a server's
load changes. Under bound="normwise", a row is scaled on its own and summed in integers.
"""

import jax
import numpy as np
from flax import nnx

from mixpert.apps import nn

batch = jax.random.normal(jax.random.key(1), (64, 2048))
batch = batch.at[1:].multiply(1e6)  # the other requests are far larger

for title, options in (("native", {"scheme": "native"}), ("mixpert", {"bound": "normwise"})):
    layer = nn.Linear(2048, 256, rngs=nnx.Rngs(0), **options)
    nn.prepare(layer)
    alone, among_others = layer(batch[:1])[0], layer(batch)[0]
    print(f"{title}: {np.count_nonzero(alone != among_others)} of {alone.size} outputs change with the batch")
