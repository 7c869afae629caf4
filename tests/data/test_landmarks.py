import contextlib
import re
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from manifoldnet.data import DataWarning, read_landmarks

POINTS = torch.tensor([[[0, 0], [4, 0], [0, 3.5]], [[1, 1], [6, 1], [1, 4]]]).double()
TPS = "LM=3\n0 0\n4 0\n0 3.5\nID=a\nLM=3\n1 1\n6 1\n1 4\nID=b\n"
LONG = "specimen,landmark,x,y\na,1,0,0\na,2,4,0\na,3,0,3.5\nb,1,1,1\nb,2,6,1\nb,3,1,4\n"
WIDE = "id,x1,y1,x2,y2,x3,y3\na,0,0,4,0,0,3.5\nb,1,1,6,1,1,4\n"


@pytest.fixture
def read(tmp_path):
    def from_text(text, suffix, **options):
        (tmp_path / f"file{suffix}").write_bytes(text.encode())
        return read_landmarks(tmp_path / f"file{suffix}", **options)

    return from_text


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        (TPS, ".tps"),
        ("\ufeffSkulls\n\n" + TPS.lower().replace(".", ",").replace("\n", " \r\n"), ".TPS"),
        (LONG, ".csv"),
        ("Skulls\n\n" + LONG.replace(",", ";").replace(".", ",").replace("x;y", "X;Y"), ".csv"),
        ("y,x,landmark,name\n3.5,0,10,a\n1,1,1,b\n0,4,2,a\n0,0,1,a\n4,1,10,b\n1,6,2,b\n", ".csv"),
        (WIDE, ".csv"),
        (TPS, ".txt"),
        ("lm=3\ta\n0,0\n4,0\n0,3.5\n# checked\nlm=3 b\nSCALE=\n1 1\n6 1\n1 4\n", ".tps"),
        (TPS.replace("ID=a", "ID=a\nCOMMENT=dug in\n2019 by Ann"), ".tps"),
        (WIDE.replace("id,x1,y1,x2,y2,x3,y3", "Filename,Sx,Sy,Tx,Ty,Nx,Ny"), ".txt"),
        (WIDE.replace("id,x1,y1,x2,y2,x3,y3", "X,X1.X,X1.Y,X2.X,X2.Y,X3.X,X3.Y"), ".csv"),
        (re.sub(r"([xy])(\d)", r"coords.\1.\2", WIDE).replace("id", '""'), ".csv"),
        (re.sub(r"([xy]\d)", r"\1 (mm)", WIDE).replace("id", "skull"), ".csv"),
        ('"x1" "y1" "x2" "y2" "x3" "y3"\n"a" 0 0 4 0 0 3.5\n"b" 1 1 6 1 1 4\n', ".txt"),
        (LONG.replace("x,y", "X [px],Y [px]"), ".csv"),
        (LONG.replace("landmark", "label"), ".csv"),
        (LONG.replace("specimen", "Label"), ".csv"),
        (
            "ID\tnose_X\tear_X\ttail_X\tnose_Y\tear_Y\ttail_Y\na\t0\t4\t0\t0\t0\t3.5\nb\t1\t6\t1\t1\t1\t4",
            ".txt",
        ),
    ],
)
def test_every_form_gives_the_same_specimens(read, text, suffix):
    found = read(text, suffix)
    assert torch.equal(found.points, POINTS) and found[1:] == (["a", "b"], None)


def test_scales_apply_only_if_every_specimen_has_one(read):
    scaled = read(TPS.replace("ID=", "SCALE=0.5\nID="), ".tps")
    assert torch.equal(scaled.points, POINTS / 2)
    with pytest.warns(DataWarning, match="no SCALE= for b"):
        assert torch.equal(read(TPS.replace("ID=a", "SCALE=2\nID=a"), ".tps").points, POINTS)


def test_curves_follow_the_landmarks(read):
    text = TPS.replace("ID=", "CURVES=2\nPOINTS=1\n7 8\nPOINTS=1\n9 9\nID=")
    assert read(text, ".tps").points[1, 2:].tolist() == [[1, 4], [7, 8], [9, 9]]
    assert torch.equal(read(text, ".tps", curves=False).points, POINTS)
    assert read("LM3=1\n1 2 3\n", ".tps").points.tolist() == [[[1, 2, 3]]]


@pytest.mark.parametrize(
    ("text", "suffix"),
    [
        (TPS.replace("6 1", "-1.00 -1.00"), ".tps"),
        (TPS.replace("6 1", "NA NA"), ".tps"),
        (LONG.replace("b,2,6,1\n", ""), ".csv"),
        (LONG.replace("6,1", "-999,-999"), ".csv"),
        (TPS.replace("6 1", "9999 9999").replace("ID", "SCALE=2\nID"), ".tps"),
        (WIDE.replace("6,1", ",1"), ".csv"),
    ],
)
def test_a_missing_landmark_is_nan_and_its_specimen_is_named(read, text, suffix):
    with pytest.warns(DataWarning, match="missing, and read as NaN, in b$"):
        assert read(text, suffix).points.isnan().nonzero().tolist() == [[1, 1, 0], [1, 1, 1]]


