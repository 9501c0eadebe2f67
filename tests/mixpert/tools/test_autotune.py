"""`mixpert autotune`."""

import json
import sys

import pytest

from mixpert._engines import choice
from mixpert._engines.backends import tuning
from mixpert._engines.backends.mosaic import MosaicBackend
from mixpert._engines.backends.pallas import PallasBackend
from mixpert._engines.backends.tuning import Rates, Settings
from mixpert._jax.lowering import own_settings
from mixpert._tools.autotune import process, sweep, worker
from mixpert._tools.autotune.checks import CHECKS
from mixpert._tools.autotune.sweep import Trial, decide
from mixpert._tools.autotune.workloads import CONFIGS, candidates
from mixpert._tools.cli import main
from mixpert.pallas_kernels.tiles import PackTiles, Tiles

RATES = Rates(1e-15, 2e-14, 3e-14, 4e-13, 5e-6)
XLA_SECONDS = dict.fromkeys(CONFIGS, 10.0)

# Stands in for the worker on a GPU: mosaic hangs, pallas wins and then crashes, and triton gives other bits.
FAKE_WORKER = f"""
import json, os, sys, time
request = json.loads(sys.argv[1])
def report(**record): print("noise\\n{process.RECORD_MARK}" + json.dumps(record), flush=True)
if "name" not in request:
    report(device="Card", is_gpu=True, size=8, obstacles=dict.fromkeys(["mosaic", "pallas", "triton"]),
           rates={list(RATES)}, seconds={XLA_SECONDS}, digests={{}})
    sys.exit()
if "checks" in request:
    for check in request["checks"]:
        fault = os.environ.get("FAULT") if request["name"] != "xla" and check == {list(CHECKS[-1])} else None
        report(check=check, digests=dict(normal="a", sparse="b" if fault == "bits" else "a"))
        if fault == "crash":
            sys.exit("Illegal address")
    sys.exit()
trial = dict(backend=request["name"], settings={Settings().to_json()})
for sums in {list(CONFIGS)}:
    report(**trial, sums=sums, outcome="running")
    time.sleep(60 * (request["name"] == "mosaic"))
    report(**trial, sums=sums, outcome="matches", seconds=5.0 if request["name"] == "pallas" else 1.0)
report(**trial, sums=1, outcome="running" if request["name"] == "pallas" else "differs")
os._exit(3 * (request["name"] == "pallas"))
"""


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MIXPERT_CACHE_DIR", str(tmp_path / "cache"))
    tuning.load.cache_clear()
    yield
    tuning.load.cache_clear()


def matching(name, seconds):
    return [Trial(name, sums, Settings(), "matches", x) for sums, x in zip(CONFIGS, seconds, strict=False)]


@pytest.mark.parametrize(
    ("trials", "default", "kept"),
    [
        (matching("pallas", [9, 9, 9, 9]) + matching("mosaic", [8, 9, 9, 9]), "mosaic", {"mosaic", "pallas"}),
        (matching("pallas", [10, 1, 1, 1]), "xla", {"pallas"}),
        (matching("pallas", [9, 20, 9, 9]), "xla", {"pallas"}),
        (matching("pallas", [1, 1, 1]), "xla", set()),
        ([*matching("pallas", [1, 1, 1, 1]), Trial("pallas", 2, Settings(), "differs")], "xla", set()),
    ],
    ids=["quickest", "tie", "slower-in-total", "incomplete", "differs-once"],
)
def test_a_default_has_matched_xla_and_beaten_it(trials, default, kept):
    decided = decide(trials, XLA_SECONDS, RATES, ["mosaic", "pallas"])
    assert (decided.default, set(decided.kernels)) == (default, kept)


def test_the_best_packing_and_the_best_tiles_are_both_kept():
    pack, tiles = PackTiles(evict_floats=True), ((1, Tiles(64, 64, 64, 4, 3)),)
    better = [
        Trial("pallas", 1, Settings(pack), "matches", 8),
        Trial("pallas", 1, Settings(tuned_tiles=tiles), "matches", 7),
    ]
    decided = decide(matching("pallas", [9] * 4) + better, XLA_SECONDS, RATES, ["pallas"])
    assert decided.kernels["pallas"] == Settings(pack, tiles)


@pytest.mark.parametrize("backend", [MosaicBackend(), PallasBackend()], ids=["mosaic", "pallas"])
def test_the_sweep_starts_with_the_defaults_and_tries_what_each_back_end_has(backend):
    tried = list(candidates(backend))
    assert tried[:4] == [(sums, Settings()) for sums in CONFIGS]
    clusters = {tiles.cluster for _, settings in tried for _, tiles in settings.tuned_tiles}
    if backend.name == "mosaic":
        assert tried[4] == (1, Settings(tuned_tiles=((1, Tiles(128, 256, 128, 8, 6, cluster=2)),)))
    else:
        assert (tried[4], clusters) == ((1, Settings(PackTiles(evict_floats=True))), {1})
    assert len(set(tried)) == len(tried)


@pytest.mark.slow
def test_the_command_survives_a_hang_a_crash_and_wrong_bits(monkeypatch, capsys):
    monkeypatch.setattr(process, "_worker_command", lambda: [sys.executable, "-c", FAKE_WORKER])
    monkeypatch.setattr(sweep, "_SILENT_KERNEL_SECONDS", 2)
    assert main(["autotune"]) == 1
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "silence" in lines["mosaic"]
    assert "2.00 for Residues(8)" in lines["pallas"]
    assert "differs" in lines["triton"]
    assert tuning.load("Card") == tuning.Tuning("pallas", {"pallas": Settings()}, RATES)


@pytest.mark.parametrize(("fault", "message"), [("bits", "not those of xla on sparse"), ("crash", "Illegal address")])
def test_the_quickest_back_end_is_left_out_if_one_check_fails(monkeypatch, capsys, fault, message):
    monkeypatch.setattr(process, "_worker_command", lambda: [sys.executable, "-c", FAKE_WORKER])
    monkeypatch.setenv("FAULT", fault)
    assert main(["autotune", "--backend=pallas"]) == 1
    assert message in capsys.readouterr().out
    assert tuning.load("Card") == tuning.Tuning("xla", {}, RATES)


@pytest.mark.slow
def test_the_worker_notices_other_bits(capsys):
    with own_settings():
        worker._sweep("pallas", size=8, repeats=1, deadline=0, digests={"1": ["not this", "nor this"]})
    assert json.loads(capsys.readouterr().out.split(process.RECORD_MARK)[-1])["outcome"] == "differs"


@pytest.mark.slow
def test_a_rehearsal_checks_real_kernels_and_saves_nothing(capsys, tmp_path):
    arguments = ["--interpret", "--backend=pallas", "--size=16", "--repeats=2", "--seconds=0", "--json"]
    assert main(["autotune", *arguments]) == 0
    found = json.loads(capsys.readouterr().out)
    assert [trial["outcome"] for trial in found["trials"]] == ["matches"] * len(CONFIGS)
    assert found["faults"] == {"pallas": ""}
    assert (tmp_path / "cache").exists() == (choice.target_card() is not None)


@pytest.mark.slow
def test_measured_rates_reach_the_cost_model(capsys, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert main(["autotune", "--size=64", "--json"]) == 0
    assert choice.rates(choice.EXPORTED_CPU)._asdict() == json.loads(capsys.readouterr().out)["tuning"]["rates"]
