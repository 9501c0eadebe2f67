import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from checks import HAS_ENGINE, needs_posix
from reference import SHARED_DATA, entrywise_error, needs_data, random, rounded_product

import mixpert
from mixpert._tools.cli import main, options
from mixpert._tools.cli.output import output_file

A, B = random(0, (24, 40)), random(1, (40, 20))  # too large for the direct way
QUICK = ("--config", "Limbs(2)")


@pytest.fixture(autouse=True)
def operands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("ab.npz", a=A, b=B)


def as_json(capsys, *arguments, status=0):
    assert main([*arguments, "--json"]) == status
    return json.loads(capsys.readouterr().out)


def test_matmul_proves_measures_and_saves(capsys):
    record = as_json(capsys, "matmul", "ab.npz", "--tol", "1e-6", "-o", "c.npy")
    explanation, error = record["explanation"], record["mixpert"]["errors"]["entrywise"]
    assert (record["dtype"], explanation["int8_share"]) == ("float32", 1)
    assert error == pytest.approx(entrywise_error(np.load("c.npy"), A, B), rel=1e-6)
    assert 0 < error <= explanation["error_bound"] <= 1e-6
    assert (explanation["way"], record["rival_name"]) == ("usual", "float64")
    assert record["rival"]["errors"]["entrywise"] <= 2.0**-24

    assert main(["matmul", "ab.npz:a", "ab.npz:b", "--tol", "1e-6"]) == 0
    text = capsys.readouterr().out
    backend = f"cpu ({explanation['kernel']} kernel)" if HAS_ENGINE else "xla"
    for expected in (
        f"{explanation['config']} on {backend}, the usual way",
        "ms with the float64 product",
        f"proven bound    {explanation['error_bound']:.3g}",
        f"{error:.3g} (native",
    ):
        assert expected in text


@pytest.mark.slow
def test_tol_0_is_correctly_rounded_and_reported(capsys):
    assert main(["matmul", "ab.npz", "--tol", "0", "-o", "c.npy"]) == 0
    assert "correctly rounded" in capsys.readouterr().out
    np.testing.assert_array_equal(np.load("c.npy"), rounded_product(A, B), strict=True)
    assert main(["report", "ab.npz", "--tol", "0"]) == 0
    text = capsys.readouterr().out
    assert "0 of 480" in text
    assert "DoubleWord" in text


def test_a_forbidden_fallback_writes_nothing(capsys, tmp_path):
    np.savez("nan.npz", a=np.where(A > 2, np.nan, A), b=B)
    assert main(["matmul", "nan.npz", "--tol", "1e-6", "--fallback", "raise", "-o", "c.npy"]) == 1
    assert "Inf or NaN" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ab.npz", "nan.npz"]


def test_float64_stays_float64(capsys):
    a, b = random(0, (3, 3), np.float64), random(1, 3, np.float64)
    np.savez("wide.npz", a, b)
    assert as_json(capsys, "matmul", "wide.npz", "--config", "Residues(16)", "-o", "c.npy")["dtype"] == "float64"
    np.testing.assert_allclose(np.load("c.npy"), a @ b, rtol=1e-14, strict=True)


