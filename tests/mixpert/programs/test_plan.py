"""A plan's file, and its fit to a function."""

import dataclasses
import json
import os
from pathlib import Path

import jax
import numpy as np
import pytest
from programs import count_products
from reference import random

import mixpert
from mixpert import Plan, PlanError

VERSION_1 = Path(__file__).parent / "data" / "plan_version_1.json"
X, W = random(0, (4, 8)), random(1, (8, 8))


def model(x, w):
    y = x @ w
    with jax.named_scope("head"):
        return y @ w


def test_version_1_is_read_and_applied():
    plan = Plan.load(VERSION_1)
    assert (plan.error, plan.speedup, [site.tol for site in plan.sites]) == (4.5e-5, 0.5, [2**-12, None])
    emulated = mixpert.emulate(model, plan=plan)
    assert count_products(emulated, X, W) == (1, 1)
    assert "tol=0.000244140625, bound='entrywise', scheme='limbs'" in str(jax.make_jaxpr(emulated)(X, W))


def test_saving_writes_the_same_file(tmp_path):
    Plan.load(VERSION_1).save(tmp_path / "plan.json")
    assert (tmp_path / "plan.json").read_text() == VERSION_1.read_text()
    assert os.listdir(tmp_path) == ["plan.json"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_file_saved_by_an_editor(tmp_path, encoding):
    (tmp_path / "plan.json").write_text(VERSION_1.read_text(), encoding, newline="\r\n")
    assert Plan.load(tmp_path / "plan.json") == Plan.load(VERSION_1)


def test_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "plan.json").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match=r"No space left.*plan\.json'"):
        Plan.load(VERSION_1).save(tmp_path / "plan.json")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_table_shows_names_as_text():
    plan = Plan.load(VERSION_1)
    marked = dataclasses.replace(plan, sites=(dataclasses.replace(plan.sites[0], name="[red]a[/b]"), plan.sites[1]))
    header, first, second, error, speedup = str(marked).splitlines()
    assert header.split() == ["site", "source", "operands", "work", "setting"]
    assert first.split() == ["[red]a[/b]", "model.py:3", "float32", "4x8", "@", "8x8", "50.0%", "tol=0.00024"]
    assert second.endswith("native")
    assert "4.5e-05" in error
    assert "not proven" in error
    assert "0.5 times native" in speedup


def edited(**changes):
    return json.dumps(json.loads(VERSION_1.read_text()) | changes)


def with_site(**changes):
    first, second = json.loads(VERSION_1.read_text())["sites"]
    return edited(sites=[first | changes, second])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        (VERSION_1.read_text()[:-20], "damaged"),
        ("[" * 100_000, "damaged"),
        ("[]", "not have"),
        (edited(format="other"), "not have"),
        (edited(version=2, sites="anything"), "format 2, and this mixpert reads up to 1"),
        (edited(version="1"), '"version" cannot be'),
        (edited(error=float("nan")), '"error" cannot be'),
        (edited(scheme="limb"), "not known"),
        (edited(sites=[{}]), '"name" is missing'),
        (with_site(tol=3), "between 0 and 1"),
        (with_site(tol="native"), '"tol" cannot be'),
        (with_site(tol=1e-12), "more than a float32"),
        (with_site(dtype="float33"), "damaged"),
        (with_site(sizes=[1]), "4 numbers"),
        (with_site(shapes=[["4"]]), '"shapes" cannot be'),
        (with_site(name="head/dot"), "same name"),
    ],
    ids=range(17),
)
def test_bad_file(tmp_path, text, message):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(PlanError, match=message):
        Plan.load(tmp_path / "plan.json")


def test_misfit_names_the_sites():
    plan = Plan.load(VERSION_1)
    with pytest.raises(PlanError, match=r"(?s)head/dot: in the plan, but not.*dot#2: in the function at test_plan.py"):
        mixpert.emulate(lambda x, w: x @ w @ w, plan=plan)(X, W)
    with pytest.raises(PlanError, match="dot: planned as float32 4x8 @ 8x8, but is float32 3x5 @ 5x5"):
        mixpert.emulate(model, plan=plan)(X[:3, :5], W[:5, :5])
    with pytest.raises(PlanError, match="but is complex64"):
        mixpert.emulate(model, plan=plan)(X.astype(np.complex64), W)


def test_plan_fits_another_batch_and_transformations():
    emulated = mixpert.emulate(model, plan=Plan.load(VERSION_1))
    assert count_products(emulated, X[:2], W) == (1, 1)
    assert count_products(jax.vmap(emulated, (0, None)), X[None], W) == (1, 1)
    assert count_products(jax.grad(lambda x: emulated(x, W).sum()), X) == (2, 2)


def test_plan_goes_with_no_other_accuracy():
    with pytest.raises(ValueError, match="Leave out tol"):
        mixpert.emulate(model, plan=Plan.load(VERSION_1), tol=1e-3)
