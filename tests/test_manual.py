"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    if "nnx" in "".join(examples(page)):
        pytest.importorskip("flax.nnx", exc_type=ImportError)
    monkeypatch.chdir(tmp_path)
    try:
        exec(compile("\n".join(examples(page)), page.name, "exec"), {"__name__": "manual"})
    finally:
        jax.config.update("jax_enable_x64", False)


def test_no_example_hides_from_that_test():
    assert {kind for page in PAGES for kind in re.findall(r"```(\w+)", page.read_text())} == {"python", "sh"}


def test_the_architecture_page_names_real_code():
    named = re.findall(r"`(\w+)` in `([\w/]+\.py)`", (ROOT / "docs" / "architecture.md").read_text())
    assert len(named) > 10
    for name, path in named:
        source = (ROOT if path.startswith("apps/") else ROOT / "mixpert") / path
        assert re.search(rf"^(def|class) {name}\b", source.read_text(), re.MULTILINE), (name, path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
