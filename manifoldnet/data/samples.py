"""Inputs and their manifold-valued targets, fetched a batch at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.data import Dataset

from manifoldnet.data.stream import Stream, subset


@dataclass(frozen=True, eq=False)
class Samples(Dataset[tuple[Tensor, Tensor]]):
    """A dataset of inputs with their target points, as a data module gives them to training.

    Sample i is `(inputs[i], points[point_index[i]])`, so a shared target is stored only once.
    Use `from_pairs` if every sample has its own target.

    Args:
        inputs: The inputs, `(N, ...)`.
        points: The distinct targets, `(P, *manifold.shape)`.
        point_index: The index in `points` of each sample's target, `(N,)`.
        groups: The names of the groups, such as subjects, that the samples come from.
        group_index: The index in `groups` of each sample's group, `(N,)`.
        clusters: Without groups, a number `(N,)` that dependent samples share, such as copies or
            neighbouring frames.
        snapshots: The matrices `(N, n, m)` whose leading subspaces are the targets, if the targets
            were given in that form.

    Examples:
        >>> samples = mn.data.Samples.from_pairs(torch.zeros(5, 2), torch.eye(5, 3))
        >>> len(samples), samples[1]
        (5, (tensor([0., 0.]), tensor([0., 1., 0.])))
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
        """Samples from `inputs` `(N, ...)` and one of `targets` for each, as tensors or arrays."""
        return cls(torch.as_tensor(inputs), torch.as_tensor(targets), torch.arange(len(targets)))

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, index: int | slice | Tensor) -> tuple[Tensor, Tensor]:
        return self.inputs[index], self.points[self.point_index[index]]

    def take(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        """The inputs and the targets of the samples at `indices`, as one batch."""
        index = torch.as_tensor(indices)
        targets = self.points.index_select(0, self.point_index[index])
        return self.inputs.index_select(0, index), targets

    @property
    def units(self) -> Tensor | None:
        """A number `(N,)` that dependent samples share; None if all are independent."""
        return self.clusters if self.group_index is None else self.group_index

    @property
    def unit_index(self) -> Tensor:
        """`units`, or else a number of its own for each sample."""
        return torch.arange(len(self)) if self.units is None else self.units

    def targets(self) -> Tensor:
        """The target of each sample, `(N, *manifold.shape)`. It may share memory with `points`."""
        own = torch.equal(self.point_index, torch.arange(len(self.points)))
        return self.points[:] if own else self.points[self.point_index]

    def subset(self, index: Tensor) -> "Samples":
        """The samples at the integers `index`, with only the targets and groups that they use."""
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


def joined(parts: list[Samples]) -> Samples:
    """Several sets of samples as one, in memory."""
    if len(parts) == 1:
        return parts[0]
    units = [part.unit_index for part in parts]
    clusters = torch.cat([len(parts) * each + k for k, each in enumerate(units)])
    snapshots = [part.snapshots for part in parts if part.snapshots is not None]
    alike = len(snapshots) == len(parts) and len({each.shape[1:] for each in snapshots}) == 1
    return Samples(
        torch.cat([part.inputs[:] for part in parts]),
        torch.cat([part.targets() for part in parts]),
        torch.arange(len(clusters)),
        clusters=clusters if any(part.units is not None for part in parts) else None,
        snapshots=torch.cat([each[:] for each in snapshots]) if alike else None,
    )
