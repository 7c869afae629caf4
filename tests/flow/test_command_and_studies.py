import json
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import manifoldnet as mn
from experiments.__main__ import main as study
from manifoldnet.cli import main

CONFIGS = Path(__file__).parents[2] / "configs" / "experiments"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "views").mkdir()
    for k, image in enumerate(mn.data.turning_texture(torch.arange(11) * 0.06, size=40)):
        Image.fromarray((255 * image[0]).byte().numpy()).save(tmp_path / "views" / f"=a&b{k}.PNG")
    return tmp_path / "views"


def test_analyze_reports_a_curve_and_a_stranger(folder, tmp_path, capsys):
    Image.new("RGB", (80, 80), "red").save(folder / "stranger.jpg")
    out = tmp_path / "out"
    assert main(["analyze", str(folder), "--manifold", "flow", "--out", str(out)]) == 0
    assert "2 parts" in capsys.readouterr().err
    summary = json.loads((out / "summary.json").read_text())
    assert summary["parts"] == [11, 1] and summary["residual_variance"][0] < 0.01
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 5 and "a&amp;b" in page
    assert (out / "images.csv").read_text().splitlines()[3].startswith("'=a&b2.PNG,1,1,")


def test_unusable_views_are_named_or_skipped(folder):
    (folder / "broken.png").write_bytes(b"nothing")
    Image.new("L", (40, 20)).save(folder / "wide.png")
    with pytest.raises(ValueError, match=r"broken\.png.*wide\.png is 40 x 20"):
        mn.data.read_views(folder)
    with pytest.warns(mn.data.DataWarning):
        assert mn.data.read_views(folder, 20, skip_bad=True).images.shape == (11, 1, 20, 20)


def test_flo_files(tmp_path):
    content = b"PIEH" + struct.pack("<2i4f", 2, 1, 1, 2, 1e10, 0)
    (tmp_path / "a.flo").write_bytes(content)
    np.testing.assert_equal(
        mn.data.read_flo(tmp_path / "a.flo").numpy(), [[[1, np.nan]], [[2, np.nan]]]
    )
    (tmp_path / "a.flo").write_bytes(content[:-1])
    with pytest.raises(ValueError, match="whole"):
        mn.data.read_flo(tmp_path / "a.flo")


def numbers(name, out, row, *overrides):
    assert study([str(CONFIGS / f"{name}.yaml"), f"--out={out}", *overrides]) == 0
    line = re.search(rf"^\| {row} \|(.*)", (out / "table.md").read_text(), re.MULTILINE)[1]
    return [float(cell) for cell in re.findall(r"[\d.]+", line)]


def test_study_of_known_motions(tmp_path):
    small = ["--size=40", "--count=16", "--estimated=4", "--seeds=[0]", "--n_neighbors=[6]"]
    small += ["--ensembles=[Wedgelets]", "--cube_views=3", "--tilts=[0.5]", "--tolerances=[0.25]"]
    flows, pixels, *_, worst = numbers("flow_ensembles", tmp_path, "Wedgelets", *small)
    assert flows < pixels / 4 and worst < 0.1


def test_study_of_coil(tmp_path, data_dir):
    small = ["--scenes=[]", "--objects=[4]", "--pairs=1", "--size=32"]
    *_, gain, curved, order, _ = numbers("flow_coil", tmp_path, "4", *small)
    assert gain > 3 and curved > 3 and order >= 68
