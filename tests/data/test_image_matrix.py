import numpy as np
import pytest
import torch
from scipy.io import savemat

from manifoldnet.data import read_image_matrix


def test_rows_become_upright_images_grouped_by_label(tmp_path):
    images = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
    savemat(tmp_path / "a.mat", {"fea": [i.ravel("F") for i in images], "gnd": [[7.0], [2], [7]]})
    subjects = read_image_matrix(tmp_path / "a.mat", height=2)
    assert list(subjects) == ["2", "7"]
    torch.testing.assert_close(subjects["7"], torch.from_numpy(images[::2]) / 255)
    with pytest.raises(ValueError, match="give a height"):
        read_image_matrix(tmp_path / "a.mat")


def test_other_files_are_refused_by_name(tmp_path):
    savemat(tmp_path / "other.mat", {"x": [[1]]})
    (tmp_path / "text.mat").write_text("not a matrix " * 20)
    (tmp_path / "empty.mat").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"cannot read .*{path.name}"):
            read_image_matrix(path)


def test_pie(data_dir):
    subjects = read_image_matrix(data_dir / "pie" / "PIE_pose27.mat")
    assert len(subjects) == 68
    face = torch.cat(list(subjects.values())).mean(0)
    assert (face - face.flip(1)).norm() < (face - face.flip(0)).norm()  # upright
