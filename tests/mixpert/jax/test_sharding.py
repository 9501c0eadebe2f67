"""The same bits on one device or many, with no operand gathered."""

import functools
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case, slow, sweep
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from reference import entrywise_error, random, rounded_product

import mixpert
from mixpert import Limbs, Residues

UNITS = np.exp2(np.linspace(-9, 9, 256, dtype=np.float32))
A, B = random(0, (8, 64, 256)) * UNITS, random(1, (8, 256, 128)) / UNITS[:, None]
NUMBERS = (((2,), (1,)), ((0,), (0,)))

PLACEMENTS = {
    "rows": (P(None, ("x", "y")), P(), P(None, ("x", "y"))),
    "columns": (P(), P(None, None, ("x", "y")), P(None, None, ("x", "y"))),
    "batch": (P(("x", "y")), P(("x", "y")), P(("x", "y"))),
    "inner": (P(None, None, ("x", "y")), P(None, ("x", "y")), P()),
    "rows and columns": (P(None, "x"), P(None, None, "y"), P(None, "x", "y")),
    "rows and inner": (P(None, "x", "y"), P(None, "y"), P(None, "x")),
}
AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit


def make_mesh(devices, kind):
    shape = {1: (1, 1), 2: (1, 2), 4: (2, 2), 8: (2, 4)}[devices]
    return jax.make_mesh(shape, ("x", "y"), (kind, kind), devices=jax.devices("cpu")[:devices])


def compile_on(mesh, placement, dot, a, b):
    *specs, result = (NamedSharding(mesh, spec) for spec in PLACEMENTS[placement])
    operands = jax.device_put((a, b), tuple(specs))
    stated = result if mesh.explicit_axes else None
    with jax.set_mesh(mesh):
        function = jax.jit(lambda a, b: dot(a, b, NUMBERS, out_sharding=stated), out_shardings=result)
        return function.lower(*operands).compile(), operands


def collectives(compiled):
    """(kind, type, elements) of each array that a collective returns."""
    pattern = r"= (\(.*?\)|\S+) (all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)(?:-start)?\("
    return [
        (kind, dtype, int(np.prod([int(size) for size in shape.split(",") if size])))
        for types, kind in re.findall(pattern, compiled.as_text())
        for dtype, shape in re.findall(r"(\w+)\[([\d,]*)\]", types)
    ]


@functools.cache
def on_one_device(**options):
    return np.asarray(mixpert.matmul(A, B, fallback="raise", **options))


def _case(devices, kind, placement, *marks):
    return pytest.param(devices, kind, placement, marks=[slow, *marks], id=f"{devices}-{kind.name}-{placement}")


@pytest.mark.parametrize(
    ("devices", "kind", "placement"),
    [
        _case(8, AUTO, "rows and inner"),
        _case(4, EXPLICIT, "rows and columns"),
        *(_case(*case, pytest.mark.exhaustive) for case in zip((2, 4, 8, 2), [AUTO] * 4, PLACEMENTS, strict=False)),
        *(_case(*case, pytest.mark.exhaustive) for case in zip((8, 2, 1, 8), [EXPLICIT] * 4, PLACEMENTS, strict=False)),
    ],
)
def test_a_proven_product(devices, kind, placement):
    dot = functools.partial(mixpert.dot_general, tol=1e-6)
    compiled, operands = compile_on(make_mesh(devices, kind), placement, dot, A, B)
    np.testing.assert_array_equal(compiled(*operands), on_one_device(tol=1e-6))
    assert {kind for kind, _, _ in collectives(compiled)} <= {"all-reduce"}
    largest = max((size for _, _, size in collectives(compiled)), default=0)
    assert largest <= (8 * 64 * 128 if "inner" in placement else 8 * 256 * 5)

    a = A.copy()
    a[1, 2, 3] = np.nan
    result = np.array(compiled(jax.device_put(a, operands[0].sharding), operands[1]))
    assert np.isnan(result[1, 2]).all()
    a[1, 2] = result[1, 2] = 0
    assert entrywise_error(result, a, B) <= 1e-6


@slow
@pytest.mark.parametrize("kind", [AUTO, EXPLICIT])
@sweep("devices", [1, 4, 8], always=[4])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_every_placement_gives_the_same_bits(placement, devices, kind):
    dot = functools.partial(mixpert.dot_general, config=Limbs(2))
    compiled, operands = compile_on(make_mesh(devices, kind), placement, dot, A, B)
    np.testing.assert_array_equal(compiled(*operands), on_one_device(config=Limbs(2)))
    assert all(kind == "all-reduce" and dtype[0] in "sup" for kind, dtype, _ in collectives(compiled))


