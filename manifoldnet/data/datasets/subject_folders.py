"""Read a folder that holds one sub-folder of images for each subject."""

import os
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import torch

from manifoldnet.data.formats.image_files import Page, pages
from manifoldnet.data.formats.images import SUFFIXES, float_white, height_and_width, read_image
from manifoldnet.data.formats.reading import files_under
from manifoldnet.data.subjects import Subjects, require_room

UNLIT_VIEWS = ("*_ambient.*",)


def read_subject_folders(
    path: str | os.PathLike[str],
    size: int | Sequence[int] = 28,
    exclude: Sequence[str] = UNLIT_VIEWS,
) -> Subjects:
    """Read a folder that has one sub-folder of aligned images for each subject.

    Sub-folders are searched to any depth for PNG, JPEG, TIFF, PGM, PPM, BMP, GIF and WebP files,
    grey or colour, with 8 or 16 bits. Each image is rotated as its EXIF tag says and made grey, but
    not cropped. Each page of a file is an image. Hidden files, files of other types and sub-folders
    without images are skipped. An unreadable image raises an error that names it.

    Args:
        path: The folder.
        size: The side, or the `(height, width)`, that images are averaged down to. All images
            together may have 2³⁰ pixels, which is 1.3 million images of 28 x 28.
        exclude: Glob patterns of file names to leave out, in any letter case.

    Returns:
        A dict from each sub-folder's name to its images `(count, height, width)`, from 0 to 1.
    """
    root = Path(path)
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder: give one with a sub-folder per subject")
    shape = height_and_width(size)
    listing = {
        folder.name: own
        for folder in sorted(root.iterdir())
        if not folder.name.startswith(".") and (own := _images(folder, exclude))
    }
    if not listing:
        raise ValueError(
            f"no sub-folder of {root} holds images: put each subject's images in a sub-folder"
        )
    require_room(sum(map(len, listing.values())), *shape)
    white = float_white(page for own in listing.values() for page in own)
    return {
        name: torch.from_numpy(np.concatenate([read_image(page, 1, *shape, white) for page in own]))
        for name, own in listing.items()
    }


def _images(folder: Path, exclude: Sequence[str]) -> list[Page]:
    files = sorted(
        file
        for file in files_under(folder, SUFFIXES)
        if not any(fnmatch(file.name.lower(), pattern.lower()) for pattern in exclude)
    )
    return [page for file in files for page in pages(file)]
