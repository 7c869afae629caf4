"""Decode image files: each page, upright, and with all of its bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from manifoldnet.data.formats.reading import optional_module

_ANIMATED = {".gif", ".png", ".webp"}
_ORIENTATION = 274  # in TIFF and Exif alike


class Page(NamedTuple):
    """One picture of a file. Without a `number`, the file must have no other."""

    file: Path
    number: int | None = None

    @property
    def label(self) -> str:
        """What follows the file's name."""
        return "" if self.number is None else f" page {self.number + 1}"

    def __str__(self) -> str:
        return f"{self.file}{self.label}"


class Pixels(NamedTuple):
    """`values` (height, width, bands) of grey or RGB, and then any alpha."""

    values: np.ndarray
    white: int | None
    """None where the format does not say, as for floats."""


def pages(file: Path) -> list[Page]:
    """The pictures of a file, without its thumbnails."""
    numbers = [0]
    with _naming(file):
        if _is_tiff(file):
            with _tiff(file) as tiff:
                numbers = [n for n, page in enumerate(tiff.pages) if not n or not page.is_reduced]
        elif file.suffix.lower() in _ANIMATED:
            with Image.open(file) as image:
                numbers = list(range(getattr(image, "n_frames", 1)))
    return [Page(file, number) for number in numbers] if numbers[1:] else [Page(file)]


def has_color(page: Page) -> bool:
    """Without decoding it."""
    with _naming(page.file):
        if _is_tiff(page.file):
            with _tiff(page.file) as tiff:
                return tiff.pages[page.number or 0].photometric > 1
        with Image.open(page.file) as image:
            return Image.getmodebase(image.mode) != "L"


def declares_white(page: Page) -> bool:
    with _naming(page.file):
        if not _is_tiff(page.file):
            return True
        with _tiff(page.file) as tiff:
            return _white(tiff.pages[page.number or 0]) is not None


def decode(page: Page) -> Pixels:
    """Pillow refuses an image of over 179 million pixels before decoding it."""
    image, white = _decoded(page)
    return Pixels(np.atleast_3d(image), white)


def decode_bands(page: Page) -> tuple[list[Image.Image], int | None]:
    """The same, as an image for each band."""
    image, white = _decoded(page)
    if isinstance(image, Image.Image):
        return list(image.split()), white
    bands = np.atleast_3d(image).transpose(2, 0, 1)
    return [Image.fromarray(band.astype(np.float32)) for band in bands], white


def _decoded(page: Page) -> tuple[Any, int | None]:
    file, number = page
    with _naming(file):
        if _is_tiff(file):
            with _tiff(file) as tiff:
                if number is None and tiff.pages.is_multipage:
                    _require_one(file)
                stored = tiff.pages[number or 0]
                if stored.bitspersample > (8 if stored.samplesperpixel > 1 else 32):
                    return _deep_tiff(stored)
                white = _white(stored)
        else:
            white = 65535
        with Image.open(file) as image:
            if number is None and getattr(image, "is_animated", False):
                _require_one(file)
            image.seek(number or 0)
            if deep := _deep_color(image, file):
                return deep
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode[0] in "IF":
                return np.asarray(image), white
            mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
            mode += "A" * image.has_transparency_data
            return image if image.mode == mode else image.convert(mode), 255


def _require_one(file: Path) -> None:
    if (count := len(pages(file))) > 1:
        raise ValueError(
            f"it has {count} pages where one image is expected, so each needs a file of its own"
        )


def _white(stored: Any) -> int | None:
    is_bounded = stored.bitspersample <= 16 and stored.dtype.kind != "f"
    return 2**stored.bitspersample - 1 if is_bounded else None


def _deep_tiff(stored: Any) -> Pixels:
    """Pillow has no colour of over 8 bits, and no doubles."""
    if stored.imagewidth * stored.imagelength > 2 * (Image.MAX_IMAGE_PIXELS or np.inf):
        raise ValueError("it has too many pixels")
    if stored.photometric not in (1, 2) or stored.samplesperpixel > 2 * stored.photometric:
        raise ValueError("its bands are neither grey nor RGB: save them as a .npy array")
    values = stored.asarray()
    values = np.moveaxis(values, 0, -1) if stored.axes[0] == "S" else np.atleast_3d(values)
    return Pixels(_upright(values, stored.tags.valueof(_ORIENTATION, 1)), _white(stored))


def _deep_color(image: Any, file: Path) -> Pixels | None:
    """The colours of a PNG or PPM file that Pillow would cut to 8 bits."""
    if image.format not in ("PNG", "PPM") or not image.mode.startswith("RGB"):
        return None
    decoder, _, offset, layout = image.tile[0]
    if image.format == "PNG" and ";16" in str(layout):
        codecs = optional_module("imagecodecs", f"the 16-bit colour of {file}")
        values = codecs.png_decode(file.read_bytes())
        return Pixels(_upright(values, image.getexif().get(_ORIENTATION, 1)), 65535)
    if decoder == "ppm" and layout[-1] > 255:
        values = np.fromfile(file, ">u2", image.height * image.width * 3, offset=offset)
        return Pixels(values.reshape(image.height, image.width, 3), layout[-1])
    return None


def _upright(values: np.ndarray, orientation: int) -> np.ndarray:
    values = values.swapaxes(0, 1) if orientation > 4 else values
    return np.flip(values, [(0,), (), (1,), (0, 1)][orientation % 4] if orientation else ())


def _is_tiff(file: Path) -> bool:
    if file.suffix.lower() not in (".tif", ".tiff"):
        return False
    with file.open("rb") as stream:
        return stream.read(2) in (b"II", b"MM")


def _tiff(file: Path) -> Any:
    import tifffile

    return tifffile.TiffFile(file)


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each decoder reports damage by exceptions of its own
        raise ValueError(f"cannot read {file} ({error}): repair, remove or exclude it") from error
