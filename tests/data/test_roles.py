import numpy as np
import pytest
from PIL import Image

from manifoldnet.data.user_files.arrays import read_arrays

ROLES = {"x": None, "y": None, "group": None}


@pytest.fixture
def read(tmp_path):
    """Each cell holds the number of its column, plus 100 in the second row."""
    Image.new("L", (2, 2)).save(tmp_path / "a.png")

    def read(header, roles=(), **options):
        names = list(enumerate(header.split(",")))
        rows = [["a.png" if n == "image" else str(k + up) for k, n in names] for up in (0, 100)]
        (tmp_path / "a.csv").write_text("\n".join([header, *map(",".join, rows)]))
        return read_arrays(tmp_path / "a.csv", ROLES | dict(roles), **options)

    return read


@pytest.mark.parametrize(
    ("header", "roles", "question"),
    [
        ("image,x0,x1,y0", {}, r"inputs could be \[x0, x1\] or \[image\].*--data.x"),
        ("image,x,y,z,qx,qy,qz,qw", {}, r"inputs could be \[x\] or \[image\]"),
        ("image,x,y,z,qx,qy,qz,qw", {"x": "image"}, r"\[y\] or \[x, y, z, qw, qx, qy, qz\]"),
        ("X,x1,x2,y1", {}, r"inputs could be \[X\] or \[x1, x2\]"),
        ("image,x,y", {"x": "image"}, r"targets could be \[y\] with or without \[x\]"),
        ("x,y,z", {}, r"with or without \[z\]"),
        ("x1,y1,x2,y2,age", {"y": "age"}, r"\[x1, x2\] with or without \[y1, y2\]"),
        ("x,y,subject,group", {}, r"groups could be \[group\] or \[subject\].*--data.group"),
    ],
)
def test_two_candidates_are_a_question(read, header, roles, question):
    with pytest.raises(ValueError, match=question):
        read(header, roles)


@pytest.mark.parametrize(
    ("header", "roles", "expected"),
    [
        ("image,x,y,z,qx,qy,qz,qw", {"y": "x,y,z,q?"}, {"x": ["image"]}),
        ("X,x1,x2,y", {"x": "x1,x2"}, {"y": ["y"]}),
        ("file,x0,x1,y0,y1,label", {}, {"x": ["x0", "x1"], "y": ["y0", "y1"]}),
        *[(f"x,y,{n}", {}, {"group": [n]}) for n in ("subject", "Patient ID", "participant_id")],
        ("x,y,subject", {"group": ""}, {"group": None}),
        ("x0,person", {"y": "person"}, {"group": None}),
    ],
)
def test_one_candidate_is_taken(read, header, roles, expected):
    names = read(header, roles).names
    assert {role: names.get(role) for role in expected} == expected


def test_the_only_subject_of_a_file_makes_no_groups(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.ones(3), y=np.ones(3), subject="S01")
    assert read_arrays(tmp_path / "a.npz", ROLES).left == ["subject"]
    np.savez(tmp_path / "a.npz", x=np.ones(3), y=np.ones(3), subject=[4, 4, 5])
    assert read_arrays(tmp_path / "a.npz", ROLES).labels("group").tolist() == ["4", "4", "5"]
    np.savez(tmp_path / "a.npz", x=np.ones(3), y=np.ones(3), subjects=[4, 5])
    with pytest.raises(ValueError, match=r'--data.group ""'):
        read_arrays(tmp_path / "a.npz", ROLES)


@pytest.mark.parametrize("letters", ["xyzw", "wxyz", "zwyx"])
def test_a_pattern_never_scrambles_a_quaternion(read, letters):
    arrays = read("x0," + ",".join(f"pose.{n}" for n in letters), {"y": "pose.*"})
    assert arrays.found["y"][0].tolist() == [1 + letters.index(n) for n in arrays.quaternion]
    assert letters == "zwyx" or arrays.quaternion == letters


def test_a_new_file_is_read_by_the_names_of_training(read, tmp_path):
    names = read("f[b],f[a],y", {"x": "f*"}).names
    arrays = read("y,F[A],f[c],f[b]", {"x": "f*"}, exact=names)
    assert arrays.found["x"][0].tolist() == [3, 1] and arrays.left == ["f[c]"]
    with pytest.raises(ValueError, match=r"it has no f\[a\], which the run had among its inputs"):
        read("f[b],f[z],y", {"x": "f*"}, exact=names)
    with pytest.raises(ValueError, match=r"it has no f\[b\], f\[a\]"):
        read("x0,x1,y", exact=names)
    np.savez(tmp_path / "a.npz", x=np.eye(2))
    assert read_arrays(tmp_path / "a.npz", {"x": "f*"}, exact=names).names == {"x": ["x"]}
    assert read("x1,x0,y", exact={"x": ["x"]}).names["x"] == ["x0", "x1"]

    names = read("x_0_0,x_0_1,x_1_0,x_1_1,y").names
    matrices = read("y,x_1_1,x_1_0,x_0_1,x_0_0", exact=names).found["x"]
    assert matrices[0].tolist() == [[4, 3], [2, 1]]


def test_the_summary_names_what_was_taken_and_left(read):
    header = ",".join(f"x{n}" for n in range(30)) + ",y,subject,temp"
    assert read(header).summary() == (
        "Read 2 samples from a.csv: inputs x0, x1, x2, x3, x4, x5, ..., x29 (30 in all); "
        "targets y; groups subject\nNot used: temp"
    )
