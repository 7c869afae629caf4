"""Subject folders whose few training subjects are multiplied by synthesis."""

from functools import cached_property
from typing import Any

import torch

from manifoldnet.data import Samples
from manifoldnet.data.synthesis import Variation, synthesize_subjects
from manifoldnet.training.datamodules.illumination import SubjectFolders


class SynthesizedSubjects(SubjectFolders):
    """`SubjectFolders`, trained on new subjects that are made from the training subjects alone.

    All subjects must be photographed under about the same set of lights. The pole, the baselines,
    validation and the test use real subjects only.

    Args:
        path: The folder.
        people: How many subjects to synthesise.
        images: How many images of each are inputs.
        variation: How far they differ from the real ones.
        **kwargs: The other arguments of `SubjectFolders`.
    """

    def __init__(
        self,
        path: str,
        people: int = 4000,
        images: int = 16,
        variation: Variation = Variation(),  # noqa: B008  # frozen
        **kwargs: Any,
    ) -> None:
        super().__init__(path, **kwargs)
        self.people, self.images = people, images
        self.variation = Variation(**variation) if isinstance(variation, dict) else variation

    @cached_property
    def training_samples(self) -> Samples:
        stacks = [self._subjects[name] for name in self.splits.train.groups]
        generator = torch.Generator().manual_seed(self.seed)
        return synthesize_subjects(
            stacks, self.people, self.rank, self.images, 1, self.variation, generator
        )
