"""A first layer that describes a recording by the covariance of its channels."""

from collections.abc import Sequence
from typing import Literal, get_args

import torch
from torch import Tensor

from manifoldnet._core.convergence import first_item
from manifoldnet._core.dtypes import as_real
from manifoldnet._ops.precision import free_to_read
from manifoldnet.linalg import sqrtm, sym
from manifoldnet.manifolds import SPD
from manifoldnet.nn.layers.point_scaling import PointScaling
from manifoldnet.nn.layers.pooling import CovariancePooling
from manifoldnet.nn.layers.scaling import Scaling, single_if_enough

Axes = Literal["ct", "tc", "cc"]

_FLOOR = 2e-7  # for each channel: how far single precision moves a correlation's eigenvalue
_ROUNDING = 1e-3
_DRIFT = 4.0  # times the variance that the mean of independent steps would have


class CovarianceScaling(Scaling):
    """A first layer that turns recordings or covariances into tangent features. Call `fit` first.

    The features are the affine-invariant logarithm of each covariance at the training set's mean.
    Channels may be in any units. Covariances may be singular, as after an average reference in EEG.
    A recording with fewer than two steps per channel has its covariance shrunk.

    Args:
        input_shape: The shape of one input.
        layout: `ct` for (channels, time), `tc` for (time, channels), or `cc` for covariances.
        complex: Whether the inputs are complex, as the snapshots of an antenna array are.
        center: Take the covariance about each recording's own mean, and append that mean to the
            output. By default it is taken about the mean of all training recordings.
    """

    offset: Tensor
    units: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        layout: Axes = "ct",
        complex: bool = False,
        center: bool = False,
    ) -> None:
        super().__init__()
        self.input_shape, self.layout = tuple(input_shape), layout
        self.complex, self.center = complex, center
        if len(input_shape) != 2 or layout not in get_args(Axes):
            raise ValueError(
                f"inputs of shape {self.input_shape} with layout {layout!r} have no covariance: "
                "give two axes, as ct, tc or cc"
            )
        channels, steps = reversed(input_shape) if layout == "tc" else input_shape
        self.pooling = CovariancePooling(0 if steps >= 2 * channels else "oas", center)
        self.logarithm = _Logarithm((channels, channels), SPD(channels, complex))
        self.output_shape = (self.logarithm.output_shape[0] + center * channels * (1 + complex),)
        dtype = self.logarithm.pole.dtype
        self.register_buffer("offset", torch.zeros(channels, 1, dtype=dtype))
        self.register_buffer("units", torch.ones(channels, 1, dtype=torch.float64))

    def forward(self, inputs: Tensor) -> Tensor:
        """From (N, *input_shape) to (N, *output_shape)."""
        features = self.logarithm(self._covariances(inputs)).to(self.like.dtype)
        if not self.center:
            return features
        means = as_real(self._standardized(inputs).mean(-1)).flatten(1)
        return torch.cat([features, means.to(features.dtype)], 1)

    def _standardized(self, inputs: Tensor) -> Tensor:
        if inputs.is_complex() and not self.complex:
            raise ValueError("the model was trained on real inputs: give it real ones")
        values = inputs.to(self.offset.dtype)
        if self.layout == "cc":
            return values / self.units / self.units.mT
        return ((values.mT if self.layout == "tc" else values) - self.offset) / self.units

    def _covariances(self, inputs: Tensor) -> Tensor:
        values = self._standardized(inputs)
        if self.layout != "cc":
            values = self.pooling(values)
        elif free_to_read(inputs) and (bad := ~are_covariances(values)).any():
            raise ValueError(f"x{first_item(bad)} is no covariance matrix: repair it")
        variances = values.diagonal(0, 1, 2).real.clamp_min(_FLOOR)  # a channel may be silent
        rounded = 2 * len(self.units) if self.layout == "cc" else 1
        return sym(values) + torch.diag_embed(_FLOOR * rounded * variances)

    @torch.no_grad()
    def fit(self, inputs: Tensor, /) -> None:
        some = inputs[:: 1 + inputs.numel() // (1 << 24)].to(self.offset.dtype)
        if self.layout == "cc":
            variances = some.diagonal(0, 1, 2).real
        else:
            signals = some.mT if self.layout == "tc" else some
            self.offset = signals.mean((0, 2))[:, None]
            variances = (signals - self.offset).abs().square().mean(2)
        usual = variances.median(0).values[:, None]
        self.units = usual.sqrt().where(usual > 0, 1)
        self.logarithm.fit(self._covariances(some))

    def examples(self, count: int) -> Tensor:
        covariances, units = self.logarithm.scattered(count), self.units
        if self.layout == "cc":
            return single_if_enough(covariances * units * units.mT, 0 * units, units.square())
        steps, generator = self.input_shape[self.layout == "ct"], torch.Generator().manual_seed(0)
        noise = torch.randn(count, len(units), steps, dtype=covariances.dtype, generator=generator)
        signals = self.offset + units * (sqrtm(covariances) @ noise.to(units.device))
        signals = signals.mT.contiguous() if self.layout == "tc" else signals
        return single_if_enough(signals, self.offset, units)

    def extra_repr(self) -> str:
        return f"layout={self.layout!r}, complex={self.complex}, center={self.center}"


class _Logarithm(PointScaling):
    def points(self, inputs: Tensor) -> Tensor:
        return inputs


def are_covariances(matrices: Tensor) -> Tensor:
    """Which of (N, n, n) are Hermitian and positive semidefinite, but for rounding."""
    variances = matrices.diagonal(0, 1, 2).real
    roots = variances.sqrt().where(variances > 0, 1)
    unit = matrices / roots[:, None] / roots[..., None]
    mirrored = (unit - unit.mH).abs().amax((1, 2)) <= _ROUNDING
    eye = torch.eye(unit.shape[1], dtype=unit.dtype, device=unit.device)
    return mirrored & (torch.linalg.cholesky_ex(unit + _FLOOR * len(eye) * eye).info == 0)


def drifts(signals: Tensor) -> bool:
    """Whether the mean of a recording (N, channels, time) is more than the noise of its steps."""
    spread = signals.var(2).mean(0) / signals.shape[2]
    return bool((signals.mean(2).var(0) > _DRIFT * spread).any())
