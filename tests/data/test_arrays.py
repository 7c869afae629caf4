import zipfile

import h5py
import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from manifoldnet.data.user_files.arrays import read_arrays

ROLES = {"x": None, "y": None, "group": None}
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(12, 3)), RANDOM.normal(size=(12, 3, 2))
GROUPS = np.array(["007", "7", "é"] * 4)
ROWS = np.array([5, 0, 5, 11])


def write_v73(path, **arrays):
    """As MATLAB does: a header, axes in reverse, complex as pairs, and cells as references."""
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in arrays.items():
            kind = "double"
            if values.dtype.kind == "U":
                cells = []
                for i, word in enumerate(values):
                    cell = file.create_dataset(
                        f"#refs#/{i}", data=np.uint16([[ord(c)] for c in word])
                    )
                    cell.attrs["MATLAB_class"] = np.bytes_("char")
                    cells.append([cell.ref])
                values, kind = np.array(cells, h5py.ref_dtype), "cell"
            elif values.dtype.kind == "c":
                values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
            file.create_dataset(name, data=values.T).attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def write_folder(path):
    path.mkdir()
    for name, values in {"x": X, "y": Y, "group": GROUPS}.items():
        np.save(path / name, values)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["X"], file["Y"], file["group"] = X, Y, GROUPS.astype(h5py.string_dtype())


def table(separator=",", decimal="."):
    names = ["group", "x0", "x1", "x2", *(f"y_{i}_{j}" for i in range(3) for j in range(2))]
    numbers = np.hstack([X, Y.reshape(12, -1)])
    rows = [
        [g, *(str(v).replace(".", decimal) for v in r)]
        for g, r in zip(GROUPS, numbers, strict=True)
    ]
    return [separator.join(reversed(cells)) for cells in [names, *rows]]


def lines(text, encoding="utf-8", end="\n"):
    return lambda path: path.write_bytes(end.join(text).encode(encoding))


