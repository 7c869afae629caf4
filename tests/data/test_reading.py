import os

import pytest

from manifoldnet import data


@pytest.mark.parametrize(
    ("read", "name", "message"),
    [
        (data.read_landmarks, "a.tps", "over the limit of 1 GiB"),
        (data.read_outlines, "a.csv", "over the limit of 1 GiB"),
        (data.read_bvh, "a.bvh", "over the limit of 1 GiB"),
        (data.read_trajectory, "a.txt", "over the limit of 1 GiB"),
        (data.read_flo, "a.flo", "not a whole"),
        (lambda file: data.read_connectomes(file, file), "a.csv", "no line names the columns"),
    ],
)
def test_an_endless_file_is_refused_unread(tmp_path, read, name, message):
    (tmp_path / name).touch()
    os.truncate(tmp_path / name, 2**36)  # a hole, which takes no room
    with pytest.raises(ValueError, match=message):
        read(tmp_path / name)
