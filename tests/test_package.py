"""What a stranger gets from each way of installing."""

import collections
import importlib
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from checks import sweep

import mixpert

ROOT = Path(__file__).parents[1]
SUBPACKAGES = "accuracy", "apps", "pallas_kernels"
SOURCES = [x.relative_to(ROOT) for folder in ("mixpert", *SUBPACKAGES) for x in (ROOT / folder).rglob("*")]
MODULES = {x if x.parts[0] == "mixpert" else "mixpert" / x for x in SOURCES if x.suffix == ".py"}


def output_of(*command, **options):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE, **options).stdout


def test_the_build_lists_every_package_and_needs_no_link():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    assert set(listed) == {".".join(x.parent.parts) for x in MODULES}
    assert not any((ROOT / x).is_symlink() for x in SOURCES)


def test_a_checkout_finds_its_own_subpackages_with_nothing_installed():
    script = f"import importlib.util as x; print(*(x.find_spec('mixpert.' + name).origin for name in {SUBPACKAGES}))"
    found = output_of(sys.executable, "-S", "-c", script, cwd=ROOT)
    assert found == " ".join(str(ROOT / name / "__init__.py") for name in SUBPACKAGES) + "\n"


@pytest.mark.parametrize("name", SUBPACKAGES)
def test_a_subpackage_cannot_be_loaded_under_a_second_name(name):
    with pytest.raises(ImportError, match=f"as mixpert.{name}"):
        importlib.import_module(name)


def test_no_two_classes_share_a_name():
    texts = ((ROOT / x).read_text() for x in SOURCES if x.suffix == ".py")
    names = collections.Counter(name for text in texts for name in re.findall(r"^class ([A-Z]\w*)", text, re.MULTILINE))
    assert [name for name, count in names.items() if count > 1] == []


def test_importing_changes_no_setting_and_loads_nothing_heavy():
    script = """
import sys, jax
before = dict(jax.config.values)
from mixpert import *
assert before == jax.config.values
print(*sys.modules)
"""
    loaded = set(output_of(sys.executable, "-c", script, cwd=ROOT).split())
    heavy = {"flax", "flint", "hypothesis", "matplotlib", "rich", "scipy", "jax.experimental.pallas", "triton"}
    assert "mixpert" in loaded
    assert not loaded & {*heavy, "mixpert.accuracy", "mixpert.apps"}


def test_every_public_name_is_listed_and_loads():
    assert sorted(name for names in mixpert._EXPORTS.values() for name in names) == sorted(mixpert.__all__)
    assert set(mixpert.__all__) <= set(dir(mixpert))
    assert [getattr(mixpert, name).__name__ for name in mixpert.__all__] == mixpert.__all__
    assert not hasattr(mixpert, "multiply")


@pytest.mark.slow
def test_the_first_use_may_be_inside_a_trace():
    script = """
import jax, mixpert, numpy as np
def square(x):
    for name in mixpert.__all__:
        getattr(mixpert, name)
    return mixpert.matmul(x, x)
x = np.full((2, 2), 3, np.float32)
with jax.checking_leaks():
    jax.eval_shape(square, x)
print(mixpert.matmul(x, x)[0, 0])
"""
    assert output_of(sys.executable, "-c", script, cwd=ROOT) == "18.0\n"


@pytest.mark.slow
@sweep("route", ["no compiler", "wheel", "sdist", "git"])
def test_an_installed_package_runs_the_main_job(route, tmp_path, monkeypatch):
    pytest.importorskip("build")
    has_compiler = route != "no compiler"
    for name in () if has_compiler else ("CC", "CXX"):
        monkeypatch.setenv(name, str(tmp_path / "absent"))
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*.so"))
    if route == "git":
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "test"],
        ):
            output_of("git", *command, cwd=source)
        requirement = [f"git+{source.as_uri()}"]
    elif route == "no compiler":
        requirement = [source]
    else:
        output_of(sys.executable, "-m", "build", f"--{route}", "-nx", "--outdir", tmp_path / "dist", source)
        requirement = list((tmp_path / "dist").iterdir())

    # The new environment borrows this one's dependencies, but not its copy of mixpert.
    output_of(sys.executable, "-m", "venv", "--without-pip", environment)
    (packages,) = environment.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parents[1]))
    python = environment / "bin" / "python"
    output_of(python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", *requirement)

    assert {x.relative_to(packages) for x in packages.rglob("*.py")} == MODULES

    outside = {"cwd": environment, "env": {**os.environ, "PYTHONPATH": ""}}
    summary = json.loads(
        output_of(environment / "bin" / "mixpert", "matmul", "--size", "64", "--bound", "normwise", "--json", **outside)
    )
    assert summary["explanation"]["int8_share"] == 1
    assert summary["explanation"]["backend"] == ("cpu" if has_compiler else "xla")
    if not has_compiler:
        command = environment / "bin" / "mixpert", "matmul", "--size", "64", "--backend", "cpu"
        assert (
            "was not built. Run `pip install .`"
            in subprocess.run(command, capture_output=True, text=True, **outside).stderr
        )
    assert 0 < summary["mixpert"]["errors"]["normwise"] <= summary["explanation"]["error_bound"]
    script = """
from importlib.util import find_spec
names = "accuracy", "apps", "pallas_kernels"
assert not any(map(find_spec, (*names, "tests", "benchmarks"))) and all(find_spec(f"mixpert.{name}") for name in names)
print(find_spec("mixpert").origin)
"""
    assert output_of(python, "-c", script, **outside).startswith(str(tmp_path))
