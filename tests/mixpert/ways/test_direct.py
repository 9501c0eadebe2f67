"""The direct way: which shapes take it, and that it keeps the promise and its bits."""

import dataclasses
import functools
import hashlib
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import check_promise, exhaustive_case, run, slow, x64_for
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from reference import default_tol, entrywise_error, fixed_operand, random

import mixpert
from mixpert._engines.problem import Problem
from mixpert._options import Options
from mixpert._ways.choice import choose_way
from mixpert._ways.direct import DirectWay

WIDE = [np.float64, pytest.param(np.complex128, marks=slow)]
TYPES = [np.float32, np.complex64, *WIDE]
SHORT_TYPES = [jnp.bfloat16, pytest.param(np.float16, marks=slow)]

# (rows, inner, columns): one tree; wide trees that are not full; narrow ones on three levels
SHAPES = [(3, 7, 4), (70, 75, 1), pytest.param((2, 771, 65), marks=slow)]


def check_direct(a, b, **options):
    result, explanation = check_promise(a, b, **options)
    assert (explanation.way, explanation.products, explanation.int8_share) == ("direct", 0, 0)
    assert explanation.fallback is None
    return result


def pair(shape, dtype, spread=0, seed=0):
    rows, inner, columns = shape
    rng = np.random.default_rng(seed)
    return [
        (
            random(rng.integers(99), size, np.result_type(dtype, np.float64)) * 2 ** rng.uniform(-spread, spread, size)
        ).astype(dtype)
        for size in ((rows, inner), (inner, columns))
    ]


def is_direct(shape, dtype=np.float32, platform="cpu", **options):
    way = choose_way(Problem(1, *shape, np.dtype(dtype), np.dtype(dtype)), Options(**options), platform)
    return isinstance(way, DirectWay) or getattr(way, "is_direct", False)


@pytest.mark.parametrize(
    ("bound", "inside", "outside"),
    [
        ("entrywise", (5, 2048, 2048), (6, 2048, 2048)),
        ("entrywise", (2048, 2048, 5), (2048, 2048, 6)),
        ("entrywise", (10, 10**6, 10), (11, 10**6, 11)),
        ("entrywise", (4096, 16, 4096), (4096, 17, 4096)),
        ("entrywise", (32, 32, 32), (32, 33, 32)),
        ("normwise", (1, 2048, 2048), (2, 2048, 2048)),
        ("normwise", (4, 4, 4), (5, 5, 5)),
    ],
)
def test_the_shape_alone_chooses(bound, inside, outside):
    for dtype in (jnp.bfloat16, np.float32, np.complex128):
        for platform in ("cpu", "rocm"):
            assert [is_direct(x, dtype, platform, bound=bound) for x in (inside, outside)] == [True, False]


@pytest.mark.parametrize(("shape", "way"), [((5, 200, 300), "direct"), ((6, 200, 300), "usual")])
def test_each_side_of_a_limit_keeps_the_promise(shape, way):
    assert check_promise(*pair(shape, np.float32), jit=False)[1].way == way


@pytest.mark.parametrize(
    "options",
    [{"scheme": "limbs"}, {"scheme": "residues"}, {"config": mixpert.Limbs(3), "tol": 1e-6}, {"backend": "pallas"}],
    ids=str,
)
def test_naming_int8_gets_int8(options):
    assert not is_direct((3, 3, 3), **options)
    assert not is_direct((3, 3, 3), bound="normwise", **options)


def test_a_tolerance_that_trees_cannot_keep_goes_to_int8():
    u = 2.0**-53
    assert [is_direct((9, 99, 1), np.float64, tol=x * u) for x in (8, 7)] == [True, False]
    assert is_direct((9, 99, 1), np.complex64, tol=2.0**-23)


