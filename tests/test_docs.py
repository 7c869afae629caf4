"""Every `python` block of the manual runs, page by page; `py` blocks need a GPU or a cluster."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def examples(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("error::manifoldnet.ConvergenceWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda p: p.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for number, code in enumerate(examples(page), 1):
        exec(compile(code, f"{page.name}, example {number}", "exec"), names)


def numbers(text):
    return set(re.findall(r"\d+(?:[.,]\d+)*", text))


def test_the_gallery_has_every_study_and_quotes_the_figures_of_its_page():
    gallery = (ROOT / "docs" / "gallery" / "index.md").read_text()
    for config in (ROOT / "configs" / "experiments").glob("*.yaml"):
        assert f"configs/experiments/{config.name}" in gallery
    for entry in gallery.split("\n## ")[1:]:
        page = ROOT / "docs" / "gallery" / re.search(r"\]\(([\w./-]+\.md)", entry)[1]
        results = " ".join(re.findall(r"^- \*\*.*", entry, re.MULTILINE))
        assert "**Here:**" in results and "](../images/" in entry
        assert numbers(results) <= numbers(page.read_text()), entry
