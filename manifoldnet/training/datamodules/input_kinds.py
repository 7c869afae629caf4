"""What the inputs are: plain numbers, images, signals, or points of a manifold."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from manifoldnet.data.stream import Stream, blocks, spread_over
from manifoldnet.linalg import widen
from manifoldnet.manifolds import SPD, Manifold
from manifoldnet.manifolds.names import manifold_class, point_form
from manifoldnet.manifolds.targets import NARROW_GAP, Targets
from manifoldnet.nn import CovarianceScaling, PointScaling, Scaling
from manifoldnet.nn.layers.covariance_scaling import are_covariances
from manifoldnet.nn.layers.scaling import Layout, likely_layout
from manifoldnet.training.specs import Spec, build, describe

_INSPECTED, _NUMBERS = 256, 1 << 22
_SHORTEST_SIGNAL, _OBLONG, _VERY_LONG = 16, 1.5, 8
_NEAR_CUT_LOCUS = 0.8
_MOST_COORDINATES = 256


@dataclass(frozen=True)
class InputKind:
    """`layout` is how a backbone that the user names sees the inputs.

    `signal` is the order of channels and time, if they are recordings. `points` describes the
    layer that reads them, if they are points. `note` tells the user what was guessed.
    """

    layout: Layout
    signal: Layout | None = None
    points: Spec | None = None
    note: str = ""

    def fitted_to(self, inputs: Tensor) -> Scaling | None:
        """The layer that `points` describes."""
        if self.points is None:
            return None
        scaling = build(self.points, (Scaling, Manifold), input_shape=inputs.shape[1:])
        scaling.fit(inputs)
        return scaling


def input_kind(
    inputs: Tensor | Stream,
    layout: Layout | None = None,
    manifold: str | Manifold | None = None,
    pictures: bool = False,
    quaternion: str | None = None,
) -> InputKind:
    """From what the user says of the inputs (N, ...), and from a look at them."""
    shape = tuple(inputs.shape[1:])
    if manifold is not None:
        if layout:
            raise ValueError("points have no layout: give --data.x_manifold or --data.x_layout")
        return InputKind("array", points=_as_points(inputs, manifold, quaternion))
    if layout:
        if layout != "array" and len(shape) != len(layout) and (len(shape), layout) != (1, "ct"):
            raise ValueError(f"each x has shape {shape}, unlike --data.x_layout {layout}")
        return InputKind(layout, layout if layout in ("ct", "tc") else None)
    plain = InputKind(likely_layout(shape))
    if pictures or len(shape) != 2:
        return plain
    otherwise = "if that is wrong, set --data.x_layout"
    if points := _as_covariances(inputs):
        return replace(plain, points=points, note=f"Inputs are covariance matrices; {otherwise}")
    if not _are_signals(inputs, plain.layout):
        return plain
    note = f"Inputs are recordings of {min(shape)} channels and {max(shape)} steps; {otherwise}"
    return replace(plain, signal="ct" if shape[0] <= shape[1] else "tc", note=note)


def some_of(inputs: Tensor | Stream) -> Tensor:
    """Enough of them to judge by, in double precision."""
    count = min(_INSPECTED, 8 + _NUMBERS // math.prod(inputs.shape[1:]))
    return _as_numbers(inputs[spread_over(len(inputs), count)])


def _as_numbers(values: Tensor) -> Tensor:
    return widen(values) if values.is_complex() else values.double()


def _are_signals(inputs: Tensor | Stream, layout: Layout) -> bool:
    """A picture or a field is smooth along both axes, and channels come in no such order."""
    short, long = sorted(inputs.shape[1:])
    stored = inputs[:1]
    if long < _SHORTEST_SIGNAL or (layout == "hw" and stored.dtype in (torch.uint8, torch.bool)):
        return False
    if long < _OBLONG * short and not stored.is_complex():
        return False
    if layout == "array" or long >= _VERY_LONG * short:
        return True
    some = some_of(inputs)
    some = some - some.mean(0)
    across = some.diff(dim=1 if some.shape[1] == short else 2)
    return bool(across.abs().square().mean() > 0.5 * some.abs().square().mean())


def _as_covariances(inputs: Tensor | Stream) -> Spec | None:
    rows, columns = inputs.shape[1:]
    if rows != columns or rows < 2:
        return None
    if not all(are_covariances(_as_numbers(inputs[part])).all() for part in blocks(inputs.shape)):
        return None
    return _spec(CovarianceScaling((rows, rows), "cc", inputs[:1].is_complex()))


def _as_points(inputs: Tensor | Stream, manifold: str | Manifold, quaternion: str | None) -> Spec:
    is_spd = isinstance(manifold, str) and manifold_class(manifold) is SPD
    if is_spd and inputs[:1].ndim == 3 and (covariances := _as_covariances(inputs)):
        return covariances  # which may be singular
    options = _reading(inputs, manifold, quaternion)
    some, shape = some_of(inputs), inputs.shape[1:]
    scaling = PointScaling(shape, manifold, options=options)
    scaling.fit(some)
    if (scaling.space.cut_locus_share(scaling.pole, scaling.points(some)) < _NEAR_CUT_LOCUS).all():
        return _spec(scaling)
    scaling = PointScaling(shape, manifold, "chords", _MOST_COORDINATES, options)
    scaling.fit(some)
    scaling.size = max(1, int(scaling.axes.any(0).sum()))
    return _spec(scaling)


def _reading(
    inputs: Tensor | Stream, manifold: str | Manifold, quaternion: str | None
) -> dict[str, Any]:
    """The options under which every input is a point."""
    parts = list(blocks(inputs.shape))
    options: dict[str, Any] = {"is_complex": inputs[:1].is_complex(), "quaternion": quaternion}
    largest = max(float(_as_numbers(inputs[part]).abs().max()) for part in parts)
    try:
        targets = Targets(tuple(inputs.shape[1:]), **options, largest=lambda: largest)
        form = point_form(manifold, targets)
    except ValueError as error:  # which speaks of targets
        said = str(error).replace("each y", "each x").replace("y holds", "x holds")
        raise ValueError(f"--data.x_manifold is {manifold}, but {said}") from error
    for part in parts:
        for fault, items in form.points(inputs[part].numpy())[1].items():
            if fault != NARROW_GAP and items.any():
                raise ValueError(f"x[{part.start + int(items.int().argmax())}] {fault}")
    return {name: value for name, value in (options | dict(form.options)).items() if value}


def _spec(scaling: Scaling) -> Spec:
    spec = describe(scaling)
    del spec["init_args"]["input_shape"]  # it is no setting
    return spec
