"""Image files as arrays (channels, height, width) from 0 to 1."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from manifoldnet._core.color import LUMA
from manifoldnet.data.formats.image_files import (
    Page,
    declares_white,
    decode,
    decode_bands,
    has_color,
)

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".pgm", ".pnm", ".ppm"}
LONGEST_SIDE = 96
_WHITES = (1, 255, 65535)
_OVERSHOOT = 2  # filters and resampling take pixels somewhat beyond white


def read_image(page: Page, channels: int, height: int, width: int, white: float = 1) -> np.ndarray:
    """The image, upright, in grey (one channel) or RGB (three), and averaged to the size.

    `white` is that of floats. What is transparent shows white paper.
    """
    bands, own_white = decode_bands(page)
    white = own_white or white
    if len(bands) in (2, 4):
        bands = list(map(Image.fromarray, _on_paper(np.array(bands, np.float32), white)))
    small = [band.convert("F").resize((width, height), Image.Resampling.BOX) for band in bands]
    pixels = np.array(small) / np.float32(white)
    if not np.isfinite(pixels).all():
        raise ValueError(
            f"{page} has pixels that are NaN or infinite: repair, remove or exclude it"
        )
    if len(pixels) > channels:
        pixels = np.tensordot(np.array(LUMA, np.float32), pixels, 1)
    return np.broadcast_to(pixels, (channels, height, width))


def _on_paper(values: np.ndarray, white: float) -> np.ndarray:
    ink, opacity = values[:-1], values[-1] / np.float32(white)
    visible = ink[:, opacity > 0]
    paper = 0 if visible.size and visible.min() == white else white  # white ink needs black paper
    return ink * opacity + np.float32(paper) * (1 - opacity)


def float_white(pages: Iterable[Page]) -> float:
    """White in images of floats, which do not state it: one for all, so that dark ones stay so."""
    white = 1
    for page in pages:
        if not declares_white(page):
            values = np.abs(decode(page).values)
            brightest = values.max(initial=0, where=np.isfinite(values))
            if brightest > _OVERSHOOT * _WHITES[-1]:
                raise ValueError(
                    f"{page} holds {brightest:.3g}, which is no pixel: save it as a .npy array"
                )
            white = max(white, min(each for each in _WHITES if brightest <= _OVERSHOOT * each))
    return white


def height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    sides = [size, size] if isinstance(size, int) else list(size)
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"size is {size}: give a positive number, or [height, width]")
    return sides[0], sides[1]


def image_shape(pages: Sequence[Page], size: Sequence[int] | None) -> tuple[int, int, int]:
    """The shape to read `pages` in: without a `size`, the first one's, cut down if it is large."""
    if size is None:
        sides = decode(pages[0]).values.shape[:2]
        size = [max(1, round(min(1, LONGEST_SIDE / max(sides)) * side)) for side in sides]
    return 3 if any(map(has_color, pages)) else 1, size[0], size[1]
