import csv

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from manifoldnet.data.formats.reading import spellings
from manifoldnet.data.user_files.arrays import read_arrays

ROLES = {"x": None, "y": None, "group": None}


@pytest.fixture
def read(tmp_path):
    def read(content, roles=ROLES, **options):
        (tmp_path / "a.csv").write_text(content, encoding="utf-8")
        return read_arrays(tmp_path / "a.csv", roles, **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "frame,x0,x1,y0,temp\n0,1.5,2,3,20,\n1,4,5,6,21,\n",
        "frame,x0,x1,y0,\n0,1.5,2,3\n1,4,5,6,,\n",
        '"x0" "x1" "y0"\n"1" 1.5 2 3\n"2" 4 5 6\n',
        "x0 x1 y0\n  1.5\t2 3 \n4   5 6\n",
        'x0,x1,y0,note\n1.5,2,3,"two, or\nmore lines"\n4,5,6\n',
        'x0\tx1\ty0\tpipe\n1.5\t2\t3\t2" wide\n4\t5\t6\t3" wide\n',
        "x0;x1;y0\n1,500;2;3\n4;5;6\n",
        "x0\tx1\ty0\tother\n1,500\t2\t3\t0,25\n4\t5\t6\t1\n",
        "x0;x1;y0\n1.500;2.0;3\n4;5;6\n",
        "name,x0,x1,y0\nSam,1.5,2,3\nMax,4,5,6\n",
    ],
)
def test_cells_are_read_in_place(read, text):
    found = read(text).found
    assert found["x"].tolist() == [[1.5, 2], [4, 5]] and found["y"].tolist() == [3, 6]


