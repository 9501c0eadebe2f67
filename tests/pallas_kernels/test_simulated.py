"""Whole products give `xla`'s bits and proof, when the PTX that each route compiles runs in the simulator."""

import dataclasses
import itertools
import re
from collections.abc import Callable
from typing import NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from checks import sweep, x64_for
from ptx.device import MARKS, simulating, small_backend

import mixpert
from mixpert import Limbs, Residues
from mixpert._jax import lowering
from mixpert._tools.autotune.checks import CHECKS, OPTIONS, WORDS
from mixpert.pallas_kernels.cards import A100, H100
from mixpert.pallas_kernels.tiles import PackTiles

pytestmark = MARKS

TARGETS = {
    "mosaic": ("mosaic", H100),
    "pallas": ("pallas", H100),
    "triton": ("triton", H100),
    "pallas_a100": ("pallas", A100),
}
SMALL = 61, 253, 59  # rows, inner size and columns: ragged, but with room for a prepared operand's padding
TILED = 131, 150, 70  # several tiles in each plane
STAGES = {"measure", "pack", "product", "rebuild"}


def normal(shape, info):
    rng, (*batch, rows, inner, columns) = np.random.default_rng(0), shape
    return rng.standard_normal((*batch, rows, inner)), rng.standard_normal((*batch, inner, columns))