def test_matmul_makes_its_own_operands(capsys):
    record = as_json(capsys, "matmul", "--size", "8", "--dtype", "bfloat16", *QUICK, "-o", "c.npy")
    assert (record["shapes"], record["dtype"]) == ([[8, 8], [8, 8]], "bfloat16")
    saved = np.load("c.npy")
    assert saved.any()
    np.testing.assert_array_equal(saved.astype(ml_dtypes.bfloat16).astype(np.float32), saved, strict=True)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required"),
        ("multiply", "invalid choice"),
        ("matmul gone.npy ab.npz:b", "gone.npy: no such file"),
        ("matmul ab.npz ab.npz", "'a', 'b'"),
        ("matmul ab.npz:a", "Name a second"),
        ("matmul ab.npz:a ab.npz:a", "40 columns do not match 24 rows"),
        ("matmul ab.npz --tol 2", "between 0 and 1"),
        ("matmul ab.npz --tol 1e-12", "float32"),
        ("matmul ab.npz --tol small", "invalid float"),
        ("matmul ab.npz --config Limbs(99)", "from 1 to"),
        ("matmul ab.npz --config import", "is not like"),
        ("matmul ab.npz --memory-limit 100", "--memory-limit"),
        ("matmul ab.npz -o missing/c.npy", "Cannot write missing/c.npy"),
        ("matmul ab.npz -o c.xlsx", "must end in one of"),
        ("matmul ab.npz --header a.csv", "name it as an input too"),
        ("matmul ab.npz:a ab.npz:b --header ab.npz:a", "not a table of text"),
        ("app solve ab.npz:a -o x.mat", "must end in one of"),
        ("app train -o x.npy", "no answer to save"),
        ("app all -o x.npy", "no answer to save"),
        ("matmul --size 1000000", "memory limit"),
        ("report ab.npz:b ab.npz:b", "do not match"),
        ("report ab.npz --search 5", "--search does not apply"),
        ("report ab.npz --html missing/r.html", "Cannot write"),
        ("report ab.npz --tol 1e-12", "float32"),
        ("report --tol 1", "between 0 and 1"),
        ("matmul ab.npz --tol 0 --bound normwise", "no bound loosens"),
        ("report --inner 99999999", "inner size must be"),
        ("report --config Residues(1)", "cannot hold a sum"),
        ("report --seed -1", "whole number"),
    ],
)
def test_bad_input_is_one_line(capsys, tmp_path, arguments, cause):
    (tmp_path / "c.npy").write_text("kept")
    output = ["-o", "c.npy"] if arguments.startswith("matmul") and "-o" not in arguments else []
    assert main([*arguments.split(), *output]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert cause in err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ab.npz", "c.npy"]
    assert (tmp_path / "c.npy").read_text() == "kept"


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    def write():
        with output_file(tmp_path / "ab.npz") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write()
    assert np.load("ab.npz").files == ["a", "b"]
    assert len(list(tmp_path.iterdir())) == 1


@needs_posix
@pytest.mark.parametrize("command", ["report ab.npz --html", "report x.npy ab.npz:b --html", "app knn ab.npz:a -o"])
@pytest.mark.parametrize("name", ["ab.npz", "folder/../ab.npz", "soft.npz", "hard.npz", "ab.npz:a.npz"])
def test_no_report_or_answer_replaces_an_input(capsys, command, name):
    Path("folder").mkdir()
    Path("soft.npz").symlink_to("ab.npz")
    Path("hard.npz").hardlink_to("ab.npz")
    before = Path("ab.npz").read_bytes()
    assert main([*command.split(), name]) == 2
    assert "it is the input ab.npz" in capsys.readouterr().err
    assert Path("ab.npz").read_bytes() == before


@needs_posix
def test_a_product_may_replace_its_operand_and_keeps_its_permissions():
    np.save("a.npy", A)
    os.chmod("a.npy", 0o640)
    assert main(["matmul", "a.npy", "ab.npz:b", *QUICK, "-o", "a.npy"]) == 0
    np.testing.assert_array_equal(np.load("a.npy"), mixpert.matmul(A, B, config=mixpert.Limbs(2)))
    assert stat.S_IMODE(os.stat("a.npy").st_mode) == 0o640


@needs_posix
@pytest.mark.parametrize("mode", [0o600, 0o666, 0o444])
def test_a_file_replaced_through_a_link_keeps_its_permissions(mode):
    os.chmod("ab.npz", mode)
    Path("link").symlink_to("ab.npz")
    with output_file(Path("link")) as file:
        assert stat.S_IMODE(os.fstat(file.fileno()).st_mode) == mode  # before anything private is in it
        file.write(b"new")
    assert (Path("ab.npz").read_bytes(), stat.S_IMODE(os.stat("ab.npz").st_mode)) == (b"new", mode)


@needs_posix
@pytest.mark.parametrize(
    "command", ["matmul ab.npz -o loop.npy", "report ab.npz --html loop.npy/r.html", "app knn ab.npz:a -o loop.npy"]
)
def test_a_loop_of_links_is_one_line(capsys, command):
    Path("loop.npy").symlink_to("loop.npy")
    assert main(command.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("mixpert: Cannot write loop.npy")


@pytest.mark.parametrize(
    "start",
    ["runpy.run_module('mixpert', run_name='__main__')", "from mixpert._tools.cli import main; sys.exit(main())"],
)
def test_ctrl_c_during_start_up_is_one_line(start):
    script = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
sys.addaudithook(lambda event, args: event == "import" and args[0] in ("numpy", "jax") and signal.raise_signal(2))
{start}
"""
    root = Path(mixpert.__file__).parents[1]
    run = subprocess.run([sys.executable, "-c", script, "matmul"], cwd=root, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (130, "mixpert: Interrupted.\n")


def test_names_cannot_drive_the_terminal(capsys):
    name = "\x1b[2J\nw"
    safetensors.numpy.save_file({name: A, "b": B}, "w.safetensors")
    assert main(["matmul", "w.safetensors"]) == 2
    assert main(["matmul", f"w.safetensors:{name}", "ab.npz:b", *QUICK]) == 0
    for text in capsys.readouterr():
        assert "\x1b" not in text
        assert r"\x1b[2J\nw" in text


@pytest.mark.parametrize("config", [mixpert.Limbs(3), mixpert.Limbs(2, 3, products=5), mixpert.Residues(8)])
def test_a_configuration_reads_as_it_prints(config):
    assert options.config(str(config)) == config


@pytest.mark.slow
@pytest.mark.parametrize("command", ["matmul", "report"])
def test_python_flint_is_not_needed(command):
    script = "import sys; sys.modules['flint'] = None; from mixpert._tools.cli import main; sys.exit(main())"
    arguments = [command, str(Path("ab.npz").resolve()), *QUICK]
    subprocess.run([sys.executable, "-c", script, *arguments], cwd=Path(mixpert.__file__).parents[1], check=True)


def test_the_frame_imports_nothing_heavy():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "mixpert", "--help"],
        cwd=mixpert.__path__[0] + "/..",
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "mixpert._tools.cli" in imported
    assert not imported & {"jax", "rich", "matplotlib", "hypothesis", "flint", "mixpert.accuracy", "mixpert.apps"}
    assert "report" in run.stdout


@needs_data
@pytest.mark.slow
def test_real_operands(capsys):
    record = as_json(capsys, "matmul", str(SHARED_DATA / "nn" / "qkv.npz"), "--tol", "1e-6")
    assert record["explanation"]["int8_share"] == 1
    assert 0 < record["mixpert"]["errors"]["entrywise"] <= 1e-6
