"""The per-pixel network of the Yale B study: one backbone, and a head for each dimension."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from manifoldnet import Grassmann
from manifoldnet.data import illumination_subspace
from manifoldnet.data.synthesis import Variation, synthesize_subjects
from manifoldnet.data.synthetic.faces import render_faces
from manifoldnet.nn import GeodesicLoss, PixelHead, UNet
from manifoldnet.stats import flag_mean, karcher_mean
from manifoldnet.training.modules.replay import train_in_memory

Frames = dict[int, Tensor]
"""Dimension -> frames (..., pixels, dimension)."""


@dataclass(frozen=True)
class Recipe:
    """How a model is trained.

    Args:
        shrink: Inputs have this many times the targets' resolution.
        people: How many are synthesised for each member.
        views: Input images of each.
        variation: How they differ from the real people.
        width: The UNet's.
        dropout: The UNet's.
        squared: Lower the squared geodesic distance, and not the distance.
        steps: Training steps of each member.
        rendered_steps: Steps on rendered faces before them.
        batch_size: Images in a step.
        lr: AdamW's.
        weight_decay: AdamW's.
        members: Models whose answers are averaged.
        seed: That of the first member.
    """

    shrink: int = 2
    people: int = 6000
    views: int = 16
    variation: Variation = field(default_factory=Variation)
    width: int = 32
    dropout: float = 0.0
    squared: bool = False
    steps: int = 1200
    rendered_steps: int = 0
    batch_size: int = 128
    lr: float = 0.004
    weight_decay: float = 0.1
    members: int = 1
    seed: int = 0


def true_frames(stacks: list[Tensor], size: int, ranks: list[int]) -> Frames:
    small = [F.adaptive_avg_pool2d(stack.cpu(), size) for stack in stacks]
    frames = torch.stack([illumination_subspace(stack, max(ranks)) for stack in small])
    return {rank: frames[..., :rank].contiguous().to(stacks[0].device) for rank in ranks}


def mean_frames(stacks: list[Tensor], size: int, ranks: list[int]) -> Frames:
    """The constant predictor: the Karcher mean over images, as `manifoldnet fit` takes it."""
    weights = stacks[0].new_tensor([len(stack) for stack in stacks])
    return {
        rank: karcher_mean(Grassmann(size**2, rank), frames, weights / weights.sum()).point
        for rank, frames in true_frames(stacks, size, ranks).items()
    }


def train_and_predict(
    recipe: Recipe, stacks: list[Tensor], poles: Frames, size: int, images: Tensor
) -> Frames:
    """Train on people made from `stacks`, and predict the subspaces of `images` (N, H, W)."""
    stacks = [F.adaptive_avg_pool2d(stack, size * recipe.shrink) for stack in stacks]
    images = F.adaptive_avg_pool2d(images, size * recipe.shrink).unsqueeze(1)
    answers = []
    for member in range(recipe.members):
        torch.manual_seed(recipe.seed + member)
        network = _Network(recipe, size, poles).to(images.device)
        if recipe.rendered_steps:
            rendered = render_faces(60, size * recipe.shrink).values()
            network.fit([stack.to(images) for stack in rendered], recipe.rendered_steps)
        network.fit(stacks, recipe.steps)
        with torch.no_grad():
            answers.append(torch.cat([network(block) for block in images.split(128)]).cpu())
    parts = torch.stack(answers, 1).split(list(poles), -1)
    return {
        rank: flag_mean(Grassmann(size**2, rank), part).point.to(images)
        for rank, part in zip(poles, parts, strict=True)
    }


class _Network(nn.Module):
    def __init__(self, recipe: Recipe, size: int, poles: Frames) -> None:
        super().__init__()
        self.recipe, side = recipe, size * recipe.shrink
        self.backbone = UNet((1, side, side), recipe.width, recipe.shrink, dropout=recipe.dropout)
        features = size**2 * recipe.width
        heads = [PixelHead(features, Grassmann(*p.shape), p) for p in poles.values()]
        self.heads: Any = nn.ModuleList(heads)

    def forward(self, images: Tensor) -> Tensor:
        """The frames of all heads, side by side."""
        features = self._features(images)
        return torch.cat([head(features) for head in self.heads], -1)

    def fit(self, stacks: list[Tensor], steps: int) -> None:
        recipe, rank = self.recipe, max(head.manifold.shape[1] for head in self.heads)
        made = synthesize_subjects(
            stacks, recipe.people, rank, recipe.views, recipe.shrink, recipe.variation
        )
        train_in_memory(
            self, self._loss, made, steps, recipe.batch_size, recipe.lr, recipe.weight_decay
        )

    def _features(self, images: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.bfloat16, images.is_cuda, cache_enabled=False):
            return self.backbone(images).float()

    def _loss(self, images: Tensor, frames: Tensor) -> Tensor:
        features = self._features(images)
        losses = [
            GeodesicLoss(head.manifold, self.recipe.squared)(
                head(features), frames[..., : head.manifold.shape[1]].contiguous()
            )
            for head in self.heads
        ]
        return torch.stack(losses).sum()