def extreme_lines(shape, info):
    """Lines of very different sizes, each narrow in itself."""
    a, b = normal(shape, info)
    a *= np.exp2(np.linspace(info.minexp // 2, info.maxexp // 2 - 4, len(a)).round())[:, None]
    a[1], a[2], b[:, 1] = np.nextafter(info.dtype.type(2), 0), 0, 0
    a[3], b[:, 2] = float(info.max) * np.sign(a[3]), b[:, 2] / 256
    return a, b


def different_units(shape, info):
    a, b = normal(shape, info)
    units = np.geomspace(2.0**-20, 2.0**20, len(b)) ** min(info.maxexp / 40, 1)
    return a * units, b / units[:, None]


def demmels_detector(shape, info):
    rows, inner, columns = shape
    x, d = np.random.default_rng(0).uniform(1, 2, inner), np.exp2(np.linspace(12, -12, inner).round())
    cyclic = (np.arange(inner)[:, None] + np.arange(inner)) % inner
    return (x * d)[cyclic][:rows], (x / d)[cyclic][:, :columns]


def near_the_identity(shape, info):
    return [np.eye(*x.shape) + 1e-5 * x for x in normal(shape, info)]


def sparse(shape, info):
    """Many rows and columns have disjoint supports."""
    return [np.where(np.abs(x) > 1.7, x * np.exp(np.roll(x, 1)), 0) for x in normal(shape, info)]


def non_finite(shape, info):
    a, b = normal(shape, info)
    a[0, 0], a[5, -1], a[5, 1], b[3, -1], b[0, 4] = np.inf, np.inf, -np.inf, np.nan, 0
    return a, b


def relu(shape, info):
    a, b = normal(shape, info)
    return 2.0**12 * np.maximum(a, 0), b


def whole_range(shape, info):
    """Cancellation, a tie and a subnormal value, in lines that take several bands."""
    a, b = normal(shape, info)
    large, half_ulp = 2.0 ** min(info.maxexp - 2, 200), float(info.eps) / 2
    a[:4], b[:3, 0], b[0, 1] = 0, 1, 2.0 ** min(info.maxexp - 2, 20)
    a[:4, :3] = [[large, 1, -large], [1, half_ulp, 0], [1, half_ulp, 1 / large], [3 * info.smallest_subnormal, 0, 0]]
    return a, b


def largest_digits(shape, info):
    return [np.full_like(x, 1.9921) for x in normal(shape, info)]


class Case(NamedTuple):
    dtype: str
    options: dict
    ways: dict  # from each function that makes floats, to the way that they must take
    shape: tuple = SMALL
    wrap: Callable = lambda a, b, backend: (a, b)  # into prepared operands or double words

    def operands(self, make, backend):
        is_complex = "complex" in self.dtype
        floats = (x + 1j * np.flip(x, -1) if is_complex else x for x in make(self.shape, jnp.finfo(self.dtype)))
        return self.wrap(*(jnp.asarray(x.astype(jnp.dtype(self.dtype))) for x in floats), backend)


def case_of(check):
    """Inputs that take each way that one of autotune's checks has."""
    if check.options == "exact":
        ways = {relu: "exact", whole_range: "exact"}
    elif check.options == "normwise":
        ways = {normal: "usual"}
    else:
        ways = {normal: "usual", sparse: "exact" if WORDS.keys() & set(check) else "careful"}
    return Case(check.dtype, OPTIONS[check.options], ways, wrap=lambda a, b, name: check.method(name).operands(a, b))


CAREFUL = dict.fromkeys([different_units, demmels_detector, near_the_identity, non_finite], "careful")
CASES = {
    **{str(check): case_of(check) for check in CHECKS},  # which between them hold every kernel
    "usual": Case("float32", {"tol": 1e-6, "scheme": "residues"}, {extreme_lines: "usual"}, TILED),
    "careful": Case("float32", {"tol": 1e-6, "scheme": "residues"}, CAREFUL, TILED),
    "hard float64": Case("float64", OPTIONS["proven"], {extreme_lines: "usual", **CAREFUL}),
    "non-finite, exact": Case("float32", {"tol": 0}, {non_finite: "exact"}),
    "two limbs": Case("bfloat16", {"config": Limbs(2, products=3)}, {extreme_lines: "usual"}),
    "tiny batch": Case("float32", {"config": Limbs(3, products=6)}, {normal: "usual"}, (3, 5, 9, 3)),
    "short batch": Case("float32", {"config": Residues(5)}, {normal: "usual"}, (2, 7, 61, 68)),
    "past INT32": Case("float32", {"config": Limbs(3, products=8)}, {largest_digits: "usual"}, (2, 45_000, 2)),
}
# Between them, these two launch a back end's kernel for each job: measuring, packing, three products and rebuilding.
EVERY_JOB = str(CHECKS[0]), "two limbs"
ALWAYS = [*itertools.product(("mosaic", "pallas", "triton"), EVERY_JOB), ("pallas_a100", "tiny batch")]


def explained_product(case, make, backend):
    """The result's bytes and its explanation, for which `explain` would run every kernel a second time."""
    explanations, run_now = [], lowering.PlannedCall.run_now

    def noted(call, *operands):
        result, outcome = run_now(call, *operands)
        explanations.append(call.explain(outcome))
        return result, outcome

    with x64_for(jnp.dtype(case.dtype)), mock.patch.object(lowering.PlannedCall, "run_now", noted):
        result = mixpert.matmul(*case.operands(make, backend), **{**case.options, "backend": backend})
    return [np.asarray(x).tobytes() for x in jax.tree.leaves(result)], explanations[-1]


def check_against_xla(backend, case):
    """Return the launches of the last product."""
    for make, way in case.ways.items():
        expected, proof = explained_product(case, make, "xla")
        with simulating(backend.card, backend) as device:
            words, explanation = explained_product(case, make, backend.name)
        assert vars(explanation) == {**vars(proof), "backend": backend.name}, make
        assert explanation.way == way, make
        assert words == expected, make
        # A product of limbs rebuilds by itself, and XLA measures complex values.
        optional = ["rebuild"] * isinstance(explanation.config, Limbs) + ["measure"] * ("complex" in case.dtype)
        assert {re.search("mixpert_([a-z]+)", x.name)[1] for x in device.launches} | set(optional) == STAGES, make
    return device.launches


def is_swept(target, case):
    """An A100 runs the passes of an H100, and has other products. Those are the same in every type."""
    return target != "pallas_a100" or not case.startswith(("bfloat16", "float16", "float64", "float8", "complex"))


@sweep(("target", "case"), [(x, case) for case in CASES for x in TARGETS if is_swept(x, case)], always=ALWAYS)
def test_same_bits_and_proof_as_xla(target, case):
    backend = small_backend(*TARGETS[target])
    launches = check_against_xla(backend, CASES[case])
    assert all(".target sm_{}{}".format(*backend.card.capability) in launch.ptx for launch in launches)


@sweep(
    ("target", "config", "changes"),
    [
        ("mosaic", Residues(3), {"rows": 128, "columns": 128, "warps": 4, "cluster": 2}),
        ("mosaic", Residues(3), {"rows": 128, "columns": 256, "warps": 8, "cluster": 1}),
        ("mosaic", Residues(3), {"rows": 128, "columns": 256, "warps": 8, "cluster": 2}),
        ("mosaic", Residues(3), {"rows": 64, "columns": 64, "warps": 4, "cluster": 1, "depth": 32, "stages": 2}),
        ("mosaic", Limbs(3, products=6), {"rows": 128, "columns": 64, "warps": 8, "cluster": 2, "depth": 64}),
        *((x, Residues(3), {"rows": 64, "warps": 4, "depth": 64, "stages": 3}) for x in list(TARGETS)[1:]),
    ],
    ids=str,
)
def test_other_tiles(target, config, changes):
    sums = 1 if isinstance(config, Residues) else 3
    tiles = dataclasses.replace(small_backend(*TARGETS[target]).default_tiles(sums), **changes)
    settings = {"tuned_tiles": ((sums, tiles),), "pack_tiles": PackTiles(16, 4, evict_floats=True)}
    case = Case("float32", {"config": config}, {normal: "usual"}, (500, 600, 250))
    launches = check_against_xla(small_backend(*TARGETS[target], **settings), case)
    [product] = (launch for launch in launches if "product" in launch.name)
    assert product.cluster == tiles.cluster
    assert ("multicast" in product.ptx) == (tiles.cluster > 1)


def test_under_jit_the_device_takes_the_branch():
    backend, case = small_backend("mosaic", H100), CASES["careful"]
    product, products = jax.jit(mixpert.matmul, static_argnames=("backend", "tol", "scheme")), []
    for make in (normal, sparse):
        a, b = case.operands(make, "mosaic")
        with simulating(backend.card, backend) as device:
            result = np.asarray(product(a, b, backend="mosaic", **case.options))
        assert [result.tobytes()] == explained_product(case, make, "xla")[0]
        products.append(sum("product" in launch.name for launch in device.launches))
    assert products == [1, 2]  # the careful way's proof is one more