@pytest.mark.parametrize(
    ("placement", "options"),
    [
        ("rows and inner", {"config": Limbs(2)}),
        exhaustive_case("rows and inner", {"tol": 1e-6}),
        exhaustive_case("rows and columns", {"tol": 1e-6}),
    ],
)
def test_each_device_runs_its_own_kernel_on_an_explicit_mesh(placement, options):
    dot = functools.partial(mixpert.dot_general, backend="pallas", **options)
    compiled, operands = compile_on(make_mesh(4, EXPLICIT), placement, dot, A, B)
    np.testing.assert_array_equal(compiled(*operands), on_one_device(**options))
    assert {kind for kind, _, _ in collectives(compiled)} == {"all-reduce"}


@slow
@pytest.mark.parametrize(
    ("kind", "placement"),
    [(EXPLICIT, "rows and inner"), exhaustive_case(AUTO, "rows and inner"), exhaustive_case(EXPLICIT, "columns")],
)
def test_correct_rounding_gathers_nothing(kind, placement):
    compiled, operands = compile_on(make_mesh(4, kind), placement, functools.partial(mixpert.dot_general, tol=0), A, B)
    found = np.asarray(compiled(*operands))
    np.testing.assert_array_equal(found[0, ::16, ::32], rounded_product(A[0, ::16], B[0, :, ::32]))
    np.testing.assert_array_equal(found, on_one_device(tol=0))
    assert {kind for kind, _, _ in collectives(compiled)} == {"all-reduce"}


@slow
@pytest.mark.parametrize("kind", [AUTO, exhaustive_case(EXPLICIT)])
def test_double_words_have_the_same_bits_on_a_mesh(kind):
    a, mesh = mixpert.DoubleWord(A, A * 2.0**-26), make_mesh(4, kind)
    expected = mixpert.matmul(a, B)
    specs = (NamedSharding(mesh, spec) for spec in PLACEMENTS["rows and columns"])
    operands = list(map(jax.device_put, (a, B), specs))
    with jax.set_mesh(mesh):
        found = jax.jit(mixpert.matmul)(*operands)
    np.testing.assert_array_equal([found.high, found.low], [expected.high, expected.low])


def test_a_named_kernel_on_an_auto_mesh_is_an_error():
    with pytest.raises(ValueError, match="Explicit axes"):
        compile_on(make_mesh(2, AUTO), "rows", functools.partial(mixpert.dot_general, backend="pallas"), A, B)


@slow
def test_temporary_memory_falls_with_the_number_of_devices():
    def temporaries(devices):
        mesh = make_mesh(devices, AUTO)
        specs = PLACEMENTS["rows and columns"]
        a, b = (
            jax.ShapeDtypeStruct(shape, np.float32, sharding=NamedSharding(mesh, spec))
            for shape, spec in zip([(1, 8192, 256), (1, 256, 8192)], specs, strict=False)
        )
        compiled = jax.jit(mixpert.matmul, out_shardings=NamedSharding(mesh, specs[2])).lower(a, b).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporaries(8) < 0.3 * temporaries(2)


@slow
@pytest.mark.parametrize("kind", [AUTO, EXPLICIT])
def test_complex_operands_and_a_long_inner_dimension_are_not_gathered(kind):
    a, b = random(0, (1, 4, 2**18), np.complex64), random(1, (1, 2**18, 4), np.complex64)
    dot = functools.partial(mixpert.dot_general, config=Residues(8))
    compiled, operands = compile_on(make_mesh(4, kind), "rows and inner", dot, a, b)
    np.testing.assert_array_equal(compiled(*operands), dot(a, b, NUMBERS))
    assert {kind for kind, _, _ in collectives(compiled)} == {"all-reduce"}


@slow
def test_several_sharded_axes_merge_in_place_on_an_explicit_mesh():
    mesh = make_mesh(8, EXPLICIT)
    product = jax.jit(functools.partial(mixpert.matmul, config=Limbs(2)))
    a, b = jax.device_put(A, NamedSharding(mesh, P("x", "y"))), jax.device_put(B[0], NamedSharding(mesh, P()))
    assert not collectives(product.lower(a, b).compile())
    assert product(a, b).sharding == jnp.matmul(a, b).sharding
    np.testing.assert_array_equal(product(a, b), product(A, B[0]))


@slow
@pytest.mark.parametrize("kind", [AUTO, EXPLICIT])
def test_gradients_emulate_and_prepared_weights(kind):
    options = {"config": Limbs(2)}
    x, w = A[0], B[0]

    def run(x, w):
        gradient = jax.jit(jax.grad(lambda x: mixpert.matmul(x, w, **options).sum()))(x)
        emulated = jax.jit(mixpert.emulate(jnp.matmul, **options))(x, w)
        return gradient, emulated, mixpert.matmul(x, mixpert.prepare(w, **options), fallback="raise", **options)

    expected, mesh = run(x, w), make_mesh(4, kind)
    with jax.set_mesh(mesh):
        w = jax.device_put(w, P())
        np.testing.assert_equal(jax.device_get(run(jax.device_put(x, P("x")), w)), jax.device_get(expected))
        prepared = mixpert.prepare(jax.device_put(w, P(None, "y")), **options)
        assert all(leaf.is_fully_replicated == (leaf.shape[-1:] != (128,)) for leaf in jax.tree.leaves(prepared))
        np.testing.assert_array_equal(mixpert.matmul(x, prepared, **options), expected[2])
        assert "floats were used" not in mixpert.explain(x, prepared, **options).reason


