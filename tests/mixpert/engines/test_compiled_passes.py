"""The engine's passes beside XLA's, which define them."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from checks import KERNELS, needs_engine, slow

from mixpert._arithmetic.floats import ABSENT
from mixpert._engines.backends.xla import XlaBackend
from mixpert._engines.cpu.backend import CpuBackend
from mixpert._engines.operand import Operand
from mixpert._engines.schemes.common import NON_FINITE
from mixpert._proof.balance import balance
from mixpert._proof.measure import measure

pytestmark = needs_engine

COMPILED = [CpuBackend(kernel=kernel, threads=3) for kernel in KERNELS]
TYPES = [np.float32, np.complex128, *(pytest.param(x, marks=slow) for x in (np.float64, jnp.bfloat16, np.float16))]
SHAPE = 2, 41, 75  # with whole blocks, and ragged ones


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


def rows_of_every_kind(seed, dtype):
    """Narrow and wide ones, powers of two and their neighbours, zeros, subnormal numbers, Inf and NaN."""
    rng, info = np.random.default_rng(seed), ml_dtypes.finfo(dtype)
    least, most = info.minexp - info.nmant, info.maxexp - 2

    def part():
        spreads, centres = (
            rng.choice(x, (*SHAPE[:2], 1)) for x in ([1, 4, 30, 3000], [0, 0, least, info.minexp, most])
        )
        exponents = np.clip(centres + np.round(spreads * rng.uniform(-1, 1, SHAPE)), least, most).astype(int)
        edges = rng.choice([0, 1, 1 + float(info.eps), 127 / 64, 2 - float(info.eps)], SHAPE)
        return np.ldexp(np.where(rng.random(SHAPE) < 0.4, edges, rng.uniform(-2, 2, SHAPE)), exponents)

    x = (part() + 1j * part() if np.dtype(dtype).kind == "c" else part()).astype(dtype)
    x[0, 0], x[0, :, 5], x[0, 1, 3], x[1, 2, 74] = 0, 0, np.inf, np.nan
    return x


@slow
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("side", ["left", "right"])
def test_measuring(dtype, side):
    rng = np.random.default_rng(0)
    offsets = np.where(rng.random(SHAPE[::2]) < 0.1, ABSENT, rng.integers(-1100, 1100, SHAPE[::2])).astype(np.int32)
    for seed, own in enumerate([0 * offsets, offsets, offsets % 5, None]):
        rows = rows_of_every_kind(seed, dtype)
        operand = Operand((rows if side == "left" else rows.mT,), side, own)
        expected = np.asarray(measure(XlaBackend(), operand, True))
        is_finite = expected[0] != NON_FINITE
        assert is_finite.sum() == is_finite.size - 2
        for backend in COMPILED:
            assert "mixpert_measure" in measure.lower(backend, operand, True).as_text()
            found = np.asarray(measure(backend, operand, True))
            np.testing.assert_array_equal(found[0], expected[0])
            np.testing.assert_array_equal(found[:, is_finite], expected[:, is_finite])


@pytest.mark.parametrize("dtype", TYPES)
def test_balancing(dtype):
    compiled = jax.jit(balance, static_argnums=0)
    for seed in range(4):
        a, b = rows_of_every_kind(seed, dtype), rows_of_every_kind(9 + seed, dtype).mT
        # With few lines, each k's profile shows in its offset.
        a[:, 3 + 4 * seed :], b[:, :, 3 + 4 * seed :] = 0, 0
        expected = compiled(XlaBackend(), a, b)
        for backend in COMPILED:
            assert "mixpert_profile" in compiled.lower(backend, a, b).as_text()
            jax.tree.map(np.testing.assert_array_equal, compiled(backend, a, b), expected)


@pytest.mark.parametrize("backend", [XlaBackend(), *COMPILED[-1:]], ids=lambda x: x.name)
def test_counting_what_is_under_each_rows_limit(backend):
    rng = np.random.default_rng(0)
    levels, limits = rng.integers(-3, 3, (2, 70, 1100), np.int16), rng.integers(-4, 4, (2, 70), np.int32)
    levels[0, 0], limits[0, :3] = -(2**15), [-(2**15), 2**20, -(2**27)]
    np.testing.assert_array_equal(jax.jit(backend.count_under)(levels, limits), (levels < limits[..., None]).sum(1))
