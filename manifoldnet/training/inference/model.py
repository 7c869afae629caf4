"""A backbone and a head as one plain module, and how they are made from their description."""

import math
import os
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from manifoldnet._core.dtypes import in_precision
from manifoldnet.data.formats.image_files import Page
from manifoldnet.data.stream import blocks
from manifoldnet.data.user_files.lengths import unequal_shapes
from manifoldnet.data.user_files.matrix_files import FileOptions
from manifoldnet.data.user_files.packing import Packing
from manifoldnet.data.user_files.roles import spelt
from manifoldnet.data.user_files.sample_files import Listing, file_array
from manifoldnet.manifolds import Manifold
from manifoldnet.manifolds.named_product import target_names
from manifoldnet.nn.heads.base import as_head
from manifoldnet.nn.heads.classes import class_logits
from manifoldnet.nn.layers.scaling import Scaling
from manifoldnet.training.inference.calibration import COVERAGE, Calibration, Calibrations
from manifoldnet.training.inference.doubt import LearntDoubt
from manifoldnet.training.inference.input_range import InputRange
from manifoldnet.training.inference.target_scaling import TargetScaling
from manifoldnet.training.specs import Spec, build

PARTS = (nn.Module, Manifold)


class ManifoldModel(nn.Module):
    """A trained model, as `mn.load` returns it: inputs (..., *input_shape) to points (..., *shape).

    Inputs are tensors or arrays of any dtype, in the units of training. The columns of a DataFrame
    are matched by name. A path, or a list of paths, is read as `fit` reads the file of a sample,
    such as a photograph. On the CPU, inputs far outside the training range give a warning. Several
    inputs are given as a dict by name. For several targets, points and radii are dicts by name.

    Args:
        backbone: Maps inputs to features (N, F). In a run, its first layer scales the inputs.
        head: Maps features to points.
        input_shape: The shape of one input.
        target_scaling: A last layer that restores the targets' offset and scale, if needed.

    Attributes:
        classes: For a classifier, the label of each output coordinate. The output is the square
            root of the class probabilities. For several targets, a dict of such lists.
        columns: The names of the input columns or arrays, in the order of training.
        input_range: The `low` and `high` ends of the training inputs. The warning comes if an input
            lies more than that width outside it, or if all are over twelve times too small.
    """

    calibration: Calibration | Calibrations | None = None
    classes: list[str] | dict[str, list[str]] | None = None
    columns: list[str] | None = None
    input_range: InputRange | None = None
    packing: Packing | None = None
    files = FileOptions()  # how training read a file for each sample

    def __init__(
        self,
        backbone: nn.Module,
        head: nn.Module,
        input_shape: Sequence[int],
        target_scaling: TargetScaling | None = None,
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.input_shape = backbone, head, tuple(input_shape)
        self.target_scaling = target_scaling
        self.learnt_doubt: LearntDoubt | None = None
        self.metric: nn.Module | None = None  # a loss that has a distance of its own
        self.temperatures: dict[str, float] = {}  # of the classes among several targets

    @property
    def manifold(self) -> Manifold:
        return self.head.manifold  # type: ignore[return-value]

    @property
    def gauge(self) -> Any:
        """The object that measures its errors, by `dist(prediction, target)`."""
        return self.metric or as_head(self.head).metric

    @property
    def scaling(self) -> Scaling | None:
        """The layer that scales the inputs, if there is one."""
        first = getattr(self.backbone, "scaling", None)
        return first if isinstance(first, Scaling) else None

    def radius(self, coverage: float = COVERAGE) -> Any:
        """One error radius for all inputs: a target lies within it with probability `coverage`."""
        radius: Any = self._calibration.radius(coverage)
        names = target_names(self.manifold)
        return dict(zip(names, radius, strict=True)) if names else radius

    def radii(self, inputs: Any, coverage: float = COVERAGE) -> Any:
        """An error radius (...) for each of `inputs` (..., *input_shape), larger for hard ones.

        A target lies within that geodesic distance of its prediction with probability `coverage`.
        """
        batch, leading = self._batch(inputs)
        radii = self._calibration.radii(self.doubts(batch), coverage)
        if names := target_names(self.manifold):
            return {name: radii[:, place].reshape(leading) for place, name in enumerate(names)}
        return radii.reshape(leading)

    @property
    def _calibration(self) -> Calibration | Calibrations:
        if self.calibration is None:
            raise ValueError("the model has no calibration: finish its training with --resume")
        return self.calibration

    @torch.no_grad()
    def doubts(self, batch: Tensor, features: Tensor | None = None) -> Tensor:
        """The logarithms (N, 2) of the head's own uncertainty and of the learnt one; 0 for none.

        `batch` is (N, *input_shape), and `features` are its features if you have them already. For
        K targets the result is (N, K, 2).
        """
        features = self.features(batch) if features is None else features
        own, none = as_head(self.head).doubt(features), features.new_zeros(len(batch))
        learnt = self.learnt_doubt(self.scaled(batch), features) if self.learnt_doubt else none
        logs = [none if own is None else own.log(), learnt]
        if names := target_names(self.manifold):
            logs = [each.reshape(len(batch), -1).expand(-1, len(names)) for each in logs]
        return torch.stack(logs, -1).cpu()

    def scaled(self, batch: Tensor) -> Tensor:
        """The inputs `batch` (N, *input_shape) after the `scaling` layer."""
        batch = as_inputs(batch, self.head, self.backbone)
        return self.scaling(batch) if self.scaling else batch

    def forward(self, inputs: Any) -> Any:
        batch, leading = self._batch(inputs)
        if self.input_range and batch.is_cpu and _has_values(batch):
            self.input_range.check(batch)
        points = self.unchecked(batch)
        return self.by_name(points.reshape(*leading, *points.shape[1:]))

    def by_name(self, points: Tensor) -> Any:
        """`points` as `forward` returns them: unchanged, or a dict for several targets."""
        manifold: Any = self.manifold
        return manifold.by_name(points) if target_names(manifold) else points

    def unchecked(self, batch: Tensor) -> Tensor:
        """The points for `batch` (N, *input_shape), without checking its shape or range."""
        return self.points(self.features(batch))

    def points(self, features: Tensor) -> Tensor:
        """The points (..., *shape) for `features` (..., F)."""
        points = self.head(features)
        points = self.target_scaling(points) if self.target_scaling else points
        if not self.temperatures:
            return points
        manifold: Any = self.manifold
        parts = manifold.by_name(points)
        for name, temperature in self.temperatures.items():
            parts[name] = ((class_logits(parts[name]) / temperature).log_softmax(-1) / 2).exp()
        return manifold.join(*parts.values())

    def features(self, inputs: Tensor) -> Tensor:
        """The features (..., F) of `inputs`, to pass to the head's other methods."""
        batch, leading = self._batch(inputs)
        features = self.backbone(as_inputs(batch, self.head, self.backbone))
        return features.reshape(*leading, features.shape[-1])

    def _batch(self, inputs: Any) -> tuple[Tensor, torch.Size]:
        """Inputs along one axis, and the axes that they came in."""
        if isinstance(inputs, Mapping) or (self.packing and hasattr(inputs, "columns")):
            inputs = self._joined(inputs)
        elif hasattr(inputs, "columns") and len(self.columns or ()) > 1:
            inputs = self._from_table(inputs)
        elif hasattr(inputs, "columns"):  # such as one recording
            names = self.files.layouts.get("x", {}).get("columns")
            inputs = inputs[names] if names and set(names) <= set(inputs.columns) else inputs
        inputs = _as_tensor(self.at_length(self._read(inputs, "x", self.input_shape)))
        leading = inputs.ndim - len(self.input_shape)
        if leading < 0 or inputs.shape[leading:] != self.input_shape:
            if self.packing:
                raise ValueError(f"the model takes {self.packing}: give a dict of {self.columns}")
            raise ValueError(
                f"the model takes inputs of shape {self.input_shape}, or batches of them, "
                f"not {tuple(inputs.shape)}: resize or reshape them, or give the paths of files"
            )
        return inputs.reshape(-1, *self.input_shape), inputs.shape[:leading]

    def at_length(self, inputs: Any) -> Any:
        """`inputs`, cut or repeated to the model's length if it was trained on unequal lengths.

        They are one recording, a batch, or a list of recordings.
        """
        if not (shape := tuple(self.files.layouts.get("x", {}).get("shape", ()))):
            return inputs
        if unequal_shapes(inputs):
            return torch.stack([_as_tensor(self.at_length(each)) for each in inputs])
        values, axis = _as_tensor(inputs), shape.index(max(shape)) - len(shape)
        if values.ndim < len(shape) or values.shape[axis] in (0, max(shape)):
            return inputs
        steps = torch.arange(max(shape), device=values.device) % values.shape[axis]
        return values.index_select(axis, steps)

    def _read(self, inputs: Any, key: str, shape: Sequence[int]) -> Any:
        """What the files hold, if `inputs` is a path or a list of them."""
        paths = inputs if isinstance(inputs, list | tuple) and inputs else [inputs]
        if not all(isinstance(each, str | os.PathLike) for each in paths):
            return inputs
        files = file_array(
            Listing([Page(Path(each)) for each in paths]), key, self.files, shape, ()
        )
        values, known = files[np.arange(len(paths))], self.input_range
        if files.white is not None and known and not known.pixels and not self.packing:
            values = values * known.white  # it was trained on arrays
        return values if paths is inputs else values[0]

    def _joined(self, inputs: Any) -> Tensor:
        """Inputs by name as one tensor, the way that `fit` joined them."""
        columns = self.columns or ["x"]
        if not all(names := spelt(list(inputs.keys()), columns)):
            raise ValueError(f"the inputs lack {columns[names.index('')]}: give all of {columns}")
        if self.packing:
            pairs = zip(names, self.packing.shapes.items(), strict=True)
            return self.packing.pack([_as_tensor(self._read(inputs[n], *own)) for n, own in pairs])
        parts = [_as_tensor(inputs[name]) for name in names]
        return torch.column_stack(parts).reshape(-1, *self.input_shape) if parts[1:] else parts[0]

    def _from_table(self, table: Any) -> np.ndarray:
        assert self.columns is not None
        if not all(isinstance(name, str) for name in table.columns):
            return np.asarray(table)
        names = spelt(list(table.columns), self.columns)
        if not all(names):
            raise ValueError(
                f"the table has no column {self.columns[names.index('')]}, which the model was "
                "trained on: rename its columns, or give an array in the order of model.columns"
            )
        return np.asarray(table[names], float).reshape(-1, *self.input_shape)


def weight_of(module: nn.Module) -> Tensor:
    """A real tensor on the device and in the precision of `module`."""
    tensors = chain(module.parameters(), module.buffers())
    return next(t for t in tensors if t.is_floating_point() or t.is_complex()).real


def as_inputs(inputs: Any, like: nn.Module, backbone: nn.Module | None = None) -> Tensor:
    """`inputs` on the device of `like`, and in its precision unless `backbone` scales them."""
    weight = weight_of(like)
    inputs = _as_tensor(inputs).to(weight.device)
    if inputs.dtype == torch.uint8 and getattr(backbone, "bytes_as_pixels", False):
        inputs = inputs / 255  # a run of format 1 that did not record its inputs
    while isinstance(backbone, nn.Sequential) and len(backbone):
        backbone = backbone[0]
    return inputs if isinstance(backbone, Scaling) else in_precision(inputs, weight.dtype)


def head_targets(targets: Tensor, head: nn.Module, scaling: TargetScaling | None) -> Tensor:
    """The answers that `head` should give, in its precision but no less than single."""
    if not (targets.is_floating_point() or targets.is_complex()):
        return targets
    dtype = torch.promote_types(weight_of(head).dtype, torch.float32)
    return in_precision(scaling.inverse(targets) if scaling else targets, dtype)


def _as_tensor(values: Any) -> Tensor:
    if isinstance(values, Tensor):
        return values
    array = np.asarray(values)  # torch refuses arrays that are flipped or big-endian
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))


