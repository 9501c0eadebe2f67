import json
import math
import sys
import time
from html.parser import HTMLParser

import jax.numpy as jnp
import numpy as np
import pytest

import mixpert
from mixpert._support.progress import shown_if_long


def many_faults(x):
    big = jnp.exp(x) + 1  # </code><script>alert("$x$")</script> &lt;
    small = jnp.exp(-x) + 0 * x
    return {f"<b>{k}\x1b[2J": jnp.where(small > 0, big / (big - k), big * small) for k in range(5)}


@pytest.fixture(scope="module")
def report():
    return mixpert.audit(many_faults, np.array([1 + 1e-9, 100.0]), progress=False)


def test_the_text_fits_a_screen_with_the_verdict_first_and_the_remedy_last(report):
    lines = str(report).splitlines()
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 100
    assert all(line.isprintable() for line in lines)
    assert lines[0].startswith("No digit is right, of the 7.2 that float32 holds")
    assert "JAX has rounded the float64 arguments" in str(report)
    assert "It is no proof" in lines[-2]
    assert lines[-1].startswith("Remedy: mixpert.widen(f, words=1) gave 1")


def test_source_text_stays_text_in_a_notebook(report):
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(report._repr_html_())
    assert "table" in tags
    assert "script" not in tags
    assert 'big = jnp.exp(x) + 1  # </code><script>alert("$x$")</script> &lt;' in texts
    assert any(x.startswith("result['<b>0") for x in texts)


def test_the_json_is_strict_and_has_each_field(report):
    found = json.loads(report.to_json(), parse_constant=pytest.fail)
    assert found["digits"] < -1e300
    assert found["attainable"] == min(report.attainable, sys.float_info.max)
    assert [x["kind"] for x in found["events"]] == ["overflow", "underflow", "branch", "nan"]
    assert [x["source"] for x in found["lines"]] == [x.source for x in report.lines]
    assert found["remedy"]["digits"] == report.remedy.digits
    assert all(math.isnan(float(x["value"])) and float(x["right_value"]) == 1 for x in found["outputs"].values())


def test_only_long_work_shows_progress(capsys):
    with shown_if_long(600) as show:
        show("Quick work", 0)
    seen = ""
    with shown_if_long(0) as show:
        show("Long work", 0)
        for _ in range(3000):
            if "Long work" in (seen := seen + capsys.readouterr().err):
                break
            time.sleep(0.01)
    assert seen.strip() == "Long work"
