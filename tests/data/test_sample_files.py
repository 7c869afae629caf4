"""Samples that have a file each, as people save them."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import savemat
from scipy.linalg import subspace_angles

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.data.user_files.arrays import read_arrays
from manifoldnet.training import Files
from manifoldnet.training.datamodules.in_memory import GivenArrays

RANDOM = np.random.default_rng(0)
CLASSES = {"x": None, "y": None, "group": None, "split": None}


def whole(arrays, role="x"):
    return arrays.found[role][np.arange(len(arrays))]


def picture(path, level):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", (4, 4), level).save(path)


def table(path, names, values):
    np.savetxt(path, values, "%.17g", ",", header=",".join(names), comments="")


def test_sub_folders_are_the_classes_and_the_splits(tmp_path):
    names = ["preview", "test/cat/a", "test/dog/a", "train/cat/a", "train/cat/b", "train/dog/a"]
    for level, name in enumerate(names):
        picture(tmp_path / f"{name}.png", level)
    arrays = read_arrays(tmp_path, CLASSES, text=["y", "group", "split"])
    assert (255 * whole(arrays)[:, 0, 0, 0]).round().tolist() == [1, 2, 3, 4, 5]
    assert arrays.labels("y").tolist() == ["cat", "dog", "cat", "cat", "dog"]
    assert arrays.labels("split").tolist() == ["test"] * 2 + ["train"] * 3
    assert "group" not in arrays.found and arrays.left == ["preview.png"]
    with pytest.raises(ValueError, match="holds no targets"):
        read_arrays(tmp_path, CLASSES)


def test_two_levels_of_folders_must_be_named(tmp_path):
    for name in ["ann/sit", "ann/walk", "bo/sit"]:
        picture(tmp_path / name / "0.png", 0)
    with pytest.raises(ValueError, match=r"folder1, folder2.*--data\.y"):
        read_arrays(tmp_path, CLASSES, text=["y", "group"])
    roles = CLASSES | {"y": "folder2", "group": "folder1"}
    arrays = read_arrays(tmp_path, roles, text=["y", "group"])
    assert arrays.labels("group").tolist() == ["ann", "ann", "bo"]


def test_a_manifest_may_leave_out_the_folder_if_that_is_unambiguous(tmp_path):
    picture(tmp_path / "images" / "a.png", 51)
    (tmp_path / "labels.csv").write_text("image\na.png\n")
    assert whole(read_arrays(tmp_path / "labels.csv", {"x": None})).mean() == pytest.approx(0.2)
    picture(tmp_path / "masks" / "a.png", 0)
    with pytest.raises(ValueError, match=r"could be .*images.* or .*masks"):
        read_arrays(tmp_path / "labels.csv", {"x": None})


@pytest.mark.parametrize("listed", [True, False])
def test_solves_with_several_arrays_and_unequal_numbers_of_snapshots(tmp_path, listed):
    (folder := tmp_path / "solves").mkdir()
    solves = [RANDOM.normal(size=(12, 4 + k)) for k in range(6)]
    for k, u in enumerate(solves):
        savemat(
            folder / f"{k}.mat", {"U": u, "t": np.arange(4 + k), "nu": k, "v": [k, 1], "a": "b"}
        )
    rows = "".join(f"{k},{k},1,solves/{k}.mat\n" for k in range(6))
    (tmp_path / "a.csv").write_text(f"nu,v0,v1,U\n{rows}")
    data = Files(tmp_path / "a.csv" if listed else folder, "grassmann", "nu,v*", "U", rank=2)
    samples = data.checked.samples
    assert samples.inputs.tolist() == [[k, k, 1] for k in range(6)]
    for u, frame in zip(solves, samples.targets(), strict=True):
        assert subspace_angles(np.linalg.svd(u)[0][:, :2], frame.numpy()).max() < 1e-5
    with pytest.raises(ValueError, match="give all the same shape"):  # zeros would be targets
        _ = Files(data.path, "euclidean", "nu", "U").checked


def test_one_of_several_matrices_must_be_named(tmp_path):
    np.savez(tmp_path / "a.npz", u=np.eye(2), v=2 * np.eye(2))
    (tmp_path / "a.csv").write_text("file\na.npz\n")
    with pytest.raises(ValueError, match=r"holds u, v.*--data\.variables"):
        read_arrays(tmp_path / "a.csv", {"x": None})
    assert whole(read_arrays(tmp_path / "a.csv", {"x": None}, variables="v")).max() == 2


@pytest.fixture
def trials(tmp_path):
    """Recordings whose time stamps and a column of their own give the class away."""
    signals = [RANDOM.normal(size=(20 + k, 2)) * [1, 1 + 9 * (k % 2)] for k in range(12)]
    for k, signal in enumerate(signals):
        about = [1e4 * (k % 2) + np.arange(len(signal)) / 50, np.full(len(signal), k % 2)]
        table(tmp_path / f"{k}.csv", ["Time (s)", "gait", "a", "b"], np.c_[*about, signal])
    (tmp_path / "all.csv").write_text(
        "file,gait\n" + "".join(f"{k}.csv,{k % 2}\n" for k in range(12))
    )
    return signals


def test_recordings_get_one_length_and_lose_the_columns_that_leak(tmp_path, trials):
    data = Files(tmp_path / "all.csv", "classes", y="gait")
    np.testing.assert_array_equal(whole(data.arrays), [np.resize(s, (31, 2)) for s in trials])
    assert "From each file: a, b; not used: Time (s), gait" in data.summary()
    assert "20 to 31 steps: 11 are repeated" in data.arrays.summary()
    short = Files(tmp_path / "all.csv", "classes", y="gait", length=20, variables="b").arrays
    np.testing.assert_array_equal(whole(short), [s[:20, 1] for s in trials])


@pytest.mark.filterwarnings("ignore:.*too few samples")
def test_a_run_reads_new_recordings_as_it_read_its_own(tmp_path, trials, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = "--data.path all.csv --data.y gait --manifold classes --candidates [discriminant]"
    assert main(["fit", *words.split(), "--refit", "false", "--out", "run"]) == 0
    (tmp_path / "new").mkdir()
    long = RANDOM.normal(size=(40, 2)) * [1, 3]
    table("new/0.csv", ["b", "spare", "a"], np.c_[long[:, 1], np.ones(40), long[:, 0]])
    mn.training.predict("run", "new", "out.npz")
    np.testing.assert_allclose(np.load("out.npz")["y"], mn.load("run")(long[None, :31]), atol=1e-6)
    model = mn.load("run")
    for inputs in (["new/0.csv"], long[None], [long, long[:9]]):
        np.testing.assert_allclose(model(inputs)[:1], np.load("out.npz")["y"], atol=1e-6)
    table("new/0.csv", ["a", "c"], long)
    with pytest.raises(ValueError, match="and no b"):
        mn.training.predict("run", "new", "other.npz")


def test_a_run_that_recorded_no_columns_keeps_all_of_them(tmp_path, trials):
    data = Files(tmp_path / "all.csv", "classes", y="gait")
    data.stored = {"columns": {"x": ["file"], "y": ["gait"]}}
    assert data.checked.samples.inputs.shape == torch.Size([12, 31, 4])


def test_a_recording_with_decimal_commas(tmp_path):
    (tmp_path / "0.csv").write_text("a;b\n0,5;-1,5\n2,25;3,5\n4,5;1,5\n")
    found = whole(read_arrays(tmp_path, {"x": None}))
    assert found.tolist() == [[[0.5, -1.5], [2.25, 3.5], [4.5, 1.5]]]


def test_lists_of_unequal_arrays_in_python(trials):
    snapshots = [RANDOM.normal(size=(5, 2 + k % 2)) for k in range(12)]
    arrays = GivenArrays.of(trials, snapshots, snapshots=True).arrays()
    np.testing.assert_array_equal(whole(arrays), [np.resize(s, (31, 2)) for s in trials])
    for given, padded in zip(snapshots, whole(arrays, "y"), strict=True):
        np.testing.assert_allclose(padded @ padded.T, given @ given.T)
    with pytest.raises(ValueError, match="y is ragged"):
        GivenArrays.of(trials, snapshots)


@pytest.mark.parametrize(
    ("x", "message"),
    [("velocity", "not among its columns, speed .m/s., gait, y"), ("gait", "holds text.*one-hot")],
)
def test_a_table_names_its_columns_and_its_categories(tmp_path, x, message):
    (tmp_path / "a.csv").write_text("speed [m/s],gait,y\n1,walk,2\n3,run,4\n")
    with pytest.raises(ValueError, match=message):
        read_arrays(tmp_path / "a.csv", {"x": x, "y": None})


def test_matlab_cells_of_unequal_lengths(tmp_path, trials):
    savemat(tmp_path / "a.mat", {"x": np.fromiter(trials, object), "y": np.arange(12)})
    arrays = read_arrays(tmp_path / "a.mat", {"x": None, "y": None})
    np.testing.assert_array_equal(whole(arrays), [np.resize(s, (31, 2)) for s in trials])
    with pytest.raises(ValueError, match=r"entry 2 has size \(21, 2\) but the first"):
        read_arrays(tmp_path / "a.mat", {"x": "y", "y": "x"})
