"""Layers between positive definite matrices, and between subspaces (Huang et al. 2017, 2018)."""

import math

import torch
from torch import Tensor, nn

from manifoldnet.linalg import clamp_eigenvalues, full_precision, logm, polar, sym
from manifoldnet.linalg.factor import identity
from manifoldnet.linalg.hermitian_coords import hermitian_coords
from manifoldnet.linalg.products import full_product
from manifoldnet.manifolds.arguments import size


class _MatrixMap(nn.Module):
    """A learnt matrix (in_features, out_features), or one for each channel.

    Complex entries are stored as pairs, since `double()` and `to()` mishandle complex parameters.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        channels: int | None = None,
        complex: bool = False,
    ) -> None:
        super().__init__()
        self.in_features = size("in_features", in_features)
        self.out_features = size("out_features", out_features)
        self.channels, self.complex = channels, complex
        copies = () if channels is None else (size("channels", channels),)
        pair = (2,) if complex else ()
        self.entries = nn.Parameter(torch.empty(*copies, in_features, out_features, *pair))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draw orthonormal columns at random, or rows if the layer widens."""
        noise = torch.randn_like(self._matrix(self.entries))
        widens = self.out_features > self.in_features
        frame = _gram_schmidt(noise.mT).mT if widens else _gram_schmidt(noise)
        self.entries.copy_(torch.view_as_real(frame) if self.complex else frame)

    def _matrix(self, like: Tensor) -> Tensor:
        """In at least single precision, and at least that of `like`."""
        dtype = torch.promote_types(like.real.dtype, self.entries.dtype)
        entries = self.entries.to(torch.promote_types(dtype, torch.float32))
        return torch.view_as_complex(entries) if self.complex else entries

    def _check(self, points: Tensor, columns: int | None) -> None:
        rows = self.in_features
        if points.ndim < 2 or points.shape[-2:] != (rows, columns or points.shape[-1]):
            raise ValueError(
                f"the input has shape {tuple(points.shape)}, but {self} needs "
                f"(..., {rows}, {columns or 'p'}): change in_features"
            )
        if self.channels and points.shape[-3:-2] not in [(1,), (self.channels,)]:
            raise ValueError(
                f"the input has shape {tuple(points.shape)}, but {self} needs an axis of 1 or "
                f"{self.channels} before the matrices: add it with unsqueeze(-3)"
            )
        if points.is_complex() and not self.complex:
            raise TypeError(f"{self} is real but got complex input: pass complex=True")

    def extra_repr(self) -> str:
        options = f"channels={self.channels}, complex={self.complex}"
        return f"{self.in_features}, {self.out_features}, {options}"


class BiMap(_MatrixMap):
    """The bilinear map WᴴXW, from SPD matrices to smaller ones. W has orthonormal columns.

    `weight` is the parameter after Gram-Schmidt, so any optimiser trains it.

    Args:
        in_features: The side of the inputs (..., in_features, in_features).
        out_features: The side of the outputs, which is no larger.
        channels: How many maps to learn. Inputs are then (..., channels or 1, n, n).
        complex: Whether the matrices are Hermitian.

    Example:
        >>> network = torch.nn.Sequential(mn.nn.BiMap(8, 4), mn.nn.ReEig(), mn.nn.LogEig())
        >>> network(mn.SPD(8).random(32)).shape
        torch.Size([32, 10])
    """

    def reset_parameters(self) -> None:
        if self.out_features > self.in_features:
            raise ValueError(
                f"a map from {self.in_features} to {self.out_features} rows gives singular "
                "matrices: lower out_features"
            )
        super().reset_parameters()

    @property
    def weight(self) -> Tensor:
        """W, as (in_features, out_features) or (channels, in_features, out_features)."""
        return _gram_schmidt(self._matrix(self.entries))

    def forward(self, points: Tensor) -> Tensor:
        self._check(points, self.in_features)
        with full_precision(points):
            weight = _gram_schmidt(self._matrix(points))
            # With W on the right both times, each product is one large one for the whole batch.
            return sym(full_product(full_product(points.to(weight.dtype), weight).mH, weight))