@pytest.mark.parametrize("dtype", [*TYPES, *SHORT_TYPES])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_promise_at_any_spread_and_with_cancellation(shape, dtype):
    widest = jnp.finfo(dtype).maxexp // 2 - 6
    for spread in (0, widest // 4, widest):
        a, b = pair(shape, dtype, spread)
        check_direct(a, b)
        half = shape[1] // 2
        a[:, :half], b[:half] = a[:, -half:], -b[-half:]
        check_direct(a, b)


@slow
@pytest.mark.parametrize("dtype", WIDE)
def test_the_error_does_not_grow_with_the_inner_size(dtype):
    """Added one by one, every small term would be lost."""
    a = np.full((1, 2**15 + 5), 0.99 * 2.0**-53, dtype)
    a[0, 0] = 1
    check_direct(a, np.ones((a.size, 2), dtype))


@pytest.mark.parametrize("dtype", TYPES)
def test_the_ends_of_the_range(dtype):
    info = np.finfo(dtype)
    huge = 2.0 ** (info.maxexp - 28)

    def dot(x, y):
        a, b = np.zeros((3, 7), dtype), np.zeros((7, 4), dtype)
        a[0, : len(x)], b[: len(y), 0] = x, y
        return check_direct(a, b)[0, 0]

    assert dot([2.0 ** (info.maxexp - 1)], [info.smallest_normal]) == 2
    assert dot([info.max], [-1]) == -info.max
    assert dot([huge, 1 / huge], [1 / huge, huge]) == 2
    assert dot([huge], [huge]) == np.inf
    assert dot([1 / huge], [1 / huge]) == 0
    assert dot([info.smallest_normal] * 2, [3, 4]) == 7 * info.smallest_normal
    assert not np.signbit(dot([-1] * 7, [0] * 7).real)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", SHAPES[:2], ids=str)
def test_non_finite_terms_reach_only_their_entries(shape, dtype):
    a, b = pair(shape, dtype)
    b[:3] = np.array([1, 0, 1])[:, None]
    for row, expected in (([np.inf, 1, 1], np.inf), ([1, np.inf, 1], np.nan), ([np.inf, 1, -np.inf], np.nan)):
        a[0, :3] = row
        result, explanation = run(a, b)
        np.testing.assert_array_equal(result[0].real, expected)
        assert entrywise_error(result[1:], a[1:], b) <= default_tol(dtype)
        assert (explanation.way, explanation.fallback) == ("direct", None)


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        (np.float32, "f6de4841225ef1fb"),
        (np.float64, "759ba12593498c3f"),
        pytest.param(np.complex128, "aa92ac96fafecfd6", marks=slow),
    ],
)
def test_pinned_hashes(dtype, expected):
    a, b = fixed_operand("a", dtype), fixed_operand("b", dtype)
    results = check_direct(a, b[:, :1]), check_direct(a.reshape(2, -1), b.reshape(-1, 2))
    assert hashlib.sha256(b"".join(x.tobytes() for x in results)).hexdigest()[:16] == expected


def test_float64_bits_are_those_of_unfused_arithmetic():
    """NumPy rounds each product before it adds it, which a compiler need not."""
    a, b = pair((40, 4, 40), np.float64, 3)
    terms = a.T[:, :, None] * b[:, None]
    np.testing.assert_array_equal(check_direct(a, b), (terms[0] + terms[1]) + (terms[2] + terms[3]))


@slow
@pytest.mark.parametrize("dtype", [np.complex64, pytest.param(np.complex128, marks=slow)])
def test_a_product_with_its_own_adjoint_is_hermitian(dtype):
    a = random(0, (4, 100), dtype)
    result = check_direct(a, a.conj().T)
    np.testing.assert_array_equal(result, result.conj().T)


@slow
def test_a_type_with_no_zero():
    a = jnp.ones((1, 35), jnp.float8_e8m0fnu)
    assert mixpert.dot_general(a, a, (((1,), (1,)), ((), ())), preferred_element_type=np.float32) == 35


def test_it_is_no_fallback_and_no_int8_work():
    a, b = pair((70, 75, 1), np.float32, 50)
    a[0, 0] = np.nan
    with warnings.catch_warnings(action="error"):
        for mode in ("warn", "raise"):
            product = functools.partial(mixpert.matmul, fallback=mode)
            np.testing.assert_array_equal(product(a, b), jax.jit(product)(a, b))
    assert "name a scheme" in mixpert.explain(a, b).reason
    assert not re.search(r"i8>|stablehlo\.(case|if)", jax.jit(mixpert.matmul).lower(a, b).as_text())
    sites = mixpert.explain(mixpert.emulate(jnp.matmul), a, b)
    assert (sites[0].configs, sites.int8_share) == ({"direct": 1}, 0)


def test_derivatives_and_vmap_keep_the_promise():
    (a, b), weights = pair((70, 75, 1), np.float32, 8), random(2, (70, 1))
    by_a, by_b = jax.jit(jax.grad(lambda a, b: jnp.vdot(mixpert.matmul(a, b), weights), (0, 1)))(a, b)
    _, tangent = jax.jvp(lambda b: mixpert.matmul(a, b), [b], [b[::-1]])
    mapped = jax.vmap(mixpert.matmul, (0, None))(a, b)
    for result, *operands in ((by_a, weights, b.T), (by_b, a.T, weights), (tangent, a, b[::-1]), (mapped, a, b)):
        assert entrywise_error(result, *operands) <= default_tol(np.float32)


