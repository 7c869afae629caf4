"""Cover an ensemble with a few templates and their flows."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet.flow.graph import FlowGraph, as_graph
from manifoldnet.flow.matching import edge_weights, flow_norm, warp_error
from manifoldnet.flow.solvers import in_image_blocks, optical_flow
from manifoldnet.flow.warping import warp
from manifoldnet.manifolds.arguments import size

_MOVES = 6
_LOOSEST, _LOOSENING = 2.0, 1.15


class Chart(NamedTuple):
    """`warp(images[reference], flows)` generates `images[members]`, to within `errors`."""

    reference: int
    members: list[int]
    flows: Tensor
    errors: Tensor


def charts(
    images: Tensor | FlowGraph, tolerance: float = 0.25, *, most: int | None = None
) -> list[Chart]:
    """Charts that hold every image once, largest first.

    A reference takes all images that its composed flows generate with an RMS error under
    `tolerance` times their contrast. It then moves to the member nearest their Karcher mean, for as
    long as it loses none by that, and the next chart starts on the rest. With `most`, the tolerance
    is raised until that many charts do, or until each connected part has one.
    """
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance}")
    graph = as_graph(images)
    enough = len(graph) if most is None else max(size("most", most), len(graph.components()))
    while len(cover := _cover(graph, tolerance)) > enough:
        tolerance *= _LOOSENING if tolerance < _LOOSEST else torch.inf
    # A later reference may serve an image better than the first that reached it.
    owners = graph.distances(list(cover))
    for row, reached in zip(owners, cover.values(), strict=True):
        row[[index for index in range(len(graph)) if index not in reached]] = torch.inf
    owner = owners.argmin(0).tolist()
    found = [
        _chart(graph, reference, {i: back for i, back in reached.items() if owner[i] == k})
        for k, (reference, reached) in enumerate(cover.items())
    ]
    return sorted(found, key=lambda chart: -len(chart.members))


def _cover(graph: FlowGraph, tolerance: float) -> dict[int, dict[int, Tensor]]:
    """Each reference, and the flows to it from the images that it generates."""
    left, cover = set(range(len(graph))), {}
    while left:
        reference, best = min(left), (0, 0, dict[int, Tensor]())
        for _ in range(_MOVES):
            reached = list(graph.spread(reference, _generated(graph, reference, tolerance)))
            new = [(index, flow) for index, flow, _ in reached if index in left]
            if len(new) < best[0]:
                break
            best = len(new), reference, {index: back for index, _, back in reached}
            flows = torch.stack([flow for _, flow in new])
            offsets = flow_norm(flows - flows.mean(0), edge_weights(graph.images[reference]))
            if reference == (reference := new[int(offsets.argmin())][0]):
                break
        cover[best[1]] = best[2]
        left -= best[2].keys()
    return cover


def _generated(graph: FlowGraph, reference: int, tolerance: float) -> Callable[[int, Tensor], bool]:
    return lambda index, flow: bool(
        _error(graph.images[index], graph.images[reference], flow) <= tolerance
    )


def _error(images: Tensor, template: Tensor, flows: Tensor) -> Tensor:
    return warp_error(images, warp(template, flows), torch.ones_like(template[:1]))


def _chart(graph: FlowGraph, reference: int, reached: dict[int, Tensor]) -> Chart:
    members = sorted(reached)
    template = graph.images[reference]

    def refined(images: Tensor, composed: Tensor) -> tuple[Tensor, Tensor]:
        # Composition drifts, so each flow is solved once more from there; the better one is kept.
        solved = optical_flow(images, template, graph.solver, start=composed)
        flows = torch.stack([composed, solved])
        errors, better = _error(images, template, flows).min(0)
        return flows[better, range(len(images))], errors

    composed = torch.stack([reached[index] for index in members])
    return Chart(reference, members, *in_image_blocks(refined, graph.images[members], composed))
