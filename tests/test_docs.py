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


def test_the_gallery_links_every_page_and_gives_the_command_of_every_study():
    gallery = ROOT / "docs" / "gallery"
    pages = {
        page.relative_to(gallery).as_posix(): page.read_text() for page in gallery.rglob("*.md")
    }
    index = pages.pop("index.md")
    assert [name for name in pages if f"]({name})" not in index] == []
    studies = [file.name for file in (ROOT / "configs" / "experiments").glob("*.yaml")]
    assert [name for name in studies if f"experiments/{name}" not in "".join(pages.values())] == []
