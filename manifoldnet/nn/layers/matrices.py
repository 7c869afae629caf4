"""Layers between positive definite matrices, and between subspaces (Huang et al. 2017, 2018)."""

import math

import torch
from torch import Tensor, nn

from manifoldnet._core.dtypes import as_real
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
        self.entries.copy_(as_real(frame))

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
    """SPDNet's bilinear map WᴴXW, from SPD `points` X to smaller SPD matrices.

    W has orthonormal columns (Huang and Van Gool, 2017). It is computed from a plain parameter by
    Gram-Schmidt, so any optimiser trains it.

    Args:
        in_features: The size n of the inputs (..., n, n).
        out_features: The size of the outputs, at most n.
        channels: The number of maps to learn side by side. Inputs are then (..., channels, n, n) or
            (..., 1, n, n).
        complex: Whether the matrices are complex Hermitian.

    Examples:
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
    """GrNet's full-rank map, from subspaces `points` X to an orthonormal frame of the span of WᴴX.

    The layer includes the re-orthonormalisation (Huang et al., 2018). The output subspace depends
    only on the input subspace, and not on its basis.

    Args:
        in_features: The number of rows of the inputs (..., in_features, p).
        out_features: The number of rows of the outputs (..., out_features, p), at least p.
        channels: The number of maps to learn side by side. Inputs are then (..., channels,
            in_features, p) or (..., 1, in_features, p).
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
    """The ReLU of SPD or Hermitian `points` (..., n, n): it raises small eigenvalues to a floor.

    Args:
        threshold: The floor.
        relative: Whether the floor is a fraction of each matrix's mean eigenvalue, so that the unit
            of the signal does not matter. Otherwise it is absolute, as in the SPDNet paper.

    Examples:
        >>> mn.nn.ReEig(0.5, relative=False)(torch.tensor([2.0, 0.1]).diag()).diagonal()
        tensor([2.0000, 0.5000])
    """

    def __init__(self, threshold: float = 1e-4, relative: bool = True) -> None:
        super().__init__(threshold, relative)

    def forward(self, points: Tensor) -> Tensor:
        if not self.relative:
            return clamp_eigenvalues(points, self.threshold)
        unit = _mean_eigenvalue(points)
        return unit * clamp_eigenvalues(points / unit, self.threshold)


class LogEig(_Rectifier):
    """The matrix logarithm of SPD `points` (..., n, n), as vectors of the same Frobenius norm.

    The output is (..., n (n + 1) / 2), or (..., n²) for Hermitian matrices. It equals that of
    `TangentFeatures` with the pole at the identity, and takes fewer steps.

    Args:
        threshold: If positive, apply `ReEig(threshold)` first, with no second eigendecomposition.
        relative: As for `ReEig`.

    Examples:
        >>> mn.nn.LogEig()(torch.tensor([3.0, 4.0]).exp().diag()).norm().round(decimals=3)
        tensor(5.)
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
