import json
import re
import warnings
from dataclasses import replace

import numpy as np
import pytest
from checks import needs_posix
from reference import random

from mixpert._tools.cli import main
from mixpert.apps import linalg, workloads


def measured(capsys, *arguments):
    assert main(["app", *map(str, arguments), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_users_file_is_measured_three_ways(tmp_path, capsys):
    np.save(tmp_path / "alleles.npy", np.random.default_rng(0).integers(0, 3, (9, 50)))
    record = measured(capsys, "similarity", tmp_path / "alleles.npy", "-o", tmp_path / "x.npy")
    alleles = np.load(tmp_path / "alleles.npy")
    np.testing.assert_array_equal(np.load(record["output"]), alleles @ alleles.T)
    assert record["picked"] == "Limbs(1)"
    assert [record[version]["error"] for version in ("mixpert", "native", "library")] == [0, 0, 0]
    assert record["speedup"] == record["native"]["seconds"] / record["mixpert"]["seconds"]


def test_the_table_names_what_it_skipped(monkeypatch, capsys):
    def without_flax(request):
        raise ModuleNotFoundError("no flax")

    for name in set(workloads.WORKLOADS) - {"similarity"}:
        monkeypatch.setitem(workloads.WORKLOADS, name, workloads.WORKLOADS[name]._replace(build=without_flax))
    assert main(["app", "all", "--size", "8"]) == 0
    output = capsys.readouterr()
    assert "| `similarity`, int8 8 x 16 | Limbs(1) |" in output.out
    assert output.out.count(" ms, error 0 |") == 3
    assert "Skipped bert: no flax" in output.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lstsq", "a.npy"], "lstsq takes A B"),
        (["solve", "a.npy"], "square"),
        (["solve", "-k", "3"], "no setting k"),
        (["kmeans", "a.npy", "-k", "7"], "k <= n_samples"),
        (["mlp", "a.npy", "a.npy"], "do not chain"),
        (["bert", "a.npy"], "not UTF-8"),
        (["knn", "a.npy", "--size", "8"], "made-up input"),
        (["solve", "--size", "1000000"], "memory limit"),
    ],
)
def test_bad_input_is_one_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", random(0, (6, 4)))
    assert main(["app", *arguments]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_a_workload_on_its_own_input(capsys, tmp_path):
    record = measured(capsys, "cholesky", "--size", 16, "-o", tmp_path / "factor.npy")
    factor = np.load(tmp_path / "factor.npy")
    np.testing.assert_array_equal(factor, np.tril(factor))
    np.testing.assert_allclose(np.diag(factor @ factor.T), 1.1, rtol=1e-5)  # the kernel's 1, and the noise
    assert all(0 < record[version]["error"] < 2e-6 for version in ("mixpert", "native", "library"))


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Whose solution is (1, -2)."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.csv").write_text("4,1\n2,3\n")
    (tmp_path / "b.txt").write_text("2\n-4\n")
    return ["a.csv", "b.txt"]


@pytest.mark.slow
def test_a_solution_is_saved_and_each_figure_labelled(system, capsys):
    assert main(["app", "solve", *system, "-o", "x.npy"]) == 0
    np.testing.assert_allclose(np.load("x.npy"), [[1], [-2]], rtol=1e-14)
    text = capsys.readouterr().out
    assert len(re.findall(r" time [\d,.]+ ms, HPL's scaled residual \d", text)) == 3
    assert re.search(r"converged +yes\n(.*\n)*saved +x.npy: x, float64 2 x 1", text)


@pytest.mark.slow
def test_an_answer_that_did_not_converge_is_not_saved(system, tmp_path, monkeypatch, capsys):
    def stalling(*arguments, solve=linalg.solve, **options):
        warnings.warn("tol was not reached", RuntimeWarning, stacklevel=1)
        return replace(solve(*arguments, **options), status=np.int32(linalg.Status.STALLED))

    monkeypatch.setattr(linalg, "solve", stalling)
    (tmp_path / "x.npy").write_text("kept")
    assert main(["app", "solve", *system, "-o", "x.npy", "--json"]) == 1
    out, err = capsys.readouterr()
    assert (json.loads(out)["converged"], json.loads(out)["output"]) == (False, None)
    warning, refusal = err.splitlines()
    assert warning == "mixpert: warning: tol was not reached"
    assert "did not converge, so x.npy was not written" in refusal
    assert (tmp_path / "x.npy").read_text() == "kept"


@pytest.mark.slow
def test_neighbours_and_clusters_are_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("points.npy", np.array([[0.0], [1], [10], [12]]))
    for name in ("knn", "kmeans"):
        assert main(["app", name, "points.npy", "-k", "2", "-o", f"{name}.npz"]) == 0
    with np.load("knn.npz") as knn, np.load("kmeans.npz") as kmeans:
        found, clusters = dict(knn), dict(kmeans)
    assert (list(found), list(clusters)) == (["indices", "distances"], ["labels", "centers"])  # .npy gets the first
    assert found["indices"].tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]
    assert found["distances"].tolist() == [[0, 1], [0, 1], [0, 2], [0, 2]]
    assert clusters["centers"][clusters["labels"]].tolist() == [[0.5], [0.5], [11], [11]]


@needs_posix
def test_the_answer_replaces_no_file_of_the_model(tmp_path, capsys):
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "config.json").write_text("{}")
    (tmp_path / "x.npy").symlink_to(tmp_path / "model" / "config.json")
    assert main(["app", "bert", "--model", str(tmp_path / "model"), "-o", str(tmp_path / "x.npy")]) == 2
    assert "it is the input" in capsys.readouterr().err
