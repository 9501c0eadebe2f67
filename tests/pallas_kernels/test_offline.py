"""What the compilers make of the kernels, with no GPU."""

import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case, sweep

import mixpert
from mixpert._engines.backends.catalog import KERNEL_NAMES, kernel_backend, obstacle
from mixpert._engines.backends.interface import ONE_PAIR, Recipe
from mixpert._engines.backends.tuning import Settings
from mixpert._engines.operand import SIDES, Inputs
from mixpert._tools.autotune.workloads import candidates, workload
from mixpert.pallas_kernels import offline
from mixpert.pallas_kernels.cards import A10, A100, B200, H100, L4, RTX_PRO_6000
from mixpert.pallas_kernels.machine_code import assemble
from mixpert.pallas_kernels.passes import cheapest_path, count_passes
from mixpert.pallas_kernels.tiles import PackTiles
from scripts.count_passes import instructions_per_entry, usual_way

pytestmark = [
    pytest.mark.kernels,
    pytest.mark.slow,
    pytest.mark.skipif(offline.missing_tool() is not None, reason=str(offline.missing_tool())),
    pytest.mark.filterwarnings("ignore:The Pallas Triton backend is deprecated"),
]

SQUARE = jax.ShapeDtypeStruct((4096, 4096), jnp.float32)
DOUBLES = jax.ShapeDtypeStruct(SQUARE.shape, np.float64)
AMPERE_INT8 = r"mma\.sync\.aligned\.m16n8k32\.row\.col\.(satfinite\.)?s32\.s8\.s8\.s32"
INT8 = {9: r"wgmma\.mma_async\.sync\.aligned\.m64n\d+k32\.s32\.s8\.s8", 10: rf"tcgen05\.mma\S*kind::i8|{AMPERE_INT8}"}


def available(name, card):
    if reason := obstacle(name, card):
        pytest.skip(reason)
    return kernel_backend(name, card)


def checked_products(program, card):
    assert [kernel.name for kernel in program.kernels if kernel.spilled_bytes or kernel.serialized] == []
    products = [kernel for kernel in program.kernels if "product" in kernel.name]
    assert products
    assert all(re.search(INT8.get(card.capability[0], AMPERE_INT8), kernel.ptx) for kernel in products)
    return products


def products_per_step(ptx):
    """Checks the order that frees a stage safely, which Mosaic's interpreter cannot see."""
    marks = {"wgmma.commit_group": "c", "mbarrier.try_wait": "f", "mbarrier.arrive": "r"}
    found = re.findall(rf"({'|'.join(marks)})|wgmma\.wait_group\.sync\.aligned (\d+)", ptx)
    events = "".join(marks.get(mark) or f"w{left};" for mark, left in found)
    [count] = {len(run) for run in re.findall("c+", events)}
    # Every run of products waits for all but itself, and the tile's last wait is for everything and then releases.
    assert len(re.findall("c+", events)) == len(re.findall(f"c+w{count};", events))
    assert set(re.findall(r"w(\d+);", events)) == {"0", str(count)}
    assert "w0;r" in events
    return count


def planes(backend, operand, count):
    return backend.pack(Recipe(*[lambda x, _: [x.astype(jnp.int8)] * count] * 2, ONE_PAIR, None), operand).planes.data


def compiled_matmul(card, name, a=SQUARE, b=SQUARE, **options):
    with jax.enable_x64(a.dtype == jnp.float64):
        return offline.compile_for(card, functools.partial(mixpert.matmul, backend=name, **options), a, b)


@sweep(
    ("name", "card", "sums"),
    [
        (name, card, sums)
        for name in ("pallas", "triton")
        for sums, cards in {1: (H100, A100, L4), 3: (H100, A100), 4: (H100, A10, L4, B200, RTX_PRO_6000)}.items()
        for card in cards
    ],
    always=[
        *(("pallas", card, sums) for card, sums in ((H100, 1), (H100, 4), (RTX_PRO_6000, 4))),
        *(("triton", card, sums) for card, sums in ((H100, 1), (A100, 3), (A10, 4), (B200, 4))),
    ],
    ids=lambda x: getattr(x, "kind", x),
)
def test_triton_compiles_to_int8_instructions_without_spills(name, card, sums):
    operand = jax.ShapeDtypeStruct((1, 4096, 4096), jnp.float32)
    with jax.enable_x64(True):
        program = offline.compile_for(card, functools.partial(workload, available(name, card), sums), operand, operand)
    assert len(checked_products(program, card)) == 1


@pytest.mark.parametrize("products", [6, exhaustive_case(8)])
def test_mosaic_keeps_a_step_of_limb_products_in_flight(products):
    program = compiled_matmul(H100, "mosaic", config=mixpert.Limbs(3, products=products))
    [kernel] = checked_products(program, H100)
    assert products_per_step(kernel.ptx) == products
    assert "cp.async.bulk.tensor" in kernel.ptx
    assert "setmaxnreg" in kernel.ptx
    assert count_passes(program.compiled.as_text(), 1).product_kernels == 1


