"""The wheel holds all that the package reads when it runs."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    builders = pytest.importorskip("hatchling.builders.wheel")
    folder = tmp_path_factory.mktemp("wheel")
    (wheel,) = builders.WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def files(folder):
    found = (file for file in folder.rglob("*.*") if "__pycache__" not in file.parts)
    return {file.relative_to(folder).as_posix() for file in found}


def test_it_holds_the_whole_package_and_the_training_configs(installed):
    configs = {f"configs/{name}" for name in files(ROOT / "configs" / "train")}
    assert files(installed / "manifoldnet") == files(ROOT / "manifoldnet") | configs
    assert len(list(installed.iterdir())) == 2  # and its metadata


def test_its_command_runs(installed):
    (entry_points,) = installed.glob("*.dist-info/entry_points.txt")
    assert "manifoldnet = manifoldnet.cli:main" in entry_points.read_text()
    command = [sys.executable, "-B", "-m", "manifoldnet", "--help"]
    assert "manifoldnet fit" in subprocess.check_output(command, cwd=installed, text=True)


def test_no_install_line_names_the_package_as_it_is_on_no_index():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("manifoldnet/**/*.py")]
    line = re.compile(r"pip install [\"']?manifoldnet(?!\S* @)")
    assert not [page.name for page in pages if line.search(page.read_text(encoding="utf-8"))]
