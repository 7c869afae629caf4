"""NTS, Morphologika and Slicer files."""

import contextlib
import json
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manifoldnet.data import DataWarning, read_landmarks

POINTS = [[[0, 0], [4, 0], [0, 3.5]], [[1, 1], [6, 1], [1, 4]]]
NTS = "1 2L 6 0 dim=2\na b\n0 0 4 0 0 3.5\n1 1 6 1 1 4\n"
MORPHOLOGIKA = (
    "[individuals]\n2\n[landmarks]\n3\n[dimensions]\n2\n[names]\na\nb\n"
    "[rawpoints]\n'#1\n0 0\n4 0\n0 3.5\n'#2\n1 1\n6 1\n1 4\n"
)
SKULL = [[1, 2, 3], [4, 5, 6.5], [-7, 8, 0]]
ROWS = "".join(f"n{z},{x},{y},{z},0,0,0,1,1,1,0,F-{z},,\n" for x, y, z in SKULL)
FCSV = (
    "# Markups fiducial file version = 4.11\n# CoordinateSystem = LPS\n"
    "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n" + ROWS
)


def markups(*others, points=SKULL, **settings):
    points = [each if isinstance(each, dict) else {"position": each} for each in points]
    return json.dumps(
        {"markups": [*others, {"type": "Fiducial", "controlPoints": points} | settings]}
    )


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def from_text(text, suffix, **options):
        (folder / f"file{suffix}").write_bytes(text.encode())
        return read_landmarks(folder / f"file{suffix}", **options)

    return from_text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        (NTS, ".nts"),
        (NTS, ".txt"),
        ("\" skulls\n' of 2019\n" + NTS.replace(" 3.5", '\n" rest\n3.5'), ".NTS"),
        (NTS.replace("6 0 dim", "6L 1 9999 Dim").replace("a b", "a\nb\n\nx y x y x y"), ".dta"),
        ("1 2B 6 0 DIM=2\na 0 0 4 0 0 3.5\nb 1 1 6\n1 1 4\n", ".nts"),
        ("1 2e 6 0 DIM=2\n0,0,4,0,0,3.5,a\n1,1,6,1,1,4,b\n", ".nts"),
        (MORPHOLOGIKA, ".txt"),
        ("' skulls\r\n" + MORPHOLOGIKA.replace("[n", "\n[N").replace("\n", " \r\n"), ".morph"),
        (MORPHOLOGIKA.replace("[names]\na\nb\n", "").replace("#1", "a").replace("#2", "b"), ".txt"),
        (MORPHOLOGIKA.replace("'#1\n", "").replace("'#2\n", ""), ".txt"),
    ],
)
def test_every_spelling_gives_the_same_specimens(read, text, suffix):
    found = read(text, suffix)
    assert found.points.tolist() == POINTS and found[1:] == (["a", "b"], None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        (FCSV, ".fcsv"),
        (FCSV, ".csv"),
        (FCSV.replace(",,\n", ',"left, upper",node\r,2,0\n'), ".fcsv"),
        (ROWS, ".fcsv"),
        ("# version = 2\n" + "".join(f"p{z}, {x}, {y}, {z},1,1\n" for x, y, z in SKULL), ".fcsv"),
        (markups(), ".mrk.json"),
        (markups(type="ClosedCurve", coordinateSystem="RAS"), ".mrk.json"),
        ("1 3 3 0\n1 2 3\n4 5 6.5\n-7 8 0\n", ".nts"),
    ],
)
def test_a_file_of_one_specimen(read, text, suffix):
    found = read(text, suffix)
    assert found.points.tolist() == [SKULL] and found.names == ["file"]


def test_nts_labels_on_lines_of_their_own_may_hold_spaces(read):
    assert read(NTS.replace("a b", "Pan 1\nPan 2"), ".nts").names == ["Pan 1", "Pan 2"]


def test_a_shape_gives_the_dimension_that_an_nts_header_lacks(read):
    assert read(NTS.replace(" dim=2", ""), ".nts", shape=(3, 2)).points.tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        (NTS.replace("0 dim", "1 999 dim").replace("6 1 1 4", "999.0 999.0 1 4"), ".nts"),
        (NTS.replace("6 1 1 4", "NA NA 1 4"), ".nts"),
        (MORPHOLOGIKA.replace("6 1", "9999 9999"), ".txt"),
        (FCSV.replace(",,\n", ",,,2,0\n").replace("F-6.5,,,2", "F-6.5,,,0"), ".fcsv"),
        (markups(points=[SKULL[0], {"position": "", "positionStatus": "undefined"}]), ".mrk.json"),
        (markups(points=[SKULL[0], {"position": [0] * 3, "positionStatus": "missing"}]), ".json"),
    ],
)
def test_a_missing_landmark_is_nan(read, text, suffix):
    with pytest.warns(DataWarning, match="landmarks are missing"):
        points = read(text, suffix).points
    assert points[-1, 1].isnan().all() and points.isnan().any(-1).sum() == 1


