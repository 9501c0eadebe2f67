"""The contract of `Backend`, against NumPy and Python integers: in the interpreters, and on a GPU if there is one."""

import dataclasses
import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case

from mixpert._arithmetic import floats, long_integers
from mixpert._engines.backends.catalog import KERNEL_NAMES, kernel_backend, obstacle
from mixpert._engines.backends.interface import ONE_PAIR, Moduli, Recipe, Terms
from mixpert._engines.backends.xla import XlaBackend
from mixpert._engines.operand import Inputs
from mixpert._engines.schemes import residues
from mixpert._engines.schemes.common import NON_FINITE, NORM_BITS
from mixpert._proof.measure import measure
from mixpert.pallas_kernels.cards import target_card
from mixpert.pallas_kernels.tiles import PackTiles, Tiles

pytestmark = pytest.mark.kernels

NAMES = ["xla", "xla as for a GPU", *KERNEL_NAMES]

# (batch, rows, inner, columns)
RAGGED = (2, 130, 150, 37)
SHAPES = [
    RAGGED,
    pytest.param((1, 1, 1, 1), marks=pytest.mark.slow),
    exhaustive_case((1, 384, 896, 128)),
]
MODULI = np.array([[256, 1], [255, -2], [253, 3]], np.int32)


@pytest.fixture(params=[*NAMES, *(pytest.param(f"{name}-gpu", marks=pytest.mark.gpu) for name in NAMES)])
def backend(request, capfd):
    name, _, on_gpu = request.param.partition("-")
    card = target_card() if on_gpu else None
    if on_gpu and card is None:
        pytest.skip("needs an NVIDIA GPU")
    if name in KERNEL_NAMES and (reason := obstacle(name, card)):
        pytest.skip(reason)
    with jax.enable_x64(True), jax.default_device(jax.devices("gpu" if on_gpu else "cpu")[0]):
        yield kernel_backend(name, card) if name in KERNEL_NAMES else XlaBackend("cpu" if name == "xla" else "cuda")
    assert "RACE DETECTED" not in capfd.readouterr().out  # Mosaic's interpreter only prints what it finds


@dataclasses.dataclass
class Operand:
    """Whole numbers as floats, and the integers that `scaled` makes of them."""

    source: Inputs
    integers: np.ndarray

    def limb(self, index):
        return (self.integers >> (3 * index)).astype(np.int8).astype(np.float64)  # whose sums here are exact


def scaled(values, offsets, factors):
    return values.astype(jnp.int32) * (offsets + factors)


def encode_limbs(count, *arguments):
    return [(scaled(*arguments) >> (3 * index)).astype(jnp.int8) for index in range(count)]


def operands(shape, dtype=np.float32, low=-5000, high=5000):
    batch, rows, inner, columns = shape
    rng = np.random.default_rng(shape)

    def operand(lines, transposed):
        values = rng.integers(low, high, (batch, lines, inner))
        offsets, factors = rng.integers(1, 4, (batch, inner), np.int32), rng.integers(0, 3, (batch, lines), np.int32)
        integers = values * (offsets[:, None, :] + factors[:, :, None])
        if transposed:
            values, integers = values.mT, integers.mT
        return Operand(
            Inputs((values.astype(dtype),), "right" if transposed else "left", offsets, (factors,)), integers
        )

    return operand(rows, False), operand(columns, True)


def multiply(backend, recipe, *operands, keep=False):
    return backend.multiply(recipe, *(backend.pack(recipe, x, keep=keep) for x in operands))


def diagonals(limbs, count):
    pairs = [(i, j) for i in range(limbs[0]) for j in range(limbs[1])]
    return tuple(tuple(pair for pair in pairs if sum(pair) == weight) for weight in range(count))


def exact_sums(left, right, groups):
    return [sum(left.limb(i) @ right.limb(j) for i, j in group) for group in groups]


