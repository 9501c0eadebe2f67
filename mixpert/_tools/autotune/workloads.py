"""What is checked and timed: the stages as the schemes run them, once per number of accumulators."""

import dataclasses
import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._engines.backends.interface import Backend, fusion_barrier
from ..._engines.backends.kernels import KernelBackend
from ..._engines.backends.tuning import Settings
from ..._engines.operand import Inputs, Side, line_axis
from ..._engines.schemes import Config, Limbs, Residues, scheme_of
from ..._proof.measure import measure
from ...pallas_kernels.tiles import PackTiles, Tiles

CONFIGS: dict[int, Config] = {1: Residues(8), 2: Limbs(2, products=3), 3: Limbs(3, products=6), 4: Limbs(3, products=8)}
"""By the number of accumulators."""

MAIN = 1

# Normal values stay under 2**3, and the top limb holds 7 bits.
_TOP_LIMB_SCALE = 4


def operands(rows: int, inner: int, columns: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    a, b = (jnp.asarray(rng.standard_normal((1, *shape), np.float32)) for shape in ((rows, inner), (inner, columns)))
    return a, b


@functools.partial(jax.jit, static_argnames=("backend", "sums", "is_usual"))
def workload(backend: Backend, sums: int, a: Array, b: Array, *, is_usual: bool = True) -> Array:
    """As on the usual way, or else as on the careful one: with offsets, and a count that only run time knows."""
    config, inner = CONFIGS[sums], a.shape[2]
    scale = _TOP_LIMB_SCALE + 8 * (config.a - 1 if isinstance(config, Limbs) else 2)
    recipe = scheme_of(config).recipe([config], 0 if is_usual else fusion_barrier(jnp.int32(0)), inner, jnp.float32)

    def pattern(length: int) -> Array:
        """It differs between neighbours, which exposes a kernel that reads the wrong one."""
        return -(jnp.arange(length, dtype=jnp.int32) % 3)[None]

    def packed(values: Array, side: Side) -> Inputs:
        operand = backend.load(values, side, None if is_usual else pattern(inner))
        scales = scale + pattern(values.shape[line_axis(side)])
        if sums == MAIN:  # everything that is measured moves the scales, and so the result
            scales -= jnp.int32(jnp.asarray(measure(backend, operand, True)).sum(0) % 7)
        return backend.pack(recipe, operand.inputs(scales))

    return backend.multiply_and_rebuild(recipe, packed(a, "left"), packed(b, "right"))


def candidates(backend: KernelBackend) -> Iterator[tuple[int, Settings]]:
    """The defaults, and then other settings with the likeliest first, since time may run out."""
    defaults = {sums: backend.default_tiles(sums) for sums in CONFIGS}
    yield from ((sums, Settings()) for sums in CONFIGS)
    policies = (False, True) if backend.has_cache_policy else (False,)
    yield from ((MAIN, Settings(PackTiles(evict_floats=evict))) for evict in policies[1:])
    changed = ((sums, dataclasses.replace(x, **change(x))) for change in _CHANGES for sums, x in defaults.items())
    for sums, tiles in dict.fromkeys(changed):
        if tiles != defaults[sums] and backend.allows(tiles, sums):
            yield sums, Settings(tuned_tiles=((sums, tiles),))
    for lines, warps in ((64, 8), (16, 4)):
        yield from ((MAIN, Settings(PackTiles(lines, warps, evict))) for evict in policies)


def _widened(x: Tiles) -> dict[str, int]:
    return {"rows": 128, "columns": min(x.rows * x.columns // 64, 256), "warps": 8}


_CHANGES: tuple[Callable[[Tiles], dict[str, int]], ...] = (
    lambda x: {**_widened(x), "cluster": 2},
    lambda x: {"cluster": 2},
    _widened,
    lambda x: {"rows": 2 * x.rows, "warps": 8},
    lambda x: {"rows": x.rows // 2, "warps": 4, "stages": 3},
    lambda x: {"depth": 64, "stages": 8},
    lambda x: {"band": 16},
)
