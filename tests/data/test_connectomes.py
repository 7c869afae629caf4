import pytest
import torch

import manifoldnet as mn
from manifoldnet.data import read_connectomes

CLEAN = "Id,A,B,C\n7,0.1,-0.2,0.3\n3,0,0,0.5\n"


def read(folder, correlations, labels="Id,Class\n3,ill\n9,well\n7,well\n"):
    for name, text in [("values.csv", correlations), ("labels.csv", labels)]:
        (folder / name).write_text(text, encoding="utf-8")
    return read_connectomes(folder / "values.csv", folder / "labels.csv")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        ",F2,F1,Id,F10\n0,−0.2,0.1,7.0,0.3\n1,0,0,3.0,0.5\n",
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ",").replace("Id", "ID"),
        "My study\n\n" + CLEAN.replace("\n", ",\r\n,,,\r\n"),
    ],
)
def test_triangles_are_filled_by_rows_and_labels_joined_by_id(tmp_path, text):
    ids, matrices, labels = read(tmp_path, text)
    assert (ids, labels) == (["7", "3"], ["well", "ill"])
    assert matrices[0].tolist() == [[1, 0.1, -0.2], [0.1, 1, 0.3], [-0.2, 0.3, 1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("Id", "Who"), "name one Id"),
        (CLEAN + "3,0,0,0\n", "Id 3 twice"),
        (CLEAN + "4,0,0,0\n", "a row for Id 4"),
        (CLEAN + "9,0,0\n", "line 4, column C: nan is not"),
        (CLEAN + "9,0,NA,0\n", "line 4, column B: nan is not"),
        (CLEAN + "9,0,1.5,0\n", "1.5 is not a correlation"),
        ("Id,A,B\n7,0,0\n", "do not fill a triangle"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_labels_are_found_among_other_columns(tmp_path):
    assert read(tmp_path, CLEAN, "Age,Class,ID\n40,ill,3\n50,well,7\n").labels == ["well", "ill"]


def test_the_challenge_data(data_dir):
    folder = data_dir / "connectomes"
    _, matrices, labels = read_connectomes(folder / "train_FNC.csv", folder / "train_labels.csv")
    assert len(labels) == 86 and torch.all(mn.SPD(28).contains(matrices))