@slow
@pytest.mark.parametrize("bound", ["entrywise", "normwise"])
@pytest.mark.parametrize(
    ("kind", "dtype", "left", "right"),
    [
        (AxisType.Auto, np.float32, P(None, "x"), P("x")),
        pytest.param(AxisType.Explicit, np.float64, P(None, "x"), P("x"), marks=slow),
        pytest.param(AxisType.Explicit, np.float32, P("x"), P(), marks=slow),
    ],
)
def test_sharding_changes_no_bit_and_gathers_no_operand(kind, dtype, left, right, bound):
    a, b = pair((64, 2048, 3 if bound == "entrywise" else 1), dtype, 4)
    mesh = jax.make_mesh((8,), ("x",), (kind,), devices=jax.devices("cpu"))
    expected, stated = check_direct(a, b, bound=bound), NamedSharding(mesh, P()) if kind == AxisType.Explicit else None
    with x64_for(dtype), jax.set_mesh(mesh):
        operands = jax.device_put(a, left), jax.device_put(b, right)
        dot = functools.partial(mixpert.dot_general, dimension_numbers=(((1,), (0,)), ((), ())), bound=bound)
        compiled = jax.jit(functools.partial(dot, out_sharding=stated)).lower(*operands).compile()
        np.testing.assert_array_equal(compiled(*operands), expected)
    moved = re.findall(r"= (.*?) (?:all-\w+|all-to-all|collective-permute)(?:-start)?\(", compiled.as_text())
    sizes = [np.prod([int(x) for x in shape.split(",") if x]) for shape in re.findall(r"\[([\d,]*)\]", " ".join(moved))]
    assert 0 < sum(sizes) <= 100 * expected.size


@slow
def test_inner_axes_that_merge_keep_their_order_on_a_mesh():
    a, b = random(0, (3, 4, 16), np.float64), random(1, (4, 16), np.float64)
    mesh, numbers = jax.make_mesh((8,), ("x",), devices=jax.devices("cpu")), (((1, 2), (0, 1)), ((), ()))
    with jax.enable_x64(True):
        expected = np.asarray(mixpert.dot_general(a, b, numbers))
        with jax.set_mesh(mesh):
            operands = jax.device_put(a, P(None, None, "x")), jax.device_put(b, P(None, "x"))
            np.testing.assert_array_equal(mixpert.dot_general(*operands, numbers, out_sharding=P()), expected)


@slow
@pytest.mark.parametrize(
    ("dtype", "tol", "inner"),
    [
        (np.float32, 1e-6, 300),
        (jnp.bfloat16, None, 300),
        (np.float64, None, 40),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                (np.float32, 1.2e-7, 300),
                (np.float32, 1e-2, 8),
                (np.float64, 1e-6, 300),
                (np.complex64, None, 300),
            ]
        ),
        exhaustive_case(np.float32, 1.2e-7, 140_000),
        exhaustive_case(np.complex128, 2.3e-16, 40),
    ],
)
def test_a_normwise_row_alone_has_the_bits_that_int8_gives_it_among_others(dtype, tol, inner):
    options, info = {"bound": "normwise"} | ({"tol": tol} if tol else {}), jnp.finfo(dtype)
    a, b = pair((8, inner, 8), dtype, 4)
    b[:, 0], b[:, 1], b[:, 2] = a[1].conj(), 0, np.arange(inner) % 5 * 0.25
    a[2], a[3], a[4, 1] = a[2] * 2.0 ** (info.maxexp - 12), a[3] * 2.0 ** (info.minexp + 1), np.inf
    a[5], a[5, 0] = 1 + 2 * np.arange(inner) % 16, 2**20  # its small values lie halfway between steps, or near that
    b[3, 7] = np.nan
    together, explanation = run(a, b, **options)
    assert (explanation.way, explanation.int8_share) == ("usual", 1)
    for row in range(len(a)):
        alone, own = run(a[row : row + 1], b, **options)
        assert (own.way, own.config, own.products) == ("direct", explanation.config, 0)
        assert alone.tobytes() == together[row].tobytes()
    assert run(a, b[:, :1], **options)[0].tobytes() == together[:, 0].tobytes()


def test_a_normwise_row_times_a_prepared_weight():
    a, b = pair((1, 300, 20), np.float32)
    weight = mixpert.prepare(b, bound="normwise")
    np.testing.assert_array_equal(check_direct(a, weight, bound="normwise"), run(a, b, config=weight.config)[0])
    check_direct(a, dataclasses.replace(weight, values=jnp.asarray(1000 * b)), bound="normwise")


@slow
@pytest.mark.parametrize(("rows", "way", "fallback"), [(1, "direct", None), (5, None, "trees")])
def test_fastest_weighs_the_direct_way_against_the_fallback(rows, way, fallback):
    explanation = check_promise(*pair((rows, 300, 400), np.float64), scheme="fastest", jit=False)[1]
    assert (explanation.way, explanation.fallback) == (way, fallback)
