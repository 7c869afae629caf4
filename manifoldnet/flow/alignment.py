"""Direct alignment of two images by a motion of the whole frame.

Gauss-Newton steps run from coarse to fine. Each image moves half of the way, so the motion from b
to a is exactly the inverse of that from a to b. An edge fixes only the motion across it, so of all
motions that fit, the smallest and most nearly rigid is taken.
"""

import functools
from typing import Any

import numpy as np
import scipy.linalg
import scipy.ndimage
import torch
from torch import Tensor

from manifoldnet._ops.guard import guarded

GENERATORS = np.array(
    [
        [[0, 0, 1], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        [[0, -1, 0], [1, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [0, 1, 0], [0, 0, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [1, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [0, 1, 0]],
    ],
    dtype=float,
)
_COARSEST = 12  # a level with a side shorter than this is not halved again
_STEPS, _LONGEST_STEP = 12, 1.5  # for each level, and in its pixels
_SETTLED, _FINISHED = 0.15, 0.04  # the steps that end a coarse level and the finest
_OUTLIER = 4.0  # Cauchy's loss halves a weight at this many times the mean squared residual
_STIFFNESS = 0.5  # the price of a strain, beside that of the motion which it causes
# A motion counts as invisible if less than a share of it crosses edges. In a rough fit, the share
# grows with the residual, or the motion would slide far to gain a little.
_UNSEEN, _MISFIT, _MOST_UNSEEN = 0.005, 0.2, 0.05


def opencv() -> Any:
    """OpenCV, or an error that says how to install it."""
    try:
        import cv2
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "optical flow needs OpenCV: pip install opencv-python-headless"
        ) from None
    return cv2


def motion_matrix(coords: Tensor) -> Tensor:
    """The matrices (..., 3, 3) of coordinates along the first of `GENERATORS`."""
    generators = torch.from_numpy(GENERATORS[: coords.shape[-1]]).to(coords)
    return torch.matrix_exp((coords[..., None, None] * generators).sum(-3))


def motion_flow(matrix: Tensor, height: int, width: int) -> Tensor:
    """The flows (..., 2, height, width) of matrices that act on (x, y, 1), from the center."""
    x, y = (
        torch.arange((1 - n) / 2, n / 2, dtype=matrix.dtype, device=matrix.device)
        for n in (width, height)
    )
    along, down, shift = matrix[..., None, None].unbind(-3)
    moved = along * x + torch.addcmul(shift, down, y[:, None])
    places = moved[..., :2, :, :] / moved[..., 2:, :, :]
    return places - torch.stack(torch.meshgrid(x, y, indexing="xy"))


def align(
    pairs: np.ndarray, dim: int, start: np.ndarray | None = None, *, rough: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates (B, dim) of the motions within grey pairs (B, 2, H, W), and their errors.

    A gain and an offset of brightness are fitted too. An error is the RMS residual over the
    contrast, where the images overlap. From a `start` (B, dim), coarse levels are left out.
    `rough` says that the true motion may lie outside the group.
    """
    count, _, height, width = pairs.shape
    levels = _pyramid(pairs)[: None if start is None else 2]
    unknowns = np.zeros((count, 2 + dim))  # the offset, the gain and the motion
    if start is not None:
        unknowns[:, 2:] = start
    noise, errors, variance = np.ones(count), np.empty(count), pairs[:, 0].var((1, 2))
    for level in reversed(range(len(levels))):
        pixel, active = 2.0**level, np.arange(count)
        frame = np.array([pixel, (width - 1) / 2, (height - 1) / 2])
        # Far from the answer, a shear would mimic anything.
        free = 2 + (min(dim, 4) if start is None and 0 < level == len(levels) - 1 else dim)
        for _ in range(_STEPS):
            now = unknowns[active, :free]
            gram, moments = _linearize(levels[level], active, now, noise, frame)
            step, length = _step(gram, moments[:, :9], now, pixel, rough)
            unknowns[active, :free] = now + step / np.maximum(length / _LONGEST_STEP, 1)
            if not level:
                overlap, total, squares = gram[:, 0, 0], gram[:, 0, 1], gram[:, 1, 1]
                # The second bound is for a motion that pushes all detail out of the frame.
                contrast = np.minimum(
                    variance[active] * overlap, 2 * (squares - total**2 / overlap)
                )
                errors[active] = moments[:, 9] / np.maximum(contrast, 1e-9)
            if not len(active := active[length[:, 0] > (_SETTLED if level else _FINISHED)]):
                break
    # A gain that erases one of the images leaves no residual, and explains nothing.
    return unknowns[:, 2:], np.where(abs(unknowns[:, 1]) < 1, np.sqrt(errors), np.inf)


def _pyramid(pairs: np.ndarray) -> list[np.ndarray]:
    """Blurred pairs, from the finest. Each level has every other pixel of the one before."""
    cv2 = opencv()
    images, levels = list(pairs.astype(np.float32, copy=False).reshape(-1, *pairs.shape[2:])), []
    while True:
        level = np.empty((len(images), *images[0].shape), np.float32)
        for image, blurred in zip(images, level, strict=True):
            cv2.GaussianBlur(image, (3, 3), 0, blurred, 0, cv2.BORDER_REPLICATE)
        levels.append(level.reshape(-1, 2, *level.shape[1:]))
        if min(level.shape[1:]) < _COARSEST:
            return levels
        images = [cv2.pyrDown(image, borderType=cv2.BORDER_REPLICATE) for image in images]


def _step(
    gram: np.ndarray, moments: np.ndarray, now: np.ndarray, pixel: float, rough: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The Gauss-Newton step less the invisible part of the motion, and its length in `pixel`s."""
    free = now.shape[1]
    hessian, mass = gram[:, :free, :free], moments[:, 8, None]
    spread = (moments[:, 0, None] + moments[:, 4, None]) / mass
    spread -= np.square(moments[:, 6:8] / mass).sum(1, keepdims=True) - 1
    terms = np.concatenate([moments, mass * spread, mass * spread**2, gram[:, 0, :1]], 1)
    metric = (terms @ _metric_terms(free)).reshape(-1, free, free)
    unseen = _UNSEEN + rough * _MISFIT * gram[:, free:, free:] / (mass[..., None] * pixel**2)
    damped = np.linalg.solve(hessian + np.minimum(unseen, _MOST_UNSEEN) * metric, gram[:, :free])
    # Its eigenvalues are near 0 for invisible motions, and near 1 for others: push them there.
    visible, eye = damped[..., :free], np.eye(free)
    newton = (2 * eye - visible) @ damped[..., free:]
    for _ in range(2):
        visible = visible @ visible @ (3 * eye - 2 * visible)
    step = (visible @ (now[..., None] - newton))[..., 0] - now
    motion = step[:, None, 2:]
    squares = (motion @ metric[:, 2:, 2:] @ motion.swapaxes(1, 2))[:, 0] / mass
    return step, np.sqrt(np.abs(squares)) / pixel


@functools.cache
def _metric_terms(free: int) -> np.ndarray:
    """The squared size of a change is linear in 9 moments of the edges and 3 more numbers."""
    terms, rows = np.zeros((12, 10, 10)), GENERATORS[:, :2]
    terms[:9, 2:, 2:] = np.einsum("ira,jrb->abij", rows, rows).reshape(9, 8, 8)
    terms[9, [5, 6, 7], [5, 6, 7]] = terms[10, [8, 9], [8, 9]] = _STIFFNESS
    terms[11, [0, 1], [0, 1]] = 0.01
    return terms[:, :free, :free].reshape(12, -1)


def _plain_linearize(
    pairs: np.ndarray, active: np.ndarray, now: np.ndarray, noise: np.ndarray, frame: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the pairs `active`, the Gram matrix of the residual's derivatives and the residual.

    Also returns 9 moments of (x, y, 1) on the edges, and then the sum of squared residuals. Updates
    `noise`, the squared residual at which a pixel's weight is halved. `frame` holds the size of a
    pixel and the center of the image.
    """
    pixel, center, free = frame[0], frame[1:, None, None], now.shape[1]
    sides = np.array(pairs.shape[:1:-1])[:, None, None]
    grid = np.indices(pairs.shape[2:])[::-1] * pixel - center
    points = np.concatenate([grid, np.ones_like(grid[:1])])
    inner = points[:, 1:-1, 1:-1].reshape(3, -1)
    speeds = GENERATORS[: free - 2] @ inner
    speeds = speeds[:, :2] - speeds[:, 2:] * inner[:2]
    grams, moments = np.empty((len(active), free + 1, free + 1)), np.empty((len(active), 10))
    for row, (index, unknowns) in enumerate(zip(active, now, strict=True)):
        half = np.tensordot(unknowns[2:] / 2, GENERATORS[: free - 2], 1)
        depth, values = np.ones(grid[0].shape), []
        for image, way in zip(pairs[index], (-half, half), strict=True):
            moved = np.tensordot(scipy.linalg.expm(way), points, 1)
            places = (moved[:2] / np.maximum(moved[2], 1e-3) + center) / pixel
            depth = np.minimum(depth, np.minimum(places, sides - 1 - places).min(0) - 0.5)
            values.append(scipy.ndimage.map_coordinates(image, places[::-1], float, 1, "nearest"))
        mean = (values[0] + values[1]) / 2
        residual = (values[1] - values[0] + unknowns[0] + unknowns[1] * mean)[1:-1, 1:-1].ravel()
        slopes = np.stack([mean[1:-1, 2:] - mean[1:-1, :-2], mean[2:, 1:-1] - mean[:-2, 1:-1]])
        slopes = slopes.reshape(2, -1) / (2 * pixel)
        inside = np.maximum(depth, 0)[1:-1, 1:-1].ravel()
        weights = inside / (1 + residual**2 / noise[index])
        brightness = [np.ones_like(residual), mean[1:-1, 1:-1].ravel()]
        columns = np.stack([*brightness, *(speeds * slopes).sum(1), residual])
        edges = weights * np.square(slopes).sum(0)
        grams[row] = (columns * weights) @ columns.T + 1e-12 * np.eye(free + 1)
        moments[row, 9] = inside @ residual**2
        moments[row, :9] = ((inner * edges) @ inner.T + 1e-12 * np.eye(3)).ravel()
        noise[index] = _OUTLIER * (edges @ residual**2) / moments[row, 8] + 1e-6
    return grams, moments


def _by_kernel(*args: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from manifoldnet._ops.cpu.alignment import linearize  # Numba loads slowly

    return linearize(GENERATORS, _OUTLIER, *args)


_linearize = guarded("cpu", _by_kernel, _plain_linearize)
