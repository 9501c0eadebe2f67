"""The examples in docs/programs.md run as they are written."""

import re
from pathlib import Path

import pytest
from programs import in_float64, relative_error

import mixpert

pytestmark = pytest.mark.direct

PAGE = Path(__file__).resolve().parents[2] / "docs" / "programs.md"


@pytest.mark.slow
@pytest.mark.parametrize(("index", "tol"), [(0, 1e-5), (1, 1e-3)], ids=["emulate", "tune"])
def test_example(index, tol, tmp_path, monkeypatch, capsys):
    code = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[index]
    assert len(list(filter(None, code.splitlines()))) <= 10
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(code, names)
    args = names["x"], names["w1"], names["w2"]
    assert relative_error(names["y"], in_float64(names["network"], *args)) <= tol
    assert "dot#2" in capsys.readouterr().out
    emulated = names.get("emulated") or mixpert.emulate(names["network"], plan=names["plan"])
    assert mixpert.explain(emulated, *args).int8_share == 1
