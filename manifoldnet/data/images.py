"""Image files as arrays (channels, height, width) from 0 to 1."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
SUFFIXES |= {".pgm", ".pnm", ".ppm"}
LONGEST_SIDE = 96
_WHITE = {"F": 1, "I": 65535, "I;16": 65535, "I;16B": 65535}  # 255 in every other mode
_INSPECTED = 64


def read_image(file: Path, channels: int, height: int, width: int) -> np.ndarray:
    """The image, upright, in grey (one channel) or RGB (three), and averaged to the size."""
    with opened(file) as image:
        bands = image.convert("RGB").split() if channels == 3 and not _is_gray(image) else [image]
        small = [band.convert("F").resize((width, height), Image.Resampling.BOX) for band in bands]
        pixels = np.array(small) / np.float32(_WHITE.get(image.mode, 255))
    if not np.isfinite(pixels).all():
        raise ValueError(
            f"{file} has pixels that are NaN or infinite: repair, remove or exclude it"
        )
    return np.broadcast_to(pixels, (channels, height, width))


def height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    sides = [size, size] if isinstance(size, int) else list(size)
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(f"size is {size}: give a positive number, or [height, width]")
    return sides[0], sides[1]


def image_shape(files: Sequence[Path], size: Sequence[int] | None) -> tuple[int, int, int]:
    """The shape to read `files` in: without a `size`, the first one's, cut down if it is large."""
    channels = 1
    for file in reversed(files[:: 1 + len(files) // _INSPECTED]):
        with opened(file) as image:
            channels = channels if _is_gray(image) else 3
    shrink = min(1, LONGEST_SIDE / max(image.size))
    height, width = size or [max(1, round(shrink * side)) for side in (image.height, image.width)]
    return channels, height, width


def _is_gray(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L"


@contextmanager
def opened(file: Path) -> Iterator[Image.Image]:
    """The image, upright. Pillow refuses one of over 179 million pixels before decoding it."""
    try:
        with Image.open(file) as image:
            ImageOps.exif_transpose(image, in_place=True)
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"cannot read {file} ({error}): repair, remove or exclude it") from error
