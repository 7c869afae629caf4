"""Read a MATLAB file that holds one image in each row, as the small copies of CMU PIE do."""

import math
import os
from pathlib import Path

import numpy as np
import torch

from manifoldnet.data.formats.matlab import open_mat
from manifoldnet.data.formats.reading import reading, whole
from manifoldnet.data.subjects import Subjects


def read_image_matrix(path: str | os.PathLike[str], height: int | None = None) -> Subjects:
    """Read images from a MATLAB file with one in each row, as the small copies of CMU PIE have.

    Args:
        path: A .mat file with the images `fea` `(N, pixels)`, each stored column by column, and
            their labels `gnd`. If any pixel is over 1, all are divided by 255.
        height: The height of an image. By default the images are square.

    Returns:
        A dict from each label to its images, `(count, height, width)`.
    """
    with reading(path):
        Path(path).stat()  # SciPy does not say that a file is missing
        loaders = open_mat(Path(path))
        if not {"fea", "gnd"} <= set(loaders):
            raise ValueError(f"it needs fea and gnd, and has {', '.join(loaders) or 'nothing'}")
        arrays = (loaders[name]() for name in ("fea", "gnd"))
        rows, labels = (whole(array) for array in arrays)
        rows, labels = rows.astype(np.float32), labels.ravel()
    if rows.ndim != 2 or len(rows) != len(labels) or not np.isfinite(rows).all():
        raise ValueError(f"fea in {path} must have a finite row for each of {len(labels)} labels")
    pixels = rows.shape[1]
    if pixels % height if height else math.isqrt(pixels) ** 2 != pixels:
        raise ValueError(f"the images in {path} have {pixels} pixels: give a height that fits")
    images = torch.from_numpy(rows / 255 if rows.max() > 1 else rows)
    images = images.reshape(len(rows), -1, height or math.isqrt(pixels)).mT
    return {str(label).removesuffix(".0"): images[labels == label] for label in np.unique(labels)}
