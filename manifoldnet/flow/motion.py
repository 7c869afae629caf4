"""Motions of the whole image that form a Lie group: translations up to homographies."""

import functools
from contextlib import suppress
from typing import Literal

import numpy as np
import scipy.linalg
import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._core.dtypes import at_least_single
from manifoldnet.flow.alignment import GENERATORS, align, motion_flow, motion_matrix
from manifoldnet.flow.checks import as_flow, as_images
from manifoldnet.flow.matching import Tolerance, edge_weights
from manifoldnet.flow.solvers import Solver, gray_pairs, in_image_blocks, optical_flow
from manifoldnet.flow.warping import pixel_grid, sharp_warp, stays_inside

Kind = Literal["translation", "rigid", "similarity", "affine", "projective"]

_SIZES = {"translation": 2, "rigid": 3, "similarity": 4, "affine": 6, "projective": 8}
_FITTED_PIXELS, _STEPS = 4096, 8
_SURE = 0.6  # of the tolerance: an alignment with a larger error may be a local minimum


class MotionGroup:
    """A Lie group of motions of the whole image, as 3 x 3 matrices that act on (x, y, 1).

    Positions are in pixels from the center of the image. A motion's coordinates are the first `dim`
    of these: shift in x, shift in y, clockwise angle, log of the scale, two shears and two tilts.

    Args:
        kind: The group. In the order listed, they have 2, 3, 4, 6 and 8 coordinates.

    Attributes:
        dim: The number of coordinates.
        generators: (dim, 3, 3), the matrix of each coordinate in the Lie algebra.

    Examples:
        >>> a, b = mn.data.turning_texture(torch.tensor([0.0, 0.3]))
        >>> round(mn.flow.MotionGroup("rigid").between(a, b)[2].item(), 2)
        0.3
    """

    def __init__(self, kind: Kind) -> None:
        if kind not in _SIZES:
            raise ValueError(f"kind must be one of {', '.join(_SIZES)}, not {kind!r}")
        self.kind, self.dim = kind, _SIZES[kind]
        self.generators = torch.tensor(GENERATORS[: self.dim])

    def __repr__(self) -> str:
        return f"MotionGroup({self.kind!r})"

    def exp(self, coords: Tensor) -> Tensor:
        """The matrices (..., 3, 3) of `coords` (..., dim); differentiable."""
        if coords.shape[-1:] != (self.dim,):
            raise ValueError(f"{self} needs coords (..., {self.dim}), not {tuple(coords.shape)}")
        return motion_matrix(at_least_single(coords))

    def log(self, matrix: Tensor) -> Tensor:
        """The coordinates (..., dim) of `matrix` (..., 3, 3), which may have any positive scale.

        What lies outside the group is dropped. It runs on the CPU, without gradient.
        """
        if matrix.shape[-2:] != (3, 3) or not matrix.isfinite().all():
            raise ValueError(f"{self} needs finite matrices (..., 3, 3): got {tuple(matrix.shape)}")
        items = matrix.double().reshape(-1, 3, 3).numpy(force=True)
        if (flat := np.linalg.det(items).reshape(matrix.shape[:-2]) == 0).any():
            raise ValueError(
                f"the matrix{first_item(torch.as_tensor(flat))} is singular, and so is no motion"
            )
        logs = np.array([scipy.linalg.logm(item) for item in items]).reshape(matrix.shape)
        if (bad := torch.as_tensor(abs(logs.imag).max((-2, -1)) > 1e-6)).any():
            raise ValueError(
                f"the motion{first_item(bad)} mirrors the image or turns it by exactly half a "
                "circle, and has no single logarithm: take it in smaller steps"
            )
        algebra = torch.from_numpy(logs.real - logs.real[..., 2:, 2:] * np.eye(3))
        coords = algebra.flatten(-2) @ self.generators.flatten(1).pinverse()
        return coords.to(matrix.device, torch.promote_types(matrix.dtype, torch.float32))

    def flow(self, coords: Tensor, height: int, width: int) -> Tensor:
        """The flow (..., 2, height, width) of the motion `coords` (..., dim); differentiable."""
        return motion_flow(self.exp(coords), height, width)

    def act(self, coords: Tensor, image: Tensor) -> Tensor:
        """`image` (..., C, H, W) after the motion `coords` (..., dim); differentiable in both."""
        return sharp_warp(image, self.flow(-coords, *image.shape[-2:]))

    def fit(self, flow: Tensor, weights: Tensor | None = None) -> Tensor:
        """The coordinates (..., dim) of the motion nearest `flow` (..., 2, H, W).

        Pixels count by `weights` (..., 1, H, W). It takes Gauss-Newton steps with a Cauchy loss, so
        wrong patches count little. It runs on the CPU, without gradient.
        """
        flow = as_flow(flow).detach()
        weights = torch.ones_like(flow[..., :1, :, :]) if weights is None else weights
        stride = max(1, int((flow.shape[-2:].numel() / _FITTED_PIXELS) ** 0.5))
        points, moves, prior = (
            field[..., ::stride, ::stride].flatten(-2).cpu().double()
            for field in (_centered(flow), flow, weights)
        )
        if not (moves.isfinite().all() and (prior >= 0).all() and (prior.sum(-1) > 0).all()):
            raise ValueError("give a finite flow, and weights that are not negative or all zero")
        targets, prior = points[:2] + moves, prior / prior.sum(-1, keepdim=True)
        affine = (moves * prior) @ points.T @ ((points * prior) @ points.T).pinverse()
        matrix = self.exp(self.log(torch.eye(3) + torch.nn.functional.pad(affine, (0, 0, 0, 1))))
        for _ in range(_STEPS):
            moved = matrix @ points
            moved = moved / moved[..., 2:, :]
            misses = targets - moved[..., :2, :]
            lengths = torch.hypot(*misses.split(1, -2))
            trust = prior / (1 + (lengths / ((lengths * prior).sum(-1, keepdim=True) + 1e-9)) ** 2)
            speeds = self.generators @ moved.unsqueeze(-3)
            slopes = speeds[..., :2, :] - speeds[..., 2:, :] * moved[..., None, :2, :]
            rows = (slopes * trust.sqrt().unsqueeze(-3)).flatten(-2).mT
            wanted = (misses * trust.sqrt()).flatten(-2).unsqueeze(-1)
            step = torch.linalg.lstsq(rows, wanted, driver="gelsd").solution.squeeze(-1)
            matrix = self.exp(step) @ matrix
        return self.log(matrix).to(flow)

    def between(
        self, a: Tensor, b: Tensor, solver: Solver | None = None, tolerance: Tolerance | None = None
    ) -> Tensor:
        """The coordinates (..., dim) of the motion that takes images `a` to `b` (..., C, H, W).

        The grey images are aligned directly, by coarse-to-fine Gauss-Newton steps that allow for
        outliers and a change of exposure. If a large residual remains, dense flows from `solver`
        give a second start. The result is NaN if the residual still exceeds `tolerance.warp_error`.
        A motion that the images cannot show, such as that along a straight edge, is left near zero.
        It runs on the CPU, without gradient.
        """
        a = as_images(a, "a")
        b = as_images(b, "b", like=a).to(a.dtype)
        work = functools.partial(self._between, solver, (tolerance or Tolerance()).warp_error)
        return in_image_blocks(work, a, b)[0]

    def _between(self, solver: Solver | None, most: float, a: Tensor, b: Tensor) -> tuple[Tensor]:
        if not len(a):
            return (a.new_empty(0, self.dim),)
        pairs = gray_pairs(a, b).numpy()
        coords, errors = align(pairs, self.dim)
        if len(rows := np.flatnonzero(~(errors <= _SURE * most))):
            start = self._from_flows(a[rows], b[rows], solver).numpy(force=True)
            found, left = align(pairs[rows], self.dim, start)
            better = ~(errors[rows] <= left)
            coords[rows[better]], errors[rows[better]] = found[better], left[better]
        coords[~(errors <= most)] = np.nan
        return (torch.from_numpy(coords).to(a),)

    def _from_flows(self, a: Tensor, b: Tensor, solver: Solver | None) -> Tensor:
        """Three times, the flow is solved from the last fit and fitted again."""
        weights, start, coords = edge_weights(a), None, a.new_zeros(len(a), self.dim)
        for _ in range(3):
            flow = optical_flow(a, b, solver, start=start)
            for row, each in enumerate(weights * (stays_inside(flow) + 1e-9)):
                with suppress(ValueError):  # a lost flow may look like a mirroring
                    coords[row] = self.fit(flow[row], each)
            start = self.flow(coords, *a.shape[-2:])
        return coords


def _centered(like: Tensor) -> Tensor:
    """(x, y, 1) of each pixel, from the centre."""
    grid = pixel_grid(like)
    return torch.cat([grid - grid[:, -1:, -1:] / 2, torch.ones_like(grid[:1])])
