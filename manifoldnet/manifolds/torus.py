"""Angles."""

import math

import torch
from torch import Tensor

from manifoldnet.manifolds.arguments import member, size, spread_over
from manifoldnet.manifolds.base import Manifold
from manifoldnet.manifolds.circle import mean_angle
from manifoldnet.manifolds.targets import ROUNDING, TargetForm, Targets

_TURN = 2 * math.pi


class Torus(Manifold):
    """A product of n circles, such as a molecule's torsions. Points are `(n,)`, in radians.

    Angles that differ by whole turns are the same point. Inputs may lie in any range, and results
    lie in [-π, π]. The metric is flat: exp(x, v) = x + v and log(x, y) = y - x, both wrapped, so
    the distance is the 2-norm of the shorter arcs.

    The Karcher mean is the global one, by an exhaustive search in O(N log N) for each angle.
    Chords, the extrinsic mean and `ProjectionHead` use the cosines and sines. The extrinsic mean is
    therefore the usual circular mean, and the head can follow an angle all the way round.

    Args:
        n: The number of angles.

    Examples:
        >>> mn.Torus(1).dist(torch.tensor([3.0]), torch.tensor([-3.0]))
        tensor(0.2832)
    """

    names = ("torus",)
    drawn_as = "angles"
    distance_is_angle = True
    injectivity_radius = math.pi
    replays = True

    def __init__(self, n: int) -> None:
        self.n = self.dim = size("n", n)
        self.shape = (self.n,)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return _wrapped(x + v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return _wrapped(y - x)

    def project(self, a: Tensor) -> Tensor:
        """The same angles in [-π, π]."""
        point = _wrapped(a)  # which rounding may leave outside, and far outside if a is huge
        return point.detach().clamp(-math.pi, math.pi) + (point - point.detach())

    def to_tangent(self, x: Tensor, a: Tensor) -> Tensor:
        return spread_over(x, a).clone()

    def transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return torch.broadcast_tensors(x, y, v)[2].clone()

    def to_coords(self, x: Tensor, v: Tensor) -> Tensor:
        return self.to_tangent(x, v)

    def from_coords(self, x: Tensor, c: Tensor) -> Tensor:
        return self.to_tangent(x, c)

    def from_noise(self, noise: Tensor) -> Tensor:
        return math.pi * torch.erf(noise / math.sqrt(2))

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        """Any numbers are angles, unless they are so large that rounding is over a radian."""
        return self.largest(x.abs()) * torch.finfo(x.dtype).eps <= 1

    @property
    def embedding_shape(self) -> tuple[int, ...]:
        return (2, self.n)

    @member(1)
    def embed(self, x: Tensor) -> Tensor:
        """The cosines above the sines, (..., 2, n)."""
        return torch.stack([x.cos(), x.sin()], -2)

    def unembed(self, a: Tensor) -> Tensor:
        """The angle of each column, at any scale; 0 for a zero column."""
        scale = a.detach().abs().amax(-2)
        zero = scale == 0
        cosine, sine = (row / (scale + zero) for row in a.unbind(-2))
        return torch.atan2(sine, cosine + zero)

    def cut_locus_share(self, x: Tensor, y: Tensor) -> Tensor:
        return self.largest(self.log(x, y).abs()) / math.pi

    def log_volume(self, x: Tensor, v: Tensor) -> Tensor:
        return self.zero_for_each(x, v)

    def exact_mean(self, points: Tensor, weights: Tensor) -> Tensor:
        """Each angle has its own term in the cost, and so its own exhaustive search."""
        return _wrapped(mean_angle(_wrapped(points).mT, weights.unsqueeze(-2))).to(points.dtype)

    @classmethod
    def from_targets(cls, targets: Targets) -> TargetForm:
        return cls(math.prod(targets.shape)).read_targets(targets)

    def read_targets(self, targets: Targets) -> TargetForm:
        """Angles in the unit `targets.angles`; without one, in degrees if any is beyond 2π."""
        form, unit, note = super().read_targets(targets), targets.angles, ""
        if unit not in (None, "degrees", "radians"):
            raise ValueError(f"--data.angles is {unit!r}: give degrees or radians")
        if unit is None:
            largest = targets.largest()
            unit = "degrees" if largest > _TURN + ROUNDING else "radians"
            note = (
                f"The angles reach {largest:.4g}, so they are read as {unit} (--data.angles sets "
                "the unit); distances are in radians"
            )
        factor = math.pi / 180 if unit == "degrees" else 1
        return TargetForm(
            self, form.shape, lambda y, _: (self.project(factor * y), {}), {"angles": unit}, note
        )

    def other_forms(self, points: Tensor, targets: Targets) -> dict[str, Tensor]:
        return {"degrees": points.rad2deg()} if targets.angles == "degrees" else {}


def _wrapped(angles: Tensor) -> Tensor:
    """Unlike a remainder, this leaves every digit of a small angle."""
    return torch.sub(angles, (angles.detach() / _TURN).round(), alpha=_TURN)
