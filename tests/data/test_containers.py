import struct
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.io import savemat

from manifoldnet.data.user_files.arrays import read_arrays

ROLES = {"x": None, "y": None, "group": None}
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(12, 3)), RANDOM.normal(size=(12, 3, 2))


def whole(arrays, role="x"):
    return arrays.found[role][np.arange(len(arrays))]


def cells(values, shape):
    """MATLAB counts down the columns."""
    array = np.empty(len(values), object)
    array[:] = list(values)
    return array.reshape(shape, order="F")


def save_v73(path, variables):
    def write(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for field, each in value.items():
                write(item, field, each)
        elif value.dtype == object:
            store = group.file.require_group("#refs#")
            links = [write(store, str(len(store)), cell).ref for cell in value.T.ravel()]
            links = np.array(links, h5py.ref_dtype).reshape(value.T.shape)
            item, kind = group.create_dataset(name, data=links), "cell"
        else:
            kind = "logical" if value.dtype == bool else "double"
            value = value.astype("u1") if kind == "logical" else value
            item = group.create_dataset(name, data=np.atleast_2d(value).T)
        item.attrs["MATLAB_class"] = np.bytes_(kind)
        return item

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, value in variables.items():
            write(file, name, value)


@pytest.fixture(params=[savemat, save_v73])
def read_mat(request, tmp_path):
    def read(variables, roles=ROLES, **options):
        (tmp_path / "a.mat").unlink(missing_ok=True)  # it may still be open
        request.param(tmp_path / "a.mat", variables)
        return read_arrays(tmp_path / "a.mat", roles, **options)

    return read


def test_cells_are_counted_down_the_columns_and_never_turned(read_mat):
    square = RANDOM.normal(size=(12, 12))
    for axis in (None, "last"):
        arrays = read_mat({"x": cells(square, (3, 4)), "y": X.T}, sample_axis=axis)
        assert (whole(arrays) == square).all() and (whole(arrays, "y") == X).all()


def test_a_square_array_is_a_question(read_mat):
    square = RANDOM.normal(size=(12, 12))
    for variables in ({"x": square, "y": X.T}, {"x": X.T, "y": square}):
        with pytest.raises(ValueError, match=r"\(12, 12\).*either end.*sample_axis"):
            read_mat(variables)
    for axis, x in [("last", square.T), ("first", square)]:
        arrays = read_mat({"x": square, "y": X.T}, sample_axis=axis)
        assert (whole(arrays) == x).all() and (whole(arrays, "y") == X).all()


def test_a_pile_of_square_matrices_may_be_short(read_mat):
    pile = RANDOM.normal(size=(5, 12, 12))
    for stored in (pile, np.moveaxis(pile, 0, -1)):
        np.testing.assert_array_equal(whole(read_mat({"x": stored}, {"x": None})), pile)
    with pytest.raises(ValueError, match="5 samples or 12"):
        read_mat({"x": pile[:, 0]}, {"x": None})


def test_arrays_are_turned_before_they_are_joined(read_mat):
    arrays = read_mat({"a": X.T, "b": 2 * X.T}, {"x": "a,b"})
    np.testing.assert_array_equal(whole(arrays), np.hstack([X, 2 * X]))


def test_structs_give_their_fields_and_logicals_are_numbers(read_mat):
    arrays = read_mat({"data": {"x": X > 0, "y": Y, "rate": np.ones(1)}})
    assert (whole(arrays) == (X > 0)).all() and arrays.left == ["data/rate"]
    halves = {"train": {"x": X, "y": Y}, "test": {"x": -X, "y": Y}}
    with pytest.raises(ValueError, match=r"could be \[t\w+/x\] or \[t\w+/x\]"):
        read_mat(halves)
    assert (whole(read_mat(halves, {"x": "test.x", "y": "test/y"})) == -X).all()


def test_each_of_an_array_of_structs_is_a_sample(tmp_path):
    trials = np.empty((1, 12), [("x", object), ("y", object), ("subject", object)])
    trials[0] = [(x, y, "ab"[n % 2] * (n > 0)) for n, (x, y) in enumerate(zip(X, Y, strict=True))]
    savemat(tmp_path / "a.mat", {"trials": trials})
    arrays = read_arrays(tmp_path / "a.mat", ROLES)
    assert (whole(arrays, "y") == Y).all() and arrays.labels("group")[:3].tolist() == ["", "b", "a"]


def test_matlab_objects_are_left_by_name(tmp_path):
    def element(kind, content):
        return struct.pack("<2I", kind, len(content)) + content + bytes(-len(content) % 8)

    def matrix(kind, *parts):
        return element(14, element(6, struct.pack("<2I", kind, 0)) + b"".join(parts))

    def unnamed(kind, stored, content, count):
        size = element(5, struct.pack("<2i", count, 1))
        return matrix(kind, size, element(1, b""), element(stored, content))

    handle = unnamed(13, 6, struct.pack("<6I", 0xDD000000, 2, 1, 1, 1, 1), 6)
    savemat(tmp_path / "a.mat", {"x": X, "y": Y})
    with (tmp_path / "a.mat").open("ab") as file:
        for name, kind in [(b"note", b"string"), (b"when", b"datetime")]:
            file.write(matrix(17, *(element(1, word) for word in (name, b"MCOS", kind)), handle))
        file.write(unnamed(9, 2, bytes(8), 8))
    arrays = read_arrays(tmp_path / "a.mat", ROLES)
    assert (whole(arrays) == X).all() and arrays.left == ["note", "when"]
    with pytest.raises(ValueError, match=r"note is a MATLAB object.*cellstr"):
        read_arrays(tmp_path / "a.mat", ROLES | {"group": "note"})


def test_the_motor_imagery_struct(data_dir):
    roles = {"x": "data.data", "y": None}
    arrays = read_arrays(data_dir / "motor_imagery" / "MotorImagery.mat", roles, text=["y"])
    assert arrays.found["x"].shape == (576, 22, 22)
    assert np.unique(arrays.labels("y"), return_counts=True)[1].tolist() == [144] * 4


def test_a_half_written_dataset_is_refused_also_through_a_view(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("half", X.shape, float, chunks=(2, 3))[:6] = X[:6]
        file.create_dataset("whole", data=X, chunks=(5, 2), compression="gzip")
        for name, source, rows in [("view", "half", 12), ("gap", "whole", 24)]:
            layout = h5py.VirtualLayout((rows, 3), float)
            layout[:12] = h5py.VirtualSource(file[source])
            file.create_virtual_dataset(name, layout)
    for name in ("half", "view", "gap"):
        with pytest.raises(ValueError, match="50% of it was never filled"):
            read_arrays(tmp_path / "a.h5", {"x": name})
    assert (whole(read_arrays(tmp_path / "a.h5", {"x": "whole"})) == X).all()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def test_a_dict_of_tensors_is_read_without_running_code(tmp_path):
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(Y).bfloat16()
    torch.save(
        {"x": x, "y": list(y), "subject": list("ab" * 6), "meta": {"n": 1}}, tmp_path / "a.pt"
    )
    arrays = read_arrays(tmp_path / "a.pt", ROLES)
    assert (whole(arrays) == X).all() and (whole(arrays, "y") == y.float().numpy()).all()
    assert arrays.labels("group").tolist() == list("ab" * 6) and arrays.left == ["meta/n"]
    torch.save({"x": x, "y": Trap()}, tmp_path / "a.pt")
    with pytest.raises(ValueError, match="could run code: save a dict of plain tensors"):
        read_arrays(tmp_path / "a.pt", ROLES)


def test_parquet_columns_hold_numbers_lists_and_categories(tmp_path, monkeypatch):
    subjects = pd.Categorical([None, "007", "7"] * 4)
    frame = pd.DataFrame(X, columns=["x0", "x1", "x2"]).assign(y=Y.tolist(), subject=subjects)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=5)
    arrays = read_arrays(tmp_path / "a.parquet", ROLES)
    assert (whole(arrays) == X).all() and (whole(arrays, "y") == Y).all()
    assert arrays.labels("group").tolist() == ["", "007", "7"] * 4
    frame.assign(y=[[1, 2], [3], [4, 5, 6], *[[7, 8]] * 9]).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=r"y\[1\] differs in size"):
        read_arrays(tmp_path / "a.parquet", ROLES)
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ModuleNotFoundError, match=r"needs pyarrow: pip install pyarrow"):
        read_arrays(tmp_path / "a.parquet", ROLES)
