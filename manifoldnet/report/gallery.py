"""Single samples: the input, the target and the prediction of each, as the tiles of a card."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from manifoldnet.nn.layers.scaling import channels_first, likely_layout
from manifoldnet.report.fields import as_fields
from manifoldnet.report.html import pixels_url
from manifoldnet.report.predictions import Pairs, aligned
from manifoldnet.report.sketches import Sketch, sketch, traces
from manifoldnet.training.datamodules.base import ManifoldData

_MOST_FIELDS, _MOST_TRACES, _MOST_CHANNELS, _MOST_INPUTS, _MOST_WRITTEN = 5, 3, 6, 2, 4
_BRIGHTEN = 0.7
_SIDE_BY_SIDE = "The target is on the left and the prediction on the right, on one colour scale."
_OVERLAID = "The prediction is drawn over the wide, pale target."


@dataclass(frozen=True)
class Tile:
    """One of: rows of `images`, SVG `paths` with a colour and a role each, or pairs of `texts`."""

    legend: Sequence[str]
    images: Sequence[Sequence[str]] = ()
    paths: Sequence[tuple[str, str, str]] = ()
    texts: Sequence[Sequence[str]] = ()
    name: str = ""


def input_tiles(data: ManifoldData, inputs: Tensor) -> tuple[list[list[Tile]], list[Any]]:
    """For each input that is an image or a recording, a tile for each sample; and their grids."""
    tiles, grids = [], []
    kind = getattr(data, "input_kind", None)
    for each in data.packing.unpack(inputs).values() if data.packing else [inputs]:
        each = each.real.double().nan_to_num(0, 0, 0)
        layout = likely_layout(each.shape[1:]) if data.packing or not kind else kind.layout
        if data.image_shape and each.shape[-2:] == data.image_shape:
            layout, each = "chw", each.reshape(len(each), -1, *data.image_shape)
            each = each.clamp_min(0) ** _BRIGHTEN  # faces lit from behind are all but black
        if kind and kind.signal:
            each = each.reshape(len(each), -1, each.shape[-1])
            channels = (each.mT if kind.signal == "tc" else each)[:, None, :_MOST_CHANNELS]
            legend = ["The input's first channels are at the top."]
            tiles.append([_drawn(traces(one), legend) for one in channels])
        elif layout in ("hw", "chw", "hwc"):
            images = channels_first(each, layout)
            grids.append(tuple(images.shape[-2:]))
            images = images.movedim(1, -1) if images.shape[1] == 3 else images[:, 0]
            legend = ["The input is at the top."]
            tiles.append([Tile(legend, [_images(one[None], "gray")]) for one in images])
    return tiles[:_MOST_INPUTS], grids


def point_tiles(pairs: Pairs, grids: Sequence[Any], as_photos: bool = False) -> list[Tile]:
    """For each pair, the target with its prediction. `grids` are those that fields may lie on."""
    manifold, true = pairs.manifold, pairs.true
    finite = manifold.per_point(manifold.flat_entries(pairs.predicted).isfinite().all(1))
    predicted = aligned(manifold, true, pairs.predicted.where(finite, true)).where(finite, math.nan)
    notes = ["Only real parts are shown."] * true.is_complex()
    if hasattr(manifold, "principal_angles"):
        # A singular vector's sign is arbitrary, and a negative face is hard to know.
        signs = torch.where(true.real.sum(-2, keepdim=True) < 0, -1, 1)
        true, predicted = true * signs, predicted * signs
        notes.append("The predicted basis is turned within its subspace to match the true one.")
    tiles = _tiles(Pairs(manifold, true, predicted), grids, as_photos)
    return [replace(tile, legend=[*tile.legend, *notes], name=pairs.name) for tile in tiles]


def _tiles(pairs: Pairs, grids: Sequence[Any], as_photos: bool) -> list[Tile]:
    """The first kind that suits: angles, a drawing, fields, a few numbers, a matrix, curves."""
    manifold, both = pairs.manifold, torch.stack([pairs.true, pairs.predicted], 1)
    if (angles := pairs.degrees()) and angles[0].shape[1] <= _MOST_WRITTEN:
        return _written(torch.stack(angles, 1), "°")
    if drawings := [found for each in both if (found := sketch(manifold, each))]:
        return [_drawn(each, [each.legend, _OVERLAID]) for each in drawings]
    both = both.real
    if fields := as_fields(manifold, both[:, 0], both[:, 1], grids):
        colors = "gray" if as_photos else "viridis" if manifold.is_euclidean else "RdBu_r"
        shown = torch.stack(fields, 2)[:, :_MOST_FIELDS]
        count = f"These are the first {_MOST_FIELDS} fields." * (fields[0].shape[1] > _MOST_FIELDS)
        legend = [count, _SIDE_BY_SIDE]
        return [Tile(legend, [_images(pair, colors) for pair in each]) for each in shown]
    if math.prod(manifold.shape) <= _MOST_WRITTEN:
        return _written(both.reshape(len(both), 2, -1))
    matrices = both.reshape(len(both), 2, manifold.shape[0], -1)
    rows, columns = matrices.shape[2:]
    if rows < 2 * columns or (columns > _MOST_TRACES and manifold.drawn_as != "frame"):
        legend = ["Each picture holds the entries of a point.", _SIDE_BY_SIDE]
        return [Tile(legend, [_images(pair, "RdBu_r")]) for pair in matrices]
    what = "a point" if columns == 1 else f"one of the first {min(columns, _MOST_TRACES)} columns"
    legend = [f"Each curve runs through the entries of {what}.", _OVERLAID]
    return [_drawn(traces(pair.mT[:, :_MOST_TRACES]), legend) for pair in matrices]


def class_tiles(pairs: Pairs, names: Sequence[str]) -> list[Tile]:
    """The true class, and the likeliest one with its probability."""
    roots, guesses = pairs.predicted.abs().max(1)
    rows = zip(pairs.true.argmax(1).tolist(), guesses.tolist(), roots.tolist(), strict=True)
    legend = ["The predicted class comes with its probability."]
    return [Tile(legend, texts=[(names[t], f"{names[g]} ({r**2:.0%})")]) for t, g, r in rows]


def _written(both: Tensor, unit: str = "") -> list[Tile]:
    """Numbers (N, 2, k), each of the k with decimals enough to show its usual error."""
    usual = (both[:, 1] - both[:, 0]).abs().nanmedian(0).values
    decimals = (1 - usual.log10().floor()).nan_to_num(3, 3, 0).clamp(0, 15).long().tolist()

    def texts(pairs: list[list[float]]) -> list[list[str]]:
        rows = zip(pairs, decimals, strict=True)
        return [[f"{value:.{places}f}{unit}" for value in pair] for pair, places in rows]

    return [Tile((), texts=texts(each)) for each in both.mT.tolist()]


def _images(images: Tensor, colors: str) -> list[str]:
    """All on the scale of the first, which for signed values has zero in its middle."""
    low, high = (float(each) for each in images[0].aminmax())
    if colors == "RdBu_r":
        low, high = -max(-low, high), max(-low, high)
    return [pixels_url(each.numpy(), colors, low, high) for each in images]


def _drawn(drawing: Sketch, legend: Sequence[str]) -> Tile:
    """Of an input alone, or of a target and then its prediction, in a square of side 1000."""
    low, high = drawing.extent().aminmax(dim=0)
    scale = low.new_tensor([900, -900]) / (float((high - low).max()) or 1)

    def path(line: Tensor) -> str:
        places = ((line - (low + high) / 2) * scale + 500)[line.isfinite().all(1)].long().tolist()
        return "".join(f"{'L' if k else 'M'}{x} {y}" for k, (x, y) in enumerate(places)) + "h0"

    paths = [(path(line), "", "guide") for line in drawing.guides]
    roles = ["true", "predicted"] if len(drawing.lines) > 1 else ["input"]
    for lines, role in zip(drawing.lines, roles, strict=True):
        role += " dots" * (lines.shape[1] == 1)
        drawn = zip(lines, drawing.colors, strict=True)
        paths += [(path(line), color, role) for line, color in drawn if line.isfinite().any()]
    return Tile(legend, paths=paths)
