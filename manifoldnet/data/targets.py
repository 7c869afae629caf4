"""From targets as users have them to points of a manifold, with what is wrong with each."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from manifoldnet import manifolds
from manifoldnet.manifolds import SE3, SO, Euclidean, Grassmann, Manifold, Sphere, Stiefel
from manifoldnet.manifolds.curve_space import CurveSpace
from manifoldnet.rotations import Order, from_quaternion

Faults = dict[str, Tensor]
"""What is wrong and its remedy -> the items of which it is true."""

NOT_FINITE = "has missing values (NaN), or is infinite or too large for single precision: repair it"
NARROW_GAP = (
    "has a narrow spectral gap at the chosen rank (under 2%), so its subspace is unstable: "
    "another --data.rank may be easier to learn"
)
"""The one fault that does not spoil a sample."""

_ROUNDING = 0.02  # what points typed with two or three digits are off by
_CURVE_SAMPLES = (24, 100)
_ALIASES = {"so3": "so", "rotation": "so", "rotations": "so", "circle": "sphere"}
_ALIASES |= {"angle": "angle_curves", "elastic": "elastic_curves"}


@dataclass(frozen=True)
class TargetForm:
    """`convert` takes finite targets (N, *shape) in double precision, and their own `eps`."""

    manifold: Manifold
    shape: tuple[int, ...]
    convert: Callable[[Tensor, float], tuple[Tensor, Faults]]

    def points(self, values: np.ndarray, dtype: torch.dtype | None = None) -> tuple[Tensor, Faults]:
        """From targets as they were read; in double precision, if not in `dtype`."""
        eps = np.finfo(values.dtype if values.dtype.kind in "fc" else float).eps
        wide = np.ascontiguousarray(values, complex if np.iscomplexobj(values) else float)
        raw = torch.from_numpy(wide).reshape(-1, *self.shape)
        broken = non_finite(raw if dtype is None else raw.to(narrowed(dtype)))
        points, faults = self.convert(raw.index_fill(0, broken.nonzero()[:, 0], 0), float(eps))
        faults = {fault: items & ~broken for fault, items in faults.items()}
        return points.to(dtype or raw.dtype), {NOT_FINITE: broken} | faults


@dataclass(frozen=True)
class Targets:
    """What is known of the targets before they are read."""

    shape: tuple[int, ...]
    is_complex: bool = False
    rank: int | None = None
    quaternion: Order | None = None

    def like(self, values: np.ndarray) -> "Targets":
        """With what `values` (N, ...) show of themselves."""
        shape = self.shape or values.shape[1:]
        if math.prod(shape) != values[0].size:
            raise ValueError(f"each y has {values[0].size} numbers, unlike --data.shape {shape}")
        return replace(self, shape=shape, is_complex=np.iscomplexobj(values))

    def refuse(self, need: str) -> ValueError:
        return ValueError(f"each y has shape {self.shape}, but {need}")


def non_finite(values: Tensor) -> Tensor:
    """Which of `values` (N, ...) hold NaN or infinity."""
    return ~values.isfinite().reshape(len(values), -1).all(1)


def narrowed(dtype: torch.dtype) -> torch.dtype:
    """Single precision, real or complex like `dtype`."""
    return torch.complex64 if dtype.is_complex else torch.float32


def manifold_name(name: str, also: tuple[str, ...] = ("classes",)) -> str:
    """The key of `FORMS`, or the one of `also`, that `name` spells in any letter case."""
    keys = {key.replace("_", ""): key for key in [*FORMS, *also]} | _ALIASES
    if (plain := re.sub(r"[\W_]", "", name.lower())) not in keys:
        raise ValueError(f"there is no manifold {name}: use one of {', '.join([*FORMS, *also])}")
    return keys[plain]


def target_form(manifold: str | Manifold, targets: Targets) -> TargetForm:
    """How targets become points of a manifold that is named, or given with its sizes."""
    if isinstance(manifold, Manifold):
        form = _given(manifold, targets)
    else:
        form = FORMS[manifold_name(manifold)](targets)
    if targets.is_complex and not form.manifold.is_complex:
        raise ValueError(f"y is complex, but {form.manifold} is real: save the real part")
    if targets.rank is not None and not isinstance(form.manifold, Grassmann):
        raise ValueError(f"--data.rank is for subspaces, not for {form.manifold}: leave it out")
    return form


def _given(manifold: Manifold, targets: Targets) -> TargetForm:
    if isinstance(manifold, Grassmann) and targets.rank is not None:
        raise ValueError("--data.rank goes with --manifold grassmann: name the manifold so")
    if math.prod(targets.shape) != math.prod(manifold.shape):
        raise targets.refuse(f"{manifold} needs {manifold.shape}: change its sizes")
    return TargetForm(
        manifold, manifold.shape, partial(_rounded, manifold, f"a point of {manifold}")
    )


def _rounded(manifold: Manifold, what: str, y: Tensor, eps: float) -> tuple[Tensor, Faults]:
    points = manifold.project(y)
    off = ~((points - y).abs().reshape(len(y), -1).amax(1) <= _ROUNDING)
    return points, {f"is not {what}: repair it": off}


def _euclidean(targets: Targets) -> TargetForm:
    shape = targets.shape or (1,)
    return TargetForm(Euclidean(*shape), shape, lambda y, _: (y, {}))


def _sphere(targets: Targets) -> TargetForm:
    n = math.prod(targets.shape)
    if n < 2 or n not in targets.shape:
        raise targets.refuse(
            "a direction is a vector: give angles as cosine and sine, and labels with "
            "--manifold classes"
        )
    sphere = Sphere(n)

    def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
        return sphere.project(y), {"is zero, which has no direction: repair it": ~y.any(-1)}

    return TargetForm(sphere, (n,), convert)


def _grassmann(targets: Targets) -> TargetForm:
    if len(targets.shape) not in (1, 2):
        raise targets.refuse("a subspace is given by the columns of a matrix: set --data.shape")
    n, columns = (*targets.shape, 1)[:2]
    rank = columns if targets.rank is None else targets.rank
    if targets.rank is None and columns >= n:
        raise targets.refuse(
            "a basis has fewer columns than rows: transpose it or, for snapshots and covariances, "
            "give --data.rank"
        )
    if not 0 < rank <= min(columns, n - 1):
        raise targets.refuse(f"--data.rank is {rank}: give 1 to {min(columns, n - 1)}")
    return TargetForm(Grassmann(n, rank, targets.is_complex), (n, columns), partial(_span, rank))


def _span(rank: int, y: Tensor, eps: float) -> tuple[Tensor, Faults]:
    """The leading left singular vectors, which of a covariance are its leading eigenvectors."""
    is_basis = y.shape[-1] == rank
    if is_basis:  # the lengths of a basis's columns mean nothing
        y = y / torch.linalg.vector_norm(y, dim=-2, keepdim=True).clamp_min(1e-300)
    u, s, vh = torch.linalg.svd(y, full_matrices=False)
    lost = s[:, rank - 1] <= max(8 * eps, 1e-13) * s[:, 0]
    faults = {f"has lost rank, and spans fewer than {rank} dimensions: lower --data.rank": lost}
    if is_basis:
        return u @ vh, faults
    gap = 1 - s[:, rank] / s[:, rank - 1]
    tied = ~lost & (gap < 1e-5)
    tie = f"has no spectral gap at rank {rank}, so no one subspace leads: change --data.rank"
    return u[..., :rank], faults | {tie: tied, NARROW_GAP: ~lost & ~tied & (gap < 0.02)}


def _stiefel(targets: Targets) -> TargetForm:
    if len(targets.shape) != 2 or targets.shape[1] > targets.shape[0]:
        raise targets.refuse("a frame is a tall matrix: transpose it, or set --data.shape")
    frames = Stiefel(targets.shape[0], targets.shape[1])
    what = "an orthonormal frame (if only its span matters, use --manifold grassmann)"
    return TargetForm(frames, frames.shape, partial(_rounded, frames, what))


def _square(targets: Targets, need: str) -> int:
    """The side of square matrices, which may have been flattened row by row."""
    n = math.isqrt(math.prod(targets.shape))
    if targets.shape not in [(n, n), (n * n,)]:
        raise targets.refuse(need)
    return n


def _so(targets: Targets) -> TargetForm:
    if targets.shape == (4,):
        return TargetForm(SO(3), (4,), partial(_quaternions, _order(targets)))
    rotations = SO(_square(targets, "a rotation is a square matrix or a quaternion"))
    what = "a rotation, with orthonormal columns and determinant +1"
    return TargetForm(rotations, rotations.shape, partial(_rounded, rotations, what))


def _order(targets: Targets) -> Order:
    if targets.quaternion is None:
        raise ValueError(
            "y holds quaternions, whose order cannot be told from their values: give "
            "--data.quaternion xyzw (SciPy, ROS) or wxyz (MATLAB, PyTorch3D)"
        )
    return targets.quaternion


def _quaternions(order: Order, y: Tensor, _: float) -> tuple[Tensor, Faults]:
    return from_quaternion(y, order=order), {"is a zero quaternion: repair it": ~y.any(-1)}


def _se3(targets: Targets) -> TargetForm:
    poses = SE3()
    what = "a pose [[R, t], [0, 1]] with a rotation R"

    def from_seven(order: Order, y: Tensor, _: float) -> tuple[Tensor, Faults]:
        off = (y[:, 3:].norm(dim=-1) - 1).abs() > _ROUNDING
        points = poses.join(from_quaternion(y[:, 3:], order=order), y[:, :3])
        return points, {"does not end in a unit quaternion: put the translation first": off}

    def from_three_rows(y: Tensor, eps: float) -> tuple[Tensor, Faults]:
        last = y.new_tensor([0, 0, 0, 1]).expand(len(y), 1, 4)
        return _rounded(poses, what, torch.cat([y, last], 1), eps)

    if targets.shape == (7,):
        return TargetForm(poses, (7,), partial(from_seven, _order(targets)))
    if targets.shape in [(3, 4), (12,)]:
        return TargetForm(poses, (3, 4), from_three_rows)
    if targets.shape not in [(4, 4), (16,)]:
        raise targets.refuse("a pose is 4 x 4, 3 x 4, or a translation followed by a quaternion")
    return TargetForm(poses, (4, 4), partial(_rounded, poses, what))


def _spd(metric: Callable[[int], Manifold], targets: Targets) -> TargetForm:
    cone = metric(_square(targets, "an SPD matrix is square: give both of its triangles"))

    def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
        points = (y + y.mT) / 2
        # As correlations, so that the units of the channels do not count.
        roots = points.diagonal(0, 1, 2).abs().sqrt().clamp_min(1e-150)
        unit = y / roots[:, None] / roots[..., None]
        skewed = (unit - unit.mT).abs().amax((1, 2)) > 1e-3 * unit.abs().amax((1, 2))
        indefinite = ~skewed & ~cone.contains(((unit + unit.mT) / 2).float())
        return points, {
            "is not SPD, as it is not symmetric: repair it": skewed,
            "is not SPD, as it is not positive definite in single precision: add a small multiple "
            "of the identity": indefinite,
        }

    return TargetForm(cone, cone.shape, convert)


def _kendall(targets: Targets) -> TargetForm:
    if len(targets.shape) != 2 or targets.shape[0] <= targets.shape[1]:
        raise targets.refuse(
            "a shape has a row for each landmark: transpose it, or set --data.shape"
        )
    shapes = manifolds.Kendall(targets.shape[0], targets.shape[1])

    def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
        coincide = (y == y[:, :1]).flatten(1).all(1)
        return shapes.project(y), {"has all its landmarks in one place: repair it": coincide}

    return TargetForm(shapes, shapes.shape, convert)


def _curves(space: Callable[[int], CurveSpace], targets: Targets) -> TargetForm:
    if len(targets.shape) != 2 or targets.shape[1] != 2 or targets.shape[0] < 3:
        raise targets.refuse("an outline has a row (x, y) for each corner: set --data.shape")
    curves = space(min(max(targets.shape[0], _CURVE_SAMPLES[0]), _CURVE_SAMPLES[1]))

    def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
        corners = y - y[:, :1]
        edges = corners.roll(-1, 1) - corners
        area = (corners[..., 0] * edges[..., 1] - corners[..., 1] * edges[..., 0]).sum(1) / 2
        flat = area.abs() <= 1e-8 * edges.norm(dim=-1).sum(1).square()
        triangle = torch.eye(*y.shape[1:], dtype=y.dtype)
        points = curves.from_outline(torch.where(flat[:, None, None], triangle, y))
        return points, {"is no outline, as it encloses no area: list its corners in order": flat}

    return TargetForm(curves, targets.shape, convert)


FORMS: dict[str, Callable[[Targets], TargetForm]] = {
    "grassmann": _grassmann,
    "sphere": _sphere,
    "so": _so,
    "se3": _se3,
    "spd": partial(_spd, manifolds.SPD),
    "log_euclidean_spd": partial(_spd, manifolds.LogEuclideanSPD),
    "stiefel": _stiefel,
    "kendall": _kendall,
    "angle_curves": partial(_curves, manifolds.AngleCurves),
    "elastic_curves": partial(_curves, manifolds.ElasticCurves),
    "euclidean": _euclidean,
}