@slow
@sweep("backend", ["xla", "pallas"])
def test_inside_shard_map_each_call_keeps_the_promise(backend):
    product = functools.partial(mixpert.matmul, tol=1e-6, backend=backend)
    mapped = jax.shard_map(product, mesh=make_mesh(4, AUTO), in_specs=(P("x"), P(None, "y")), out_specs=P("x", "y"))
    compiled = jax.jit(mapped).lower(A[0], B[0]).compile()
    assert entrywise_error(compiled(A[0], B[0]), A[0], B[0]) <= 1e-6
    assert "s8[" in compiled.as_text()
    assert not collectives(compiled)


@slow
@pytest.mark.parametrize(("backend", "check_vma"), [("xla", True), exhaustive_case("pallas", False)])
def test_prepare_and_a_warning_inside_shard_map(backend, check_vma):
    def product(x, w):
        prepared = mixpert.prepare(w, config=Limbs(4), backend=backend)
        return mixpert.matmul(x, prepared, config=Limbs(4), tol=1e-6, fallback="warn")

    x, w = random(0, (4, 1024)), random(1, (1024, 1024))
    mapped = jax.shard_map(
        product, mesh=make_mesh(2, AUTO), in_specs=(P(), P(None, "y")), out_specs=P(None, "y"), check_vma=check_vma
    )
    assert entrywise_error(jax.jit(mapped)(x, w), x, w) <= 1e-6


@slow
def test_pieces_do_not_depend_on_the_mesh():
    rng = np.random.default_rng(0)
    a, b = np.float32(rng.uniform(1, 2, (200_000, 2, 4)) * [[1], [1.3]]), np.float32(rng.uniform(1, 2, (4, 2)))
    product = functools.partial(mixpert.matmul, tol=1e-4, config=Residues(5), fallback="raise")
    sharded = jax.device_put(a, NamedSharding(make_mesh(2, EXPLICIT), P(None, "y")))
    np.testing.assert_array_equal(product(sharded, b), product(a, b))


@slow
def test_a_kernel_takes_a_long_sharded_inner_dimension_of_any_size():
    a, b = random(0, (1, 2, 131_074)), random(1, (1, 131_074, 2))
    dot = functools.partial(mixpert.dot_general, config=Limbs(1))
    compiled, operands = compile_on(make_mesh(2, EXPLICIT), "inner", functools.partial(dot, backend="pallas"), a, b)
    np.testing.assert_array_equal(compiled(*operands), dot(a, b, NUMBERS))


def test_an_unreduced_result_is_refused():
    dot = functools.partial(mixpert.dot_general, dimension_numbers=NUMBERS, out_sharding=P(unreduced={"y"}))
    with jax.set_mesh(make_mesh(2, EXPLICIT)):
        a, b = jax.device_put(A, P(None, None, "y")), jax.device_put(B, P(None, "y"))
        with pytest.raises(ValueError, match="cannot stay unreduced"):
            jax.jit(dot).lower(a, b)


PROCESS = """
import sys
import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec as P
import mixpert

address, index, folder = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.distributed.initialize(address, 2, int(index), coordinator_bind_address=address, initialization_timeout=120)
mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,))

def placed(name, spec):
    x = np.load(f"{folder}/{name}.npy")
    return jax.make_array_from_callback(x.shape, NamedSharding(mesh, spec), lambda where: x[where])

product = jax.jit(lambda a, b: mixpert.matmul(a, b, tol=1e-6), out_shardings=NamedSharding(mesh, P()))
np.save(f"{folder}/c{index}.npy", product(placed("a", P(None, None, "x")), placed("b", P(None, "x"))))
"""


@slow
def test_two_processes_give_the_bits_of_one_device(tmp_path):
    np.save(tmp_path / "a.npy", A)
    np.save(tmp_path / "b.npy", B)
    with socket.create_server(("127.0.0.1", 0)) as unused:
        address = f"127.0.0.1:{unused.getsockname()[1]}"
    root = Path(__file__).parents[3]
    processes = [
        subprocess.Popen([sys.executable, "-c", PROCESS, address, index, tmp_path], cwd=root) for index in "01"
    ]
    try:
        assert [process.wait(300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for index in "01":
        np.testing.assert_array_equal(np.load(tmp_path / f"c{index}.npy"), on_one_device(tol=1e-6))
