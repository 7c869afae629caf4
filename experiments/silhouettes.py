"""MPEG-7 CE-Shape-1, as the shape studies read it."""

import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import manifoldnet as mn
from experiments.figures import data_path


def read_silhouettes(masks: str, cache: Path | None = None) -> tuple[list[Tensor], list[str]]:
    """The outlines and their classes, from files named CLASS-NUMBER. `cache` keeps them traced."""
    if cache and cache.exists():
        return torch.load(cache, weights_only=True)
    with warnings.catch_warnings(action="ignore", category=mn.data.DataWarning):  # broken shapes
        found = mn.data.read_outlines(data_path(masks))
    outlines = [points.float() for points in found.points]
    classes = [Path(name).name.rpartition("-")[0] for name in found.names]
    if cache:
        torch.save((outlines, classes), cache)
    return outlines, classes


def stretched_copies(
    outlines: list[Tensor], known: np.ndarray, count: int, generator: torch.Generator
) -> tuple[np.ndarray, list[Tensor]]:
    """The `known` outlines in turn, stretched by about 10% along each axis; and their indices."""
    sources = np.resize(known, count)
    stretches = (0.1 * torch.randn(count, 2, generator=generator)).exp()
    return sources, [outlines[i] * s for i, s in zip(sources, stretches, strict=True)]
