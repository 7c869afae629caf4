"""The flag mean and flag median: averages of subspaces that may differ in dimension."""

from collections.abc import Sequence

import torch
from torch import Tensor

from manifoldnet._core.convergence import Estimate, warn_unconverged
from manifoldnet._solvers.descent import descend
from manifoldnet._solvers.space import default_tol
from manifoldnet.linalg import safe_sqrt, widen
from manifoldnet.manifolds import Grassmann, Manifold
from manifoldnet.manifolds.arguments import prepare
from manifoldnet.stats.leading_eigenpairs import Leading, leading_eigen
from manifoldnet.stats.sample import Points, as_tensor, checked_sample, exact, normalized

Subspaces = Points | Sequence[Points]
"""Frames (..., N, n, k), or a list of N frames (..., n, k_i)."""


def flag_mean(manifold: Grassmann, subspaces: Subspaces, weights: Points | None = None) -> Estimate:
    """The subspace with the least weighted sum of squared chordal distances, Σ sin² θ.

    Between subspaces of unequal dimension, the sum runs over the principal angles θ that they have.
    The columns of the result are ordered: the first r span the flag mean of dimension r (Draper,
    Kirby, Marks, Marrinan and Peterson 2014). It has first derivatives.

    Args:
        manifold: The Grassmannian of the result, which sets its dimension p.
        subspaces: Frames (..., N, n, k), or a list of N frames (..., n, k_i) of any dimensions.
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.

    Returns:
        A named tuple of `point` (..., n, p), `converged` (...) and `residual` (...).

    Examples:
        The line that two planes share:

        >>> axes = torch.eye(3)
        >>> line = mn.stats.flag_mean(mn.Grassmann(3, 1), [axes[:, :2], axes[:, 1:]]).point
        >>> line.abs().flatten()
        tensor([0., 1., 0.])
    """
    columns = _Columns(manifold, subspaces)
    weights = normalized(weights, len(columns.sizes), columns.rows)
    values, vectors, gap = columns.leading(columns.rows, weights)
    tied = gap <= 16 * torch.finfo(values.dtype).eps * values[..., 0]
    return exact(manifold, manifold.unwhitened(vectors), tied if manifold.dim else None)


@torch.no_grad()
def flag_median(
    manifold: Grassmann,
    subspaces: Subspaces,
    weights: Points | None = None,
    *,
    tol: float | None = None,
    max_iter: int = 500,
) -> Estimate:
    """The subspace with the least weighted sum of chordal distances, (Σ sin² θ)^½.

    It iterates flag means that are reweighted by the inverse distances (Mankovich, King, Peterson
    and Kirby 2022). The columns are ordered as in `flag_mean`. It is not differentiable.

    Args:
        manifold: The Grassmannian of the result, which sets its dimension p.
        subspaces: Frames (..., N, n, k), or a list of N frames (..., n, k_i) of any dimensions.
        weights: Non-negative weights (..., N), which need not sum to 1. Equal by default.
        tol: The step length at which to stop. By default 6e-6 in float32 and 1e-8 in float64.
        max_iter: The most iterations.

    Returns:
        A named tuple of `point` (..., n, p), `converged` (...) and `residual` (...).
    """
    columns = _Columns(manifold, subspaces)
    weights = widen(normalized(weights, len(columns.sizes), columns.rows))
    # The answer lies in the span of the data, so the iteration works in a basis of that span.
    rows, basis = widen(columns.rows), None
    if rows.shape[-2] < rows.shape[-1]:
        basis, triangle = torch.linalg.qr(rows.mH)
        rows = triangle.mH
    within = Grassmann(rows.shape[-1], manifold.p, manifold.complex)
    lengths = columns.totals(rows.abs().square().sum(-1))
    angles = lengths * columns.sizes.clamp_max(manifold.p) / columns.sizes
    eps = torch.finfo(columns.rows.dtype).eps

    def mean_seen_from(x: Tensor) -> Tensor:
        sines2 = angles - columns.totals((rows @ x).abs().square().sum(-1))
        # Smoothed at the level of the rounding in the frames, so that a sample can be the median.
        return columns.leading(rows, weights * (sines2.abs() + max(eps**2, 1e-13)).rsqrt()).vectors

    x, converged, residual = descend(
        within,
        lambda x: within.log(x, mean_seen_from(x)),
        columns.leading(rows, weights).vectors,
        max(default_tol(columns.rows), 1e-8) if tol is None else tol,
        max_iter,
    )
    warn_unconverged("flag_median", converged, residual, "raise max_iter or tol")
    x = mean_seen_from(x)  # with its columns in order
    point = manifold.unwhitened(x if basis is None else basis @ x).to(columns.rows.dtype)
    return Estimate(point, converged, residual.to(point.real.dtype))


def require_grassmann(routine: str, manifold: Manifold) -> None:
    if not isinstance(manifold, Grassmann):
        raise TypeError(f"{routine} averages subspaces: give it a Grassmann, not {manifold!r}")


class _Columns:
    """The whitened columns of all the frames, as the rows (..., sum of sizes, n) of one matrix."""

    def __init__(self, manifold: Grassmann, subspaces: Subspaces) -> None:
        require_grassmann("a flag mean or median", manifold)
        self.rank = manifold.p
        if not isinstance(subspaces, Sequence):
            frames = as_tensor(subspaces)
            frames = checked_sample(_home(manifold, frames), frames, allow_nan=True)
            frames = manifold.whitened(frames)
            self.rows, sizes = frames.mH.flatten(-3, -2), [frames.shape[-1]] * frames.shape[-3]
        else:
            parts = [_frame(manifold, f, f"subspaces[{i}]") for i, f in enumerate(subspaces)]
            if len({part.shape[:-2] for part in parts}) != 1:
                raise ValueError("subspaces must hold at least one frame, all of one batch shape")
            self.rows, sizes = torch.cat(parts, -1).mH, [part.shape[-1] for part in parts]
        if sum(sizes) < self.rank:
            raise ValueError(
                f"the subspaces have {sum(sizes)} dimensions in all, too few for {manifold}"
            )
        self.sizes = torch.tensor(sizes, device=self.rows.device)
        self.owners = torch.repeat_interleave(self.sizes)

    def leading(self, rows: Tensor, weights: Tensor) -> Leading:
        return leading_eigen(rows * safe_sqrt(weights)[..., self.owners, None], self.rank)

    def totals(self, values: Tensor) -> Tensor:
        """From one number for each column to their sum for each subspace."""
        zeros = values.new_zeros((*values.shape[:-1], len(self.sizes)))
        return zeros.index_add(-1, self.owners, values)


def _home(manifold: Grassmann, frames: Tensor) -> Grassmann:
    """The Grassmannian of the frames; `manifold` itself if they have none, for its error."""
    fits = frames.ndim > 1 and 0 < frames.shape[-1] <= manifold.n
    return manifold.with_dimension(frames.shape[-1]) if fits else manifold


def _frame(manifold: Grassmann, frame: Points, name: str) -> Tensor:
    frame = as_tensor(frame)
    home = _home(manifold, frame)
    (prepared,) = prepare(home, [name], [frame])
    home.validate(frame, name, allow_nan=True)
    return manifold.whitened(prepared)
