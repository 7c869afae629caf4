"""The defaults for several inputs, made of those for one."""

import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from manifoldnet.data import Samples
from manifoldnet.data.stream import Stream
from manifoldnet.data.user_files.packing import Packing
from manifoldnet.training.candidates import with_changes
from manifoldnet.training.datamodules.base import ManifoldData, Splits
from manifoldnet.training.datamodules.defaults.parts import schedule, spec
from manifoldnet.training.datamodules.defaults.settings import Defaults
from manifoldnet.training.specs import Spec, build, describe, find_class

_STEPS = 2000


def for_several_inputs(
    data: ManifoldData, flat: Defaults, alone: Sequence[tuple[ManifoldData, Defaults]]
) -> Defaults:
    """`flat` are the defaults for one vector; `alone`, each of the inputs with its own."""
    changes = {"model": _branches(alone), "trainer": schedule(data, _STEPS)}
    return flat._replace(settings=with_changes(flat.settings, changes))


def _branches(alone: Sequence[tuple[ManifoldData, Defaults]]) -> dict[str, Spec]:
    """The scaling and the backbone that each input would have alone, side by side."""
    scalings, shapes, backbones = [], [], []
    for view, defaults in alone:
        model = defaults.settings["model"]
        scaling = model.get("scaling") or describe(view.scaling)
        scalings.append(_for_shape(scaling, view.splits.train.inputs.shape[1:]))
        shapes.append(list(build(scalings[-1]).output_shape))
        backbones.append(_for_shape(model["backbone"], shapes[-1]))
    own = any(defaults.settings["model"].get("scaling") for _, defaults in alone)
    return {
        "backbone": spec("Branches", shapes=shapes, backbones=backbones),
        **({"scaling": spec("PartScaling", scalings=scalings)} if own else {}),
    }


def _for_shape(part: Spec, shape: Sequence[int]) -> Spec:
    """A part within another is not told the shape of its inputs when it is built."""
    if "input_shape" not in inspect.signature(find_class(part["class_path"], object)).parameters:
        return part
    return part | {"init_args": part.get("init_args", {}) | {"input_shape": list(shape)}}


def splits_by_input(splits: Splits, packing: Packing) -> Iterator[Splits]:
    """The same splits with each of the `packing.parts` for their inputs."""
    for shape, end in zip(packing.parts, accumulate(map(math.prod, packing.parts)), strict=True):
        parts = [samples and _with_part(samples, end, shape) for samples in splits[1:]]
        yield Splits(splits.manifold, *parts)  # type: ignore[arg-type]


def _with_part(samples: Samples, end: int, shape: tuple[int, ...]) -> Samples:
    whole, start = samples.inputs, end - math.prod(shape)
    if isinstance(whole, Stream):
        part = Stream(lambda rows: whole.read(rows)[:, start:end], whole.rows, shape)
        return replace(samples, inputs=part)
    return replace(samples, inputs=whole[:, start:end].unflatten(1, shape))