def check_sums(backend, shape, limbs, groups):
    left, right = operands(shape)
    recipe = Recipe(*(functools.partial(encode_limbs, count) for count in limbs), groups, rebuild=None)
    product = jax.jit(functools.partial(multiply, backend, recipe))
    for found, expected in zip(product(left.source, right.source), exact_sums(left, right, groups), strict=True):
        np.testing.assert_array_equal(found, expected.astype(np.int32), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_each_group_has_its_exact_sum(backend, shape):
    check_sums(backend, shape, (3, 3), diagonals((3, 3), 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limbs", "groups"),
    [
        ((2, 3), diagonals((2, 3), 4)),
        exhaustive_case((9, 9), diagonals((9, 9), 9)),
        ((4, 3), (((3, 0), (1, 2)), ((1, 0),))),
    ],
    ids=["2x3", "9x9", "unused-limbs"],
)
def test_any_limbs_and_groups(backend, limbs, groups):
    check_sums(backend, (1, 70, 140, 40), limbs, groups)


@pytest.mark.slow
def test_settings_change_no_result(backend):
    if backend.name == "xla":
        pytest.skip("xla has no settings")
    tiles = ((2, Tiles(rows=128, columns=32, depth=32, warps=8, stages=2, band=2)),)
    backend = dataclasses.replace(backend, tuned_tiles=tiles, pack_tiles=PackTiles(64, 4, evict_floats=True))
    check_sums(backend, (1, 300, 130, 70), (2, 2), diagonals((2, 2), 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("inner", "changes"),
    [
        exhaustive_case(20, {}),
        (128, {"cluster": 2}),
        (300, {"stages": 2}),
        exhaustive_case(300, {"columns": 256, "warps": 8, "stages": 2, "cluster": 2}),
    ],
    ids=["one-short-step", "one-step-in-clusters", "ring-wraps-in-a-tile", "128x256-in-clusters"],
)
def test_a_block_takes_many_tiles(backend, inner, changes):
    """Both teams of each block take tiles again and again, and its ring of stages wraps around between them."""
    if backend.name != "mosaic":
        pytest.skip("only mosaic keeps its blocks")
    tiles = dataclasses.replace(backend.default_tiles(1), **changes)
    blocks = 2 if backend.interpret else backend.card.multiprocessors
    batch = (tiles.stages + 2) * blocks * tiles.rows * tiles.columns // 256**2 + 1
    check_sums(dataclasses.replace(backend, tuned_tiles=((1, tiles),)), (batch, 250, inner, 200), (1, 1), ONE_PAIR)


@pytest.mark.slow
def test_sums_are_exact_at_the_ends_of_int8(backend):
    inner = 4096
    extremes = np.array([-128, 127], np.float32)[None, :, None].repeat(inner, 2)

    def product(values):
        recipe = Recipe(*[lambda x, _: [x.astype(jnp.int8)]] * 2, ONE_PAIR, rebuild=None)
        return [
            multiply(backend, recipe, backend.load(values, "left").inputs(), backend.load(values.mT, "right").inputs())[
                0
            ]
            + 1
        ]

    assert jax.jit(product)(extremes)[0].tolist() == [[[x * y * inner + 1 for y in (-128, 127)] for x in (-128, 127)]]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_schemes_arithmetic_rounds_the_exact_product_once(backend, dtype, request):
    # Mosaic's interpreter finishes float64 inside the kernel only if x64 is on globally.
    jax.config.update("jax_enable_x64", dtype == np.float64)
    request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))
    shape, groups = (2, 9, 40, 11), diagonals((2, 2), 3)
    left, right = operands(shape, dtype)
    rng = np.random.default_rng(1)
    rows, columns = (rng.integers(-20, 20, (shape[0], lines), np.int32) for lines in (shape[1], shape[3]))
    shifts = (0, 8, 16) if dtype == np.float32 else (0, 24, 48)

    def encode(values, offsets, factors, _):
        low, high = floats.rounded_digits(values, offsets - factors, 2, 16)
        whole = low + (high << 16)
        return [
            jnp.where(whole < 0, -1, 1).astype(jnp.int8) * (abs(whole) >> shift & 127).astype(jnp.int8)
            for shift in (0, 7)
        ]

    def rebuild(sums, _row_factors, row, _column_factors, column):
        return long_integers.to_float(
            long_integers.digits_of_sum(list(zip(sums, shifts, strict=True))), row + column, dtype
        )

    def product(a, b, rebuild=rebuild):
        recipe = Recipe(encode, encode, groups, rebuild)
        operands = (x.replace(per_line=(*x.per_line, jnp.asarray(more))) for x, more in ((a, rows), (b, columns)))
        return backend.multiply_and_rebuild(recipe, *(backend.pack(recipe, x) for x in operands))

    def narrow_product(a, b):
        return product(a, b, lambda sums, _, row, *rest: (sums[0] - row).astype(jnp.int16))

    def digits(values, exponents):
        whole = np.rint(np.ldexp(values.astype(np.float64), exponents)).astype(np.int64)
        return [np.sign(whole) * (abs(whole) >> (7 * index) & 127) for index in range(2)]

    a = digits(left.source.first, left.source.offsets[:, None, :] - left.source.per_line[0][:, :, None])
    b = digits(right.source.first, right.source.offsets[:, :, None] - right.source.per_line[0][:, None, :])
    sums = [sum(a[i] @ b[j] for i, j in group) for group in groups]
    exact = sum(x.astype(object) << shift for x, shift in zip(sums, shifts, strict=True))
    # Python rounds an integer to float64 correctly, and the float32 case fits a float64 exactly.
    expected = np.ldexp(exact.astype(np.float64), rows[:, :, None] + columns[:, None, :]).astype(dtype)
    rounded, narrow = (jax.jit(f)(left.source, right.source) for f in (product, narrow_product))
    np.testing.assert_array_equal(rounded, expected, strict=True)
    np.testing.assert_array_equal(narrow, (sums[0] - rows[:, :, None]).astype(np.int16), strict=True)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [RAGGED, exhaustive_case((1, 3, 4200, 40))], ids=str)
