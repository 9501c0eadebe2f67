"""The contract of `Engine`, against Python's integers: INT8 units, and each kernel of the CPU engine that can run."""

import functools
import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from checks import exhaustive_case, slow
from reference import assert_same_bits, nearest_words, random

from mixpert._arithmetic.floats import ABSENT
from mixpert._arithmetic.levels import ZERO
from mixpert._engines.backends.xla import XlaBackend
from mixpert._engines.cpu.backend import CpuBackend
from mixpert._engines.cpu.engine import CpuEngine
from mixpert._engines.cpu.library import loaded
from mixpert._engines.int8.engine import Int8Engine
from mixpert._engines.interface import Spanned
from mixpert._engines.operand import Operand
from mixpert._engines.problem import Problem
from mixpert._engines.schedule import in_bands, plan_bands
from mixpert._engines.schemes.common import POISONED
from mixpert._proof.span import span

LEAST_WORKSPACE = 128 << 10
SHAPE = 21, 37, 18  # large enough for residues, and ragged


def compiled():
    cramped = CpuBackend(kernel=loaded().kernel(), threads=3, workspace_bytes=LEAST_WORKSPACE)
    return [*(CpuEngine(CpuBackend(kernel=kernel)) for kernel in loaded().kernels), CpuEngine(cramped)]


@pytest.fixture(autouse=True)
def _x64():
    with jax.enable_x64(True):
        yield


@functools.partial(jax.jit, static_argnames=("engine", "dtype", "words", "is_direct"))
def multiply(engine, left, right, lengths, dtype, words, is_direct=False):
    problem = Problem(*left.words[0].shape, right.words[0].shape[2], np.dtype(dtype), np.dtype(dtype), words)
    bands = plan_bands(problem, None, None, is_direct=is_direct)
    schedule = in_bands(problem, bands, [x.max() for x in lengths], None, False)
    return engine.multiply(problem, left, right, Spanned(lengths, -ZERO, schedule))


def parts_of(x):
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


class Lines:
    """Rows of words that do not overlap, with scales and offsets, and the integers that those make of them."""

    def __init__(self, words, scales, offsets=None):
        self.words, self.scales, self.offsets = words, np.int32(scales), offsets
        exponents = self.scales[:, None] + (np.zeros(1, int) if offsets is None else offsets)
        rounded = np.frompyfunc(lambda x, e: round(Fraction(float(x)) * Fraction(2) ** int(max(e, -5000))), 2, 1)
        parts = [sum(rounded(x, exponents) for x in part) for part in zip(*map(parts_of, words), strict=True)]
        self.real, self.imaginary = (*parts, 0 * parts[0])[:2]
        largest = np.maximum(abs(self.real), abs(self.imaginary)).max(1)
        self.lengths = np.int32([[x.bit_length() or -1 for x in largest]])

    def operand(self, side):
        words = [x[None] if side == "left" else x.T[None] for x in self.words]
        offsets = None if self.offsets is None else np.int32(self.offsets)[None]
        return Operand(tuple(words), side, offsets, self.scales[None])


def drawn(seed, shape, dtype, count, low, high):
    """Words whose first has its exponents in that range."""
    rng, precision = np.random.default_rng(seed), ml_dtypes.finfo(dtype).nmant + 1
    exponents = rng.integers(low, high + 1, shape)

    def word(index):
        parts = np.ldexp(
            rng.uniform(0.5, 1, (2, *shape)) * rng.choice([-1, 1], (2, *shape)), exponents - index * (precision + 1)
        )
        return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)

    return list(map(word, range(count)))


def whole(words):
    """At scales that round nothing."""
    denominator = np.frompyfunc(lambda x: float(x).as_integer_ratio()[1].bit_length() - 1, 1, 1)
    return Lines(words, np.max([denominator(x) for word in words for x in parts_of(word)], (0, 2)))


