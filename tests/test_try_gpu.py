"""`scripts/try_gpu.py`. The quick tests give its runner a job that needs no JAX."""

import asyncio
import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from checks import needs_posix

from mixpert._engines.backends.tuning import Settings, Tuning
from mixpert._tools.autotune.checks import CHECKS
from mixpert._tools.autotune.workloads import CONFIGS
from mixpert._tools.bench.timing import Timing
from scripts import try_gpu
from scripts.gpu_run.jobs.bench import figures
from scripts.gpu_run.jobs.sweep import tuning_of
from scripts.gpu_run.plan import REAL, narrowed, plan
from scripts.gpu_run.results import Results, load
from scripts.gpu_run.runner import Runner, Step
from scripts.gpu_run.summary import faults

pytestmark = needs_posix

SETTING = {"rehearsal": False, "device": "Card", "source": "abc"}
JOB = """
import os, signal, time

def job(journal, items):
    for item in items:
        if item not in journal.earlier:
            journal.begin(item, 0.3 if item == "hang" else 60)
            os.write(1, f"doing {item} {os.getpid()}\\n".encode())
            if item in ("hang", "wait"):
                time.sleep(60)
            if item == "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            journal.record(item, value=1 / (item != "raise") * float("inf"))
"""


@pytest.fixture
def out(tmp_path, monkeypatch):
    (tmp_path / "fake.py").write_text(JOB)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


def step(name, *items, compiles_for=()):
    return Step(name, "fake:job", {"items": items}, compiles_for)


def run(out, *steps, resume=None, seconds=60):
    runner = Runner(Results(out, SETTING, load(out, resume)), {}, 2, time.monotonic() + seconds)
    asyncio.run(runner.run([[x] for x in steps]))
    return json.loads((out / "results.json").read_text())["steps"]


def outcomes(saved):
    return [x["outcome"] for x in saved["attempts"]]


def done(out):
    return [line.split()[-2] for line in (out / "log.txt").read_text().splitlines() if "] doing" in line]


def test_a_crash_or_a_hang_costs_only_its_item_and_leaves_a_traceback(out):
    steps = run(out, step("bad", "a", "raise", "segfault", "hang", "b"), step("good", "c"))
    items = steps["bad"]["items"]
    assert [x["outcome"] for x in items.values()] == ["done", "crashed", "crashed", "hung", "done"]
    assert "ZeroDivisionError" in items["raise"]["detail"]
    assert all('fake.py", line' in items[x]["detail"] for x in ("segfault", "hang"))
    assert items["a"]["value"] == "Infinity"
    assert done(out) == ["a", "raise", "segfault", "hang", "c", "b"]
    assert len(list(faults(steps))) == 3
    assert sorted(x.name for x in out.iterdir()) == ["log.txt", "results.json"]


COMPILING_JOB = """
import time, jax

def job(journal):
    if not journal.earlier:
        journal.begin("compiles", 0.3)
        jax.jit(lambda: time.sleep(1)).trace()
        journal.record("compiles")
        journal.begin("then hangs", 0.3)
        jax.jit(lambda: 0).trace()
        time.sleep(60)
"""


@pytest.mark.slow
def test_a_long_compilation_is_no_hang(out):
    (out.parent / "compiling.py").write_text(COMPILING_JOB)
    items = run(out, Step("step", "compiling:job", {}))["step"]["items"]
    assert {name: x["outcome"] for name, x in items.items()} == {"compiles": "done", "then hangs": "hung"}


def test_a_step_that_adds_nothing_is_given_up_for_good(out):
    broken = Step("broken", "fake:missing", {})
    assert outcomes(run(out, broken)["broken"]) == outcomes(run(out, broken)["broken"]) == ["crashed"] * 3


def test_only_fruitless_attempts_in_a_row_count(out):
    results = Results(out, SETTING, None)
    for item in (None, None, "a", None, None):
        results.begin("step")
        if item:
            results.record("step", item, {"outcome": "done"})
        results.end("step", outcome="crashed", item=None)
    assert Runner(results, {}, 1, deadline=0).is_due(step("step"))


def test_the_deadline_blames_no_item_and_starts_no_step(out):
    steps = run(out, step("slow", "wait"), step("next", "a"), seconds=0.5)
    assert (list(steps), outcomes(steps["slow"]), steps["slow"]["items"]) == (["slow"], ["out of time"], {})


def test_a_compilation_is_repeated_only_for_a_step_that_is_due(out):
    first, second = step("first", "a"), step("second", "b")
    compilations = step("for first", compiles_for=(first,)), step("for second", compiles_for=(second,))
    run(out, *compilations, first)
    steps = run(out, *compilations, first, second)
    assert {name: len(x["attempts"]) for name, x in steps.items()} == {
        "for first": 1,
        "for second": 2,
        "first": 1,
        "second": 1,
    }


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ends a process with its parent")
def test_a_killed_command_leaves_no_worker_and_goes_on_from_its_results_alone(out, tmp_path):
    here = Path(__file__)
    program = f"import sys\nsys.path.append({str(here.parent)!r})\n{here.read_text()}\n"
    program += f"run(Path({str(out)!r}), step('step', 'a', 'wait'))"
    with subprocess.Popen([sys.executable, "-c", program], cwd=here.parents[1]) as command:
        while command.poll() is None and not ((out / "log.txt").exists() and "wait" in done(out)):
            time.sleep(0.05)
        command.send_signal(signal.SIGKILL)
    assert ends(re.search(r"doing wait (\d+)", (out / "log.txt").read_text())[1])

    (fresh := tmp_path / "fresh").mkdir()
    saved = run(fresh, step("step", "a", "b"), resume=out / "results.json")["step"]
    assert (outcomes(saved), done(fresh)) == (["killed", "finished"], ["b"])
    assert {name: x["command"] for name, x in saved["items"].items()} == {"a": 1, "b": 2}