def test_minus_one_among_negative_coordinates_is_a_point(read):
    with pytest.warns(DataWarning, match="-1 -1 is read as a point in b"):
        found = read(TPS.replace("6 1", "-1 -1").replace("4 0", "-4 0"), ".tps")
    assert found.points[1, 1].tolist() == [-1, -1]


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        (TPS.replace("4 0\n", ""), ".tps", "LM=3 of line 1 is 1 points short"),
        (TPS.replace("4 0\n", "4 0\n5 5\n"), ".tps", "line 5: '0 3.5' comes after all points"),
        (TPS.replace("4 0", "4 O"), ".tps", "line 3: 'O' is not a number"),
        (TPS + TPS + "LM=1\n1 1\nID=c\n", ".tps", r"3 points in 2-D, but not c .*\(1, 2\)"),
        ("", ".tps", "no line LM="),
        (LONG + "b,,1,4\n", ".csv", "line 8 has no landmark"),
        ("id,sex,x,y\n1,f,0,0\n2,f,4,0\n1,m,1,1\n2,m,6,1\n", ".csv", "sex changes from point"),
        (LONG + "b,3,1,4\n", ".csv", "line 8 repeats a point"),
        (WIDE.replace("y3", "y4"), ".csv", "landmark 3 has no column for y"),
        (WIDE + "Total,1,1,10,1,1,7.5\n", ".csv", "line 4 is a Total"),
        (LONG + "Total,12,12,10.5\n", ".csv", "line 8 is a Total"),
        pytest.param(
            "id,lm,x,y\n" + "".join(f"{n},{n},1,2\n" for n in range(200)),
            ".csv",
            "few values of lm in common",
            id="sparse",
        ),
        ("1 1\n" + TPS, ".tps", "line 1: '1 1' comes before any line LM="),
        (TPS.replace("4 0", "4 0 7"), ".tps", "line 3: '4 0 7' is not 2 numbers"),
        ("0 0 4 0 0 3.5\n1 1 6 1 1 4\n", ".txt", "no header.*give shape"),
        ("".join(f"{n} 5 {n * n}\n" for n in range(5)), ".txt", "first column counts the points"),
        ("1.599;0,5\n870;0,25\n3;4\n", ".txt", "line 1: the point in '1.599'"),
        ("id,image,x,y\n1,a,0,0\n2,a,4,0\n1,b,1,1\n2,b,6,1\n", ".csv", "rows of id 1 lie apart"),
        ("a,b\n1,2\n", ".csv", "head them specimen, x, y"),
    ],
)
def test_a_broken_file_is_refused_with_the_place(read, text, suffix, message):
    with pytest.raises(ValueError, match=message):
        read(text, suffix)


def test_groups_come_from_a_column_or_from_sub_folders(read, tmp_path):
    rows = "".join(f"1,{sex},{x},{y}\n" for sex in "fm" for x, y in POINTS[0].tolist())
    assert read("specimen,sex,x,y\n" + rows, ".csv")[1:] == (["f/1", "m/1"], ["f", "m"])
    for name in ("f/10.txt", "f/9.txt", "m/1.txt"):
        (tmp_path / "all" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "all" / name).write_text("0 0\n4 0\n0 3.5\n")
    assert read_landmarks(tmp_path / "all")[1:] == (["f/9", "f/10", "m/1"], ["f", "f", "m"])


def test_groups_that_are_spelt_almost_alike_stay_apart_and_are_pointed_out(read):
    text = WIDE.replace("id,", "id,group,").replace("a,", "a,Aa,").replace("b,", "b,aa,")
    with pytest.warns(DataWarning, match="'Aa' and 'aa' are two groups"):
        assert read(text, ".csv").groups == ["Aa", "aa"]


def test_a_linked_sub_folder_is_read(tmp_path):
    for name in ("all/f", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "1.txt").write_text("0 0\n4 0\n0 3.5\n")
    (tmp_path / "all" / "m").symlink_to(tmp_path / "elsewhere")
    assert read_landmarks(tmp_path / "all").groups == ["f", "m"]


def test_files_as_their_users_saved_them(data_dir):
    assert read_landmarks(data_dir / "tps/drosophila_wings.tps").points.shape == (58, 12, 2)
    fish = read_landmarks(data_dir / "tps/fish_tpsdig.TPS")
    assert fish.points.shape == (101, 11, 2) and fish.points[0, 0, 0] == 1283 * 0.020072


CURVED = "LM=3\n0 0\n4 0\n0 3.5\nCURVES=1\nPOINTS=2\n1 1\n2 2\nID=a\nSCALE=0.5\n" * 2
DAMAGE = st.lists(
    st.sampled_from([*"=\n -.,19e\0é", "LM=", "POINTS=", "9" * 12, "inf"]), max_size=3
)


