"""What differs between devices: their floats, their compilers, and which of them are there."""

import functools
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import exhaustive_case, needs_engine, slow, sweep
from jax._src import dispatch, xla_bridge
from reference import assert_same_bits, random, rounded_product

import mixpert
from mixpert import DoubleWord
from mixpert._engines import choice
from mixpert._engines.cpu import library
from mixpert._jax import lowering
from mixpert._programs.tune import reference as tune_reference
from mixpert.apps import linalg, neighbors
from mixpert.pallas_kernels import offline
from mixpert.pallas_kernels.cards import A100, H100, target_card

needs_gpu = pytest.mark.skipif(target_card() is None, reason="needs an NVIDIA GPU")
needs_compiler = pytest.mark.skipif(offline.missing_tool() is not None, reason=str(offline.missing_tool()))

FALLS_BACK = functools.partial(mixpert.matmul, tol=1e-3, scheme="fastest")  # at a tiny shape


def single(x):
    return x.astype(jnp.float32)


# A caller's narrowing cast, followed by our widening.


def solvers_input(x):
    given, method = linalg._operands.with_method([single(x), x])
    return linalg._operands.working(given[0], method).words[0]


NARROWED = {
    "difference": lambda x: DoubleWord(x) - single(x),
    "product": lambda x: DoubleWord(single(x)) * x,
    "comparison": lambda x: DoubleWord(x) == single(x),
    "einsum": lambda x: mixpert.einsum("ij,ik->k", single(x), x, tol=1e-12),
    "matmul": lambda x: mixpert.matmul(single(x), x, tol=1e-12),
    "solver": solvers_input,
    "search": lambda x: neighbors._search.scaled_points(single(x))[0],
}


def keeps_cast(function, narrow, wide, size=4):
    text = offline.compile_for(H100, function, jax.ShapeDtypeStruct((size, size), wide)).compiled.as_text()
    return re.search(rf"= {narrow}\[[\d,]*\]\S* convert\(", text) is not None


@slow
@pytest.mark.kernels
@needs_compiler
@jax.enable_x64(True)
def test_a_gpu_drops_a_cast_that_is_only_widened_again():
    assert not keeps_cast(lambda x: x - single(x), "f32", np.float64)


@slow
@pytest.mark.kernels
@needs_compiler
@pytest.mark.parametrize("name", NARROWED)
@jax.enable_x64(True)
def test_a_callers_rounding_survives_on_a_gpu(name):
    assert keeps_cast(NARROWED[name], "f32", np.float64)


@slow
@pytest.mark.kernels
@needs_compiler
def test_a_packings_checksum_is_of_the_rounded_values_on_a_gpu():
    def checksum(x):
        return mixpert.prepare(x.astype(jnp.float16), config=mixpert.Limbs(1)).packing.fingerprint

    assert keeps_cast(checksum, "f16", np.float32, size=64)


@pytest.mark.gpu
@needs_gpu
@jax.enable_x64(True)
def test_what_a_cast_loses_is_found_on_a_real_gpu():
    x = random(0, (64,), np.float64)
    assert_same_bits(np.asarray(jax.jit(NARROWED["difference"])(x).high), x - x.astype(np.float32))


# Platforms without IEEE floats.


def lowered(function, *shapes, dtype=np.float32, platforms=("tpu",)):
    arguments = (jax.ShapeDtypeStruct(shape, dtype) for shape in shapes)
    return jax.jit(function).trace(*arguments).lower(lowering_platforms=platforms).as_text()


def float_products(module):
    return re.findall(r"dot_general.*-> tensor<\S*f\d+>", module)


THIN, SQUARE = ((2, 64), (64, 1)), ((64, 64), (64, 64))


@slow
@pytest.mark.parametrize(
    ("shapes", "dtype", "options"),
    [
        (THIN, np.float32, {}),
        (THIN, np.float32, {"bound": "normwise"}),
        exhaustive_case(SQUARE, np.float32, {"scheme": "fastest", "tol": 1e-3}),
        (SQUARE, np.float32, {}),
        exhaustive_case(SQUARE, np.complex64, {}),
        exhaustive_case(SQUARE, jnp.bfloat16, {"scheme": "limbs"}),
        exhaustive_case(SQUARE, np.float32, {"tol": 0}),
        exhaustive_case(SQUARE, np.float32, {"tol": 1e-6, "config": mixpert.Limbs(1)}),
    ],
)
def test_a_tpu_gets_no_float64_and_no_float_product(shapes, dtype, options):
    module = lowered(functools.partial(mixpert.matmul, **options), *shapes, dtype=dtype)
    assert "f64" not in module
    assert float_products(module) == []