def test_each_line_has_its_maxima_and_sums(backend, shape):
    """The second shape is large enough to be reduced in steps, and leaves a remainder."""

    def terms(*arguments):
        x = scaled(*arguments)
        return Terms({"largest": abs(x)}, {"total": x, "squares": x.astype(jnp.int64) * x})

    for operand, axis in zip(operands(shape), (2, 1), strict=True):
        found, x = jax.jit(lambda source: backend.measure(source, terms))(operand.source), operand.integers
        expected = {"largest": abs(x).max(axis), "total": x.sum(axis), "squares": (x * x).sum(axis)}
        np.testing.assert_equal(jax.device_get(found), expected)
        alone = jax.jit(lambda source: backend.measure(source, lambda *y: Terms(sums={"total": scaled(*y)})))
        np.testing.assert_array_equal(alone(operand.source)["total"], expected["total"])


@pytest.mark.parametrize(
    ("dtype", "has_offsets"),
    [
        (np.float32, False),
        pytest.param(np.float64, True, marks=pytest.mark.slow),
        pytest.param(jnp.float16, False, marks=pytest.mark.slow),
    ],
)
def test_lines_are_measured_as_defined(backend, dtype, has_offsets):
    rng = np.random.default_rng(0)
    values = (rng.standard_normal((1, 6, 140)) * np.exp2(rng.integers(-6, 6, (1, 6, 140)))).astype(dtype)
    values[0, 0], values[0, 1, 9], values[0, 2, ::3], values[0, 3, 5], values[0, 4, 5] = 0, np.inf, 0, 1016, -1012
    offsets = rng.integers(-30, 30, (1, 140), np.int32) * has_offsets
    offsets[0, 7] = floats.ABSENT * has_offsets
    sizes = np.ldexp(abs(values[0, 2:].astype(np.float64)), offsets)
    tops = np.frexp(sizes.max(1) * 128 / 127)[1]
    rounded = np.ceil(np.ldexp(sizes, NORM_BITS - tops[:, None]))

    for side, x in ("left", values), ("right", values.mT):
        found = measure(backend, backend.load(jnp.asarray(x), side, offsets if has_offsets else None), True)
        assert found.top.tolist() == [[floats.ABSENT, NON_FINITE, *tops]]
        nonzeros, total, squares, depth, clipped_total, clipped_squares = (np.asarray(x)[0, 2:] for x in found[1:])
        np.testing.assert_array_equal([nonzeros, total, squares], np.sum([sizes > 0, rounded, rounded**2], 2))
        mean = np.ma.masked_array(np.frexp(sizes)[1] - 1, sizes == 0).mean(1)
        assert np.all(abs(depth + 16 * (mean + nonzeros / 140) + 11) < 2)
        clipped = np.minimum(np.floor(np.ldexp(sizes, 9 + (depth[:, None] >> 4))), 16 * (32 - depth[:, None] % 16))
        np.testing.assert_array_equal([clipped_total, clipped_squares], np.sum([clipped, clipped**2], 2))