def expected_words(rows, columns, dtype, count):
    real = rows.real @ columns.real.T - rows.imaginary @ columns.imaginary.T
    parts = [real, rows.real @ columns.imaginary.T + rows.imaginary @ columns.real.T][
        : 1 + (np.dtype(dtype).kind == "c")
    ]
    words = np.zeros((count, *real.shape, len(parts)))
    for i, j, part in np.ndindex(words.shape[1:]):
        value = parts[part][i, j] / Fraction(2) ** int(rows.scales[i] + columns.scales[j])
        words[:, i, j, part] = nearest_words(value, ml_dtypes.finfo(dtype).dtype, count)
    return (words.view(complex) if len(parts) == 2 else words)[..., 0].astype(dtype)


def check(engines, rows, columns, dtype, count, **options):
    expected = expected_words(rows, columns, dtype, count)
    operands = rows.operand("left"), columns.operand("right"), (rows.lengths, columns.lengths)
    for engine in engines:
        assert_same_bits(np.asarray(multiply(engine, *operands, dtype, count, **options))[:, 0].astype(dtype), expected)


def check_every_range(engines, dtype, count, **options):
    info, (rows, inner, columns) = ml_dtypes.finfo(dtype), SHAPE
    least, most = info.minexp - info.nmant, info.maxexp - 1
    ranges = (
        (-2, 2),
        (least, most),
        (least // 2 - 2, least // 2 + 9),
        (most // 2 - 3, most // 2),
        (least // 8, most // 8),
    )
    for seed, limits in enumerate(ranges):
        a, b = (
            drawn(seed, (rows, inner), dtype, count, *limits),
            drawn(9 + seed, (columns, inner), dtype, count, *limits),
        )
        for x, y in zip(a, b, strict=True):  # the first lines cancel but for their last terms
            x[:4, 18:36], y[:4, 18:36] = x[:4, :18], -y[:4, :18]
        a[0][0, 36] = a[0][5, 5] = info.smallest_subnormal
        for x in a[1:]:
            x[0, 36] = x[5, 5] = 0
        check(engines, whole(a), whole(b), dtype, count, **options)


@pytest.mark.parametrize(
    ("dtype", "count"),
    [
        (np.float64, 1),
        (np.float32, 1),
        (np.float64, 2),
        *(pytest.param(*x, marks=slow) for x in [(np.float32, 2), (np.float64, 3), (np.float64, 4), (np.float16, 1)]),
        *(pytest.param(*x, marks=slow) for x in [(np.complex64, 1), (np.complex128, 4), (jnp.bfloat16, 1)]),
    ],
)
def test_the_compiled_engine_rounds_correctly_at_any_range(dtype, count):
    check_every_range(compiled(), dtype, count)


@slow
@pytest.mark.parametrize(
    ("dtype", "count", "is_direct"),
    [
        (np.float64, 4, False),
        (np.complex64, 2, True),
        exhaustive_case(np.complex128, 3, False),
        exhaustive_case(np.float64, 3, True),
    ],
)
def test_int8_units_take_many_words_too(dtype, count, is_direct):
    check_every_range([Int8Engine(XlaBackend())], dtype, count, is_direct=is_direct)


@pytest.mark.parametrize(
    "engines",
    [compiled, pytest.param(lambda: [Int8Engine(XlaBackend())], marks=slow)],
    ids=["cpu", "xla"],
)
@pytest.mark.parametrize("shape", [SHAPE, (2, 37, 1)], ids=["residues", "termwise"])
def test_each_word_is_rounded_to_the_nearest_integer_with_ties_to_even(engines, shape):
    rng, (rows, inner, columns) = np.random.default_rng(0), shape
    offsets = rng.integers(-2, 3, inner)
    offsets[3] = ABSENT

    def lines(count, offsets):
        high, low = (rng.integers(-40, 40, (count, inner)) / 8 for _ in "hl")
        return Lines([high * 2.0**64, low * (high != 0)], rng.integers(-1, 2, count), offsets)

    check(engines(), lines(rows, offsets), lines(columns, np.maximum(offsets, -2)), np.float64, 2)


@pytest.mark.parametrize(("dtype", "bits"), [(np.float64, 26), (np.float32, 11)])
def test_sums_that_are_often_ties(dtype, bits):
    rng, (rows, inner, columns) = np.random.default_rng(0), SHAPE
    a, b = (rng.integers(-(2**bits), 2**bits, (count, inner)).astype(dtype) for count in (rows, columns))
    check(compiled(), whole([a]), whole([b]), dtype, 1)


def test_a_cut_line_decides_a_tie_by_the_bits_that_were_cut():
    rows, inner, columns = SHAPE
    a, b = np.zeros((rows, inner)), np.ones((columns, inner))
    a[:, :2], a[:, 2] = (1, 2.0**-53), (np.arange(rows) % 3 - 1) * 2.0**-900
    check(compiled(), whole([a]), whole([b]), np.float64, 1)


@slow
@pytest.mark.parametrize("shape", [(17, 1300, 16), (1, 20_000, 2), pytest.param((300, 9, 70), marks=slow)], ids=str)
def test_long_sums_of_the_largest_residues_and_terms(shape):
    """4089 is the largest residue of the first modulus, and the other value has the longest significand."""
    for value in (4089.0, -4089.0, 2.0**53 - 1):
        a, b = np.full(shape[:2], value), np.full(shape[:0:-1], abs(value))
        check(compiled(), Lines([a], [0] * len(a)), Lines([b], [0] * len(b)), np.float64, 2)


@pytest.mark.parametrize("shape", [(1, 150, 700, 270), (7, 40, 33, 50), (300, 3, 5, 2)], ids=str)
def test_kernels_threads_and_slabs_change_no_bit(shape):
    """NumPy's integers are the reference here, at sizes that Python's would be slow at."""
    rng, (batch, rows, inner, columns) = np.random.default_rng(0), shape
    a, b = rng.integers(-(2**26), 2**26, (batch, rows, inner)), rng.integers(-(2**26), 2**26, (batch, inner, columns))
    scales = [np.zeros((batch, x), np.int32) for x in (rows, columns)]
    operands = [
        Operand((x * 1.0,), side, None, s) for x, side, s in zip((a, b), ("left", "right"), scales, strict=True)
    ]
    by_threads = [CpuEngine(CpuBackend(kernel=loaded().kernel(), threads=count)) for count in (1, 2, 13)]
    for engine in compiled() + by_threads:
        [found] = multiply(engine, *operands, tuple(x + 26 for x in scales), np.float64, 1)
        assert_same_bits(found, (a @ b).astype(np.float64))


def integer_product(backend, a, b, length):
    """The words of `a @ b.T`, with b in memory as it is given."""
    scales = [np.zeros((1, len(x)), np.int32) for x in (a, b)]
    left = Operand((a[None],), "left", None, scales[0])
    right = Operand((b[None],), "right", None, scales[1], is_transposed=True)
    return multiply(CpuEngine(backend), left, right, tuple(x + length for x in scales), a.dtype, 1)[0][0]


@pytest.mark.parametrize("shape", [(128, 128, 128), (151, 1100, 203)], ids=str)
def test_strassens_method_changes_no_bit_at_any_depth(shape):
    rng, (rows, inner, columns) = np.random.default_rng(0), shape
    a, b = (rng.integers(-(2**26), 2**26, (count, inner)) for count in (rows, columns))
    a[:40], b[:40] = 4089, -4089  # the largest residues of the first modulus
    for kernel in loaded().kernels:
        for least_halved in (32, 100):
            found = integer_product(CpuBackend(kernel=kernel, least_halved=least_halved), a * 1.0, b * 1.0, 26)
            assert_same_bits(found, (a @ b.T).astype(np.float64))


@pytest.mark.parametrize(("lines", "kind"), [(37, "hermitian"), (150, "complex"), (531, "real"), (150, "nearly")])
def test_a_product_with_the_own_transpose(lines, kind):
    x, y = np.random.default_rng(0).integers(-(2**20), 2**20, (2, lines, 40)) * 1.0
    y[:9] = 0  # for entries whose imaginary part is a zero with no sign
    a = x + 1j * y if kind in ("hermitian", "complex") else x
    b = a.conj().copy() if kind == "hermitian" else a.copy()
    b[-1, -1] += kind == "nearly"
    settings = [{"kernel": x} for x in loaded().kernels]
    settings += [
        settings[-1] | {"threads": 5, "least_halved": 32},
        settings[-1] | {"workspace_bytes": 4 * LEAST_WORKSPACE},
    ]
    for own in settings:
        assert_same_bits(integer_product(CpuBackend(**own), a, b, 21), a @ b.T + 0)  # float64 holds these sums


def test_a_hermitian_product_that_underflows_keeps_the_signs_of_its_zeros():
    words = drawn(0, (SHAPE[0], SHAPE[1]), np.complex128, 1, -600, -598)
    check(compiled(), whole(words), whole([words[0].conj()]), np.complex128, 1)


def test_residues_run_at_these_shapes():
    """They hold only what the lengths say, while a termwise sum would not read those."""
    a, b = (whole(drawn(0, (count, SHAPE[1]), np.float64, 1, 0, 0)) for count in SHAPE[::2])
    operands, lengths = (a.operand("left"), b.operand("right")), (a.lengths - 20, b.lengths - 20)
    for engine in compiled():
        assert (
            np.asarray(multiply(engine, *operands, lengths, np.float64, 1)) != expected_words(a, b, np.float64, 1)
        ).all()


def test_a_poisoned_line_gives_nan_and_spoils_no_other():
    """Strassen's method adds it to other lines, and subtracts it again."""
    a, b = (whole(drawn(seed, (40, SHAPE[1]), np.float64, 1, 0, 0)) for seed in (0, 1))
    expected = expected_words(a, b, np.float64, 1)
    a.words[0][2], a.scales[2], expected[:, 2] = math.inf, POISONED, np.nan
    b.words[0][20, 3], b.scales[20], expected[:, :, 20] = -math.nan, POISONED, np.nan
    for engine in (*compiled(), *(CpuEngine(CpuBackend(kernel=x, least_halved=32)) for x in loaded().kernels)):
        found = multiply(engine, a.operand("left"), b.operand("right"), (a.lengths, b.lengths), np.float64, 1)
        assert_same_bits(np.asarray(found)[:, 0], expected)


@pytest.mark.parametrize(
    ("dtype", "count", "kept_bits"),
    [(np.float64, 2, 111), (np.float32, 1, None), pytest.param(np.complex64, 1, None, marks=slow)],
)
def test_the_compiled_span_is_that_of_xla(dtype, count, kept_bits):
    info = np.finfo(dtype)
    words = drawn(0, (2, 19, 45), dtype, count, info.minexp - info.nmant, info.maxexp - 1)
    for x in words:
        x[0, 0], x[0, :, 0], x[1, 1:9] = 0, 0, np.round(random(0, 45, dtype) * 8) * (x is words[0])
    words[0][0, 3, 3], words[0][0, 4, 4], words[0][0, 0, 7] = np.inf, np.nan, info.smallest_subnormal
    measure = jax.jit(span, static_argnames=("backend", "kept_bits"))
    for side in ("left", "right"):
        arguments = {"operand": Operand(tuple(words), side), "kept_bits": kept_bits}
        expected = measure(XlaBackend(), **arguments)
        for engine in compiled():
            assert "mixpert_span" in measure.lower(engine.backend, **arguments).as_text()
            found = measure(engine.backend, **arguments)
            np.testing.assert_array_equal([found.top, found.lengths], [expected.top, expected.lengths])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_span_finds_the_lines_whose_words_may_overlap(dtype):
    info = np.finfo(dtype)
    half, tiny = info.eps / 2, info.smallest_subnormal
    apart = [(1, half), (1, -half / 2), (0, 0), (np.inf, 0), (1, info.tiny)]
    overlapping = [(1, -half), (1 + info.eps, half), (0, 1), (np.inf, 1), (np.nan, 1), (1, tiny), (tiny, 0)]
    words = tuple(np.array([*apart, *overlapping], dtype).T[:, None, :, None])
    for engine in compiled():
        found = jax.jit(span, static_argnums=(0, 2))(engine.backend, Operand(words, "left"), None)
        assert found.may_overlap.tolist() == [[0] * len(apart) + [1] * len(overlapping)]