def test_an_amd_gpu_keeps_its_floats():
    assert float_products(lowered(FALLS_BACK, (8, 8), (8, 8), platforms=("rocm",)))
    assert "f64" in lowered(mixpert.matmul, *THIN, platforms=("rocm",))


@needs_engine
@jax.enable_x64(True)
def test_a_program_for_several_platforms_calls_the_engine_only_on_a_cpu():
    def engine_calls(*platforms):
        module = lowered(functools.partial(mixpert.matmul, bound="normwise"), *SQUARE, platforms=platforms)
        return module.count("custom_call @mixpert_multiply")

    assert engine_calls("cpu", "rocm") == engine_calls("cpu") > 0


WORD_OPERATIONS = {
    "sum": lambda x, y: (DoubleWord(x) + y).low,
    "product": lambda x, y: DoubleWord(x) * y,
    "comparison": lambda x, y: DoubleWord(x) == y,
    "matmul": lambda x, y: mixpert.matmul(DoubleWord(x), y),
}


@pytest.mark.parametrize("platforms", [("tpu",), ("rocm", "tpu")])
@pytest.mark.parametrize("function", [mixpert.matmul, *WORD_OPERATIONS.values()])
@jax.enable_x64(True)
def test_float64_is_refused_on_a_tpu(function, platforms):
    with pytest.raises(ValueError, match=r"IEEE float64.*'tpu'.*Use float32.*jax\.device_put"):
        lowered(function, (2, 2), (2, 2), dtype=np.float64, platforms=platforms)


@pytest.mark.parametrize("name", WORD_OPERATIONS)
def test_float32_words_are_refused_on_an_unknown_platform(name):
    with pytest.raises(ValueError, match=r"IEEE float32.*'METAL'.*tol=0"):
        lowered(WORD_OPERATIONS[name], (2, 2), (2, 2), platforms=("METAL",))


@pytest.mark.parametrize("name", ["sum", "product", exhaustive_case("matmul")])
def test_float32_words_work_on_a_tpu(name):
    module = lowered(WORD_OPERATIONS[name], (2, 2), (2, 2))
    assert "f64" not in module
    assert float_products(module) == []


@pytest.fixture
def on_a_tpu(monkeypatch):
    """Eager calls are planned for a TPU, and run here."""
    for module in (lowering, tune_reference, sys.modules[mixpert.prepare.__module__]):
        monkeypatch.setattr(module, "platform_of", lambda *_: "tpu")
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")


@pytest.mark.parametrize(
    "call",
    [
        lambda x: mixpert.matmul(x, x),
        mixpert.prepare,
        lambda x: mixpert.tune(jnp.matmul, single(x), single(x), tol=1e-3),
        lambda x: neighbors.knn(single(x), single(x), 3),
    ],
    ids=["matmul", "prepare", "tune", "knn"],
)
@jax.enable_x64(True)
def test_eager_calls_that_need_float64_are_refused_on_a_tpu(call, on_a_tpu):
    with pytest.raises(ValueError, match=r"IEEE float64.*'tpu'"):
        call(random(0, (3, 3), np.float64))


@slow
def test_the_direct_way_rounds_correctly_on_a_tpu(on_a_tpu):
    a, b = random(0, THIN[0]), random(1, THIN[1])
    explanation = mixpert.explain(a, b)
    assert (explanation.way, explanation.fallback) == ("direct", None)
    assert explanation.error_bound <= explanation.tol
    assert_same_bits(np.asarray(mixpert.matmul(a, b)), rounded_product(a, b))


