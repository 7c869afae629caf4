"""Cover an ensemble with a few templates and their flows."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from manifoldnet.flow.graph import FlowGraph, as_graph
from manifoldnet.flow.matching import edge_weights, flow_norm, thumbnails, warp_error
from manifoldnet.flow.refinement import fit_gains, nudge
from manifoldnet.flow.solvers import in_image_blocks, optical_flow
from manifoldnet.flow.warping import compose, warp
from manifoldnet.manifolds.arguments import size

_MOVES, _NUDGES, _TRIES = 6, 2, 3
_UNCHECKED = 0.6  # of the tolerance, for a step that the graph has not accepted
_CLOSE = 0.2  # of the tolerance: a smaller error is not worth a correction
_WORTHWHILE = 0.8  # gains are used if they leave less than this of the error
_LOOSEST, _LOOSENING = 2.0, 1.15

Reach = dict[int, Tensor]
"""The images that a reference generates, and their flows to it."""


class Chart(NamedTuple):
    """M images that one reference generates: `gains * warp(images[reference], flows)`.

    Attributes:
        reference: The index of the reference image.
        members: The indices of the M images, which include the reference.
        flows: (M, 2, H, W), from each member to the reference.
        errors: (M,), the RMS error of each generated image, over the member's standard deviation.
        gains: (M, 1, H, W), factors of brightness. They are 1 if a warp alone does about as well.
    """

    reference: int
    members: list[int]
    flows: Tensor
    errors: Tensor
    gains: Tensor


def charts(
    images: Tensor | FlowGraph,
    tolerance: float = 0.25,
    *,
    most: int | None = None,
    relight: bool = True,
) -> list[Chart]:
    """Cover the images with a few references, whose warps generate all the others.

    Flows to a reference are composed along the graph, and corrected after each step. The reference
    takes every image that they generate within the tolerance. It moves to the center of those
    images, or to the furthest, for as long as that wins more. The next chart starts on the rest.
    At the end, a chart is dropped if the others can generate its images.

    Args:
        images: (N, C, H, W), or their graph.
        tolerance: The largest RMS error of a generated image, over the image's standard deviation.
            The difference is blurred over 3 x 3 pixels first, which forgives noise.
        most: If given, the tolerance is raised until this many charts are enough, or until each
            connected part of the graph has one.
        relight: Whether a warp may also change brightness, by a factor from 1/4 to 4. The factor is
            quadratic in a pixel's place and linear in its brightness and chromaticity. With at most
            9 coefficients for an image, it can neither draw an edge nor change a hue.

    Returns:
        The charts, largest first. Each image belongs to one, that of its nearest reference.

    Examples:
        >>> discs = mn.data.translating_disc(torch.tensor([[-2.0, 0], [0, 0], [2, 0]]), size=24)
        >>> [(chart.reference, chart.members) for chart in mn.flow.charts(discs)]
        [(1, [0, 1, 2])]
    """
    return find_charts(as_graph(images), tolerance, most, relight, _NUDGES)


def find_charts(
    graph: FlowGraph, tolerance: float, most: int | None, relight: bool, nudges: int
) -> list[Chart]:
    """`charts`, with `nudges` corrections of a flow after each step."""
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance}")
    enough = len(graph) if most is None else max(size("most", most), len(graph.components()))
    while len(cover := _cover(atlas := _Atlas(graph, tolerance, relight, nudges))) > enough:
        tolerance *= _LOOSENING if tolerance < _LOOSEST else torch.inf
    # A later reference may serve an image better than the first that reached it.
    owners = graph.distances(list(cover)).clamp_max(1e30)
    for row, reached in zip(owners, cover.values(), strict=True):
        row[[index for index in range(len(graph)) if index not in reached]] = torch.inf
    owner = owners.argmin(0).tolist()
    found = [
        atlas.chart(reference, {i: back for i, back in reached.items() if owner[i] == k})
        for k, (reference, reached) in enumerate(cover.items())
    ]
    return sorted(found, key=lambda chart: -len(chart.members))


@dataclass(frozen=True)
class _Atlas:
    graph: FlowGraph
    tolerance: float
    relight: bool
    nudges: int

    def reach(self, reference: int) -> tuple[Reach, Reach]:
        """The flows from `reference` to the images that it generates, and those back."""
        errors = dict[int, float]()

        def corrected(index: int, flow: Tensor) -> Tensor:
            flow, errors[index] = self.correct(index, reference, flow)
            return flow

        found = list(
            self.graph.spread(reference, lambda i, _: errors[i] <= self.tolerance, corrected)
        )
        return {i: flow for i, flow, _ in found}, {i: back for i, _, back in found}

    def correct(self, index: int, reference: int, flow: Tensor) -> tuple[Tensor, float]:
        """A rough flow from an image to a reference, improved, and the error that it leaves."""
        image, flows = self.graph.images[index, None], flow[None]
        for done in range(self.nudges + 1):
            error, _, made = self.generate(image, self.graph.images[reference], flows)
            if done == self.nudges or error <= _CLOSE * self.tolerance:
                break
            flows = nudge(image, made, flows)
        return flows[0], float(error)

    @functools.cached_property
    def thumbnails(self) -> tuple[Tensor, float]:
        """The thumbnails, and their median distance along the graph's edges."""
        small, (starts, ends) = thumbnails(self.graph.images), self.graph.lengths.nonzero()
        steps = (small[starts] - small[ends]).norm(dim=1)
        return small, float(steps.median()) if len(steps) else 0.0

    def adopt(self, cover: dict[int, Reach], orphans: set[int]) -> dict[int, Reach] | None:
        """`cover` with the `orphans` added, or None if it cannot generate them all.

        The graph rejects the flow to a view in which a whole face has just vanished, though that
        view can be generated. Here such a step is tried if it is about as short as accepted ones.
        """
        cover = {reference: dict(reached) for reference, reached in cover.items()}
        left, images = sorted(orphans), self.graph.images
        larger = [reference for reference in cover if len(cover[reference]) > 2 * len(left)]
        while left and larger:
            small, usual = self.thumbnails
            known = [(reference, index) for reference in larger for index in cover[reference]]
            table = torch.cdist(small[left], small[[index for _, index in known]])
            for place in table.flatten().argsort()[:_TRIES].tolist():
                row, column = divmod(place, len(known))
                if table[row, column] > 2 * usual:
                    return None
                index, (reference, near) = left[row], known[column]
                step = optical_flow(images[index], images[near], self.graph.solver)
                flow, error = self.correct(index, reference, compose(step, cover[reference][near]))
                if error <= _UNCHECKED * self.tolerance:
                    cover[reference][left.pop(row)] = flow
                    break
            else:
                return None
        return None if left else cover

    def generate(
        self, images: Tensor, template: Tensor, flows: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The errors (B,), the gains and the copies of `images` (B, C, H, W) that flows make."""
        made, gains = warp(template, flows), torch.ones_like(flows[:, :1])
        errors = warp_error(images, made, gains)
        if self.relight and (errors > _CLOSE * self.tolerance).any():
            fitted = fit_gains(images, made)
            relit = warp_error(images, fitted * made, gains)
            used = (relit < _WORTHWHILE * errors) & (errors > _CLOSE * self.tolerance)
            errors, gains = relit.where(used, errors), fitted.where(used.view(-1, 1, 1, 1), gains)
        return errors, gains, gains * made

    def chart(self, reference: int, reached: Reach) -> Chart:
        members, template = sorted(reached), self.graph.images[reference]

        def solved_again(images: Tensor, flows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            errors, gains, _ = self.generate(images, template, flows)
            unlit = (images / gains).clamp(template.min(), template.max())
            solved = optical_flow(unlit, template, self.graph.solver, start=flows)
            left, other, _ = self.generate(images, template, solved)
            better = (left < errors).view(-1, 1, 1, 1)
            return solved.where(better, flows), left.minimum(errors), other.where(better, gains)

        composed = torch.stack([reached[index] for index in members])
        found = in_image_blocks(solved_again, self.graph.images[members], composed)
        return Chart(reference, members, *found)


def _cover(atlas: _Atlas) -> dict[int, Reach]:
    """References that generate all images between them, none of which can be spared."""
    left, cover = set(range(len(atlas.graph))), dict[int, Reach]()
    while left:
        reference, reached = _best_reference(atlas, left)
        cover[reference] = reached
        left -= reached.keys()
    for reference in sorted(cover, key=lambda each: len(cover[each])):
        others = {other: reached for other, reached in cover.items() if other != reference}
        cover = atlas.adopt(others, set(cover[reference]).difference(*others.values())) or cover
    return cover


def _best_reference(atlas: _Atlas, left: set[int]) -> tuple[int, Reach]:
    """One of the images `left` that generates many of them, found by climbing from the first."""
    reach, best = functools.cache(atlas.reach), min(left)
    visited = {best}
    for _ in range(_MOVES):
        flows = {index: flow for index, flow in reach(best)[0].items() if index in left}
        new, stacked = list(flows), torch.stack(list(flows.values()))
        offsets = flow_norm(stacked - stacked.mean(0), edge_weights(atlas.graph.images[best]))
        center = new[int(offsets.argmin())]
        # A view of a cube's face is the center of the few views that it generates, so look further.
        for other in [center] if len(new) == len(left) else [center, new[-1]]:
            if other not in visited:
                visited.add(other)
                if len(left & reach(other)[0].keys()) >= len(new) + (other != center):
                    best = other
                    break
        else:
            break
    return best, reach(best)[1]
