"""From one image of a subject to the subspace that all the subject's images lie near."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from manifoldnet.data import LIGHTS, Samples, Subjects, render_faces, split_groups
from manifoldnet.data.datasets.subject_folders import UNLIT_VIEWS, read_subject_folders
from manifoldnet.data.subjects import illumination_subspace, match_signs
from manifoldnet.manifolds import Grassmann
from manifoldnet.nn.backbones.small import standardize
from manifoldnet.training.datamodules.base import ManifoldData, Splits

Views = slice | Tensor


class IlluminationData(ManifoldData):
    """Each image paired with the top singular vectors of its subject's images, split by subject.

    Args:
        rank: The dimension of each subject's subspace.
        fold: Which share of the subjects is the test set, from 0 to folds - 1.
        folds: The number of such shares.
        validation: The share of the other subjects that is held out for validation.
        seed: Decides the split, whatever the seed of training.
        fix_signs: Give each singular vector the sign of the training images' own. Only a loss that
            depends on the basis, such as FrobeniusLoss, can tell.
        batch_size: Images in a training step.
    """

    def __init__(
        self,
        rank: int = 5,
        fold: int = 0,
        folds: int = 5,
        validation: float = 0.125,
        seed: int = 0,
        fix_signs: bool = True,
        batch_size: int = 64,
    ) -> None:
        super().__init__(batch_size)
        if rank < 1:
            raise ValueError(f"rank is {rank}: give 1 or more")
        self.rank, self.fold, self.folds, self.validation = rank, fold, folds, validation
        self.seed, self.fix_signs = seed, fix_signs

    @abstractmethod
    def read_subjects(self) -> Subjects:
        """Every subject's images. Called once."""

    def views(self) -> Sequence[Views]:
        """Which of a subject's images are inputs in training, in validation and in the test."""
        return [slice(None)] * 3

    @cached_property
    def _subjects(self) -> Subjects:
        return self.read_subjects()

    @cached_property
    def _names(self) -> tuple[list[str], list[str], list[str]]:
        return split_groups(self._subjects, self.fold, self.folds, self.validation, self.seed)

    @cached_property
    def _pca(self) -> Tensor:
        images = torch.cat([self._subjects[name] for name in self._names[0]])
        return illumination_subspace(images, self.rank, "the training subjects")

    def read(self) -> Splits:
        height, width = next(iter(self._subjects.values())).shape[1:]
        self.image_shape = (height, width)
        parts = map(self._samples, self._names, self.views())
        return Splits(Grassmann(height * width, self.rank), *parts)

    def _samples(self, names: list[str], views: Views) -> Samples:
        bases = torch.stack([illumination_subspace(self._subjects[n], self.rank, n) for n in names])
        if self.fix_signs:
            bases = match_signs(bases, self._pca)
        stacks = [self._subjects[name][views] for name in names]
        owners = torch.repeat_interleave(torch.tensor([len(stack) for stack in stacks]))
        return Samples(torch.cat(stacks)[:, None], bases, owners, names, owners)

    def settings(self) -> dict[str, Any]:
        """An image's exposure says nothing of its subject's subspace."""
        backbone = {"class_path": "manifoldnet.nn.ConvNet", "init_args": {"standardize": True}}
        return {"model": {"backbone": backbone}}

    def pole(self, kind: str) -> Tensor:
        """`frechet`, or `pca`: the top singular vectors of all training subjects' images."""
        if kind not in ("frechet", "pca"):
            raise ValueError(f"{type(self).__name__} has no pole {kind!r}: use frechet or pca")
        return self._pca if kind == "pca" else self.mean

    def comparable(self, inputs: Tensor) -> Tensor:
        """Without exposure, so that the nearest image is the best correlated one."""
        return standardize(inputs).flatten(1)


class RenderedFaces(IlluminationData):
    """Procedural faces under 64 lights, each paired with its illumination subspace.

    The splits share neither people nor the lights of the input images.

    Args:
        people: How many faces to render; `seed` decides which.
        size: Their height and width in pixels.
        **kwargs: `rank`, `fold`, `folds`, `validation`, `seed`, `fix_signs` and `batch_size`, as
            in `SubjectFolders`.
    """

    def __init__(self, people: int = 250, size: int = 28, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.people, self.size = people, size

    def read_subjects(self) -> Subjects:
        return render_faces(self.people, self.size, self.seed)

    def views(self) -> Sequence[Views]:
        """32, 8 and 24 lights, taken in turn so that each set spans the rig from side to side."""
        deal = torch.tensor([0, 2, 0, 1, 2, 0, 2, 0]).repeat(len(LIGHTS) // 8)
        return [deal == split for split in range(3)]


class SubjectFolders(IlluminationData):
    """A folder with one sub-folder of aligned images for each subject, such as Extended Yale B.

    Each image is paired with the leading singular vectors of its subject's images. Subjects are
    split as a whole.

    Args:
        path: The folder.
        size: Images are averaged down to this size, or to [height, width].
        exclude: Patterns of file names to leave out, in any letter case.
        **kwargs: `rank` (5) is the dimension of the subspaces. Fold number `fold` (0) of `folds`
            (5) holds the test subjects, and `validation` (0.125) is the fraction of the others
            that is held out. `seed` (0) decides the split. `fix_signs` (true) makes the signs of
            the singular vectors consistent. `batch_size` (64) is the images in a step.
    """

    def __init__(
        self,
        path: str,
        size: int | list[int] = 28,
        exclude: Sequence[str] = UNLIT_VIEWS,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.path, self.size, self.exclude = os.fspath(path), size, exclude

    def read_subjects(self) -> Subjects:
        return read_subject_folders(self.path, self.size, self.exclude)