@settings(max_examples=200)
@given(st.integers(0, len(CURVED)), st.integers(0, 12), DAMAGE)
def test_a_damaged_tps_file_is_refused_or_gives_specimens(tmp_path_factory, at, gone, new):
    file = tmp_path_factory.getbasetemp() / "damaged.tps"
    file.write_bytes((CURVED[:at] + "".join(new) + CURVED[at + gone :]).encode())
    with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
        points = read_landmarks(file).points
        assert points.ndim == 3 and not points.isinf().any()


@pytest.mark.parametrize("scale", ["0", "-1", "NA", "none"])
def test_an_odd_scale_refuses_no_file(read, scale):
    text = TPS.replace("ID=", "SCALE=2\nID=")
    empty = f"LM=3\nNA NA\nNA NA\nNA NA\nID=c\nSCALE={scale}\nLM=0\nID=d\n"
    with pytest.warns(DataWarning, match="NaN, in c, d$"):
        points = read(text + empty, ".tps").points
    assert torch.equal(points[:2], 2 * POINTS) and points[2:].isnan().all()
    with pytest.warns(DataWarning, match="no SCALE= for a"):
        assert torch.equal(read(text.replace("=2", f"={scale}", 1), ".tps").points, POINTS)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 0 4 0 0 3.5\n1 1 6 1 1 4\n", ["line 1", "line 2"]),
        ("a,0,0,4,0,0,3.5\nb,1,1,6,1,1,4\n", ["a", "b"]),
        (",0,1,2,3,4,5\na,0,0,4,0,0,3.5\nb,1,1,6,1,1,4\n", ["a", "b"]),
        (WIDE.replace("x1,y1,x2,y2,x3,y3", "V1,V2,V3,V4,V5,V6"), ["a", "b"]),
        (WIDE.replace("x1,y1,x2,y2,x3,y3", "x0,x1,x2,x3,x4,x5"), ["a", "b"]),
        ("0 0\n4 0\n0 3.5\n1 1\n6 1\n1 4\n", ["line 1", "line 4"]),
    ],
)
def test_a_shape_tells_what_a_file_does_not(read, text, names):
    found = read(text, ".csv", shape=(3, 2))
    assert torch.equal(found.points, POINTS) and found.names == names


@pytest.mark.parametrize("column", ["id", "label", "name"])
def test_a_column_that_names_points_makes_no_specimens(read, column):
    found = read(f"{column},x,y\nnose,0,0\near,4,0\ntail,0,3.5\n", ".csv")
    assert torch.equal(found.points, POINTS[:1]) and found[1:] == (["file"], None)


def test_columns_are_chosen_by_name_and_the_others_are_named(read):
    text = "genus,eye_x,eye_y,{}\nPan,7,7,{}\nHomo,8,8,{}\n".format(*WIDE.split())
    with pytest.warns(DataWarning, match="left out the columns eye_x, eye_y$"):
        found = read(text, ".csv", group="Genus")
    assert torch.equal(found.points, POINTS) and found[1:] == (["a", "b"], ["Pan", "Homo"])
    with pytest.raises(ValueError, match="no column family, only genus"):
        read(text, ".csv", group="family")


def test_files_of_a_folder_agree_on_the_order_of_named_landmarks(tmp_path):
    (tmp_path / "a.csv").write_text("landmark,x,y\nnose,0,0\near,4,0\ntail,0,3.5\n")
    (tmp_path / "b.csv").write_text("landmark,x,y\ntail,1,4\nnose,1,1\near,6,1\n")
    with pytest.warns(DataWarning, match="matched by name to those of a.* in b$"):
        assert torch.equal(read_landmarks(tmp_path).points, POINTS)


def rows_of_numbers(path):
    return np.genfromtxt([line for line in path.read_text().splitlines() if "=" not in line])


def test_real_files_with_odd_fields(data_dir):
    path = data_dir / "formats/SacculiferLandmarks.tps"
    with pytest.warns(DataWarning, match="landmarks are missing"):
        points = read_landmarks(path).points
    assert points.isfinite().all((1, 2)).sum() == 2162
    np.testing.assert_array_equal(points, rows_of_numbers(path).reshape(2230, 12, 2) * 0.2767724079)

    path = data_dir / "formats/Phacops_flat_20230619.tps"
    found = read_landmarks(path)
    np.testing.assert_array_equal(found.points, rows_of_numbers(path).reshape(144, 21, 3))
    assert found.names[:2] == ["Pf-001", "Pf-002"]


def test_a_real_table_of_lettered_landmarks(data_dir):
    path = data_dir / "formats/optical_nerves.txt"
    with pytest.warns(DataWarning, match="NaN, in lalj0103.12b$"):
        found = read_landmarks(path)
    table = np.genfromtxt(path, skip_header=1)[:, 1:].reshape(24, 5, 3)
    table[np.isnan(table).any(-1)] = np.nan
    np.testing.assert_array_equal(found.points, table)
    assert found.names[0] == "lalpn103.12b"