@slow
@sweep("dtype", [np.float32, np.complex64])
def test_the_fallback_rounds_correctly_on_a_tpu(dtype, on_a_tpu):
    a, b, options = random(0, (24, 40), dtype), random(1, (40, 24), dtype), {"tol": 1e-6, "config": mixpert.Limbs(1)}
    explanation = mixpert.explain(a, b, **options)
    assert (explanation.int8_share, explanation.fallback) == (0, "exact")
    assert_same_bits(np.asarray(mixpert.matmul(a, b, **options)), rounded_product(a, b))


@slow
@sweep(("rows", "dtype"), [(200, np.float32), (24, jnp.bfloat16)])
def test_only_what_falls_back_has_other_bits_on_a_tpu(rows, dtype, request):
    a, b = random(0, (rows, 40), dtype), random(1, (40, 24), dtype)
    a[3, 5], b[7, 2], b[5, 4] = np.inf, np.nan, 0
    here = np.asarray(mixpert.matmul(a, b))
    request.getfixturevalue("on_a_tpu")
    explanation = mixpert.explain(a, b)
    assert (explanation.way, explanation.fallback) == ("careful", "exact")
    assert explanation.error_bound <= explanation.tol
    np.testing.assert_array_equal(single(np.asarray(mixpert.matmul(a, b))), single(here))


# No CPU device.


@pytest.fixture
def no_cpu_device(monkeypatch):
    """As under JAX_PLATFORMS=cuda, asking for one by name fails."""
    local_devices = xla_bridge.local_devices

    def without_a_cpu(process_index=None, backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return local_devices(process_index, backend)

    for module in (jax, xla_bridge):
        monkeypatch.setattr(module, "local_devices", without_a_cpu)
    yield
    dispatch.runtime_tokens.clear()  # or a later barrier would raise a failed callback's error again


def test_a_fallback_is_reported_with_no_cpu_device(no_cpu_device):
    x = random(0, (8, 8))
    with pytest.warns(mixpert.FallbackWarning, match="fell back"):
        jax.jit(functools.partial(FALLS_BACK, fallback="warn"))(x, x).block_until_ready()
    with pytest.raises(jax.errors.JaxRuntimeError, match="fell back"):
        jax.jit(functools.partial(FALLS_BACK, fallback="raise"))(x, x).block_until_ready()


def test_on_several_devices_and_no_cpu_the_error_says_what_to_set(request):
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2])
    x = jax.device_put(random(0, (8, 8)), jax.NamedSharding(mesh, jax.P("x")))
    request.getfixturevalue("no_cpu_device")
    with pytest.raises(RuntimeError, match="JAX_PLATFORMS=cuda,cpu"):
        jax.jit(functools.partial(FALLS_BACK, fallback="warn")).lower(x, x)


def in_a_sharded_loop(fallback, wrap=lambda fn, mesh: fn):
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2])
    x = jax.device_put(random(0, (8, 8)), jax.NamedSharding(mesh, jax.P("x")))
    step = wrap(lambda y: FALLS_BACK(y, y.T @ y, fallback=fallback), mesh)
    return np.asarray(jax.jit(lambda x: jax.lax.fori_loop(0, 3, lambda _, y: step(y) / jnp.abs(y).sum(), x))(x))


def per_device(fn, mesh):
    return jax.shard_map(fn, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))


@pytest.mark.parametrize("wrap", [lambda fn, mesh: fn, per_device], ids=["jit", "shard_map"])
def test_raising_on_one_of_several_devices_is_refused_before_the_others_can_hang(wrap):
    with pytest.raises(ValueError, match=r'several devices.*Use fallback="warn"'):
        in_a_sharded_loop("raise", wrap)


@slow
def test_so_is_the_check_of_an_integer_product():
    mesh = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,), devices=jax.devices("cpu")[:2])
    x = jax.device_put(np.full((8, 8), 2**20, np.int32), jax.NamedSharding(mesh, jax.P("x")))
    with pytest.raises(ValueError, match=r"wraps around.*several devices"):
        jax.jit(functools.partial(mixpert.matmul, tol=0))(x, x)
    with pytest.raises(OverflowError, match="cannot wrap around"):
        mixpert.matmul(x, x, tol=0)


@pytest.mark.filterwarnings("error")
def test_on_several_devices_a_warning_that_is_made_an_error_is_logged(caplog):
    assert np.isfinite(in_a_sharded_loop("warn")).all()
    assert "fell back" in caplog.text


