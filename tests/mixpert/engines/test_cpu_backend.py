"""`backend="cpu"` as users meet it: when it is the default, where XLA runs instead, and that it never hangs."""

import dataclasses
import functools
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from checks import needs_engine, run, slow
from fixed_product import FIXED, A, B, fixed
from jax.sharding import NamedSharding, PartitionSpec
from reference import assert_same_bits, random

import mixpert
from mixpert import Limbs, Residues
from mixpert._engines import choice
from mixpert._engines.cpu import library, sources
from scripts import compare_backends

pytestmark = needs_engine


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="reads the processor's flags from /proc")
def test_every_kernel_that_the_processor_has_passed_its_trial():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"portable": set(), "avx2": {"avx2", "fma"}, "vnni": {"avx512_vnni", "avx512bw"}, "neon": {"asimd"}}
    needs["vnni-amd"] = needs["vnni"] | {"AuthenticAMD"}
    assert {name for name, own in needs.items() if own <= flags} <= set(library.loaded().kernels)
    has_only_short_vnni = "avx_vnni" in flags and "avx512_vnni" not in flags
    assert library.loaded().has_quicker_int8_units == (
        "amx_int8" in flags or has_only_short_vnni or "sse2" not in flags
    )


def test_a_kernel_that_cannot_run_is_refused(monkeypatch):
    monkeypatch.setenv(library.KERNEL_VARIABLE, "amx")
    with pytest.raises(ValueError, match=r"MIXPERT_CPU_KERNEL=amx is not .* use one of portable"):
        fixed(A, B)


@pytest.mark.parametrize(
    ("kernel", "has_quicker_units", "defaults"),
    [("avx2", False, "cpu cpu"), ("vnni", False, "cpu cpu"), ("vnni", True, "xla cpu"), ("portable", False, "xla xla")],
)
def test_it_is_the_default_only_where_it_is_known_to_be_quicker(kernel, has_quicker_units, defaults, monkeypatch):
    monkeypatch.delenv(library.KERNEL_VARIABLE)
    found = SimpleNamespace(kernel=lambda: kernel, has_quicker_int8_units=has_quicker_units)
    monkeypatch.setattr(library, "load", lambda: found)
    assert [choice.resolve(None, "cpu", is_long=x).name for x in (False, True)] == defaults.split()


@pytest.mark.parametrize(
    ("owner", "name", "value", "message"),
    [
        (library, "PATH", Path("absent"), "was not built.*pip install"),
        (sources, "digest", lambda: "0", "built from other sources.*pip install"),
        (library.jaxlib_version, "__version__", "0.9.0", "or later, and this is 0.9.0.*pip install"),
        (library, "sys", SimpleNamespace(platform="win32"), "does not run on Windows[^+]*WSL"),
    ],
)
def test_without_a_usable_library_xla_runs_and_cpu_says_why(owner, name, value, message, expected, monkeypatch):
    monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    result, explanation = run(A, B, **FIXED)
    assert (explanation.backend, explanation.kernel) == ("xla", None)
    assert_same_bits(result, expected)
    with pytest.raises(ValueError, match=f"backend='cpu' is not available: .*{message}"):
        fixed(A, B, backend="cpu")


@pytest.mark.parametrize(
    ("config", "is_compiled"), [(Limbs(3), True), (Limbs(3, products=8), False), (Residues(3), False)]
)
def test_explain_names_a_kernel_just_where_one_multiplies(config, is_compiled):
    program = jax.jit(functools.partial(mixpert.matmul, config=config)).lower(A, B).as_text()
    assert (mixpert.explain(A, B, config=config).kernel is not None) == ("mixpert_multiply" in program) == is_compiled


@slow
def test_export_runs_on_xla_with_or_without_a_packing(expected):
    def layer(a, b, prepared):
        own = mixpert.prepare(b, **FIXED)
        return fixed(a, b), fixed(a, prepared), fixed(a, own), own.packing.planes

    prepared = mixpert.prepare(B, **FIXED)
    *results, planes = jax.export.export(jax.jit(layer))(A, B, prepared).call(A, B, prepared)
    from_outside = dataclasses.replace(prepared, packing=dataclasses.replace(prepared.packing, planes=planes))
    for result in (*results, fixed(A, from_outside)):
        assert_same_bits(result, expected)
    with pytest.raises(ValueError, match=r"jax\.export cannot carry"):
        jax.export.export(jax.jit(functools.partial(fixed, backend="cpu")))(A, B)


