import json
import re
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
import safetensors.numpy
from checks import read_values, run
from reference import SHARED_DATA, entrywise_error, needs_data, random

import mixpert
from mixpert._tools.cli import main
from mixpert.accuracy import bounds, diagnose, diagnosis, subjects, tables

A, B = random(0, (24, 40)), random(1, (40, 20))
CONFIGS = [mixpert.Limbs(2), mixpert.Residues(4), mixpert.Residues(5)]
ARGUMENTS = ["--tol", "1e-3", *(f"--config={config}" for config in CONFIGS)]
MAP = ["report", "--inner", "32", "--tol", "1e-3", "--config", "Limbs(2)"]


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("mixpert._tools.cli.report.set_hypothesis_home_dir", lambda path: None)
    monkeypatch.setattr(bounds, "_CALLS", 30)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def awkward():
    """Row 3 meets column 0 only in values that round to nothing, and row 7 holds a NaN."""
    a, b = A.copy(), B.copy()
    a[3, 1:] *= 2.0**-60
    b[0, :2] = 0
    a[7, 5] = np.nan
    return a, b


@pytest.mark.slow
def test_each_configuration_is_measured_within_its_proof():
    found = diagnose(A, B, 1e-3, configs=CONFIGS)
    assert [x.config for x in found.configs] == CONFIGS
    assert all(0 < x.errors.entrywise <= x.proven for x in found.configs)
    assert found.configs[2].proven < found.configs[1].proven / 8
    assert (found.explanation.int8_share, found.lost_lines, found.violated) == (1, (), False)
    assert (found.a.largest, found.b.smallest) == (np.abs(A).max(), np.abs(B).min())
    assert found.a.widest_span == pytest.approx(np.log2(np.abs(A).max(1) / np.abs(A).min(1)).max())


@pytest.mark.slow
def test_a_configurations_row_is_what_the_real_call_does():
    scales = np.exp2(np.arange(40, dtype=np.float32))
    a, b = A * scales, B / scales[:, None]
    for row in diagnose(a, b, 1e-3, configs=CONFIGS).configs[::2]:
        result, explanation = run(a, b, config=row.config, tol=1e-3)
        assert explanation.int8_share == row.provable_share == 1
        assert explanation.products == row.total_products
        assert row.proven == pytest.approx(explanation.error_bound, rel=0.03)
        assert row.errors.entrywise == pytest.approx(entrywise_error(result, a, b), rel=1e-6)


@pytest.mark.slow
def test_it_names_the_rows_that_int8_cannot_serve():
    found = diagnose(*awkward(), 1e-3, configs=CONFIGS)
    assert (found.lost_rows, found.lost_columns, found.violated) == ((3, 7), (), False)
    non_finite, peaked = found.lost_lines
    assert (non_finite.index, non_finite.cause) == (7, "non-finite")
    assert (peaked.index, peaked.cause) == (3, "overlap")
    assert peaked.against in (0, 1)
    assert peaked.overlap < 2.0**-50
    assert peaked.span > 55
    assert found.a.non_finite == 1


@pytest.mark.slow
def test_the_calls_to_paste_do_what_they_say():
    a, b = A.copy(), B.copy()
    a[3, 1:] *= 2.0**-40
    b[0, :2] = 2.0**-26
    found = diagnose(a, b, 1e-3, configs=[mixpert.Residues(12)])
    assert found.explanation.int8_share < 1
    names = {"mixpert": mixpert, "a": a, "b": b}
    explained = {
        gain: eval(call.replace("matmul", "explain"), names).int8_share for gain, call in found.alternatives.items()
    }
    assert explained == {"All on INT8, with the weaker normwise promise": 1, "All on INT8, with more products": 1}


@pytest.mark.slow
def test_the_table_and_the_advice_count_the_proofs_products():
    found = diagnose(*awkward(), 1e-3, configs=CONFIGS)
    _, table, call, *_ = tables.diagnosis_sections(found)
    ran = found.explanation.config.products
    counted = f"{ran} + 2 = {found.explanation.products}"
    assert [row[1] for row in table.rows[:4]] == ["4 + 2 = 6", "4 + 2 = 6", "5 + 2 = 7", counted]
    assert f"careful way and runs {counted} INT8 products" in call.text
    assert f"picks a rung from {found.ladder[0]} to {found.ladder[-1]}" in call.text
    assert found.explanation.config in found.ladder


