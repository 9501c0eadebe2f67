"""The simulator runs a kernel that is known to work on hardware, and fails ours once a fault is planted in them."""

import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case, sweep

import mixpert
from mixpert._engines.backends.interface import ONE_PAIR, Recipe
from mixpert._engines.operand import Inputs
from mixpert.pallas_kernels.cards import A100, H100
from mixpert.pallas_kernels.tiles import Tiles
from ptx.device import MARKS, simulating, small_backend
from ptx.syntax import SimulationError

pytestmark = MARKS

WARPGROUP_BARRIER = "{ .reg .b32 %group; shr.u32 %group, %tid.x, 7; add.s32 %group, %group, 8; bar.sync %group, 128; }"


@pytest.mark.parametrize(
    ("depth", "cluster"), [(64, "M"), exhaustive_case(64, None), exhaustive_case(32, "N"), exhaustive_case(16, None)]
)
def test_the_hopper_product_that_ships_with_jax(depth, cluster):
    """A depth of 64, 32 or 16 entries takes a swizzle of 128, 64 or 32 bytes. Its right operand is transposed.

    In a cluster, one thread frees a stage for its whole warpgroup. The manual promises too little for that, so a
    barrier is put after each wait.
    """
    from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu as hopper

    config = hopper.TuningConfig(64, 64, depth, 2, cluster_dimension=cluster and hopper.MatmulDimension[cluster])
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 256, 256))  # so that float16 holds every sum
    joined = replacing("", r"wgmma\.wait_group.*;", rf"\g<0> {WARPGROUP_BARRIER}" if cluster else r"\g<0>")
    with simulating(H100, tamper=joined) as device, mock.patch.object(hopper, "get_num_sms", return_value=2):
        result = np.asarray(hopper.matmul(a.astype(np.float16), b.astype(np.float16), None, config))
    np.testing.assert_array_equal(result, a @ b)
    assert [("multicast" in launch.ptx, launch.grid) for launch in device.launches] == [(bool(cluster), (2, 1, 1))]


def replacing(kernel, pattern, replacement=""):
    def tamper(launch):
        return launch._replace(ptx=re.sub(pattern, replacement, launch.ptx)) if kernel in launch.name else launch

    return tamper


@pytest.mark.skipif(jax.__version_info__ > (0, 12, 2), reason="later versions may keep the sign")
def test_it_shows_that_mosaic_loses_the_sign_of_a_selection():
    from jax.experimental.pallas import mosaic_gpu as plgpu

    def body(source, result):
        result[...] = jnp.maximum(jnp.where(source[...] == 0, -1000, source[...]), 5)

    values = np.arange(-64, 64, dtype=np.int32)
    parameters = plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane)
    with simulating(H100):
        kernel = plgpu.kernel(body, out_type=jax.ShapeDtypeStruct((128,), np.int32), compiler_params=parameters)
        result = np.asarray(kernel(values))
    np.testing.assert_array_equal(result != np.maximum(values, 5), values <= 0)


def test_an_unsigned_maximum_spoils_the_exact_way():
    backend, rng = small_backend("mosaic", H100), np.random.default_rng(0)
    a, b = np.maximum(rng.standard_normal((9, 50), np.float32), 0), rng.standard_normal((50, 7), np.float32)
    expected = np.asarray(mixpert.matmul(a, b, tol=0, backend="cpu"))

    def share_of_right_entries(**options):
        with simulating(backend.card, backend, **options):
            return (np.asarray(mixpert.matmul(a, b, tol=0, backend="mosaic")) == expected).mean()

    assert share_of_right_entries() == 1
    assert share_of_right_entries(tamper=replacing("measure", r"\bmax(\.relu)?\.s32", "max.u32")) < 0.5


@functools.partial(jax.jit, static_argnums=0)
def integer_product(backend, a, b):
    """The right operand comes as two words, which Mosaic transposes one after the other through one buffer."""
    recipe = Recipe(lambda x, _: [x.astype(jnp.int8)], lambda x, y, _: [(x - y).astype(jnp.int8)], ONE_PAIR, None)
    left, right = Inputs((a[None],), "left"), Inputs((3 * b[None], 2 * b[None]), "right")
    return backend.multiply(recipe, backend.pack(recipe, left), backend.pack(recipe, right))[0][0]


def is_right(name, card=H100, rows=64, settings=None, **options):
    """The inner size takes more steps than any ring has stages."""
    backend, rng = small_backend(name, card, **settings or {}), np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, np.int32) for shape in ((rows, 1100), (1100, 64)))
    with simulating(backend.card, backend, **options):
        return np.array_equal(integer_product(backend, a, b), a @ b)


def test_with_no_fault_the_product_is_right():
    assert is_right("mosaic")


def test_a_cluster_frees_a_stage_only_after_all_four_warps_have_waited():
    options = {"rows": 256, "settings": {"tuned_tiles": ((1, Tiles(64, 64, 128, warps=4, stages=2, cluster=2)),)}}
    without_barrier = replacing("product", r"(?s)(wgmma\.wait_group\S* 1;.*?)bar\.sync[^;]*;", r"\1")
    assert is_right("mosaic", **options)
    with pytest.raises(SimulationError, match="overwritten before the wait"):
        is_right("mosaic", tamper=without_barrier, **options)


WAIT_FOR_MBARRIER = r"mbarrier\.try_wait\S* (\S+),.*;"
DROPPED = {
    "wait for a tensor copy": ("product", WAIT_FOR_MBARRIER, r"mov.pred \1, 1;", "shared memory is read"),
    "wait for a stage's wgmmas": ("product", r"wgmma\.wait_group\S* [1-9]\d*;", "", "overwritten before the wait"),
    "wait for the sums": ("product", r"wgmma\.wait_group\S* 0;", "", "before the wait for the wgmma"),
    "wait for a store": ("product", r"cp\.async\.bulk\.wait_group\.read.*;", "", "overwritten before the wait"),
    "fence of the sums": ("product", r"wgmma\.fence.*;", "", "no wgmma.fence"),
    "proxy fence": ("product", r"fence\.proxy\.async.*;", "", "no proxy fence"),
    "release of a stage": ("product", r"(@\S+ )?mbarrier\.arrive(?!\.expect_tx).*;", "", "deadlock"),
    "barrier of the transposition": ("pack", r"bar\.sync.*;", "", "never written"),
}


@pytest.mark.parametrize("fault", DROPPED)
def test_what_mosaic_must_not_drop(fault):
    *change, complaint = DROPPED[fault]
    with pytest.raises(SimulationError, match=complaint):
        is_right("mosaic", tamper=replacing(*change))


@sweep(("name", "card"), [("pallas", A100), ("triton", H100)], ids=["pallas", "triton"])
def test_triton_must_not_drop_the_wait_for_its_copies(name, card):
    assert is_right(name, card)
    with pytest.raises(SimulationError, match="before the wait for the copy"):
        is_right(name, card, tamper=replacing("product", r"cp\.async\.wait_group.*;"))


def test_a_wrong_swizzle_gives_wrong_bits():
    def halved(maps):
        return {offset: x._replace(swizzle=x.swizzle // 2) if x.entry_bytes == 1 else x for offset, x in maps.items()}

    def tamper(launch):
        return launch._replace(parameters=[halved(x) if isinstance(x, dict) else x for x in launch.parameters])

    assert not is_right("mosaic", tamper=tamper)