@pytest.mark.parametrize("changes", [{"cluster": 2}, {"columns": 256, "warps": 8, "cluster": 2}], ids=str)
def test_a_cluster_shares_its_columns_and_frees_stages_together(changes):
    backend = available("mosaic", H100)
    tiles = dataclasses.replace(backend.default_tiles(1), **changes)
    assert (1, Settings(tuned_tiles=((1, tiles),))) in candidates(backend)
    backend = dataclasses.replace(backend, tuned_tiles=((1, tiles),))
    recipe = Recipe(*[lambda x, _: [x.astype(jnp.int8)]] * 2, ONE_PAIR, None)

    def product(values):
        return backend.multiply(recipe, *(backend.pack(recipe, Inputs((values[None],), side)) for side in SIDES))

    [kernel] = checked_products(offline.compile_for(H100, product, SQUARE), H100)
    assert products_per_step(kernel.ptx) == 1
    assert f"m64n{tiles.columns}k32" in kernel.ptx
    assert {"multicast" in load for load in re.findall(r"cp\.async\.bulk\.tensor\S*complete_tx\S*", kernel.ptx)} == {
        True,
        False,
    }
    assert "mbarrier.arrive.shared::cluster" in kernel.ptx


def check_short(program, operand):
    assert 1 in {products_per_step(kernel.ptx) for kernel in checked_products(program, H100)}
    hlo = program.compiled.as_text()
    passes, path = count_passes(hlo, 1), cheapest_path(hlo, 1)
    assert passes.launches <= 16
    assert passes.bytes <= 6.5 * 3 * operand.size * operand.dtype.itemsize
    assert [step.operation for step in path].count("conditional") == 1
    stages = [re.search(r"mixpert_([a-z]+)", step.text) for step in path if step.bytes > operand.size]
    assert [x and x[1] for x in stages] == [*["measure"] * 4, "pack", "pack", "product", "rebuild"]
    assert "xla.gpu.triton" not in hlo


def float64_instructions(program):
    return set().union(*(assemble(ptx).float64_instructions for ptx in program.modules))


def test_the_usual_way_is_short_on_mosaic():
    program = compiled_matmul(H100, "mosaic", tol=1e-6)
    check_short(program, SQUARE)
    # No INT32 sum reaches memory: the residues are reduced, and so are the careful way's overlaps.
    written = re.findall(r"= (\w+)\[\S* custom-call\(.*mixpert_product", program.compiled.as_text())
    assert set(written) == {"s8", "s16"}


def test_float64_is_as_short_on_mosaic_and_needs_no_float64_arithmetic():
    program = usual_way(H100, DOUBLES, backend="mosaic")
    check_short(program, DOUBLES)
    assert float64_instructions(program) == set()


def test_the_passes_are_short_in_instructions():
    stages = instructions_per_entry(usual_way(H100, SQUARE, backend="mosaic", tol=1e-6), SQUARE, 8)
    assert set(stages) == {"measure", "pack", "rebuild"}
    assert 100 < sum(stages.values()) < 245


@sweep("card", [A10, B200, RTX_PRO_6000], ids=lambda x: "sm_{}{}".format(*x.capability))
@sweep("name", ["xla", "pallas", "triton"], always=["triton"])
def test_other_cards_need_no_float64_arithmetic(name, card):
    program = usual_way(card, DOUBLES, backend=name if name == "xla" else available(name, card).name)
    assert all(".target sm_{}{}".format(*card.capability) in ptx for ptx in program.modules)
    assert float64_instructions(program) == set()
    if name != "xla":
        checked_products(program, card)


def test_double_words_on_xla_keep_the_memory_limit():
    def product(*words):
        return mixpert.matmul(mixpert.DoubleWord(*words[:2]), mixpert.DoubleWord(*words[2:]), backend="xla")

    with jax.enable_x64(True):
        compiled = offline.compile_for(H100, product, *[DOUBLES] * 4).compiled
    assert compiled.memory_analysis().temp_size_in_bytes <= 3 * 3 * 16 * DOUBLES.size + 64e6


@sweep("name", KERNEL_NAMES, always=["mosaic"])
def test_double_words_compile_without_spills(name):
    def product(high, low):
        return mixpert.matmul(*[mixpert.DoubleWord(high, low)] * 2, backend=available(name, H100).name)

    with jax.enable_x64(True):
        checked_products(offline.compile_for(H100, product, DOUBLES, DOUBLES), H100)


def test_float64_arithmetic_shows_in_the_machine_code():
    with jax.enable_x64(True):
        [ptx] = offline.compile_for(A10, lambda x: x * x + x.view(jnp.int64), DOUBLES).modules
    assert {name[:3] for name in assemble(ptx).float64_instructions} >= {"I2F", "DMU"}


