import itertools
import json

import jax
import numpy as np
import pytest
from checks import DEFAULT_ON_A_CPU
from reference import entrywise_error, rounded_product

import mixpert
from mixpert._support import stopwatch
from mixpert._tools.bench.cases import BenchCase
from mixpert._tools.bench.methods import BenchMethod, methods
from mixpert._tools.bench.profile import kernel_times
from mixpert._tools.bench.programs import CompiledMethod, lower
from mixpert._tools.bench.timing import warm_up
from mixpert._tools.cli import main

SMALL = ["bench", "--size", "32", "--turns", "2"]


def test_json_holds_each_methods_time_error_and_memory(capsys):
    assert main([*SMALL, "--method", "limbs3", "float64", "tf32", "--json"]) == 0
    normal, heavy_tailed = json.loads(capsys.readouterr().out)["comparisons"]
    timings = {x["method"]: x for x in normal["timings"]}
    assert (normal["input"], heavy_tailed["input"]) == ("normal", "heavy-tailed")
    assert {*timings, *normal["unavailable"]} == {"highest", "int8", "limbs3", "float64", "tf32"}
    assert timings["float64"]["error"] <= 2.0**-24 < timings["highest"]["error"] < 1e-6 < timings["limbs3"]["error"]
    assert (timings["limbs3"]["config"], timings["limbs3"]["int8_share"]) == ("Limbs(2, products=3)", 1)
    assert timings["limbs3"]["speedup"] == timings["highest"]["seconds"] / timings["limbs3"]["seconds"]
    assert timings["limbs3"]["temporary_bytes"] > 0
    assert (timings["limbs3"]["backend"], timings["highest"]["backend"]) == (DEFAULT_ON_A_CPU, None)


@pytest.mark.slow
def test_correct_rounding_and_double_words_are_timed(capsys):
    assert main([*SMALL, "--shape", "square", "--input", "normal", "--method", "exact", "double-word", "--json"]) == 0
    timings = {x["method"]: x for x in json.loads(capsys.readouterr().out)["comparisons"][0]["timings"]}
    assert 0 < timings["double-word"]["error"] < 2.0**-44 < timings["exact"]["error"] <= 2.0**-24
    assert timings["exact"]["int8_share"] == timings["double-word"]["int8_share"] == 1


@jax.enable_x64(True)
def test_the_error_is_exact_where_numpy_has_no_float_wider_than_float64(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    a, b = BenchCase("square", 16, "float64").operands("normal", 0)
    nearest = rounded_product(a, b)
    program = CompiledMethod(BenchMethod(None), lambda *_: (nearest, None), lambda _: None, 0)
    assert warm_up(program, a, b).error == pytest.approx(entrywise_error(nearest, a, b), rel=1e-9, abs=0)


def test_the_table_and_the_plot(capsys, tmp_path):
    plot = tmp_path / "speed.svg"
    assert main([*SMALL, "--shape", "batched", "--input", "normal", "--method", "float64", "--plot", str(plot)]) == 0
    assert "batched: 64 of 4 x 4 by 4 x 4, normal float32" in capsys.readouterr().out
    assert "one bare INT8 product" in plot.read_text()


@pytest.mark.parametrize(("arguments", "message"), [(["--size", "4"], "from 16"), (["--plot", "a.txt"], ".png")])
def test_bad_arguments(capsys, arguments, message):
    assert main(["bench", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_cpu_has_none_of_the_presets(capsys):
    if jax.default_backend() != "cpu":
        pytest.skip("a GPU has them")
    assert main([*SMALL, "--input", "normal", "--method", "tf32", "tf32x3", "bf16x3", "bf16x6"]) == 0
    *_, highest, int8, left_out = capsys.readouterr().out.splitlines()
    assert (highest.split()[0], int8.split()[0]) == ("highest", "int8")
    assert left_out == "Not on this device: tf32, tf32x3, bf16x3, bf16x6"


def test_a_narrow_terminal_splits_no_row(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    assert main([*SMALL, "--input", "normal", "--method", "limbs3"]) == 0
    assert [row.split()[0] for row in capsys.readouterr().out.splitlines()[-3:]] == ["highest", "int8", "limbs3"]


def test_the_repeat_count_comes_from_a_warm_call(monkeypatch):
    cold_and_then_warm = itertools.chain([5.0], itertools.repeat(0.003))
    monkeypatch.setattr(stopwatch, "mean_seconds", lambda call: next(cold_and_then_warm))
    program = lower(methods("float32", None)["highest"], *BenchCase("square", 32, "float32").floats)()
    assert warm_up(program, *BenchCase("square", 32, "float32").operands("normal", 0)).calls == 7


@pytest.mark.parametrize(
    ("name", "kind"),
    [("limbs3", "normal"), *(pytest.param(x, "unprovable", marks=pytest.mark.slow) for x in ("proven", "prepared"))],
)
def test_the_timed_program_is_matmul_and_explains_itself(name, kind):
    case, method = BenchCase("square", 40, "float32"), methods("float32", None)[name]
    floats = [jax.numpy.asarray(x) for x in case.operands(kind, 0)]
    entrant = warm_up(lower(method, *case.floats)(), *floats)
    operands, options = method.operands(*floats), vars(method.product)
    assert entrant.explanation == mixpert.explain(*operands, **options)
    assert (entrant.call()[0] == mixpert.matmul(*operands, **options)).all()


def test_a_profile_counts_a_gpus_streams_and_not_the_lines_that_repeat_them():
    events = " ".join(f"events {{ metadata_id: {x} duration_ps: {x * 4000} }}" for x in (1, 2, 1, 2, 2, 2))
    trace = jax.profiler.ProfileData.from_text_proto(f"""planes {{
        name: "/device:GPU:0"
        lines {{ name: "Stream #13(Compute)" {events} }}
        lines {{ name: "XLA Ops" {events} }}
        event_metadata {{ key: 1 value {{ id: 1 name: "mixpert_pack" }} }}
        event_metadata {{ key: 2 value {{ id: 2 name: "mixpert_product" }} }}
    }}""")
    expected = [("mixpert_product", 2, pytest.approx(16e-9)), ("mixpert_pack", 1, pytest.approx(4e-9))]
    assert kernel_times(trace, calls=2) == expected
