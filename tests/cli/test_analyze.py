import csv
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.io import savemat
from scipy.spatial.transform import Rotation

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.data.user_files.point_sets import Reading, read_groups, read_points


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


MATRIX_WRITERS = {
    ".npy": np.save,
    ".txt": np.savetxt,
    ".mat": lambda path, matrix: savemat(path, {"fc": matrix}),
    ".csv": lambda path, matrix: pd.DataFrame(matrix).to_csv(path),
    ".tsv": lambda path, matrix: pd.DataFrame(matrix, list("ab"), list("ab"))[["b", "a"]].to_csv(
        path, sep="\t"
    ),
}
CONES = np.array([[[n + 1, 0.5], [0.5, 2]] for n in range(4)])


@pytest.mark.parametrize("suffix", MATRIX_WRITERS)
def test_a_folder_of_one_matrix_for_each_subject(tmp_path, suffix):
    names = ["ill/s1", "ill/s2", "well/s3", "well/s4"]
    for name, matrix in zip(names, CONES, strict=True):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        MATRIX_WRITERS[suffix](tmp_path / (name + suffix), matrix)
    (tmp_path / "notes.txt").write_text("Four people")
    found = read_points(tmp_path, "spd")
    np.testing.assert_allclose(found.points, CONES)
    assert (found.names, found.groups) == (names, ["ill", "ill", "well", "well"])
    assert found.summary.endswith("Not used: notes.txt")


def test_the_column_of_a_groups_table_can_be_named(tmp_path, capsys):
    (tmp_path / "all").mkdir()
    for n, matrix in enumerate(CONES):
        np.save(tmp_path / "all" / f"s{n}.npy", matrix)
    groups = tmp_path / "groups.csv"
    groups.write_text("name,tribe\ns0,Pan\n")
    assert read_groups(groups, ["s0"]) == ["Pan"]
    groups.write_text("subject,sex,Genus,species\ns0,f,a,c\ns1,m,a,d\ns2,m,b,e\ns3,m,b,e\n")
    command = [tmp_path / "all", "spd", tmp_path / "out", "--modes", 1, "--groups", groups]
    assert analyze(*command) == 2 and "--data.group: sex or Genus or" in capsys.readouterr().err
    assert analyze(*command, "--data.group", "genus") == 0
    assert "Read 4 samples from all" in capsys.readouterr().out
    assert json.loads((tmp_path / "out/summary.json").read_text())["groups"] == {"a": 2, "b": 2}


def test_a_lone_array_is_the_points_but_half_of_the_coordinates_are_not(tmp_path):
    savemat(tmp_path / "a.mat", {"covariances": np.moveaxis(CONES[:3], 0, -1)})
    np.testing.assert_allclose(read_points(tmp_path / "a.mat", "spd").points, CONES[:3])
    (tmp_path / "a.csv").write_text("x1,y1,x2,y2\n1,2,3,4\n")
    with pytest.raises(ValueError, match=r"points could be \[x1, x2\] with or without"):
        read_points(tmp_path / "a.csv", "euclidean")


def test_coordinates_keep_their_order_and_subjects_are_not_compared(tmp_path):
    (tmp_path / "a.csv").write_text("z,subject,y,x,group\n3,a,2,1,g\n6,b,5,4,NA\n9,c,8,7,h\n")
    with pytest.warns(mn.data.DataWarning, match="line 3 has no group"):
        found = read_points(tmp_path / "a.csv", "euclidean", Reading(skip_bad=True))
    assert found.points.tolist() == [[1, 2, 3], [7, 8, 9]] and found.groups == ["g", "h"]
    assert found.summary.endswith("points x, y, z; groups group\nNot used: subject")


@pytest.mark.parametrize(
    ("manifold", "shape"),
    [("kendall", (4, 2)), ("grassmann", (4, 2)), ("so", None), ("se3", None), ("se3", (4, 4))],
)
def test_rows_without_a_header(tmp_path, manifold, shape):
    spaces = {"kendall": mn.Kendall(4), "grassmann": mn.Grassmann(4, 2), "so": mn.SO(3)}
    space = spaces.get(manifold, mn.SE3())
    points = space.project(torch.randn(5, *space.shape).double())
    np.savetxt(tmp_path / "a.csv", points.flatten(1), delimiter=",")
    found = read_points(tmp_path / "a.csv", manifold, Reading(shape=shape))
    assert space.dist(found.points, points).max() < 1e-9


@pytest.mark.parametrize("first", ["#DIV/0!", "1 065", "about 1"])
def test_one_odd_cell_loses_no_row_or_column_of_a_table_without_a_header(tmp_path, first):
    (tmp_path / "a.csv").write_text(f"{first},2,3\n4,5,6\n7,8,9\n")
    with pytest.raises(ValueError, match=first):
        read_points(tmp_path / "a.csv", "euclidean")


def test_a_trajectory_is_read_as_read_trajectory_reads_it(tmp_path):
    turns = Rotation.from_rotvec(np.eye(3))
    np.savetxt(tmp_path / "tum.txt", np.c_[[0.5, 1, 2], np.eye(3), turns.as_quat()])
    poses, rotations = (read_points(tmp_path / "tum.txt", name) for name in ("se3", "so"))
    np.testing.assert_allclose(poses.points[:, :3, 3], np.eye(3))
    np.testing.assert_allclose(rotations.points, turns.as_matrix(), atol=1e-12)
    assert poses.names == ["0.5", "1", "2"]
    rows = np.c_[np.loadtxt(tmp_path / "tum.txt"), [7, 7, 8]]
    np.savetxt(tmp_path / "tum.txt", rows, header="timestamp tx ty tz qx qy qz qw group")
    grouped = read_points(tmp_path / "tum.txt", "se3")
    assert grouped.groups == ["7", "7", "8"] and torch.allclose(grouped.points, poses.points)


@pytest.mark.filterwarnings("ignore::manifoldnet.data.DataWarning")
def test_published_files(data_dir):
    for name in ("euroc_v102.csv", "kitti_00.txt", "tum_vi_room1.csv"):
        poses = mn.data.read_trajectory(path := data_dir / "formats" / name).poses
        assert torch.equal(read_points(path, "se3").points, poses)
        assert torch.equal(read_points(path, "so").points, poses[:, :3, :3])
    nerves = read_points(
        data_dir / "formats" / "optical_nerves.txt", "kendall", Reading(skip_bad=True)
    )
    assert nerves.points.shape == (23, 5, 3) and nerves.names[0] == "lalpn103.12b"
    torsions = read_points(data_dir / "rna_torsions" / "rna.tsv", "euclidean")
    assert torsions.points.shape == (9478, 7) and torsions.summary.endswith("column1, column2")
    options = Reading(x="data.data", group="data.labels")
    trials = read_points(data_dir / "motor_imagery" / "MotorImagery.mat", "spd", options)
    assert trials.points.shape == (576, 22, 22) and len(set(trials.groups)) == 4


@pytest.mark.parametrize(
    ("manifold", "options", "message"),
    [
        ("donut", [], "grassmann, "),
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