def ends(process):
    for _ in range(200):
        try:
            if "zombie" in Path(f"/proc/{process}/status").read_text():
                return True
        except (FileNotFoundError, ProcessLookupError):
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("change", [{"rehearsal": True}, {"device": "Other"}, {"source": "def"}], ids=str)
def test_results_of_another_run_are_neither_resumed_nor_lost(out, change):
    Results(out, SETTING, None)
    before = {x: x.read_bytes() for x in out.iterdir()}
    with pytest.raises(ValueError, match=f"{next(iter(change))} was .* name an empty --out"):
        Results(out, SETTING | change, load(out, None))
    assert {x: x.read_bytes() for x in out.iterdir()} == before


@pytest.mark.parametrize(
    ("text", "message"),
    [(None, "Cannot read"), ("[1", "not written by"), ("[]", "not written by"), ('{"setting":{},"steps":{}}', "lost")],
)
def test_a_bad_file_to_resume_from(out, tmp_path, capsys, text, message):
    Results(out, SETTING, None)
    if text is not None:
        (tmp_path / "old.json").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        try_gpu.main(["--out", str(out), "--resume", str(tmp_path / "old.json")])
    assert message in capsys.readouterr().err


def test_the_plan_goes_by_worth_and_times_one_step_at_a_time():
    stages = plan(REAL, ["mosaic", "pallas"], cores=16)
    steps = {step.name: step for stage in stages for step in stage}
    assert len(steps) == sum(map(len, stages))
    peers = ["highest", "tf32x3", "bf16x6", "int8"]
    assert [(x.name, [entry.name for entry in x.arguments["entries"]]) for [x] in stages[:2]] == [
        ("bench float32 square 8192 xla", [*peers, "proven on xla"]),
        ("bench float32 square 8192 mosaic", [*peers, "proven on xla", "proven on mosaic"]),
    ]
    order = ["bench float64 square 8192 xla", "profile float32 8192", "checks mosaic 1/12", "wide numbers 1/12"]
    order += ["tests xla 1/12", "sweep mosaic", *(f"bench float64 square 1024 cpu, cores: {n}" for n in (1, 16))]
    assert [name for name in steps if name in order] == order
    assert list(steps)[-1] == order[-1]
    untimed = {"checks", "tests", "wide", "compile", "build"}
    assert {x.name.split()[0] for stage in stages if len(stage) > 1 for x in stage} == untimed

    checks = [x.arguments["checks"] for name, x in steps.items() if name.startswith("checks mosaic")]
    assert sorted(x for own in checks for x in own) == sorted(CHECKS)
    assert {own[0].options for own in checks} == {"proven", "normwise"}


def test_a_chosen_step_keeps_its_compilations():
    stages, name = plan(REAL, ["mosaic"], cores=2), "bench float64 square 8192 mosaic"

    def chosen(text):
        return [step.name for stage in narrowed(stages, [text]) for step in stage]

    assert chosen(name) == [f"compile for {name}", "compile xla and the peers for squares", name]
    assert chosen("cores: 2")[0] == "build the CPU engine"
    with pytest.raises(ValueError, match="The steps are: bench float32"):
        chosen("mosiac")


def test_the_second_ratio_is_over_the_faster_preset():
    seconds = {"highest": 1.0, "tf32x3": 6.0, "bf16x6": 4.0, "proven on mosaic": 2.0}
    timings = [Timing(name, None, x, 0, 1, 1, 0, 0, 0, None, None) for name, x in seconds.items()]
    labels = {name: {} for name in seconds}
    assert figures(timings, labels)[-1]["speedup_over_tf32x3_and_bf16x6"] == 2
    assert figures(timings[:1], labels)[0]["speedup_over_tf32x3_and_bf16x6"] is None


def test_the_tuning_follows_the_trials_and_the_checks_so_far():
    trial = {"outcome": "matches", "backend": "mosaic", "settings": Settings().to_json(), "seconds": 1.0}
    items = {"xla": {"outcome": "done", "seconds": dict.fromkeys(map(str, CONFIGS), 2.0), "rates": [1e-9] * 5}}
    items |= {"a": {"outcome": "hung"}} | {str(sums): trial | {"sums": sums} for sums in CONFIGS}
    checked = {str(check): {"outcome": "matches", "backend": "mosaic"} for check in CHECKS}

    def tuning(checked):
        return Tuning.from_json(tuning_of({"checks mosaic 1/1": {"items": checked}, "sweep mosaic": {"items": items}}))

    assert tuning(checked).default == "mosaic"
    assert tuning(checked | {str(CHECKS[0]): {"outcome": "crashed"}}).kernels == {}
    items["b"] = trial | {"sums": 1, "outcome": "differs", "seconds": None}
    assert tuning(checked).kernels == {}


@pytest.mark.slow
def test_a_rehearsal_names_each_figure(out, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(out.parent / "cache"))
    name = "bench float32 tall 136 xla"
    monkeypatch.setattr(try_gpu, "narrowed", lambda stages, _: [[x] for y in stages for x in y if x.name == name])
    assert try_gpu.main(["--out", str(out), "--rehearse"]) == 0
    found = load(out, None)["steps"][name]["items"]["side by side"]["figures"]
    assert [(x["method"], x["backend"], "peer" in x) for x in found] == [
        ("highest", None, True),
        ("int8", None, True),
        ("proven", "xla", False),
        ("limbs8", "xla", False),
    ]
    assert [x["int8_share"] for x in found[2:]] == [1, 1]
