"""The defaults for several inputs, made of those for one."""

import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from torch import Tensor

from manifoldnet.data import Samples
from manifoldnet.data.stream import Stream
from manifoldnet.data.user_files.packing import Packing
from manifoldnet.training.candidates import OWN, with_changes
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
    settings = with_changes(flat.settings, changes)
    more = {}
    for view, defaults in alone:  # a recording brings the candidates that read its covariance
        for name, own in defaults.settings["candidate_settings"].items():
            reads_signal = view.input_kind.signal and "scaling" in own["model"]  # type: ignore[attr-defined]
            if reads_signal and name in defaults.candidates:
                parts = _branches(alone, name)
                parts = parts if "trainer" in own else {"scaling": parts["scaling"]}
                more[name] = own | {"model": own["model"] | parts}
    settings["candidate_settings"] |= more
    return Defaults(settings, list(dict.fromkeys([*flat.candidates, *more])))


def _branches(alone: Sequence[tuple[ManifoldData, Defaults]], name: str = OWN) -> dict[str, Spec]:
    """The scaling and the backbone that each input would have alone in that candidate."""
    scalings, shapes, backbones, own = [], [], [], False
    for view, defaults in alone:
        changes = defaults.settings["candidate_settings"].get(name, {})
        model = defaults.settings["model"] | changes.get("model", {})
        own |= bool(model.get("scaling"))
        scaling = model.get("scaling") or describe(view.scaling)
        scalings.append(_for_shape(scaling, view.splits.train.inputs.shape[1:]))
        shapes.append(list(build(scalings[-1]).output_shape))
        backbones.append(_for_shape(model["backbone"], shapes[-1]))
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
    ends = accumulate(map(math.prod, packing.parts))
    for part in zip(ends, packing.parts, packing.complex_parts, strict=True):
        parts = [samples and _with_part(samples, *part) for samples in splits[1:]]
        yield Splits(splits.manifold, *parts)  # type: ignore[arg-type]


def _with_part(samples: Samples, end: int, shape: tuple[int, ...], is_complex: bool) -> Samples:
    def part(vectors: Tensor) -> Tensor:
        values = vectors[:, end - math.prod(shape) : end].unflatten(1, shape)
        return values if is_complex else values.real

    whole = samples.inputs
    if isinstance(whole, Stream):
        return replace(
            samples, inputs=Stream(lambda rows: part(whole.read(rows)), whole.rows, shape)
        )
    return replace(samples, inputs=part(whole))
