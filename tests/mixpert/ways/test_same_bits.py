"""The bits of a result are part of a version. Nothing about how the work is laid out may change them."""

import concurrent.futures
import functools
import gc
import hashlib
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from checks import check_promise, exhaustive_case, run, slow, sweep
from reference import entrywise_error, fixed_operand, random

import mixpert
from mixpert import Limbs, Residues
from mixpert._arithmetic.levels import level_below
from mixpert._engines import panels
from mixpert._engines.backends.catalog import KERNEL_NAMES, obstacle
from mixpert._engines.backends.xla import XlaBackend
from mixpert._engines.problem import Problem
from mixpert._jax import lowering
from mixpert._options import Options
from mixpert._proof import balance
from mixpert._ways.choice import choose_way
from mixpert.pallas_kernels.cards import target_card

PINNED = {
    "residues": (np.float32, {"scheme": "residues"}, "50000f8c74cb50e9"),
    "limbs": (np.float32, {"scheme": "limbs"}, "edc1dab46f8c1598"),
    "float64": (np.float64, {"scheme": "residues"}, "1b137614cccf9d69"),
    "complex": (np.complex64, {"scheme": "residues"}, "8d7107fa9812ce06"),
    "bfloat16": (jax.numpy.bfloat16, {"config": Residues(6)}, "9476850e0e233b4d"),
    "fixed": (np.float32, {"config": Limbs(3, products=6)}, "7522d33b1eba6ab7"),
    "normwise": (np.float32, {"bound": "normwise", "tol": 1e-4}, "267fb62e390e153a"),
}


@pytest.mark.parametrize(
    ("backend", "case"),
    [
        *(pytest.param("cpu", case, marks=slow if case == "limbs" else ()) for case in PINNED),
        *(pytest.param("xla", case, marks=slow if case in ("float64", "complex", "limbs") else ()) for case in PINNED),
        *(
            pytest.param(name, case, marks=[slow, pytest.mark.kernels])
            for name in KERNEL_NAMES
            for case in ("fixed", "normwise")
        ),
        *(
            pytest.param(name, case, marks=pytest.mark.gpu, id=f"{name}-{case}-gpu")
            for name in ("xla", *KERNEL_NAMES)
            for case in PINNED
            if target_card()
        ),
    ],
)
def test_pinned_hashes(backend, case):
    if backend in KERNEL_NAMES and (reason := obstacle(backend, target_card())):
        pytest.skip(reason)
    dtype, options, expected = PINNED[case]
    result, _ = check_promise(
        fixed_operand("a", dtype), fixed_operand("b", dtype), backend=backend, int8_share=1, **options
    )
    assert hashlib.sha256(result.tobytes()).hexdigest()[:16] == expected


@slow
@pytest.mark.parametrize(
    ("left", "right", "dtype", "options"),
    [
        ((61, 4), (4, 7), np.float32, {"config": Limbs(3)}),
        ((23, 20, 2), (23, 2, 20), np.float32, {"config": Residues(5)}),
        pytest.param((7, 4), (4, 61), np.complex64, {"config": Residues(5)}, marks=slow),
        pytest.param((61, 4), (4, 47), np.float32, {"tol": 1e-6, "scheme": "residues"}, marks=slow),
    ],
)
def test_panels_change_no_bit(left, right, dtype, options, monkeypatch):
    a, b, options = random(0, left, dtype), random(1, right, dtype), {**options, "backend": "xla"}
    whole, _ = check_promise(a, b, int8_share=1, **options)
    plans = []
    monkeypatch.setattr(panels, "_FREE_BYTES", 0)
    monkeypatch.setattr(
        "mixpert._engines.int8.stages.in_panels", lambda *x: plans.append(x[-1]) or panels.in_panels(*x)
    )
    monkeypatch.setattr(lowering, "_shared_result", lambda *x: lowering._run(*x)[0])  # which would keep its trace
    np.testing.assert_array_equal(jax.jit(functools.partial(mixpert.matmul, **options))(a, b), whole)
    assert max(plan.count for plan in plans) > 1


