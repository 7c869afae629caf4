"""The Karcher mean of images under the flow metric."""

from typing import NamedTuple

from torch import Tensor

from manifoldnet._core.convergence import warn_unconverged
from manifoldnet.flow.graph import FlowGraph, as_graph, require_connected
from manifoldnet.flow.matching import edge_weights, flow_norm
from manifoldnet.flow.solvers import optical_flow
from manifoldnet.flow.warping import compose, invert, sharp_warp, smooth, warp
from manifoldnet.manifolds.arguments import size


class Mean(NamedTuple):
    """An `Estimate` of the mean image, and the mean squared length of its flows in pixels²."""

    point: Tensor
    variance: Tensor
    converged: Tensor
    residual: Tensor


def karcher_mean(images: Tensor | FlowGraph, *, tol: float = 0.02, max_iter: int = 20) -> Mean:
    """The image whose flows to all others average to zero. It is one image warped, so it is sharp.

    Flows from the most central image are composed along the graph and solved once more; solving
    them again and again would add up the solver's bias. That image moves by their mean, which
    `max_iter` Newton steps invert. The mean flow that is left, `residual`, should be under `tol`
    times the ensemble's RMS radius, or `tol` pixels.
    """
    graph = as_graph(images)
    require_connected(graph.lengths)
    center = int(graph.distances().square().sum(1).argmin())
    source = graph.images[center]
    flows = source.new_empty(len(graph), 2, *source.shape[-2:])
    for index, flow, _ in graph.spread(center):
        flows[index] = flow
    flows = optical_flow(source, graph.images, graph.solver, start=flows)
    average = smooth(flows.mean(0), 4)  # so that the errors of single flows do not fold the image
    back = invert(average, size("max_iter", max_iter))
    point = sharp_warp(source, back)
    weights = edge_weights(point)
    variance = (warp(flows.var(0, correction=0), back) * weights).sum()
    residual = flow_norm(compose(back, average), weights)
    converged = residual <= tol * variance.sqrt().clamp_min(1)
    remedy = "the images may be too far apart to have one mean; average fewer, nearer ones"
    warn_unconverged("the mean image", converged, residual, remedy)
    return Mean(point, variance, converged, residual)
