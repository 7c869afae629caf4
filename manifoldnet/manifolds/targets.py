"""What a manifold is told about raw arrays, and how it answers to make points of them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from manifoldnet.manifolds.rotations.quaternions import matrix_to_quaternion, quaternion_to_matrix

Faults = dict[str, Tensor]
"""What is wrong and its remedy -> the items of which it is true."""

NOT_FINITE = "has missing values (NaN), or is infinite or too large for single precision: repair it"
NARROW_GAP = (
    "has a narrow spectral gap at the chosen rank (under 2%), so its subspace is unstable: "
    "another --data.rank may be easier to learn"
)
"""The one fault that does not spoil a sample."""

ROUNDING = 0.02
"""What points typed with two or three digits are off by."""


@dataclass(frozen=True)
class TargetForm:
    """How raw targets become points: the result of `from_targets` and `read_targets`.

    Args:
        manifold: The manifold, with its sizes.
        shape: The shape that each raw target is given before `convert`.
        convert: Takes finite float64 targets `(N, *shape)` and the `eps` of their stored dtype.
            Returns the points, and a dict from each fault's message to booleans `(N,)`. The
            commands name the faulty items or, with `skip_bad`, leave them out.
        options: The options of `Targets` that were used, with their final values.
        note: A message for the user about what was inferred from the data.
    """

    manifold: Any
    shape: tuple[int, ...]
    convert: Callable[[Tensor, float], tuple[Tensor, Faults]]
    options: Mapping[str, Any] = field(default_factory=dict)
    note: str = ""

    def points(self, values: np.ndarray, dtype: torch.dtype | None = None) -> tuple[Tensor, Faults]:
        """The points for raw `values` `(N, ...)`, in `dtype` or float64, and their faults."""
        eps = np.finfo(values.dtype if values.dtype.kind in "fc" else float).eps
        wide = np.ascontiguousarray(values, complex if np.iscomplexobj(values) else float)
        raw = torch.from_numpy(wide).reshape(-1, *self.shape)
        broken = non_finite(raw if dtype is None else raw.to(narrowed(dtype)))
        points, faults = self.convert(raw.index_fill(0, broken.nonzero()[:, 0], 0), float(eps))
        faults = {fault: items & ~broken for fault, items in faults.items()}
        return points.to(dtype or raw.dtype), {NOT_FINITE: broken} | faults


@dataclass(frozen=True, eq=False)
class Targets:
    """What is known about raw targets before they are read: their shape and the user's options.

    Args:
        shape: The shape of one target.
        is_complex: Whether they hold complex numbers.
        rank: The dimension of the leading subspace to take from each.
        quaternion: The order of the numbers in a quaternion.
        mass: The mass matrix, dense or sparse, or its diagonal.
        angles: The unit of angles.
        largest: A function that reads all targets and returns their largest finite magnitude.
    """

    shape: tuple[int, ...]
    is_complex: bool = False
    rank: int | None = None
    quaternion: Literal["wxyz", "xyzw"] | None = None
    mass: Any = None
    angles: Literal["degrees", "radians"] | None = None
    largest: Callable[[], float] = float

    def like(self, values: np.ndarray, largest: Callable[[], float] | None = None) -> "Targets":
        """A copy that describes `values` `(N, ...)`. Give `largest` if they are only a part."""
        shape = self.shape or values.shape[1:]
        if math.prod(shape) != values[0].size:
            raise ValueError(f"each y has {values[0].size} numbers, unlike --data.shape {shape}")
        largest = largest or (lambda: largest_finite(values))
        return replace(self, shape=shape, is_complex=np.iscomplexobj(values), largest=largest)

    def refuse(self, need: str) -> ValueError:
        """An error to raise for a wrong shape. `need` completes "each y has shape ..., but"."""
        return ValueError(f"each y has shape {self.shape}, but {need}")

    def square_side(self, need: str) -> int:
        """The side of square matrices, which may be flattened; else raises `refuse(need)`."""
        n = math.isqrt(math.prod(self.shape))
        if self.shape not in [(n, n), (n * n,)]:
            raise self.refuse(need)
        return n

    def quaternion_reader(self) -> Callable[[Tensor], Tensor]:
        """The map from quaternions (N, 4) to rotation matrices."""
        if self.quaternion not in ("wxyz", "xyzw"):
            raise ValueError(
                "y holds quaternions, whose order cannot be told from their values: give "
                "--data.quaternion xyzw (SciPy, ROS) or wxyz (MATLAB, PyTorch3D)"
            )
        return lambda y: quaternion_to_matrix(y, self.quaternion == "xyzw")

    def as_quaternions(self, rotations: Tensor) -> dict[str, Tensor]:
        """The form "quaternion" of rotations (N, 3, 3), if the targets had it."""
        if not self.quaternion:
            return {}
        return {"quaternion": matrix_to_quaternion(rotations, self.quaternion == "xyzw")}


def rounded_points(manifold: Any, what: str) -> TargetForm:
    """For targets that are points but for rounding. A fault says that one "is not `what`"."""

    def convert(y: Tensor, _: float) -> tuple[Tensor, Faults]:
        points = manifold.project(y)
        off = ~((points - y).abs().reshape(y.shape[0], -1).amax(1) <= ROUNDING)
        return points, {f"is not {what}: repair it": off}

    return TargetForm(manifold, manifold.shape, convert)


def sized_for(cls: type, targets: Targets) -> Any:
    """The manifold of this class, made from their sizes or from none, that has their shape."""
    shape = targets.shape or (1,)
    for sizes in (shape, shape[:1], (math.isqrt(math.prod(shape)),), ()):
        try:
            manifold = cls(*sizes)
        except (TypeError, ValueError):
            continue
        if math.prod(manifold.shape) == math.prod(shape):
            return manifold
    raise targets.refuse(
        f"no {cls.__name__} of those sizes has such points: give it with its arguments in a "
        "config, or define its from_targets"
    )


def largest_finite(values: np.ndarray) -> float:
    return float(np.abs(values * 1.0).max(initial=0, where=np.isfinite(values)))


def non_finite(values: Tensor) -> Tensor:
    """Which of `values` (N, ...) hold NaN or infinity."""
    return ~values.isfinite().reshape(len(values), -1).all(1)


def narrowed(dtype: torch.dtype) -> torch.dtype:
    """Single precision, real or complex like `dtype`."""
    return torch.complex64 if dtype.is_complex else torch.float32
