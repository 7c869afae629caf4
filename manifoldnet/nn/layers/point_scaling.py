"""A first layer that reads its inputs as points of a manifold, and gives vectors."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

from manifoldnet._core.blocks import block_length
from manifoldnet._core.convergence import first_item, roughly
from manifoldnet._core.dtypes import in_precision
from manifoldnet._core.messages import require_one_of
from manifoldnet._ops.precision import free_to_read
from manifoldnet.linalg import widen
from manifoldnet.linalg.factor import lapack_eigh
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.names import point_form
from manifoldnet.manifolds.targets import NARROW_GAP, TargetForm, Targets
from manifoldnet.nn.layers.scaling import Scaling, single_if_enough
from manifoldnet.nn.pole import default_point
from manifoldnet.stats.centers.karcher import karcher_mean

Output = Literal["tangent", "chords", "point"]

_NUMBERS = 1 << 21  # in the points that it is fitted to
_FEWEST_POINTS, _LANDMARKS = 200, 512


class PointScaling(Scaling):
    """A first layer that reads its `inputs` as points of a manifold. Call `fit` first.

    It returns centred vectors with entries of about unit size. All entries share one scale, which
    keeps the geometry. It computes in double precision.

    Args:
        input_shape: The shape of one input, in any form that is accepted for targets.
        manifold: The manifold of the inputs: a name such as `grassmann`, or a `Manifold`.
        output: `tangent` gives the logarithm at the mean, in orthonormal coordinates. `chords`
            gives coordinates that keep chordal distances, and so do not jump at the cut locus. They
            come from classical scaling of up to 512 training points, which the layer stores.
            `point` passes on the points themselves.
        size: The number of coordinates for `chords`.
        options: How points are read: any of `is_complex`, `quaternion`, `angles` and `rank`.

    Examples:
        >>> points, layer = mn.SPD(4).random(32), mn.nn.PointScaling((4, 4), "spd")
        >>> layer.fit(points)
        >>> layer(points).shape
        torch.Size([32, 10])
    """

    pole: Tensor
    axes: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        input_shape: Sequence[int],
        manifold: str | Manifold,
        output: Output = "tangent",
        size: int = 128,
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        require_one_of("output", output, get_args(Output))
        self.input_shape, self.manifold, self.output = tuple(input_shape), manifold, output
        self.size, self.options = size, options
        self.space: Manifold = self._form().manifold
        self.complex = self.space.is_complex
        pole = widen(default_point(self.space))
        self.register_buffer("pole", pole[None])  # or the landmarks
        self.register_buffer("axes", torch.zeros(1, size, dtype=torch.float64))
        self.output_shape = tuple(self._features(self.pole).shape[1:])
        self.register_buffer("mean", torch.zeros(1, dtype=torch.float64))
        self.register_buffer("scale", torch.ones((), dtype=torch.float64))

    def _raw(self) -> Targets:
        return Targets(self.input_shape, **self.options or {})

    def _form(self) -> TargetForm:
        return point_form(self.manifold, self._raw())

    def points(self, inputs: Tensor) -> Tensor:
        """`inputs` (N, *input_shape) as points of the manifold, (N, *shape)."""
        form = self._form()
        raw = inputs.to(self.pole.dtype).reshape(-1, *form.shape)
        points, faults = form.convert(raw, torch.finfo(torch.float32).eps)
        for fault, items in faults.items() if free_to_read(inputs) else ():
            if fault != NARROW_GAP and items.any():
                raise ValueError(f"x{first_item(items)} {fault}")
        return points

    def _features(self, points: Tensor) -> Tensor:
        if self.output == "tangent":
            return self.space.to_coords(self.pole[0], self.space.log(self.pole[0], points))
        if self.output == "chords":
            return self.space.chordal_table(points, self.pole).square() @ self.axes
        return points

    def forward(self, inputs: Tensor) -> Tensor:
        """From (N, *input_shape) to (N, *output_shape)."""
        values, dtype = self._features(self.points(inputs)), self.like.dtype
        if self.output != "point":
            return ((values - self.mean) / self.scale).to(dtype)
        return in_precision(values, dtype)

    @torch.no_grad()
    def fit(self, inputs: Tensor, /) -> None:
        numbers = max(math.prod(self.space.shape), math.prod(self.input_shape))
        some = inputs[:: math.ceil(len(inputs) / max(_FEWEST_POINTS, _NUMBERS // numbers))]
        points = torch.cat(list(map(self.points, some.split(block_length(some, numbers)))))
        if self.output == "chords":
            self._place_landmarks(points[:: math.ceil(len(points) / _LANDMARKS)].clone())
        else:
            with roughly():  # any point near the mean serves
                self.pole = karcher_mean(self.space, points, tol=1e-4, max_iter=30).point[None]
        if self.output == "point":  # only `examples` reads the pole and the scale
            self.scale = self.space.dist2(self.pole, points).mean().sqrt()
            return
        features = torch.cat(list(map(self._features, points.split(_LANDMARKS))))
        variances, self.mean = torch.var_mean(features, 0, correction=0)
        self.scale = variances.mean().sqrt().where(variances.any(), 1)

    def _place_landmarks(self, points: Tensor) -> None:
        squares = self.space.chordal_table(points, points).square()
        centred = squares - squares.mean(0) - squares.mean(1, keepdim=True) + squares.mean()
        values, vectors = (each[..., : self.size] for each in lapack_eigh(-centred))
        axes = vectors * (2 * values).rsqrt().where(values > 1e-10 * values[0], 0)
        self.pole, self.axes = points, F.pad(axes, (0, self.size - len(values)))

    def examples(self, count: int) -> Tensor:
        inputs = self._as_inputs(self.scattered(count)).reshape(count, *self.input_shape)
        return single_if_enough(inputs, inputs.abs().amax(), inputs.std(0, correction=0).amax())

    def scattered(self, count: int) -> Tensor:
        """`count` fixed random points (count, *shape), half as far from the pole as the data."""
        space, pole, generator = self.space, self.pole[:1], torch.Generator().manual_seed(0)
        noise = torch.randn(count, *space.shape, dtype=pole.dtype, generator=generator)
        tangents = space.isotropic_tangent(pole, noise.to(pole.device))
        factors = 0.5 * self.scale * len(self.mean) ** 0.5 / space.norm(pole, tangents)
        return space.bounded_exp(pole, tangents * space.per_point(factors.nan_to_num(0, 0)))

    def _as_inputs(self, points: Tensor) -> Tensor:
        """Points in the form that `points` reads."""
        shape = self._form().shape
        for form in self.space.other_forms(points, self._raw()).values():
            if form.ndim == 3:  # an outline, which may have another number of corners
                return form[:, torch.arange(shape[0]) * form.shape[1] // shape[0]]
            if len(shape) == 1:  # degrees, or a quaternion after any translation
                return torch.cat([points[:, self.space.translation_mask()], form], 1)
        # A pose may lack its last row, and snapshots have more columns than their subspace.
        sizes = zip(shape[::-1], points.shape[::-1], strict=False)
        return F.pad(points, [end for wanted, own in sizes for end in (0, wanted - own)])

    def extra_repr(self) -> str:
        return f"{self.space}, output={self.output!r}"