class FRMap(_MatrixMap):
    """The full-rank map between Grassmannians: the span of WᴴX, as an orthonormal frame.

    It includes the re-orthonormalisation. Turning the input's frame turns the output's alike, so
    the subspace that comes out depends only on the subspace that goes in.

    Args:
        in_features: The rows of the inputs (..., in_features, p).
        out_features: The rows of the outputs (..., out_features, p), at least p.
        channels: How many maps to learn. Inputs are then (..., channels or 1, in_features, p).
        complex: Whether the frames are complex.
    """

    @property
    def weight(self) -> Tensor:
        """W, as (in_features, out_features) or (channels, in_features, out_features)."""
        return self._matrix(self.entries)

    def forward(self, points: Tensor) -> Tensor:
        self._check(points, None)
        if points.shape[-1] > min(self.in_features, self.out_features):
            raise ValueError(f"{self} has no room for {points.shape[-1]} orthonormal columns")
        with full_precision(points):
            weight = self._matrix(points)
            return polar(full_product(points.to(weight.dtype).mH, weight).mH)


class _Rectifier(nn.Module):
    def __init__(self, threshold: float, relative: bool) -> None:
        super().__init__()
        if not 0 <= threshold < math.inf:
            raise ValueError(f"threshold must be 0 or a positive number, not {threshold}")
        self.threshold, self.relative = threshold, relative

    def extra_repr(self) -> str:
        return f"{self.threshold}, relative={self.relative}"


class ReEig(_Rectifier):
    """Raise the eigenvalues of SPD or Hermitian matrices (..., n, n) to a floor: their ReLU.

    Args:
        threshold: The floor.
        relative: Whether it is a share of each matrix's mean eigenvalue, so that volts and
            microvolts fare alike. If not, it is in the units of the matrices.
    """

    def __init__(self, threshold: float = 1e-4, relative: bool = True) -> None:
        super().__init__(threshold, relative)

    def forward(self, points: Tensor) -> Tensor:
        if not self.relative:
            return clamp_eigenvalues(points, self.threshold)
        unit = _mean_eigenvalue(points)
        return unit * clamp_eigenvalues(points / unit, self.threshold)


class LogEig(_Rectifier):
    """The matrix logarithm of SPD matrices (..., n, n) as a vector of the same length.

    The output is (..., n (n + 1) / 2), or (..., n²) if they are Hermitian. It is that of
    `TangentFeatures` with the pole at the identity, by fewer steps.

    Args:
        threshold: The floor of a `ReEig` before the logarithm, which shares its eigenvectors and
            so costs nothing. With 0 there is none.
        relative: As for `ReEig`.
    """

    def __init__(self, threshold: float = 0.0, relative: bool = True) -> None:
        super().__init__(threshold, relative)

    def forward(self, points: Tensor) -> Tensor:
        if not (self.threshold and self.relative):
            return hermitian_coords(logm(points, min=self.threshold or None))
        unit = _mean_eigenvalue(points)
        logs = logm(points / unit, min=self.threshold)
        return hermitian_coords(torch.addcmul(logs, unit.log(), identity(logs)))


def _gram_schmidt(a: Tensor) -> Tensor:
    """Unlike the Q of Householder's method, it never flips a column as `a` is learnt."""
    q, r = torch.linalg.qr(a)
    diagonal = r.detach().diagonal(0, -2, -1).real.unsqueeze(-2)
    return q * torch.where(diagonal < 0, -1, 1)


def _mean_eigenvalue(points: Tensor) -> Tensor:
    """As (..., 1, 1), and 1 for a zero matrix. Signs are dropped, so that it is never negative."""
    dtype = torch.promote_types(points.real.dtype, torch.float32)
    mean = points.diagonal(0, -2, -1).real.abs().mean(-1, dtype=dtype)[..., None, None]
    return mean.masked_fill(mean == 0, 1)
