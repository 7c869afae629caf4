import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from manifoldnet.data.formats.reading import DataWarning
from manifoldnet.data.splits import split_units
from manifoldnet.training import Files

COUNT = 80


def table(path, rows=range(COUNT), **columns):
    """The input s0 is each row's own number, in an order that is no series."""
    order = np.random.default_rng(0).permutation(COUNT)
    columns = {"s0": order, "s1": np.sin(order), "y": np.cos(order)} | columns
    lines = [",".join(str(column[row]) for column in columns.values()) for row in rows]
    path.write_text("\n".join([",".join(columns), *lines]))
    return path


def files(path, **options):
    return Files(path, "euclidean", x="s*", **options)


def rows_of(samples):
    places = np.random.default_rng(0).permutation(COUNT).argsort()
    return sorted(places[samples.inputs[:, 0].long()].tolist())


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("split", ["train", "val", "test", "calibration"]),
        ("Split", ["Training", "VALID", " Test set", "calib"]),
        ("subset", ["train", "dev", "held-out", "cal"]),
        ("Usage", ["Training", "PublicTest", "PrivateTest", "Cal"]),
    ],
)
def test_a_column_gives_each_split_exactly_and_is_no_input(tmp_path, name, words):
    column = np.repeat(words, [50, 10, 15, 5])
    options = {"split": name} if name == "subset" else {}  # which the pattern fits
    data = files(table(tmp_path / "a.csv", **{name: column}), **options)
    ends = [(0, 50), (50, 60), (60, 75), (75, 80)]
    assert list(map(rows_of, data.splits[1:])) == [list(range(*each)) for each in ends]
    assert data.arrays.names["x"] == ["s0", "s1"] and data.all_samples() is None


def test_what_is_not_given_is_carved_from_training_by_groups(tmp_path):
    split, group = np.repeat(["train", "test"], [64, 16]), np.arange(COUNT) // 4
    data = files(table(tmp_path / "a.csv", split=split, group=group))
    assert rows_of(data.splits.test) == list(range(64, 80)) and data.test_is_given
    assert rows_of(data.all_samples()) == list(range(64))
    assert [len(part.groups) for part in data.splits[1:]] == [13, 1, 4, 2]


def test_one_training_group_is_dealt_by_its_rows(tmp_path):
    split = np.repeat(["train", "test"], [64, 16])
    data = files(table(tmp_path / "a.csv", split=split, group=split))
    assert [len(part) for part in data.splits[1:]] == [51, 5, 16, 8] and not data.can_fold()


def test_separate_files_give_the_splits_of_one_file_with_a_column(tmp_path):
    whole = files(table(tmp_path / "a.csv", split=np.repeat(["train", "val", "test"], [60, 8, 12])))
    test = whole.splits.test
    np.savez(tmp_path / "test.npz", x=test.inputs, y=test.targets())
    apart = files(
        table(tmp_path / "train.csv", range(60), split=["train"] * 60),
        val_path=table(tmp_path / "val.csv", range(60, 68)),
        test_path=tmp_path / "test.npz",
    )
    assert list(map(rows_of, apart.splits[1:])) == list(map(rows_of, whole.splits[1:]))


def test_a_fault_is_placed_in_its_own_file(tmp_path):
    test = table(tmp_path / "test.csv", range(70, 80), y=["1"] * 72 + [""] * 8)
    with pytest.raises(ValueError, match=r"y in line 4 of .*test.csv has missing"):
        _ = files(table(tmp_path / "train.csv", range(70)), test_path=test).splits


def test_groups_and_inputs_on_both_sides_are_named_and_kept(tmp_path):
    group = [f"p{row // 8}" for row in range(COUNT)]
    train = table(tmp_path / "train.csv", range(64), group=group)
    test = table(tmp_path / "test.csv", [*range(64, 80), 3], group=group)
    with pytest.warns(DataWarning) as said:
        assert len(files(train, test_path=test).splits.test) == 17
    groups, inputs = (str(each.message) for each in said)
    assert "(p0)" in groups and "line 18 of" in inputs and "is x in line 5 of" in inputs


def test_a_column_of_folds_is_tested_by_its_own_numbers(tmp_path):
    path = table(tmp_path / "a.csv", fold=1 + np.arange(COUNT) % 10)
    assert rows_of(files(path, fold=10).splits.test) == list(range(9, COUNT, 10))
    with pytest.raises(ValueError, match="no fold 0"):
        _ = files(path).splits
    assert not files(path, split="").test_is_given


@pytest.mark.parametrize("word", ["2", "eval", ""])
def test_a_word_that_could_mean_either_split_is_refused(tmp_path, word):
    path = table(tmp_path / "a.csv", split=["train"] * 70 + [word] * 10)
    with pytest.raises(ValueError, match="split in line 72"):
        _ = files(path).splits


def test_a_lone_value_under_the_name_splits_nothing(tmp_path):
    x = np.random.default_rng(0).normal(size=(COUNT, 2))
    np.savez(tmp_path / "a.npz", x=x, y=x, split=0.8)
    assert len(Files(tmp_path / "a.npz", "euclidean").splits.test) == 10


@given(st.integers(3, 200), st.sets(st.integers(1, 3)))
def test_given_sides_are_never_dealt(count, sides):
    dealt = set(split_units(count, 0, 8, (0.075, 0.125), 0, sides).tolist())
    assert dealt.isdisjoint(sides) and dealt >= {0, 1, 2} - sides