WRITERS = {
    "a.npz": lambda path: np.savez_compressed(path, x=X, y=Y, group=GROUPS),
    "folder": write_folder,
    "a.H5": write_hdf5,
    "first.mat": lambda path: savemat(path, {"x": X, "y": Y, "group": GROUPS}),
    "last.mat": lambda path: savemat(
        path, {"x": X.T, "y": np.moveaxis(Y, 0, -1), "group": GROUPS.astype(object)}
    ),
    "first73.mat": lambda path: write_v73(path, x=X, y=Y, group=GROUPS),
    "mixed73.mat": lambda path: write_v73(path, x=X, y=np.moveaxis(Y, 0, -1), group=GROUPS),
    "plain.csv": lines(table()),
    "tabs.tsv": lines(table("\t")),
    "savetxt.txt": lines(["# " + table(" ")[0], *table(" ")[1:]]),
    "excel.csv": lines(
        ["Trial; x;;", "", table(";")[0].upper(), ";;;", *table(";", ",")[1:], ";;;", ""],
        "utf-8-sig",
        "\r\n",
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_arrays(tmp_path, name):
    WRITERS[name](tmp_path / name)
    arrays = read_arrays(tmp_path / name, ROLES)
    np.testing.assert_allclose(arrays.found["x"][ROWS], X[ROWS], rtol=1e-12)
    np.testing.assert_allclose(arrays.found["y"][ROWS], Y[ROWS], rtol=1e-12)
    assert arrays.labels("group").tolist() == GROUPS.tolist()


def test_matlab_files_hold_complex_numbers_and_cells_of_matrices(tmp_path):
    write_v73(tmp_path / "new.mat", x=X.T, y=Y * 1j + 2)
    cells = np.empty(12, object)
    cells[:] = list(Y * 1j + 2)
    savemat(tmp_path / "old.mat", {"x": X, "y": cells})
    for name in ("new.mat", "old.mat"):
        found = read_arrays(tmp_path / name, ROLES).found
        np.testing.assert_array_equal(found["y"][ROWS], Y[ROWS] * 1j + 2)


def test_an_ambiguous_matlab_layout_is_not_guessed(tmp_path):
    savemat(tmp_path / "a.mat", {"x": np.ones((12, 20)), "y": np.ones((12, 20))})
    with pytest.raises(ValueError, match=r"12 samples or 20.*sample_axis"):
        read_arrays(tmp_path / "a.mat", ROLES)
    assert len(read_arrays(tmp_path / "a.mat", ROLES, sample_axis="last")) == 20
    savemat(tmp_path / "a.mat", {"x": np.ones((3, 3))})
    with pytest.raises(ValueError, match=r"either end.*sample_axis"):
        read_arrays(tmp_path / "a.mat", {"x": None}, input_shape=[3])


def test_columns_are_chosen_by_name_and_quaternions_by_theirs(tmp_path):
    (tmp_path / "a.csv").write_text("qx,qy,qz,qw,b,a10,a2\n1,2,3,4,5,7,6\n")
    arrays = read_arrays(tmp_path / "a.csv", ROLES | {"x": ["a*", "B"]})
    assert arrays.found["x"].tolist() == [[7, 6, 5]]
    assert arrays.names["x"] == ["a10", "a2", "b"]
    by_name = read_arrays(tmp_path / "a.csv", {"x": ["a*", "B"]}, patterns_by_name=True)
    assert by_name.found["x"].tolist() == [[6, 7, 5]]
    assert arrays.found["y"].tolist() == [[4, 1, 2, 3]] and arrays.quaternion == "wxyz"
    with pytest.raises(ValueError, match="qw is both an input and a target"):
        read_arrays(tmp_path / "a.csv", ROLES | {"x": "*"})


def test_a_manifest_lists_images_and_arrays(tmp_path):
    (tmp_path / "sub").mkdir()
    Image.new("L", (200, 100), 51).save(tmp_path / "sub" / "a.PNG")
    Image.new("RGB", (20, 10), (255, 0, 51)).save(tmp_path / "b.png")
    np.save(tmp_path / "y.npy", Y[0])
    (tmp_path / "a.csv").write_text("Image,y\nsub\\a.PNG,y.npy\nb.png,y.npy\n")
    found = read_arrays(tmp_path / "a.csv", ROLES).found
    assert found["x"].shape == (2, 3, 48, 96) and found["y"].shape == (2, 3, 2)
    colors = found["x"][np.arange(2)][..., 0, 0]
    np.testing.assert_allclose(colors, [[0.2] * 3, [1, 0, 0.2]], atol=1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n\n1,2\n3,four\n", "line 4, column y: 'four' is not a number"),
        ('x,y\n1,"1,234"\n', "line 2, column y: the comma"),
        ("x,y\n1,5,2,5\n", "more cells than the header"),
        ("x,y\n1,2\n1,2,3\n", "line 3"),
        ("1,2\n3,4\n", "no line names the columns"),
        ("x,z\n1,2\n", "no y, only x, z"),
        ("x,y,y\n1,2,3\n", "two columns are named y"),
        ("x,y_0_0,y_0_1,y_1_1\n1,2,3,4\n", "leave gaps"),
        ("x,y\n", "no rows under its header"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6\n", "line 4 is a Total of the others"),
        pytest.param(f"x,y,group\n1,2,{'a' * 1001}\n", "line 2, column group: .* 1,000", id="long"),
        ("x,y,é\n1,2,3\n", "not in UTF-8"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, content, message):
    (tmp_path / "a.csv").write_text(content, encoding="latin-1")
    with pytest.raises(ValueError, match=message):
        read_arrays(tmp_path / "a.csv", ROLES)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("unpickled",)


def test_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=np.array([Trap()] * 12))
    np.save(tmp_path / "a.npy", np.array([Trap()] * 12))
    for name in ("a.npz", "a.npy"):
        with pytest.raises(ValueError, match="pickled Python objects"):
            read_arrays(tmp_path / name, ROLES)


@pytest.mark.parametrize("name", ["a.npz", "a.H5", "first.mat", "first73.mat"])
@pytest.mark.parametrize("length", [0, 300])
def test_a_truncated_file_is_named(tmp_path, name, length):
    WRITERS[name](tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:length])
    with pytest.raises(ValueError, match=f"cannot read .*{name}"):
        read_arrays(tmp_path / name, ROLES)


def test_hdf5_data_that_is_not_there_is_not_read_as_zeros(tmp_path):
    layout = h5py.VirtualLayout(X.shape, float)
    layout[:] = h5py.VirtualSource("source.h5", "X", X.shape)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_virtual_dataset("view", layout)
        file.create_dataset("unwritten", X.shape, float)
        file.create_dataset("huge", (10**7, 10**6), float, chunks=(1, 8))[0, 0] = 1
    for name, message in [("view", "put that file"), ("unwritten", "never"), ("huge", "never")]:
        with pytest.raises(ValueError, match=message):
            read_arrays(tmp_path / "a.h5", {"x": name})
    write_hdf5(tmp_path / "source.h5")
    assert (read_arrays(tmp_path / "a.h5", {"x": "view"}).found["x"][ROWS] == X[ROWS]).all()


def test_doubles_that_matlab_packs_into_bytes_are_not_pixels(tmp_path):
    savemat(tmp_path / "a.mat", {"x": np.uint8([[7], [200]])})
    assert read_arrays(tmp_path / "a.mat", {"x": None}).found["x"].dtype == np.uint8
    content = bytearray((tmp_path / "a.mat").read_bytes())
    content[144] = 6  # the class of the first variable: double
    (tmp_path / "a.mat").write_bytes(content)
    x = read_arrays(tmp_path / "a.mat", {"x": None}).found["x"]
    assert x.dtype != np.uint8 and x.tolist() == [[7], [200]]


def test_a_table_with_a_column_for_each_pixel(tmp_path):
    values = np.arange(2 * 128**2).reshape(2, -1)
    header = ",".join(f"x_{i}_{j}" for i, j in np.ndindex(128, 128))
    np.savetxt(tmp_path / "a.csv", values, "%d", ",", header=header)
    x = read_arrays(tmp_path / "a.csv", {"x": None}).found["x"]
    np.testing.assert_array_equal(x, values.reshape(2, 128, 128))


def test_oversized_arrays_are_refused_unread(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (10**8 + 1,))
    with pytest.raises(ValueError, match="over the limit of 100,000,000 samples"):
        read_arrays(tmp_path / "a.npy", {"x": None})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.filelist[0].file_size = 2**40
    with pytest.raises(ValueError, match=r"1,024 GiB.*which stream"):
        read_arrays(tmp_path / "a.npz", {"x": None})
