"""The engine's entry points: each kernel, prepared planes, many threads, and calls that do not fit."""

import concurrent.futures
import dataclasses

import jax
import numpy as np
import pytest
from checks import KERNELS, needs_engine, run, slow
from fixed_product import FIXED, A, B, fixed
from reference import assert_same_bits, random

import mixpert
from mixpert._engines.cpu import library
from mixpert._engines.cpu.backend import CpuBackend

pytestmark = needs_engine


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_environment_picks_the_kernel(kernel, expected, monkeypatch):
    monkeypatch.setenv(library.KERNEL_VARIABLE, kernel)
    result, explanation = run(A, B, **FIXED)
    assert (explanation.backend, explanation.kernel, explanation.products) == ("cpu", kernel, 7)
    assert f"cpu ({kernel} kernel)" in repr(explanation)
    assert_same_bits(result, expected)


@slow
@pytest.mark.parametrize(("side", "dtype"), [("right", np.float32), ("left", np.complex64)])
def test_prepared_planes_are_used_and_serve_xla_too(side, dtype):
    a, b = random(0, (2, 64, 150), dtype), random(1, (2, 150, 48), dtype)
    prepared = mixpert.prepare(b if side == "right" else a, side, **FIXED)

    def product(x, **options):
        return fixed(*((a, x) if side == "right" else (x, b)), **options)

    assert_same_bits(product(prepared), fixed(a, b, backend="xla"))
    assert_same_bits(product(prepared, backend="xla"), fixed(a, b))
    assert_same_bits(
        product(mixpert.prepare(prepared.values, side, backend="xla", **FIXED), backend="cpu"), fixed(a, b)
    )
    blank = dataclasses.replace(prepared.packing, planes=prepared.packing.planes.at[:, :-1].set(0))
    assert not product(dataclasses.replace(prepared, packing=blank)).any()


def test_planes_may_come_back_from_numpy_at_any_alignment(expected):
    prepared = mixpert.prepare(B, **FIXED)
    planes, product = np.asarray(prepared.packing.planes), jax.jit(fixed)
    for shift in range(0, 16, 4):
        moved = np.empty(planes.size + 16, np.int32)[shift : shift + planes.size].reshape(planes.shape)
        moved[:] = planes
        packing = dataclasses.replace(prepared.packing, planes=moved)
        assert_same_bits(product(A, dataclasses.replace(prepared, packing=packing)), expected)


WORD, COUNTS = np.ones((1, 20, 20), np.float32), np.zeros((1, 20), np.int32)


def call_with(change):
    """A right call of the handler, changed."""
    arrays, results = [WORD, COUNTS, COUNTS + 3 * 4096] * 2, [WORD]
    settings = {"words": 1, "precision": 24, "min_exponent": -126, "max_exponent": 128, "saturates": 0}
    settings |= {f"{side}_{name}": 0 for side in ("left", "right") for name in ("has_offsets", "has_planes")}
    settings |= {"left_words": 1, "right_words": 1, "left_lines_are_rows": 1, "right_lines_are_rows": 0}
    for key, value in change.items():
        if key == "result":
            results = [value]
        elif isinstance(key, int):
            arrays[key : key + 1] = [] if value is None else [value]
        else:
            settings[key] = value
    backend = CpuBackend(kernel=settings.pop("kernel", "portable"), workspace_bytes=settings.pop("workspace", 0))
    return np.asarray(backend.call("multiply", arrays, [jax.typeof(x) for x in results], **settings)[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({0: np.ones((1, 20, 19), np.float32)}, "do not make a product"),
        ({0: np.ones((2, 20, 20), np.float32)}, "wrong shape or type"),
        ({3: np.ones((2, 20, 20), np.float32)}, "batches differ"),
        ({0: np.ones((20, 20), np.float32)}, "a batch of matrices"),
        ({0: np.ones((1, 20, 0), np.float32)}, "not empty"),
        ({0: np.ones((1, 20, 20), np.int32)}, "must be float32"),
        ({0: np.ones((1, 20, 20), np.complex64)}, "needs a complex result"),
        ({1: np.zeros((1, 20), np.int16)}, "wrong shape or type"),
        ({2: np.zeros((1, 19), np.int32)}, "the norms have the wrong shape"),
        ({5: None}, "an array is missing"),
        ({6: np.zeros(1, np.int32)}, "too many arrays"),
        ({6: np.full((1, 7), 2, np.int32), "right_has_planes": 1}, "Prepare it again"),
        ({"result": np.ones((1, 20, 21), np.float32)}, "do not make a product"),
        ({"left_words": 2}, "differ in shape or type"),
        ({"words": 5}, "words is missing or out of range"),
        ({"precision": 53}, "precision is missing or out of range"),
        ({"workspace": 1}, "workspace_bytes is missing or out of range"),
        ({"kernel": "amx"}, "cannot run the kernel"),
        ({i: np.full((1, 20), 2**31 - 1, np.int32) for i in (1, 2)}, "a scale is too large"),
    ],
)
def test_a_handler_refuses_what_does_not_fit(change, message):
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"CPU engine refused a call: .*{message}"):
        call_with(change)
    assert (call_with({}) == 20).all()


@pytest.mark.parametrize(
    ("handler", "arrays", "results", "message"),
    [
        ("measure_and_clip", [WORD], [COUNTS] * 6, "an array is missing"),
        ("measure_and_clip", [WORD], [COUNTS] * 6 + [COUNTS[:, 1:]], "a field has the wrong shape"),
        ("profile", [WORD], [np.float32(COUNTS)] * 3, "a field has the wrong shape or type"),
        ("profile", [WORD, WORD], [COUNTS] * 3, "takes one word"),
        ("count_under", [WORD, COUNTS], [COUNTS], "the levels have the wrong shape or type"),
        ("count_under", [np.int16(WORD), COUNTS[:, 1:]], [COUNTS], "wrong shape or type"),
    ],
)
def test_a_pass_refuses_what_does_not_fit(handler, arrays, results, message):
    settings = {"lines_are_rows": 1, "has_offsets": 0, "words": len(arrays)}
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=f"CPU engine refused a call: .*{message}"):
        np.asarray(CpuBackend(kernel="portable").call(handler, arrays, list(map(jax.typeof, results)), **settings)[0])


def test_calls_from_many_threads_keep_their_own_workspaces(expected):
    product = jax.jit(fixed)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for index, result in enumerate(pool.map(lambda i: np.asarray(product(A * 2.0 ** (i % 9), B)), range(200))):
            assert_same_bits(result, expected * 2.0 ** (index % 9))