@slow
def test_the_program_laid_out_for_a_gpu_gives_the_same_bits():
    shape, float32 = (1, 256, 512, 256), np.dtype(np.float32)
    way = choose_way(Problem(*shape, float32, float32), Options(backend="xla"), "cuda")
    as_on_a_gpu, counts = jax.jit(way.run), set()
    allowed = level_below(way.problem.before_rounding(2.0**-20))
    for spread in np.float32([0, 1, 2, 2.5]):
        a, b = (
            random(i, size) * np.exp(spread * random(i + 2, size)) for i, size in enumerate([shape[1:3], shape[2:]])
        )
        expected, explanation = check_promise(a, b, int8_share=1)
        with jax.enable_x64(True):
            np.testing.assert_array_equal(as_on_a_gpu(a[None], b[None], None, allowed)[0][0], expected)
        counts.add(explanation.config)
    assert len(counts) >= 3


@slow
@pytest.mark.parametrize(
    ("left", "right"),
    [((1001, 3), (3, 2)), exhaustive_case((2, 3), (3, 1001)), exhaustive_case((1001, 2, 3), (1001, 3, 2))],
)
def test_very_many_short_lines_go_through_in_pieces(left, right, monkeypatch):
    monkeypatch.setattr("mixpert._engines.problem._FREE_LINE_BYTES", 0)
    a, b = random(0, left), random(1, right)
    check_promise(a, b, scheme="residues", int8_share=0.99)
    a[..., 1, 0] = np.nan
    result, explanation = run(a, b, scheme="residues")
    np.testing.assert_array_equal(np.isnan(result), np.isnan(a @ b))
    assert [row for _, row in explanation.non_finite_rows] == [1] * (a.size // (a.shape[-2] * 3))


@slow
@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads the resident size from /proc")
@sweep("shapes", [4, 20])
def test_many_calls_from_several_threads(shapes):
    cases = [
        (random(n, (n, 8 + n)), random(n, (8 + n, 5)), {"config": Limbs(3)} if n > 1 else {"scheme": "residues"})
        for n in range(1, shapes + 1)
    ]

    def call(index):
        a, b, options = cases[index % len(cases)]
        return np.asarray(mixpert.matmul(a, b, **options))

    def resident_bytes():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        expected = list(pool.map(call, range(len(cases))))
        assert all(entrywise_error(c, a, b) < 1e-6 for c, (a, b, _) in zip(expected, cases, strict=True))
        sizes = []
        for _ in range(10):
            assert all(pool.map(lambda index: np.array_equal(call(index), expected[index % len(cases)]), range(1000)))
            sizes.append((resident_bytes(), len(jax.live_arrays())))
    assert sizes[-1][0] - sizes[0][0] < 2**21
    assert sizes[-1][1] <= sizes[0][1]


@slow
def test_a_lost_piece_hides_neither_the_share_nor_the_error_of_the_others():
    rng = np.random.default_rng(0)
    a, b = (np.float32(rng.uniform(1, 2, shape)) for shape in ((2, 4), (4, 400_000)))
    b[0, ::2] = np.nan
    result, explanation = run(a, b, tol=2e-2, scheme="limbs")
    assert explanation.int8_share == 0.5
    assert 1e-6 < entrywise_error(result[:, 1::2], a, b[:, 1::2]) <= explanation.error_bound


@slow
def test_pieces_report_what_one_of_them_ran(monkeypatch):
    monkeypatch.setattr("mixpert._engines.problem._FREE_LINE_BYTES", 0)
    a, b = (np.float32(np.random.default_rng(0).uniform(1, 2, shape)) for shape in ((1002, 2), (2, 2)))
    explain = functools.partial(mixpert.explain, b=b, tol=1e-4, scheme="residues")
    assert explain(a).config == Residues(7)
    a[5, 0] = np.nan
    assert (explain(a).config, explain(a).products) == (Residues(6), 6 + 2)


@pytest.mark.parametrize("rows", [1_200_000, 2**22 + 1])
def test_sums_across_very_many_lines_do_not_depend_on_the_steps_that_they_take(rows):
    """Each row's second exponent lies 2,000 under its first. Added up, that overflows an INT32."""
    with jax.enable_x64(True):
        a = jax.numpy.tile(np.float64([2.0**1000, 2.0**-1000]), (1, rows, 1))
        profile = jax.jit(lambda a, tops: balance._profile(XlaBackend(), a, "left", tops)[1])
        assert profile(a, np.full((1, rows), 1001, np.int32)).typical.tolist() == [[-1, -2001]]
