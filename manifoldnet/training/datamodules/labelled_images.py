"""Images with class labels, whose targets are the axes of a sphere."""

import os
import tempfile
from abc import abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.shifts import shift_images
from manifoldnet.data.user_files.arrays import read_arrays
from manifoldnet.manifolds import Sphere
from manifoldnet.nn import InputScaling
from manifoldnet.training.datamodules.base import ManifoldData, Splits


class LabelledImages(ManifoldData):
    """The base class for labelled images with a fixed test set. A subclass defines `read_images`.

    Args:
        path: The data set's folder.
        validation: The fraction of the training images that is held out for validation.
        shift: In training, move each image by up to this many pixels.
        mirror: In training, flip half of the images from left to right.
        seed: Decides which images are held out, whatever the seed of training.
        batch_size: Images in a training step.
    """

    def __init__(
        self,
        path: str,
        validation: float = 0.1,
        shift: int = 2,
        mirror: bool = False,
        seed: int = 0,
        batch_size: int = 256,
    ) -> None:
        super().__init__(batch_size)
        if not 0 < validation < 1 or shift < 0:
            raise ValueError(
                f"validation={validation}, shift={shift}: give a share between 0 and 1, and a "
                "shift of 0 or more"
            )
        self.path, self.validation, self.seed = os.fspath(path), validation, seed
        self.shift, self.mirror = shift, mirror

    @abstractmethod
    def read_images(self, train: bool) -> tuple[Tensor, Tensor]:
        """Images (N, channels, height, width) and labels from 0; the test set unless `train`."""

    def read(self) -> Splits:
        (images, labels), (test_images, test_labels) = map(self.read_images, (True, False))
        axes = torch.eye(int(max(labels.max(), test_labels.max())) + 1)
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(self.seed))
        held, kept = order.tensor_split([round(self.validation * len(order))])
        train, val = (Samples(images[part], axes, labels[part]) for part in (kept, held))
        return Splits(Sphere(len(axes)), train, val, Samples(test_images, axes, test_labels))

    def augment(self, images: Tensor) -> Tensor:
        """A training batch of `images`, randomly shifted and mirrored."""
        return shift_images(images, self.shift, self.mirror)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        training = self.trainer is not None and self.trainer.training
        return (self.augment(batch[0]), batch[1]) if training else batch


class TorchvisionImages(LabelledImages):
    """A data set in torchvision's layout, with pixels from 0 to 1.

    Args:
        download: Let torchvision fetch it into `path` if it is not there.
    """

    def __init__(self, path: str, download: bool = False, **kwargs: Any) -> None:
        super().__init__(path, **kwargs)
        self.download = download

    def _open(self, name: str, root: str, train: bool) -> tuple[Tensor, Tensor]:
        from torchvision import datasets

        try:
            found = getattr(datasets, name)(root, train, download=self.download)
        except RuntimeError as error:
            remedy = f"it failed with: {error}" if self.download else "add --data.download true"
            raise FileNotFoundError(
                f"{self.path} holds no {name} in torchvision's layout: {remedy}"
            ) from error
        return torch.as_tensor(found.data) / 255, torch.as_tensor(found.targets)


class MNIST(TorchvisionImages):
    """The MNIST digits, with pixels from 0 to 1.

    Args:
        path: A folder in torchvision's layout. It may be read-only, with the files still gzipped.
        download: Let torchvision download the data if it is not there.
        **kwargs: The other arguments of `LabelledImages`.
    """

    def read_images(self, train: bool) -> tuple[Tensor, Tensor]:
        from torchvision import datasets

        raw = Path("MNIST", "raw")
        archives = [self.path / raw / name for name, _ in datasets.MNIST.resources]
        with tempfile.TemporaryDirectory() as scratch:
            if packed := all(map(Path.exists, archives)):
                (scratch / raw).mkdir(parents=True)
                for archive in archives:
                    datasets.utils.extract_archive(archive, scratch / raw)
            images, labels = self._open("MNIST", scratch if packed else self.path, train)
        return images.unsqueeze(1), labels


class CIFAR10(TorchvisionImages):
    """The CIFAR-10 photographs, with pixels from 0 to 1.

    Args:
        path: A folder in torchvision's layout.
        download: Let torchvision download the data if it is not there.
        **kwargs: The other arguments of `LabelledImages`.
    """

    def read_images(self, train: bool) -> tuple[Tensor, Tensor]:
        images, labels = self._open("CIFAR10", self.path, train)
        return images.permute(0, 3, 1, 2).contiguous(), labels


class ImageArrays(LabelledImages):
    """Labelled images in two NumPy files, in any units.

    Args:
        path: A folder with train.npz and test.npz. Each holds images `x`
            (N, channels, height, width) and integer labels `y` (N,) from 0.
        validation: The fraction of the training images that is held out for validation.
        shift: In training, move each image by up to this many pixels.
        mirror: In training, flip half of the images from left to right.
        seed: Decides which images are held out, whatever the seed of training.
        batch_size: Images in a training step.
    """

    @cached_property
    def scaling(self) -> InputScaling:  # type: ignore[override]
        """Arrays have any units, so each channel is centred and scaled."""
        inputs = self.splits.train.inputs
        scaling = InputScaling(inputs.shape[1:], "chw")
        scaling.fit(inputs[:])
        return scaling

    def read_images(self, train: bool) -> tuple[Tensor, Tensor]:
        file = Path(self.path, "train.npz" if train else "test.npz")
        arrays = read_arrays(file, {"x": None, "y": None}).found
        images, labels = (arrays[name][np.arange(arrays["x"].shape[0])] for name in "xy")
        labels = labels.ravel()
        if images.ndim != 4 or images.shape[1] > 4:
            raise ValueError(
                f"x in {file} has shape {images.shape}: give (images, channels, height, width)"
            )
        if labels.dtype.kind not in "iu" or len(labels) != len(images) or (labels < 0).any():
            raise ValueError(f"y in {file} must hold one integer from 0 up for each image")
        return torch.from_numpy(images), torch.from_numpy(labels.astype(np.int64))