@slow
def test_a_mesh_runs_on_xla_and_shard_map_on_the_engine(expected):
    mesh, rows = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,)), PartitionSpec("x")
    a = jax.device_put(A, NamedSharding(mesh, rows))
    assert mixpert.explain(a, B, **FIXED).backend == "xla"
    assert_same_bits(jax.jit(lambda a, b: fixed(a, mixpert.prepare(b, **FIXED)))(a, B), expected)
    with pytest.raises(ValueError, match=r"over 2 devices.*shard_map"):
        fixed(a, B, backend="cpu")
    mapped = jax.jit(jax.shard_map(fixed, mesh=mesh, in_specs=(rows, PartitionSpec()), out_specs=rows))
    assert "mixpert_multiply" in mapped.lower(a, B).as_text()
    assert_same_bits(mapped(a, B), expected)


@slow
def test_a_packing_is_kept_where_only_its_planes_do_not_fit():
    assert [mixpert.prepare(B, config=Residues(9), backend=x).config for x in ("cpu", "xla")] == [Residues(9)] * 2


@slow
def test_a_cheap_packing_keeps_its_int8_planes_on_this_back_end():
    prepared = mixpert.prepare(B, config=Residues(4), backend="cpu")
    blank = jax.tree.map(lambda leaf: 0 * leaf if leaf.dtype == np.int8 else leaf, prepared)
    assert mixpert.explain(A, prepared, config=Residues(4)).backend == "cpu"
    assert not mixpert.matmul(A, blank, config=Residues(4), backend="cpu").any()


@slow
def test_preparing_on_a_mesh_of_one_device_and_inside_shard_map(expected):
    with jax.set_mesh(jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Explicit,))):
        assert_same_bits(fixed(A, mixpert.prepare(jax.device_put(B, PartitionSpec(None, "x")), **FIXED)), expected)

    def layer(b):
        prepared = mixpert.prepare(b, **FIXED)
        for leaf in jax.tree.leaves(prepared.packing):
            jax.lax.while_loop(lambda _: False, lambda x: x * (b[0, 0] != 0), leaf)  # so it must vary
        return fixed(A, prepared)

    mesh, columns = jax.make_mesh((2,), ("x",), (jax.sharding.AxisType.Auto,)), PartitionSpec(None, "x")
    mapped = jax.jit(jax.shard_map(layer, mesh=mesh, in_specs=columns, out_specs=columns))
    assert_same_bits(mapped(np.tile(B, 2)), np.tile(expected, 2))


@slow
@pytest.mark.parametrize("options", [{"tol": 0}, {}, {"words": 2}], ids=str)
def test_the_engine_reads_a_transposed_operand_where_it_lies(options):
    def multiply(a, b):
        return mixpert.matmul(a, b, backend="cpu", tol=options.get("tol"))

    a = mixpert.DoubleWord(A, A * np.float32(2**-30)) if "words" in options else A
    transposed = jax.tree.map(lambda x: x.T, a)
    for f, operands in ((lambda a: multiply(a, a.T)), (a, transposed)), ((lambda a: multiply(a.T, a)), (transposed, a)):
        program = jax.jit(f).lower(a).compile()
        main = program.as_text().partition("\nENTRY")[2]
        assert not re.search(r"f32\[(1,)?(150,40|40,150)\]\S* (fusion|copy|transpose)\(", main)
        jax.tree.map(assert_same_bits, program(a), multiply(*operands))


