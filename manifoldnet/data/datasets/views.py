"""Read a folder of views, and Middlebury's flow files."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.image_files import Page, decode, pages
from manifoldnet.data.formats.images import SUFFIXES, float_white, image_shape, read_image
from manifoldnet.data.formats.reading import files_under, leave_out, listed
from manifoldnet.data.subjects import require_room
from manifoldnet.manifolds import arguments

_UNKNOWN = 1e9


class Views(NamedTuple):
    """The images that `read_views` found in a folder.

    Attributes:
        images: The images `(N, C, H, W)`, from 0 to 1.
        names: The path of each image within the folder.
        skipped: A message for each file that was left out.
    """

    images: Tensor
    names: list[str]
    skipped: list[str]


def read_views(
    folder: str | os.PathLike[str], size: int = 128, *, pattern: str = "*", skip_bad: bool = False
) -> Views:
    """Read a folder of images of one scene or object, such as the views from a turntable.

    Files are sorted by name, with 2 before 10. Each page of a file is an image.

    Args:
        folder: The folder, which is searched to any depth.
        size: Larger images are shrunk until their longer side has this many pixels.
        pattern: A glob pattern that the file names must match.
        skip_bad: Leave out, with a `DataWarning`, files that are damaged or whose aspect ratio
            differs from that of the rest. Otherwise they raise an error.

    Returns:
        The images, their names, and what was left out.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder: give one that holds the images")
    sizes, skipped = dict[Page, tuple[int, ...]](), []
    for file in files_under(folder, SUFFIXES):
        try:
            for page in pages(file) if file.match(pattern) else []:
                sizes[page] = decode(page).values.shape[:2]
        except ValueError as error:
            skipped.append(str(error))
    if not sizes:
        raise ValueError(listed(skipped) or f"{folder} holds no images named {pattern}")
    height, width = sorted(sizes.values(), key=lambda s: (s[0] / s[1], s))[len(sizes) // 2]
    odd = {file: s for file, s in sizes.items() if abs(s[0] * width / (s[1] * height) - 1) > 0.02}
    skipped += [
        f"{f} is {w} x {h}, unlike {width} x {height}: crop it" for f, (h, w) in odd.items()
    ]
    files = [file for file in sizes if file not in odd]
    leave_out(skipped, skip_bad, len(files))
    shrink = min(1, arguments.size("size", size, least=2) / max(height, width))
    shape = image_shape(files, [max(1, round(shrink * side)) for side in (height, width)])
    require_room(len(files), *shape[1:])
    white = float_white(files)
    images = torch.from_numpy(np.stack([read_image(page, *shape, white) for page in files]))
    names = [page.file.relative_to(folder).as_posix() + page.label for page in files]
    return Views(images, names, skipped)


def read_flo(path: str | os.PathLike[str]) -> Tensor:
    """Read an optical flow from a Middlebury .flo file.

    Args:
        path: The file.

    Returns:
        The flow `(2, H, W)` in pixels, horizontal component first, with NaN where it is unknown.
    """
    with Path(path).open("rb") as file:
        head = file.read(12)
        width, height = (int.from_bytes(head[at : at + 4], "little") for at in (4, 8))
        if head[:4] != b"PIEH" or Path(path).stat().st_size != 12 + 8 * width * height:
            raise ValueError(f"{path} is not a whole Middlebury .flo file: fetch or write it again")
        values = np.fromfile(file, "<f4").reshape(height, width, 2)
    flow = torch.from_numpy(values.transpose(2, 0, 1).copy())
    return flow.where((flow.abs() <= _UNKNOWN).all(0), torch.nan)
