import h5py
import numpy as np
import pytest
import scipy.io
from scipy import sparse

from manifoldnet.cli import main
from manifoldnet.data import read_mass

MASS = sparse.diags_array([1.0, 4, 1], offsets=[-1, 0, 1], shape=(6, 6)).tocsc() / 32


def save_matlab_73(path):
    with h5py.File(path, "w") as file:
        group = file.create_group("M")
        group.attrs["MATLAB_sparse"] = np.uint64(6)
        group.update(data=MASS.data, ir=np.uint64(MASS.indices), jc=np.uint64(MASS.indptr))


WRITERS = {
    "sparse.npz": lambda path: sparse.save_npz(path, MASS),
    "dense.npz": lambda path: np.savez(path, MASS.toarray()),
    "named.npz": lambda path: np.savez(path, K=np.eye(6), mass=MASS.toarray()),
    "dense.npy": lambda path: np.save(path, MASS.toarray()),
    "half.mtx": lambda path: scipy.io.mmwrite(path, MASS, symmetry="symmetric"),
    "old.mat": lambda path: scipy.io.savemat(path, {"K": 2 * MASS, "M": MASS}),
    "new.mat": save_matlab_73,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_matrix(name, tmp_path):
    WRITERS[name](tmp_path / name)
    np.testing.assert_array_equal(read_mass(tmp_path / name, 6).to_dense(), MASS.toarray())


def test_a_row_of_matlab_is_a_diagonal(tmp_path):
    scipy.io.savemat(tmp_path / "w.mat", {"areas": np.arange(1.0, 7)})
    assert read_mass(tmp_path / "w.mat").tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones(6), "b": np.ones(6)}, "name it M"),
        ({"a": np.ones(5)}, r"shape \(5,\)"),
        ({"a": np.triu(MASS.toarray())}, "not symmetric"),
        ({"a": np.ones((6, 6))}, "not positive definite"),
        ({"a": np.ones(6, complex)}, "real numbers"),
        ({"a": np.array(MASS, object)}, "pickled"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(arrays, message, tmp_path):
    np.savez(tmp_path / "M.npz", **arrays)
    with pytest.raises(ValueError, match=rf"M\.npz.*{message}"):
        read_mass(tmp_path / "M.npz", 6)


def test_analyze_measures_under_the_mass(tmp_path, capsys):
    sparse.save_npz(tmp_path / "M.npz", MASS)
    bases = np.eye(6, 2) + 0.1 * np.random.default_rng(0).normal(size=(12, 6, 2))
    np.save(tmp_path / "weighted.npy", bases)
    np.save(tmp_path / "white.npy", np.linalg.cholesky(MASS.toarray()).T @ bases)
    lines = []
    for name, options in [("weighted", ["--data.mass", f"{tmp_path}/M.npz"]), ("white", [])]:
        paths = [f"{tmp_path}/{name}.npy", "--out", f"{tmp_path}/{name}"]
        assert main(["analyze", *paths, "--manifold", "grassmann", *options]) == 0
        lines.append([line for line in capsys.readouterr().out.splitlines() if line[:2] == "  "])
    assert lines[0] == lines[1] and "RMS" in lines[0][0]