@needs_data
@pytest.mark.slow
def test_it_says_why_the_call_runs_more_products_than_a_row_that_passes():
    a = read_values(str(SHARED_DATA / "mtx" / "bcsstk03.mtx"))
    found = diagnose(a, a, configs=[mixpert.Residues(17)])
    text = tables.diagnosis_sections(found)[2].text
    for expected in ("runs 20 + 2 = 22 INT8", "can pass on a lower rung", "is Residues(17), at 17 + 2 = 19 products"):
        assert expected in text
    call = found.alternatives["Fewer products on these matrices"]
    with jax.enable_x64(True):
        cheaper = eval(call.replace("matmul", "explain"), {"mixpert": mixpert, "a": a, "b": a})
    assert (cheaper.products, cheaper.int8_share) == (19, 1)


@pytest.mark.slow
def test_names_stay_text_in_the_terminal_and_the_page(capsys, tmp_path):
    name = "<script>[red]:smile:\x1b[2J$x^$"
    a, b = awkward()
    safetensors.numpy.save_file({name: a, "b": b}, "w.safetensors")
    assert main(["report", f"w.safetensors:{name}", "w.safetensors:b", *ARGUMENTS, "--html", "r.html"]) == 0
    terminal, page = capsys.readouterr().out, Page(tmp_path / "r.html")
    for text in (terminal, page.text):
        assert name.replace("\x1b", r"\x1b") in text
        assert text.index("No bound was violated") < text.index("mixpert.matmul(a, b, tol=0.001)") < text.index("Words")
        assert re.search(r"row 7\s*\d+\s*holds Inf or NaN", text)
    assert "script" not in page.tags
    assert page.tags.count("img") == 3
    assert all(link.startswith("data:") for link in page.links)


def test_json_is_all_of_standard_output(capsys):
    np.savez("ab.npz", a=A, b=B)
    assert main(["report", "ab.npz", *ARGUMENTS, "--json"]) == 0
    out, err = capsys.readouterr()
    record = json.loads(out)
    assert [x["config"] for x in record["configs"]] == list(map(str, CONFIGS))
    assert (record["operands"], record["violated"]) == (["ab.npz:a", "ab.npz:b"], False)
    assert "running each configuration" in err


def test_a_wrong_product_of_the_users_matrices_is_status_1(capsys, monkeypatch):
    monkeypatch.setattr(diagnosis, "matmul", lambda *args, **options: mixpert.matmul(*args, **options) * 1.01)
    np.savez("ab.npz", a=A, b=B)
    assert main(["report", "ab.npz", *ARGUMENTS]) == 1
    assert capsys.readouterr().out.startswith("Verdict\nA BOUND WAS VIOLATED")


@pytest.mark.slow
def test_the_map(capsys, tmp_path):
    assert main([*MAP, "--json", "--html", "map.html"]) == 0
    (found,) = json.loads(capsys.readouterr().out)["maps"]
    fixed, automatic, native = found["rows"][:3]
    assert (found["dtype"], found["inner"], fixed["name"], fixed["products"]) == ("float32", 32, "Limbs(2)", 4)
    assert 0 < fixed["search"]["normwise"] <= fixed["bound"] < 1e-3 < 0.5 < fixed["search"]["entrywise"]
    assert 0 < automatic["search"]["entrywise"] <= automatic["bound"] == 1e-3
    assert (fixed["grades"]["grade_a"], native["grades"]["grade_a"]) == (False, True)
    assert Page(tmp_path / "map.html").tags.count("img") == 3


@pytest.mark.slow
def test_a_violation_in_the_map_is_status_1_with_its_case(capsys, monkeypatch):
    monkeypatch.setattr(subjects, "fixed_bound", lambda *_: 1e-6)
    assert main(MAP) == 1
    assert "a = np.array([[" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128", "bfloat16", "float16"])
@pytest.mark.parametrize("inner", [1, 1024, 2**20])
def test_the_map_lists_both_schemes_up_to_the_types_precision(dtype, inner):
    configs = bounds.mapped_configs(dtype, inner)
    for scheme in (mixpert.Limbs, mixpert.Residues):
        best = min(subjects.fixed_bound(x, dtype, inner) for x in configs if isinstance(x, scheme))
        assert best <= jax.numpy.finfo(dtype).eps


@needs_data
@pytest.mark.slow
def test_a_real_sparse_matrix(capsys):
    path = str(SHARED_DATA / "mtx" / "arc130.mtx")
    assert main(["report", path, path, "--config", "Residues(16)", "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["dtype"], round(record["a"]["widest_span"])) == ("float64", 100)
    assert record["errors"]["entrywise"] <= record["tol"]
    assert record["lost_lines"]
