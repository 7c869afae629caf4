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
    """The Karcher mean of a set of images.

    Attributes:
        point: The mean image (C, H, W).
        variance: The mean squared length of the flows from it to the images, in pixels².
        converged: Whether `residual` is within the tolerance.
        residual: The RMS length of the mean of those flows, in pixels.
    """

    point: Tensor
    variance: Tensor
    converged: Tensor
    residual: Tensor


def karcher_mean(images: Tensor | FlowGraph, *, tol: float = 0.02, max_iter: int = 20) -> Mean:
    """The image whose flows to all others average to zero. It is one image warped, so it is sharp.

    Flows from the most central image are composed along the graph, and refined once by the solver.
    That image is then moved by their mean. Points move on straight lines, so the mean of widely
    rotated images is slightly shrunken. Views from all around an object have no single mean.

    Args:
        images: (N, C, H, W), or their graph, which must be connected.
        tol: The residual should be under `tol` times the RMS distance to the images, or under `tol`
            pixels. Otherwise there is a `ConvergenceWarning`.
        max_iter: The number of Newton steps that invert the mean flow.

    Returns:
        The mean image, the variance, and whether it converged.

    Examples:
        >>> discs = mn.data.translating_disc(torch.tensor([[-2.0, 0], [2, 0]]), size=32)
        >>> round(mn.flow.karcher_mean(discs).variance.item(), 1)
        4.0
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
