"""The outline of the shape in a mask image."""

from pathlib import Path
from typing import Literal

import numpy as np

from manifoldnet._core.color import LUMA
from manifoldnet.data.formats.image_files import Page, decode

Foreground = Literal["auto", "light", "dark"]


def trace_mask(file: Path, foreground: Foreground = "auto") -> tuple[np.ndarray, float]:
    """The outline (n, 2) of the largest part, with y upward, and that part's share of the shape."""
    from scipy import ndimage  # slow to import
    from skimage import filters, measure

    gray = _read_gray(file, foreground)
    if not gray.min() < gray.max():
        raise ValueError(f"{file} is blank: repair or remove it")
    mask = gray > filters.threshold_otsu(gray)
    if foreground == "dark" or (foreground == "auto" and _is_background(mask)):
        mask = ~mask
    parts, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(parts.ravel())[1:]
    largest = np.pad(parts == areas.argmax() + 1, 1)
    contours = measure.find_contours(largest, 0.5, fully_connected="high")
    outer = min(contours, key=lambda contour: contour[:, 0].min())[:-1]
    # The steps between pixels would make a slanted edge 8% longer than a level one.
    rows, columns = ndimage.gaussian_filter1d(outer, 1.5, axis=0, mode="wrap").T - 1
    return np.stack([columns, len(gray) - 1 - rows], -1), areas.max() / areas.sum()


def _read_gray(file: Path, foreground: Foreground) -> np.ndarray:
    values, white = decode(Page(file))
    bands = values.astype(np.float32)
    gray = bands[..., :3] @ np.array(LUMA, np.float32) if bands.shape[-1] > 2 else bands[..., 0]
    if bands.shape[-1] % 2 or not np.ptp(bands[..., -1]):
        return gray
    white = white or bands.max()
    opacity = bands[..., -1] / white
    if foreground != "auto":  # on paper of the other shade
        return gray * opacity + white * (foreground == "dark") * (1 - opacity)
    solid = opacity > opacity.max() / 2
    is_cut_out = not _is_background(solid) or not np.ptp(gray[solid])
    return opacity if is_cut_out else gray


def _is_background(mask: np.ndarray) -> bool:
    """Whether the mask holds most of the corners or, in a tie, most of the border."""
    corners = mask[np.ix_([0, -1], [0, -1])].sum()
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    return bool(border.mean() > 0.5 if corners == 2 else corners > 2)
