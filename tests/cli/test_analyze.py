import csv
import json

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.io import savemat
from scipy.spatial.transform import Rotation

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.data.point_sets import read_points


def analyze(path, manifold, out, *options):
    return main(
        ["analyze", str(path), "--manifold", manifold, "--out", str(out), *map(str, options)]
    )


def table(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.reader(file))


def test_landmarks_with_groups_a_gap_and_hostile_names(tmp_path, capsys):
    raw = torch.randn(2, 1, 4, 2).double() + 0.02 * torch.randn(2, 6, 4, 2)
    names = ["=1+1", "<b>$x^$", *map(str, range(10))]
    rows = [[n, "fm"[i // 6], *raw.view(12, 8)[i].tolist()] for i, n in enumerate(names)]
    with (tmp_path / "skulls.csv").open("w", newline="") as file:
        header = ["id", "sex", *(f"{axis}{n}" for n in range(4) for axis in "xy")]
        csv.writer(file).writerows([header, *rows, ["chipped", "f", "", *range(7)]])
    command, out = (tmp_path / "skulls.csv", "Kendall", tmp_path / "out"), tmp_path / "out"
    assert analyze(*command) == 2 and not out.exists()
    assert "chipped has missing values" in capsys.readouterr().err
    assert analyze(*command, "--skip_bad") == 0

    space = mn.Kendall(4)
    points, summary = space.project(raw), json.loads((out / "summary.json").read_text())
    goodall = mn.stats.two_sample_test(space, *points, method="goodall")
    assert summary["tests"]["goodall"]["statistic"] == pytest.approx(goodall.statistic.item())
    assert summary["groups"] == {"f": 6, "m": 6} and summary["skipped"][0].startswith("chipped")
    header, *lines = table(out / "distances.csv")
    assert header[1:3] == ["'=1+1", "<b>$x^$"]
    distances = np.array([line[1:] for line in lines], dtype=float)
    np.testing.assert_allclose(distances, space.cdist(points.flatten(0, 1)), rtol=1e-7)
    assert len({tuple(line[1:3]) for line in table(out / "specimens.csv")[1:]}) == 2
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 5 and "<b>$x" not in page and "chipped" in page
    assert analyze(*command, "--skip_bad") == 2 and "not an empty folder" in capsys.readouterr().err


def test_masks_with_a_table_of_groups(tmp_path):
    (tmp_path / "masks").mkdir()
    labels = {f"{sides}-{n}.png": sides for sides in (3, 4) for n in range(3)}
    for n, (name, sides) in enumerate(labels.items()):
        image = Image.new("L", (60, 60))
        ImageDraw.Draw(image).regular_polygon((30, 30, 25), sides, 17 * n, fill=255)
        image.save(tmp_path / "masks" / name)
    groups = tmp_path / "labels.csv"
    groups.write_text("File;Class\n" + "".join(f"{name};{n}\n" for name, n in labels.items()))
    options = ["--groups", groups, "--samples", 24, "--modes", 1]
    assert analyze(tmp_path / "masks", "elastic", tmp_path / "out", *options) == 0
    found = table(tmp_path / "out/specimens.csv")[1:]
    assert sorted({(line[1], line[2]) for line in found}) in (
        [("3", "1"), ("4", "2")],
        [("3", "2"), ("4", "1")],
    )


def test_an_array_of_any_manifold(tmp_path):
    points = torch.diag_embed(torch.tensor([[1.0, 1], [4, 1], [16, 8]]))
    np.savez(tmp_path / "cones.npz", points=points.numpy())
    assert analyze(tmp_path / "cones.npz", "spd", tmp_path / "out", "--modes", 1) == 0
    mean = np.load(tmp_path / "out/analysis.npz")["mean"]
    np.testing.assert_allclose(mean, np.diag([4, 2]), atol=1e-9)


def test_the_targets_of_a_training_file_are_read_in_any_container_and_layout(tmp_path):
    x, y = np.random.default_rng(0).random((2, 12, 20))
    savemat(tmp_path / "a.mat", {"x": x, "y": y})
    assert (
        analyze(tmp_path / "a.mat", "euclidean", tmp_path / "out", "--data.sample_axis=last") == 0
    )
    np.testing.assert_allclose(np.load(tmp_path / "out/analysis.npz")["mean"], y.mean(1))


def test_columns_named_as_a_quaternion_need_no_option(tmp_path):
    rotations = Rotation.from_rotvec(np.eye(3))
    np.savetxt(tmp_path / "a.csv", rotations.as_quat(), delimiter=",", header="QX,QY,QZ,QW")
    found = read_points(tmp_path / "a.csv", "so").points
    np.testing.assert_allclose(found, rotations.as_matrix(), atol=1e-12)


@pytest.mark.parametrize(
    ("manifold", "options", "message"),
    [
        ("torus", [], "use one of grassmann, sphere"),
        ("sphere", [], "line 3 is zero"),
        ("sphere", ["--skip_bad"], "takes 3 to 10,000 points, not 2"),
        ("euclidean", ["--mirror"], "--mirror is for shapes"),
        ("euclidean", ["--clusters", 4], "clusters must be between 1 and 3"),
        ("euclidean", ["--colour"], "no option --colour"),
    ],
)
def test_mistakes_get_one_line(manifold, options, message, tmp_path, capsys):
    (tmp_path / "ways.csv").write_text("x,y,z\n1,0,0\n0,0,0\n0,1,1\n")
    assert analyze(tmp_path / "ways.csv", manifold, tmp_path / "out", *options) == 2
    assert message in capsys.readouterr().err
