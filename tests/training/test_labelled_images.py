import gzip
import struct
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from manifoldnet.training import CIFAR10, MNIST, ImageArrays

IMAGES = np.random.default_rng(0).integers(0, 256, (20, 4, 5), dtype=np.uint8)
LABELS = np.arange(20, dtype=np.uint8) % 3


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_mnist_is_read_packed_or_not_and_its_folder_is_left_alone(tmp_path, suffix, pack):
    (raw := tmp_path / "MNIST" / "raw").mkdir(parents=True)
    for part in ("train", "t10k"):
        for name, array in [("images-idx3", IMAGES), ("labels-idx1", LABELS)]:
            header = struct.pack(f">{1 + array.ndim}i", 2048 + array.ndim, *array.shape)
            (raw / f"{part}-{name}-ubyte{suffix}").write_bytes(pack(header + array.tobytes()))
    splits = MNIST(tmp_path).splits
    images, targets = splits.test[:]
    assert np.allclose(255 * images[:, 0], IMAGES) and np.array_equal(targets, np.eye(3)[LABELS])
    assert (len(splits.train), len(splits.val), len(list(raw.iterdir()))) == (18, 2, 4)
    assert len(torch.cat([splits.train.inputs, splits.val.inputs]).unique(dim=0)) == 20


def test_cifar_gets_its_channels_first(tmp_path, monkeypatch):
    pixels = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], -1)
    stand_in = SimpleNamespace(data=pixels, targets=LABELS.tolist())
    monkeypatch.setattr("torchvision.datasets.CIFAR10", lambda *_, download: stand_in)
    assert np.allclose(255 * CIFAR10(tmp_path).splits.test.inputs[:, 1], IMAGES // 2)


@pytest.mark.parametrize("cls", [MNIST, CIFAR10])
def test_missing_data_is_not_fetched_unasked(cls, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"--data\.download true"):
        cls(tmp_path).read()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES, "y": LABELS}, "images"),
        ({"x": IMAGES, "y": LABELS}, "channels, height, width"),
        ({"x": IMAGES[:, None], "y": LABELS + 0.5}, "one integer"),
    ],
)
def test_arrays_of_the_wrong_form_are_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "train", **arrays)
    with pytest.raises(ValueError, match=message):
        ImageArrays(tmp_path).read()
