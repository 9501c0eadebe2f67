"""Whole products give `xla`'s bits and proof, when the PTX that each route compiles runs in the simulator."""

import dataclasses
import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import costly_case, x64_for
from ptx.device import MARKS, simulating, small_backend

import mixpert
from mixpert import Limbs, Residues
from mixpert._jax import lowering
from mixpert.pallas_kernels.cards import A100, H100
from mixpert.pallas_kernels.tiles import PackTiles

pytestmark = MARKS

TARGETS = {
    "mosaic": ("mosaic", H100),
    "pallas": ("pallas", H100),
    "triton": ("triton", H100),
    "pallas_a100": ("pallas", A100),
}
RAGGED = 131, 150, 70  # rows, inner size and columns: over one tile of 128 in the first two
STAGES = {"measure", "pack", "product", "rebuild"}


def normal(info, shape=RAGGED, batch=()):
    rng = np.random.default_rng(0)
    return rng.standard_normal((*batch, *shape[:2])), rng.standard_normal((*batch, *shape[1:]))


def extreme_lines(info):
    """Lines of very different sizes, each narrow in itself."""
    a, b = normal(info)
    a *= np.exp2(np.linspace(info.minexp // 2, info.maxexp // 2 - 4, len(a)).round())[:, None]
    a[1], a[2], b[:, 1] = np.nextafter(info.dtype.type(2), 0), 0, 0
    a[3], b[:, 2] = float(info.max) * np.sign(a[3]), b[:, 2] / 256
    return a, b


def different_units(info):
    a, b = normal(info)
    units = np.geomspace(2.0**-20, 2.0**20, len(b)) ** min(info.maxexp / 40, 1)
    return a * units, b / units[:, None]


def demmels_detector(info):
    rows, inner, columns = RAGGED
    x, d = np.random.default_rng(0).uniform(1, 2, inner), np.exp2(np.linspace(6, -6, inner).round())
    cyclic = (np.arange(inner)[:, None] + np.arange(inner)) % inner
    return (x * d)[cyclic][:rows], (x / d)[cyclic][:, :columns]


def near_the_identity(info):
    a, b = normal(info)
    return np.eye(*a.shape) + 1e-5 * a, np.eye(*b.shape) + 1e-5 * b


def sparse(info):
    """Many rows and columns have disjoint supports."""
    return [np.where(np.abs(x) > 1.7, x * np.exp(2 * np.roll(x, 1)), 0) for x in normal(info)]


def non_finite(info):
    a, b = normal(info)
    a[0, 0], a[5, -1], a[5, 1], b[3, -1], b[0, 4] = np.inf, np.inf, -np.inf, np.nan, 0
    return a, b


def relu(info):
    a, b = normal(info)
    return 2.0**12 * np.maximum(a, 0), b


def whole_range(info):
    """Cancellation, a tie and a subnormal value, in lines that take several bands."""
    a, b = normal(info)
    large, half_ulp = 2.0 ** min(info.maxexp - 2, 200), float(info.eps) / 2
    a[:4], b[:3, 0], b[0, 1] = 0, 1, 2.0 ** min(info.maxexp - 2, 20)
    a[:4, :3] = [[large, 1, -large], [1, half_ulp, 0], [1, half_ulp, 1 / large], [3 * info.smallest_subnormal, 0, 0]]
    return a, b


@dataclasses.dataclass
class Case:
    dtype: type
    options: dict
    ways: dict  # from each function that makes operands, to the way that they must take
    words: int = 1

    def operands(self, make):
        def converted(x):
            x = (x + 1j * np.flip(x, -1) if np.dtype(self.dtype).kind == "c" else x).astype(self.dtype)
            return x if self.words == 1 else mixpert.DoubleWord(x, x * (np.finfo(self.dtype).eps / 7))

        return map(converted, make(jnp.finfo(self.dtype)))


def of_shape(*shape, batch=()):
    return {functools.partial(normal, shape=shape, batch=batch): "usual"}


def long_sum(info):
    """Its largest digits overflow one INT32 sum."""
    return np.full((2, 45_000), 1.9921), np.full((45_000, 2), 1.9921)


USUAL = {normal: "usual", extreme_lines: "usual"}
CAREFUL = dict.fromkeys([different_units, demmels_detector, near_the_identity, sparse, non_finite], "careful")
EXACT = {relu: "exact", whole_range: "exact", non_finite: "exact"}
CASES = {
    "float32_usual": Case(np.float32, {"tol": 1e-6}, USUAL),
    "float32_careful": Case(np.float32, {"tol": 1e-6}, CAREFUL),
    "float32_normwise": Case(np.float32, {"tol": 1e-6, "bound": "normwise"}, {**USUAL, non_finite: "usual"}),
    "float32_exact": Case(np.float32, {"tol": 0}, EXACT),
    "float32_limbs": Case(np.float32, {"tol": 1e-6, "scheme": "limbs"}, {**USUAL, sparse: "careful"}),
    "float32_words": Case(np.float32, {}, {normal: "usual", sparse: "exact"}, words=2),
    "float64": Case(np.float64, {}, {**USUAL, **CAREFUL}),
    "float64_exact": Case(np.float64, {"tol": 0}, EXACT),
    "float64_limbs": Case(np.float64, {"config": Limbs(7, products=28)}, USUAL),
    "float64_words": Case(np.float64, {}, {normal: "usual", sparse: "exact"}, words=2),
    "bfloat16": Case(jnp.bfloat16, {}, {**USUAL, different_units: "careful", sparse: "careful"}),
    "bfloat16_exact": Case(jnp.bfloat16, {"tol": 0}, EXACT),
    "bfloat16_limbs": Case(jnp.bfloat16, {"config": Limbs(2, products=3)}, {extreme_lines: "usual"}),
    "float16": Case(np.float16, {}, {**USUAL, different_units: "careful"}),
    "complex64": Case(np.complex64, {"tol": 1e-6}, {normal: "usual", different_units: "careful"}),
    "tiny_batch": Case(np.float32, {"config": Limbs(3, products=6)}, of_shape(5, 9, 3, batch=(3,))),
    "short_batch": Case(np.float32, {"config": Residues(5)}, of_shape(7, 61, 68, batch=(2,))),
    "long_sum": Case(np.float32, {"config": Limbs(3, products=8)}, {long_sum: "usual"}),
}
ALWAYS = [("mosaic", "float32_usual"), ("triton", "bfloat16_limbs"), ("pallas_a100", "tiny_batch")]


def explained_product(a, b, **options):
    """`explain` would run every kernel a second time."""
    with mock.patch.object(lowering, "complain") as complain:
        result = mixpert.matmul(a, b, fallback="warn", **options)
    return [np.asarray(x) for x in jax.tree.leaves(result)], complain.call_args.args[0]


def check(backend, case):
    """Return the launches of the last product."""
    for make, way in case.ways.items():
        with x64_for(case.dtype), np.errstate(invalid="ignore"):
            a, b = case.operands(make)
            expected, proof = explained_product(a, b, backend="xla", **case.options)
            with simulating(backend.card, backend) as device:
                words, explanation = explained_product(a, b, backend=backend.name, **case.options)
        assert vars(explanation) == {**vars(proof), "backend": backend.name}, make
        assert explanation.way == way, make
        assert [x.tobytes() for x in words] == [x.tobytes() for x in expected], make
        ran = {re.search("mixpert_([a-z]+)", launch.name)[1] for launch in device.launches}
        assert ran >= STAGES - {"rebuild" * isinstance(explanation.config, Limbs), "measure" * (a.dtype.kind == "c")}
    return device.launches


@pytest.mark.parametrize(
    ("target", "case"), [(x, y) if (x, y) in ALWAYS else costly_case(x, y) for y in CASES for x in TARGETS]
)
def test_same_bits_and_proof_as_xla(target, case):
    backend = small_backend(*TARGETS[target])
    launches = check(backend, CASES[case])
    assert all(".target sm_{}{}".format(*backend.card.capability) in launch.ptx for launch in launches)


@pytest.mark.costly
@pytest.mark.parametrize(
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
    case = Case(np.float32, {"config": config}, of_shape(500, 600, 250))
    [product] = (x for x in check(small_backend(*TARGETS[target], **settings), case) if "product" in x.name)
    assert product.cluster == tiles.cluster
    assert ("multicast" in product.ptx) == (tiles.cluster > 1)


@pytest.mark.costly
def test_under_jit_the_device_takes_the_branch():
    backend, case = small_backend("mosaic", H100), CASES["float32_careful"]
    product, products = jax.jit(mixpert.matmul, static_argnames=("backend", "tol")), []
    for make in (normal, sparse):
        a, b = case.operands(make)
        with simulating(backend.card, backend) as device:
            result = np.asarray(product(a, b, backend="mosaic", **case.options))
        assert result.tobytes() == explained_product(a, b, backend="xla", **case.options)[0][0].tobytes()
        products.append(sum("product" in launch.name for launch in device.launches))
    assert products == [1, 2]  # the careful way's proof is one more