@pytest.mark.parametrize(("counts", "dtype"), [([8], np.float32), exhaustive_case([15, 17], np.float64)], ids=str)
def test_residues_are_rebuilt_and_rounded_once(backend, counts, dtype):
    """With several counts, run time picks the first, and the other planes hold anything."""
    shape, rng = (2, 21, 140), np.random.default_rng(0)
    limit = math.prod(residues.MODULI[: counts[0]]) * 49 // 100
    exact = limit * rng.integers(-(2**40), 2**40, shape).astype(object) >> rng.integers(40, 160, shape).astype(object)
    exact[0, 0, :3] = limit, -limit, 0
    planes = np.array([(exact + p // 2) % p - p // 2 for p in residues.MODULI[: counts[-1]]], np.int8)
    planes[counts[0] :] = 77
    rows, columns = (rng.integers(-20, 20, (shape[0], lines), np.int32) for lines in shape[1:])

    def rebuild(planes, index):
        configs = [residues.Residues(count) for count in counts]
        recipe = residues.ResidueScheme().recipe(configs, index if len(counts) > 1 else 0, 1, dtype)
        sides = ("left", rows), ("right", columns)
        return backend.rebuild(recipe, planes, *(Inputs((), side, None, (x,)) for side, x in sides))

    def nearest(x):
        unit = 2 ** max(abs(x).bit_length() - np.finfo(dtype).nmant - 1, 0)
        return float(round(Fraction(x, unit)) * unit)

    expected = np.ldexp(np.vectorize(nearest)(exact), -rows[:, :, None] - columns[:, None, :]).astype(dtype)
    np.testing.assert_array_equal(jax.jit(rebuild)(planes, np.int32(0)), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "count"),
    [
        pytest.param(RAGGED, np.int32(2), id="ragged"),
        pytest.param((3, 5, 33, 260), 3, id="batched", marks=pytest.mark.slow),
        exhaustive_case((1, 256, 896, 128), 3, id="deep"),
    ],
)
def test_each_plane_has_its_own_constants(backend, shape, count):
    def encode(values, offsets, factors, modulus, factor):
        return [(scaled(values, offsets, factors) * factor & modulus - 1).astype(jnp.int8)]

    def finish(product, modulus, factor):
        return ((product >> 3) + modulus * factor).astype(jnp.int8)

    def product(a, b, count):
        recipe = Recipe(encode, encode, ONE_PAIR, None, Moduli(MODULI, count, finish))
        return jnp.asarray(multiply(backend, recipe, a, b, keep=isinstance(count, int)))

    left, right = operands(shape)
    found = jax.jit(product, static_argnums=[2] * isinstance(count, int))(left.source, right.source, count)
    assert found.shape == (3, shape[0], shape[1], shape[3])
    for plane, (modulus, factor) in zip(np.asarray(found), MODULI[:count].tolist(), strict=False):
        a, b = ((x.integers * factor & modulus - 1).astype(np.int8).astype(np.int64) for x in (left, right))
        np.testing.assert_array_equal(plane, ((a @ b >> 3) + modulus * factor).astype(np.int8), strict=True)
