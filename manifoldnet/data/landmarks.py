"""Read landmarks from TPS files and tables."""

import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.reading import files_under, listed, warn_of_data
from manifoldnet.data.specimens import SUFFIXES, groups_of, placed, read_specimens


class Landmarks(NamedTuple):
    """Raw `points` (N, k, m) in double precision. `groups` is None unless there are several."""

    points: Tensor
    names: list[str]
    groups: list[str] | None


def read_landmarks(path: str | os.PathLike[str], *, curves: bool = True) -> Landmarks:
    """The specimens of a TPS file, of a long or wide table, or of a folder of such files.

    TPS coordinates are multiplied by their SCALE, and with `curves` the points of curves follow the
    landmarks. Missing landmarks are NaN, and a `DataWarning` names their specimens.
    """
    path = Path(path)
    if path.is_dir():
        specimens = [
            specimen
            for file in files_under(path, SUFFIXES)
            for specimen in placed(read_specimens(file, False, curves), file, path)
        ]
    else:
        specimens = read_specimens(path, False, curves)
    if not specimens:
        raise ValueError(f"{path} holds no landmarks: give TPS or CSV files")

    ((k, m), _), *others = Counter(s.points.shape for s in specimens).most_common()
    if others:
        odd = [f"{s.name} {s.points.shape}" for s in specimens if s.points.shape != (k, m)]
        raise ValueError(
            f"{path}: most specimens have {k} points in {m}-D, but not {listed(odd)}: "
            "mark missing ones as NA, or leave curves of unequal length out with curves=False"
        )
    points = np.stack([specimen.points for specimen in specimens])
    missing = ~np.isfinite(points).all(-1)
    points[missing] = np.nan
    if gaps := [s.name for s, gone in zip(specimens, missing, strict=True) if gone.any()]:
        warn_of_data(f"{path}: landmarks are missing, and read as NaN, in {listed(gaps)}")
    return Landmarks(torch.from_numpy(points), [s.name for s in specimens], groups_of(specimens))