@slow
@pytest.mark.parametrize("backend", ["cpu", "xla"])
def test_transposed_operands_keep_xlas_int8_product(backend):
    """Where XLA folds a transposition into that product, it multiplies in INT32, in three times the time."""

    def stored_as_int32(move, *operands):
        product = jax.jit(lambda a, b: mixpert.matmul(move(a), move(b), config=Limbs(1), backend=backend))
        main = product.lower(*operands).compile().as_text().partition("\nENTRY")[2]
        return re.findall(r"= s32\[(40,150|150,32)\]", main)

    assert stored_as_int32(lambda x: x.T, A.T, B.T) == stored_as_int32(lambda x: x, A, B)


def run_alone(script):
    """In a process of its own, which a hang cannot take the tests down with."""
    root = Path(mixpert.__file__).parents[1]
    return subprocess.run(
        [sys.executable, "-c", script], check=True, text=True, stdout=subprocess.PIPE, cwd=root, timeout=300
    ).stdout


@slow
def test_if_xla_refuses_the_handlers_it_runs_by_itself_and_cpu_says_why():
    """The handler answers XLA's question for its metadata with version 0.0 of the interface, before JAX has started."""
    script = """
import ctypes, jax, mixpert, numpy as np
from mixpert._engines.cpu import library
Words = ctypes.POINTER(ctypes.c_void_p)
@ctypes.CFUNCTYPE(ctypes.c_void_p, Words)
def outdated(frame):
    metadata = ctypes.cast(ctypes.cast(frame[1], Words)[3], Words)
    metadata[3] = 0
capsule = jax.ffi.pycapsule(outdated)
jax.ffi.pycapsule = lambda _: capsule
library.load()
a, options = np.ones((40, 40), np.float32), {"config": mixpert.Limbs(1)}
print(mixpert.explain(a, a, **options).backend, mixpert.matmul(a, a, **options)[0, 0])
try:
    mixpert.matmul(a, a, backend="cpu", **options)
except ValueError as error:
    print(error)
"""
    assert re.match(r"xla 40.0\n.* refuses its C\+\+ engine.*version.*--no-build-isolation", run_alone(script))


@slow
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads the process's size from /proc")
def test_a_failed_allocation_is_an_error():
    script = """
import functools, resource, jax, mixpert, numpy as np
from mixpert._engines import choice
a = np.ones((64, 64), np.float32)
def compiled(size):
    choice.CpuBackend = functools.partial(choice.CpuBackend, workspace_bytes=size)
    return jax.jit(lambda a: mixpert.matmul(a, a, config=mixpert.Residues(7))).lower(a).compile()
small, large = compiled(1 << 20), compiled(1 << 30)
small(a).block_until_ready()
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + (512 << 20), -1))
try:
    large(a).block_until_ready()
except jax.errors.JaxRuntimeError as error:
    print(error, np.asarray(small(a))[0, 0])
"""
    assert run_alone(script).endswith("ran out of memory. Free some, or split the product. 64.0\n")


@slow
def test_a_program_that_fills_the_thread_pool_finishes():
    script = """
import concurrent.futures, jax, mixpert, numpy as np
product = lambda x: mixpert.matmul(x, x, config=mixpert.Residues(7), backend="cpu")
many = jax.jit(lambda xs: [product(x) for x in xs])
xs = [np.full((200, 200), i, np.float32) for i in range(12)]
with concurrent.futures.ThreadPoolExecutor(8) as pool:
    print(*set(pool.map(lambda _: sum(np.asarray(x)[7, 7] for x in many(xs)), range(40))))
"""
    assert float(run_alone(script)) == 200 * sum(i * i for i in range(12))


@slow
def test_many_tiny_matrices_go_to_the_engine_only_at_a_wide_range():
    a = random(0, (1100, 4, 4))
    for x, is_compiled in (a, False), (a * np.exp2(np.float32([60, 0, -30, -60])), True):
        result, explanation = run(x, x.mT, tol=0)
        assert (explanation.kernel is not None) == is_compiled
        assert_same_bits(result, run(x, x.mT, tol=0, backend="xla")[0])


@slow
def test_a_short_search_finds_the_bits_of_xla():
    found = [compare_backends.compare(seed, 30) for seed in range(4)]
    assert [x.differences for x in found] == [[]] * 4
    assert sum(x.compiled for x in found) > 60
