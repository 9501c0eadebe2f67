"""Which back end runs, and the cache that decides it."""

import dataclasses
import json
import sys
from types import SimpleNamespace

import jax
import pytest
from checks import DEFAULT_ON_A_CPU

from mixpert._engines import choice
from mixpert._engines.backends import tuning
from mixpert._engines.backends.catalog import obstacle
from mixpert._engines.backends.tuning import Rates, Settings, Tuning
from mixpert.pallas_kernels import cards, pallas_route
from mixpert.pallas_kernels.cards import A100, H100, Card, target_card
from mixpert.pallas_kernels.tiles import PackTiles, Tiles

TILES = Tiles(64, 64, 64, 4, 3, band=2)
RATES = Rates(1e-15, 2e-14, 3e-14, 4e-13, 5e-6)
TUNED = Tuning("pallas", {"pallas": Settings(PackTiles(evict_floats=True), ((3, TILES),))}, RATES)


@pytest.fixture(autouse=True)
def empty_cache_and_an_h100(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXPERT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(choice, "target_card", lambda _: H100)
    monkeypatch.setattr(pallas_route, "HAS_LOWERING", True)
    tuning.load.cache_clear()
    choice._hint_once.cache_clear()
    yield
    tuning.load.cache_clear()


def test_an_untuned_gpu_gets_xla_and_one_hint(caplog):
    assert [choice.resolve(None, platform).name for platform in ("cpu", "other")] == [DEFAULT_ON_A_CPU, "xla"]
    assert choice.resolve("xla", "cuda").name == "xla"
    assert not caplog.records
    assert [choice.resolve(None, "cuda").name for _ in range(2)] == ["xla", "xla"]
    assert caplog.text.count("mixpert autotune") == 1


def test_the_cache_comes_before_the_shipped_table(monkeypatch, caplog):
    monkeypatch.setitem(choice.VERIFIED, H100.kind, TUNED)
    assert choice.resolve(None, "cuda").name == "pallas"
    tuning.save(H100.kind, dataclasses.replace(TUNED, default="xla"))
    assert choice.resolve(None, "cuda").name == "xla"
    assert not caplog.records


@pytest.mark.parametrize("name", [None, "pallas"])
def test_saved_settings_reach_the_back_end(name):
    untuned = choice.rates("cuda"), choice.rates("cpu")
    path = tuning.save(H100.kind, TUNED)
    backend = choice.resolve(name, "cuda")
    assert (backend.name, backend.interpret, backend.tiles(3), backend.pack_tiles.evict_floats) == (
        "pallas",
        False,
        TILES,
        True,
    )
    assert backend.tiles(4) == backend.default_tiles(4)
    assert hash(backend) == hash(choice.resolve(name, "cuda"))
    assert (choice.rates("cuda"), choice.rates("cpu")) == (RATES, untuned[1])
    assert list(path.parent.iterdir()) == [path]


def test_results_hold_for_one_device_and_one_set_of_versions(monkeypatch):
    tuning.save(H100.kind, TUNED)
    assert tuning.load(A100.kind) is None
    versions = tuning._versions()
    assert versions["jax"] == jax.__version__
    monkeypatch.setattr(tuning, "_versions", lambda: {**versions, "jax": "9.9"})
    assert tuning.load(H100.kind) is None


def test_format_1_is_read():
    stored = """{"default": "pallas", "rates": {"int8": 1e-15, "float32": 2e-14, "float64": 3e-14, "byte": 4e-13,
        "launch": 5e-6}, "kernels": {"pallas": {"pack": {"lines": 32, "warps": 8, "evict_floats": true},
        "tiles": {"3": {"rows": 64, "columns": 64, "depth": 64, "warps": 4, "stages": 3, "band": 2}}}}}"""
    assert (tuning.FORMAT, Tuning.from_json(json.loads(stored))) == (1, TUNED)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("}\n", ""),
        ('"format": 1', '"format": 2'),
        ('"default": "pallas"', '"default": "mosaic"'),
        ('"rows": 64', '"rows": 63'),
        ('"tiles": {', '"tiles": 1, "x": {'),
        ("1e-15", "NaN"),
        ('"rates"', '"\udcff"'),
    ],
    ids=["cut", "format", "default", "tile", "type", "rate", "bytes"],
)
def test_a_damaged_cache_costs_one_warning(old, new):
    path = tuning.save(H100.kind, TUNED)
    path.write_text(path.read_text().replace(old, new), errors="surrogateescape")
    with pytest.warns(UserWarning, match="mixpert autotune") as caught:
        assert [choice.resolve(None, "cuda").name for _ in range(2)] == ["xla", "xla"]
    assert len(caught) == 1


def test_a_cache_that_cannot_be_written_costs_a_warning(tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    with pytest.warns(UserWarning, match="MIXPERT_CACHE_DIR"):
        assert tuning.save(H100.kind, TUNED) is None
    assert choice.resolve(None, "cuda").name == "xla"


@pytest.mark.parametrize(
    ("name", "card", "message"),
    [
        ("mosaic", A100, "Hopper|jax 0.11.2"),
        ("pallas", Card("Tesla T4", (7, 5), 40), "Ampere.*'xla'"),
        ("pallas", None, "NVIDIA GPU"),
        ("triton", H100, r"pip install '\.\[triton\]'"),
    ],
)
def test_a_named_back_end_never_becomes_another(monkeypatch, name, card, message):
    monkeypatch.setattr(choice, "target_card", lambda _: card)
    monkeypatch.setitem(sys.modules, "jax_triton", None)
    with pytest.raises(ValueError, match=f"backend='{name}' is not available.*({message})"):
        choice.resolve(name, "cuda")


def test_a_jax_without_the_triton_lowering_says_what_to_use(monkeypatch):
    monkeypatch.setattr(pallas_route, "HAS_LOWERING", False)
    assert "'triton'" in obstacle("pallas", H100)
    tuning.save(H100.kind, TUNED)
    assert choice.resolve(None, "cuda").name == "xla"


def card_under_a_mesh(kind):
    device = jax.sharding.AbstractDevice(device_kind=kind, num_cores=72, platform="gpu")
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=device)):
        return target_card()


@pytest.mark.parametrize(
    ("kind", "capability"),
    [
        *((card.kind, card.capability) for card in vars(cards).values() if isinstance(card, Card)),
        ("NVIDIA GH200 480GB", (9, 0)),
        ("NVIDIA H800", (9, 0)),
        ("NVIDIA RTX A6000", (8, 6)),
        ("NVIDIA RTX 5000 Ada Generation", (8, 9)),
        ("Tesla V100-SXM2-32GB", (7, 0)),
    ],
)
def test_an_absent_card_is_known_by_its_name(kind, capability):
    assert card_under_a_mesh(kind) == Card(kind, capability, 72)


def test_under_a_mesh_the_real_device_decides(monkeypatch):
    assert card_under_a_mesh("NVIDIA Z9") is None
    devices = [
        SimpleNamespace(device_kind=x, compute_capability="13.1", core_count=5) for x in ("NVIDIA L4", "NVIDIA Z9")
    ]
    monkeypatch.setattr(jax, "local_devices", lambda: devices)
    for device in devices:
        assert card_under_a_mesh(device.device_kind) == Card(device.device_kind, (13, 1), 5)
