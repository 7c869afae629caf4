"""Inputs and their manifold-valued targets, fetched a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import Dataset

from manifoldnet.data.stream import Stream, subset


@dataclass(frozen=True, eq=False)
class Samples(Dataset[tuple[Tensor, Tensor]]):
    """Sample i is `(inputs[i], points[point_index[i]])`, so a shared target is stored once.

    `groups` names the subjects that the samples come from, where there are any, and
    `group_index` gives each sample's place among them. Without groups, `clusters` may number the
    samples that depend on each other, such as copies or neighbouring frames. `snapshots` holds
    the matrices of which the targets are the leading subspaces, if they were given so.
    """

    inputs: Tensor | Stream
    points: Tensor | Stream
    point_index: Tensor
    groups: Sequence[str] = ()
    group_index: Tensor | None = None
    clusters: Tensor | None = None
    snapshots: Tensor | Stream | None = None

    def __post_init__(self) -> None:
        if len(self.inputs) != len(self.point_index):
            raise ValueError(
                f"there are {len(self.inputs)} inputs but {len(self.point_index)} targets: "
                "give one target for each input"
            )

    @classmethod
    def from_pairs(cls, inputs: Tensor, targets: Tensor) -> "Samples":
        """Samples that each have a target of their own, from tensors or arrays (N, ...)."""
        return cls(torch.as_tensor(inputs), torch.as_tensor(targets), torch.arange(len(targets)))

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int | slice | Tensor) -> tuple[Tensor, Tensor]:
        return self.inputs[index], self.points[self.point_index[index]]

    def take(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """A batch in two gathers, with no work per sample."""
        index = torch.as_tensor(indices)
        targets = self.points.index_select(0, self.point_index[index])
        return self.inputs.index_select(0, index), targets

    @property
    def units(self) -> Tensor | None:
        """A number that samples share if they depend on each other; None if none do."""
        return self.clusters if self.group_index is None else self.group_index

    def targets(self) -> Tensor:
        """The target of each sample, which is no copy if each has its own."""
        own = torch.equal(self.point_index, torch.arange(len(self.points)))
        return self.points[:] if own else self.points[self.point_index]

    def subset(self, index: Tensor) -> "Samples":
        """Those samples, with only the targets and the groups that they use."""
        if torch.equal(index, torch.arange(len(self))):
            return self
        used, point_index = self.point_index[index].unique(return_inverse=True)
        groups, group_index = self.groups, None
        if self.group_index is not None:
            present, group_index = self.group_index[index].unique(return_inverse=True)
            groups = [self.groups[place] for place in present.tolist()]
        return Samples(
            subset(self.inputs, index),
            subset(self.points, used),
            point_index,
            groups,
            group_index,
            None if self.clusters is None else self.clusters[index],
            None if self.snapshots is None else subset(self.snapshots, index),
        )