ROWS = "".join(f"{n}\t{n}\tok\n" for n in range(5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1.599;0,5\n870;0,25\n", "line 2, column x: the point in '1.599'"),
        ("x\ty\tother\n1.599\t1\t0,5\n2.870\t2\t0,25\n", "line 2, column x: the point"),
        ("x;y\n870;1\n1.599;2\n", "line 3, column x: the point"),
        ("x;y\n1,599;0.5\n870;0.25\n", "line 2, column x: the comma"),
        ("x,y\n1_2,3\n", "'1_2' is not a number"),
        (f'x\ty\tnote\n{ROWS}1\t2\t"a\n{ROWS}3\t4\t"b\n{ROWS}', "line 7 opens a quote"),
        ('x\ty\tnote\n1\t2\t"a\n3\t4\t"b\n', "line 2 opens a quote"),
        ('id,x,y,note\na,1,2,"b\n"c,3,4,d\n', "line 2 opens a quote"),
        pytest.param(f'x\ty\tnote\n1\t2\t"a\n{ROWS * 9000}', "line 2 opens a quote", id="endless"),
        ('x,y,note\n1,2,"a\nb"\n3,four,c\n', "line 4, column y"),
        ("id,x,y\na,1,2\nb,3,4\nmean,2,3\nstd,1,1\n", "line 4 is a mean of the others"),
        ("x,y,id\n1,2,a\n3,4,b\n2,3,Median:\n", "line 4 is a Median"),
        ("id,x,y\na,1,2\nb,3,4\nmin,1,2\nmax,3,4\n", "line 4 is a min"),
        ("x,y,temp\n1,2,20\n3,21\n", "line 3 has fewer cells"),
        ("x,y,temp\n1,2,20\n3,5,4,21\n", "line 3 has more cells"),
        ("id,x,y\na,1,2\nMade by us\n", "line 3, 'Made by us', is no row"),
        ("1,2\n3,4\n", "they are column1 to column2"),
    ],
)
def test_what_could_be_misread_is_refused_by_its_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.floats(allow_nan=False), st.text('ab ",;é', max_size=6)), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_what_a_program_writes_comes_back_to_the_last_digit(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        lines = [("x", "group", "y"), *((*row, 0.5) for row in rows)]
        csv.writer(file, delimiter=separator).writerows(lines)
    found = read_arrays(path, ROLES).found
    assert found["x"].tolist() == [number for number, _ in rows]
    assert found["group"].tolist() == [word.strip() for _, word in rows]


def test_long_integers_keep_their_digits_and_truth_is_one(read):
    found = read("x,y\n1520530308189679351,True\n1520530308189679352,FALSE\n").found
    assert found["x"].tolist() == [1520530308189679351, 1520530308189679352]
    assert found["y"].tolist() == [1, 0]


def test_empty_rows_keep_their_places_when_asked(read):
    text, roles = "id,x0,x1\n,,\na,1,2\n\nb,NaN,NA\n,,\n  \nc,3,4\n,,\n", {"x": None, "id": None}
    arrays = read(text, roles, keep_empty=True)
    assert arrays.lines.tolist() == [2, 3, 5, 6, 8]
    assert arrays.labels("id").tolist() == ["", "a", "b", "", "c"]
    np.testing.assert_array_equal(arrays.found["x"][:, 0], [np.nan, 1, np.nan, np.nan, 3])
    assert read(text, roles).lines.tolist() == [3, 5, 8]
    alone = read('x\n1\n""\n\n2\n', roles, keep_empty=True)
    np.testing.assert_array_equal(alone.found["x"], [1, np.nan, 2])


def test_missing_labels_are_empty_and_whole_numbers_have_one_spelling(read, tmp_path):
    typed = [
        "NA",
        "",
        "#N/A",
        "null",
        "-100",
        "-100.0",
        "3",
        "3.0",
        "3.000e+00",
        "007",
        "1.10",
        "Na",
    ]
    arrays = read("x,y,group\n" + "".join(f"1,{t},{t}\n" for t in typed), text=["y", "group"])
    assert arrays.labels("y").tolist() == [*[""] * 6, "3", "3", "3", "007", "1.10", "Na"]
    assert arrays.labels("group").tolist()[3:6] == ["", "-100", "-100"]
    np.savez(tmp_path / "a.npz", x=np.ones(3), y=[3.0, np.nan, -100])
    assert read_arrays(tmp_path / "a.npz", ROLES).labels("y").tolist() == ["3", "", ""]
    assert spellings(np.array(["3", "3.0", "03"]))[1].tolist() == ["3", "3", "03"]


def test_columns_without_a_header_have_numbers_and_lose_no_row(read):
    text = "# made today\na,1,2\nb,3,4\n"
    arrays = read(text, {"x": "column[23]", "group": "column1"})
    assert arrays.found["x"].tolist() == [[1, 2], [3, 4]] and arrays.lines.tolist() == [2, 3]
    assert read("1,5;2\n3;4\n", {"x": "*"}).found["x"].tolist() == [[1.5, 2], [3, 4]]
    for header in ("0,1", "a,2020"):
        assert read(f"{header}\n5,6\n7,8\n", {"x": "*"}).found["x"].tolist() == [[5, 6], [7, 8]]


def test_a_header_with_an_unnamed_column_is_not_outdone_by_its_rows(read):
    for text in (",a,b\n0,5,6\n1,7,8\n", "a,b,\n5,6,u\n7,8,v\n"):
        assert read(text, {"x": "*"}).found["x"].tolist() == [[5, 6], [7, 8]]


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About this study"])
    sheet = book.create_sheet("data")
    for row in [["Title"], [], [None, "x0", "x1", "y", "subject"]]:
        sheet.append(row)
    sheet.append([None, 1 / 3, 1e-20, 5, "007"])
    sheet.append([1, "2.5", None, -6, 7])
    book.save(tmp_path / "a.xlsx")
    arrays = read_arrays(tmp_path / "a.xlsx", ROLES)
    np.testing.assert_array_equal(arrays.found["x"], [[1 / 3, 1e-20], [2.5, np.nan]])
    assert arrays.labels("group").tolist() == ["007", "7"] and arrays.lines.tolist() == [4, 5]
    assert arrays.left == ["column 1 (no name)", "sheet Sheet"]
    book.copy_worksheet(sheet)
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="the sheets data and data Copy both"):
        read_arrays(tmp_path / "a.xlsx", ROLES)


def test_what_pandas_describes_is_not_trained_on(read):
    frame = pd.DataFrame({"x": np.arange(20.0), "y": np.arange(20.0)})
    assert read(frame.to_csv()).left == ["column 1 (no name)"]
    with pytest.raises(ValueError, match="line 22 is a count"):
        read(pd.concat([frame, frame.describe()]).to_csv())
