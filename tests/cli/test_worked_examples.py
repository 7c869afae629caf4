"""The tutorial and each worked example, commands included, on few samples and for one epoch."""

import re
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from manifoldnet.cli import main

DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / "tutorial.md", *sorted((DOCS / "gallery" / "examples").glob("*.md"))]
SHORT = "--trainer.max_epochs=1 --trainer.accelerator=cpu"


@pytest.mark.filterwarnings("ignore::manifoldnet.data.DataWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs_from_its_data_to_its_figure(page, tmp_path, monkeypatch, request):
    text, names = page.read_text(encoding="utf-8"), {}
    if "MANIFOLDNET_DATA" in text:
        request.getfixturevalue("data_dir")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)  # drawing takes most of the time
    for language, code in re.findall(
        r"^```(python|py|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE
    ):
        if language == "text":  # output that the page shows
            continue
        if language != "sh":
            exec(re.sub(r"^(count\b[^=\n]*= )\d+", r"\g<1>60", code, flags=re.MULTILINE), names)
            continue
        for command, *words in map(str.split, re.findall("^manifoldnet (.*)", code, re.MULTILINE)):
            if command != "export":  # which is slow, and has tests of its own
                assert main([command, *words, *(SHORT.split() if command == "fit" else [])]) == 0
    assert any(axes.has_data() for axes in names["figure"].axes)
    names["plt"].close()