def test_the_usual_way_is_short_on_xla():
    compiled = compiled_matmul(H100, "xla", tol=1e-6).compiled
    hlo, array_bytes = compiled.as_text(), 3 * 4 * SQUARE.size
    passes, path = count_passes(hlo, 8), cheapest_path(hlo, 8)
    assert passes.product_kernels == 8
    assert passes.launches <= 32
    assert passes.bytes <= 13 * array_bytes
    assert [step.operation for step in path].count("conditional") == 1
    assert compiled.memory_analysis().temp_size_in_bytes <= 3 * array_bytes

    assert sum(bool(re.search(r" (transpose|copy)\(", step.text)) for step in path if step.bytes > SQUARE.size) == 1
    assert sum(step.bytes > SQUARE.size and "= f32[" in step.text.partition("\n")[0] for step in path) == 2  # b and c
    for product in (step.text for step in path if step.is_product):
        assert "lhs_contracting_dims={1}, rhs_contracting_dims={1}" in product
        assert re.findall(r"= s8(\S+) parameter", product) == ["[4096,4096]{1,0}"] * 2


@sweep("name", KERNEL_NAMES, always=["mosaic"])
def test_a_ragged_batch_in_float64_compiles(name):
    available(name, H100)
    a, b = (jax.ShapeDtypeStruct((3, *shape), jnp.float64) for shape in ((1001, 515), (515, 777)))
    checked_products(compiled_matmul(H100, name, a, b, config=mixpert.Limbs(7, products=28)), H100)


@sweep("name", KERNEL_NAMES, always=["mosaic"])
def test_a_batch_past_the_limit_of_a_grid_dimension_compiles(name):
    available(name, H100)
    operand = jax.ShapeDtypeStruct((70_000, 3, 3), jnp.float32)
    assert compiled_matmul(H100, name, operand, operand, config=mixpert.Residues(3)).kernels


def test_xla_multiplies_s8_operands():
    hlo = compiled_matmul(H100, "xla", config=mixpert.Limbs(2, products=3)).compiled.as_text()
    types = dict(re.findall(r"%(\S+) = \(?(\w+)\[", hlo))
    products = re.findall(r'= \(?(\w+)\[.* (?:dot\((%.*?)\)|custom-call\((%.*?)\), custom_call_target="__cublas)', hlo)
    found = [(result, *(types[x] for x in re.findall(r"%([\w.-]+)", "".join(rest)))) for result, *rest in products]
    assert found
    assert {signature[:3] for signature in found} == {("s32", "s8", "s8")}


def test_pallas_addresses_every_array_between_2_and_4_gib_with_64_bits():
    operand = jax.ShapeDtypeStruct((1, 17000, 17000), jnp.float32)
    with jax.enable_x64(True):
        traced = str(jax.make_jaxpr(functools.partial(workload, available("pallas", H100), 1))(operand, operand))
    sizes = [np.prod([int(x) for x in shape.split(",")]) for shape in re.findall(r"Ref\S*\{i8\[([\d,]+)\]", traced)]
    assert 2**31 < 8 * operand.size <= 2**32
    assert len(sizes) >= 6  # two packings write, the product reads two and writes one, and the rebuild reads that
    assert min(sizes) > 2**32


def test_mosaic_does_not_pad_a_long_vector_whole():
    a, b = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((1, 2**23), (2**23, 1)))
    compiled = compiled_matmul(H100, "mosaic", a, b, config=mixpert.Residues(8)).compiled
    assert compiled.memory_analysis().temp_size_in_bytes <= 3 * 4 * (a.size + b.size) + (64 << 20)


def test_mosaic_refuses_rows_that_its_offsets_cannot_span():
    def pack(columns):
        values = jax.ShapeDtypeStruct((1, 128, columns), jnp.float32)
        return offline.compile_for(H100, lambda x: planes(available("mosaic", H100), Inputs((x,), "right"), 1), values)

    assert pack(2**23).kernels
    with pytest.raises(ValueError, match=r"up to 8,388,608 columns at once, not 8,388,609\. .* backend='triton'"):
        pack(2**23 + 1)


@pytest.mark.parametrize("name", ["pallas", "triton"])
def test_the_cache_policy_reaches_the_loads_of_floats(name):
    def ptx(evict):
        backend = dataclasses.replace(available(name, H100), pack_tiles=PackTiles(evict_floats=evict))

        def pack(values, offsets):
            return planes(backend, Inputs((values,), "right", offsets), 1)

        shapes = jax.ShapeDtypeStruct((1, 512, 512), "float32"), jax.ShapeDtypeStruct((1, 512), "int32")
        return offline.compile_for(H100, pack, *shapes).kernels[0].ptx

    assert ["evict_first" in ptx(evict) for evict in (False, True)] == [False, True]