WARNS_ON_A_GPU = """
import jax, jax.numpy as jnp, mixpert
x = jnp.ones((64, 64)).at[3, 0].set(jnp.nan)
jax.jit(lambda x: mixpert.matmul(x, x, fallback="warn"))(x).block_until_ready()
"""


@pytest.mark.gpu
@needs_gpu
def test_a_fallback_is_reported_with_only_a_real_gpu():
    environment = os.environ | {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    done = subprocess.run([sys.executable, "-c", WARNS_ON_A_GPU], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "FallbackWarning: mixpert fell back" in done.stderr


# Which card.


def device_like(card):
    version = "{}.{}".format(*card.capability)
    return SimpleNamespace(
        platform="gpu", device_kind=card.kind, compute_capability=version, core_count=card.multiprocessors
    )


def card_of_program(devices, operand=None):
    operand = operand or jax.typeof(np.float32(0))
    module = SimpleNamespace(backend=SimpleNamespace(devices=lambda: devices))
    return target_card(lowering.device_of_rule(SimpleNamespace(module_context=module, avals_in=[operand])))


def test_among_cards_of_several_kinds_none_is_guessed(monkeypatch):
    devices = [device_like(H100), device_like(A100)]
    assert card_of_program(devices[1:] * 2) == A100
    assert card_of_program(devices) is None

    abstract = jax.sharding.AbstractDevice(A100.kind, A100.multiprocessors, "gpu")
    sharding = jax.NamedSharding(jax.sharding.AbstractMesh((1,), ("x",), abstract_device=abstract), jax.P())
    assert card_of_program(devices, jax.core.ShapedArray((), np.float32, sharding=sharding)) == A100

    monkeypatch.setattr(jax, "default_device", SimpleNamespace(value=devices[1]))
    assert card_of_program(devices) == A100


@pytest.fixture
def asked_about(monkeypatch):
    """The devices whose card is looked up."""
    asked = []
    monkeypatch.setattr(choice, "target_card", asked.append)
    return asked


@pytest.mark.parametrize("call", [mixpert.matmul, mixpert.explain, lambda x, _, **own: mixpert.prepare(x, **own)])
def test_an_eager_call_asks_about_the_device_that_it_runs_on(call, asked_about, monkeypatch):
    first, second, third = jax.devices("cpu")[:3]
    for module in (lowering, sys.modules[mixpert.prepare.__module__]):
        monkeypatch.setattr(module, "platform_of", lambda *_: "cuda")
    with jax.default_device(third):
        movable = jnp.ones((2, 2))
    for x, device in ((jax.device_put(movable, second), second), (movable, first)):
        with jax.default_device(first), pytest.raises(ValueError, match="needs an NVIDIA GPU"):
            call(x, x, backend="pallas")
        assert asked_about.pop() == device


@slow
@pytest.mark.kernels
@needs_compiler
def test_a_program_asks_about_the_card_that_it_is_compiled_for(asked_about):
    x = offline.placed_on(A100, jax.ShapeDtypeStruct((2, 2), np.float32))
    jax.jit(mixpert.matmul).lower(x, x)
    assert set(map(target_card, asked_about)) == {A100}


# A CPU's INT8 units.


@pytest.mark.parametrize(
    ("kernels", "has_others", "has_units"),
    [(("portable", "avx2"), False, False), (("portable", "avx2", "vnni"), False, True), (("portable",), True, True)],
)
def test_the_engine_says_whether_a_cpu_has_int8_units(kernels, has_others, has_units, monkeypatch):
    monkeypatch.setattr(choice, "_tuning", lambda _: None)
    monkeypatch.setattr(library, "load", lambda: "its C++ engine was not built.")
    unknown = choice.rates("cpu")
    functions = SimpleNamespace(mixpert_has_quicker_int8_units=lambda: has_others)
    monkeypatch.setattr(library, "load", lambda: library.Library(functions, "", kernels))
    is_quicker = choice.rates("cpu", devices=2).int8 < unknown.int8
    assert is_quicker == (has_units and jax.__version_info__ >= (0, 11))