def test_groups_of_morphologika_and_what_is_left(read):
    labels = "[labels]\nSex Site\n[labelvalues]\nf north\nm south\n[wireframe]\n1 2\n"
    with pytest.warns(DataWarning, match=r"left out the labels Site; the sections \[wireframe\]$"):
        assert read(MORPHOLOGIKA + labels, ".txt").groups == ["f", "m"]
    with pytest.warns(DataWarning, match="the labels Sex;"):
        assert read(MORPHOLOGIKA + labels, ".txt", group="site").groups == ["north", "south"]
    assert read(MORPHOLOGIKA + "[groups]\nPan 1 Homo 1\n", ".txt").groups == ["Pan", "Homo"]


def test_other_markups_are_named(read):
    with pytest.warns(DataWarning, match="left out the markups Line 1$"):
        assert read(markups({"type": "Line"}), ".mrk.json").points.tolist() == [SKULL]


def test_a_folder_of_mixed_axes_and_units_is_read_in_one_space(tmp_path):
    turned = (np.array(SKULL) * [-1000, -1000, 1000]).tolist()
    text = markups(points=turned, coordinateSystem="RAS", coordinateUnits="um")
    (tmp_path / "a.fcsv").write_text(FCSV)
    (tmp_path / "b.mrk.json").write_text(text)
    (tmp_path / "settings.json").write_text("{}")
    with pytest.warns(DataWarning) as said:
        found = read_landmarks(tmp_path)
    assert "LPS in mm" in str(said[0].message) and "files settings.json" in str(said[1].message)
    assert found.points.tolist() == [SKULL, SKULL] and found.names == ["a", "b"]
    (tmp_path / "b.fcsv").write_text(FCSV)
    with pytest.raises(ValueError, match="holds b in several formats"):
        read_landmarks(tmp_path)


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        (NTS.replace("1 2L", "2 2L"), ".nts", "no NTS header of a rectangular matrix"),
        (NTS.replace(" dim=2", ""), ".nts", "2-D or 3-D"),
        (NTS.replace(" 3.5", ""), ".nts", "promises 14 numbers and labels, but 13"),
        (NTS.replace("3.5", "3.S"), ".nts", "line 3: '3.S' is not a number"),
        (MORPHOLOGIKA.replace("4 0\n", "") + "5 5\n", ".txt", "above line 14 has not 3 points"),
        (MORPHOLOGIKA.replace("1 4\n", ""), ".txt", "5 points, not 2 times 3"),
        (MORPHOLOGIKA.replace("\nb\n", "\n"), ".txt", r"1 \[names\] for 2"),
        (MORPHOLOGIKA + "[groups]\nPan 3\n", ".txt", "add up to 2"),
        (FCSV.replace("LPS", "2"), ".fcsv", "coordinate system is '2'"),
        (FCSV + "n4,1\n", ".fcsv", "line 7"),
        (markups({"type": "Fiducial"}), ".mrk.json", "Fiducial 1, Fiducial 2"),
        (markups(points=[{"positionStatus": "set"}]), ".json", "point 1 has the status 'set'"),
        (markups()[:-9], ".json", "no valid JSON"),
        ("[1, 2]", ".json", "no 'markups'"),
    ],
)
def test_a_broken_file_is_refused_with_the_cause(read, text, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(text, suffix)


@settings(max_examples=150)
@given(
    st.sampled_from([(NTS, ".nts"), (MORPHOLOGIKA, ".txt"), (FCSV, ".fcsv"), (markups(), ".json")]),
    st.floats(0, 1),
    st.integers(0, 9),
    st.text("\n ,.'\"#[]09eL", max_size=3),
)
def test_a_damaged_file_is_refused_or_gives_specimens(read, sample, share, gone, new):
    text, suffix = sample
    at = int(share * len(text))
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        found = read(text[:at] + new + text[at + gone :], suffix)
        assert len(found.points) == len(found.names) and not found.points.isinf().any()


def test_a_real_nts_file(data_dir):
    path = data_dir / "formats/Belemnite_RawOutline.nts"
    found = read_landmarks(path)
    np.testing.assert_array_equal(found.points, np.loadtxt(path, skiprows=2).reshape(174, 70, 2))
    assert found.names == path.read_text().splitlines()[1].split()


def test_a_real_morphologika_file(data_dir):
    path = data_dir / "formats/Thylacine2020_NeuroGM.txt"
    with pytest.warns(DataWarning, match="left out the labels Genus, Species"):
        found = read_landmarks(path, group="Family")
    points = np.loadtxt(path.read_text().splitlines()[455:16661], comments="'")
    np.testing.assert_array_equal(found.points, points.reshape(222, 72, 3))
    assert (found.names[0], found.groups[0]) == ("AcJu1217", "Felidae")


@pytest.mark.parametrize(("name", "count"), [("Gorilla_template_LM1", 41), ("4074_S_lm1", 55)])
def test_real_fcsv_files(data_dir, name, count):
    path = data_dir / f"formats/{name}.fcsv"
    rows = [line.split(b",")[1:4] for line in path.read_bytes().split(b"\n")[3:] if line]
    assert len(rows) == count
    assert read_landmarks(path).points.tolist() == [[list(map(float, row)) for row in rows]]


def test_a_real_folder_of_markups(data_dir):
    found = read_landmarks(data_dir / "formats/gorilla")
    assert found.points.shape == (3, 41, 3)
    assert found.names == ["USNM174715", "USNM174722", "USNM176209"]
    assert found.points[0, 0].tolist() == [-109.052, -330.204, -145.974]