def _has_values(inputs: Tensor) -> bool:
    """False while a model is compiled, exported, traced or mapped."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return torch.func.debug_unwrap(inputs) is inputs


def build_model(architecture: Spec) -> ManifoldModel:
    """An untrained model, from the `architecture` of a checkpoint's header."""
    shape = tuple(architecture["input_shape"])
    manifold = build(architecture["manifold"], Manifold)
    scaling = architecture.get("scaling") and build(
        architecture["scaling"], PARTS, input_shape=shape
    )
    seen = scaling.output_shape if scaling else shape
    backbone = build(architecture["backbone"], PARTS, input_shape=seen)
    features = _count_features(
        backbone, scaling(scaling.examples(2)) if scaling else torch.zeros(2, *shape)
    )
    if scaling:
        backbone = nn.Sequential(OrderedDict(scaling=scaling, network=backbone))
    if architecture.get("bytes_as_pixels"):
        backbone.bytes_as_pixels = True
    head = build(architecture["head"], PARTS, in_features=features, manifold=manifold)
    if getattr(head, "manifold", None) != manifold:
        raise ValueError(
            f"{type(head).__name__} is not a head: it must take in_features and manifold, "
            "and keep the latter as its attribute `manifold`"
        )
    target_scaling = TargetScaling(manifold) if architecture.get("target_scaling") else None
    model = ManifoldModel(backbone, head, shape, target_scaling)
    if architecture.get("metric"):
        model.metric = build(architecture["metric"], PARTS, manifold=manifold)
    return model.double() if architecture.get("double") else model


@torch.no_grad()
def _count_features(backbone: nn.Module, inputs: Tensor) -> int:
    name, input_shape = type(backbone).__name__, tuple(inputs.shape[1:])
    try:
        features = backbone.eval()(inputs)
    except RuntimeError as error:
        raise ValueError(
            f"the backbone {name} does not take inputs of shape {input_shape} ({error}): "
            "change its sizes or the data's"
        ) from error
    backbone.train()
    if features.ndim != 2:
        raise ValueError(
            f"the backbone {name} gives shape {tuple(features.shape[1:])} for each input, "
            "but a head reads a vector: flatten or pool it"
        )
    return features.shape[1]


def model_blocks(model: ManifoldModel, count: int) -> Iterator[slice]:
    """Slices of `count` inputs that `model` can answer at once."""
    hidden = 512  # numbers for each sample inside a small network
    return blocks(
        (count, 16 * math.prod(model.input_shape) + math.prod(model.manifold.shape) + hidden)
    )
