"""Known motions: Isomap on flows and pixels, parameters, the cube's charts, random projections."""

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.figures import COLORS, panels, save, write_table
from manifoldnet.report.flow import show_rows

Row = dict[str, str]
Render = Callable[[Tensor], Tensor]

_LABELS = 5  # along each parameter


def run(
    out: Path,
    size: int,
    count: int,
    n_neighbors: list[int],
    cube_views: int,
    measurements: list[int],
    seed: int = 0,
) -> None:
    """Write table.md and flow_ensembles.png into `out`.

    Args:
        out: The folder for results.
        size: Pixels along a side.
        count: Images of each ensemble, at random parameters.
        n_neighbors: Sizes of neighbourhood. Flows and pixels each get their best one.
        cube_views: Views in a full turn of the cube.
        measurements: Numbers of random projections.
        seed: For parameters, the texture and projections.
    """
    generator = torch.Generator().manual_seed(seed)

    def texture(angles: Tensor, scales: Tensor | float = 1.0) -> Tensor:
        pattern = torch.Generator().manual_seed(seed)
        return mn.data.turning_texture(angles, scales, size, generator=pattern)

    # Each takes parameters from -1 to 1.
    ensembles: dict[str, tuple[int, Render]] = {
        "Translating disc": (2, lambda p: mn.data.translating_disc(p * size / 5, size)),
        "Turning texture": (1, lambda p: texture(p[:, 0] * math.radians(40))),
        "Turning and growing": (2, lambda p: texture(p[:, 0] * 0.4, (p[:, 1] * 0.2).exp())),
        "Wedgelets": (2, lambda p: mn.data.wedgelets(p[:, 0] * 0.3, p[:, 1] * size / 8, size)),
    }
    figure, (pictures, places, curves) = panels(3)
    rows, distortions, examples = [], [], list[Tensor]()
    for (name, (dim, render)), color in zip(ensembles.items(), COLORS, strict=False):
        truth = 2 * torch.rand(count, dim, generator=generator) - 1
        images = render(truth)
        flows, pixels = (
            _best(embed, images, dim, n_neighbors)
            for embed in (mn.flow.embed, mn.flow.embed_pixels)
        )
        rows.append({"Ensemble": name} | _isomaps(flows, pixels) | _parameters(render, truth))
        errors = mn.flow.projection_distortion(images, measurements, generator=generator)
        cells = zip(measurements, errors.amax(1).tolist(), strict=True)
        distortions.append({"Measurements": name} | {str(m): f"{e:.2f}" for m, e in cells})
        curves.loglog(measurements, errors.amax(1), ".-", c=color, label=name)
        if flows and not examples:
            places.scatter(flows.points[:, 0], flows.points[:, 1], c=truth[:, 0], s=14)
        examples.append(images[:5])
    turn = torch.arange(cube_views) * math.tau / cube_views
    cube = mn.flow.FlowGraph(mn.data.turning_cube(turn, size), 4)
    counts = {f"{e:g}": str(len(mn.flow.charts(cube, e))) for e in (0.15, 0.25, 0.35, 0.5)}
    write_table(out / "table.md", rows, [{"Tolerance": "Charts of the cube"} | counts], distortions)

    show_rows(pictures, *examples, cube.images[:: max(1, cube_views // 12)][:5])
    pictures.set_title("The ensembles")
    places.set(title="Isomap of the disc, by true x", aspect="equal")
    curves.set(title="Worst distortion of a distance", xlabel="random measurements")
    curves.legend(frameon=False, fontsize="small")
    save(figure, out / "flow_ensembles.png")


def _best(
    embed: Callable[..., mn.flow.Embedding], images: Tensor, dim: int, n_neighbors: list[int]
) -> mn.flow.Embedding | None:
    found = []
    for count in n_neighbors:
        with suppress(mn.flow.DisconnectedError):
            found.append(embed(images, dim, n_neighbors=count))
    return min(found, key=lambda each: float(each.residual_variance[-1]), default=None)


def _isomaps(flows: mn.flow.Embedding | None, pixels: mn.flow.Embedding | None) -> Row:
    if flows is None or pixels is None:
        return {"Flows" if flows is None else "Pixels": "not connected"}
    ours, theirs = flows.residual_variance[-1], pixels.residual_variance[-1]
    cells = {"Flows": f"{ours:.5f}", "Pixels": f"{theirs:.5f}", "Ratio": f"{ours / theirs:.3f}"}
    return cells | {"Dimension": f"{flows.dimension:.1f}"}


def _parameters(render: Render, truth: Tensor) -> Row:
    """The error of estimates from a grid of labelled images, over the grid's spacing."""
    line = torch.linspace(-1, 1, _LABELS)
    grid = torch.cartesian_prod(*[line] * truth.shape[1]).reshape(-1, truth.shape[1])
    try:
        found = mn.flow.ParametricManifold(render(grid), grid).estimate(render(truth))
    except ValueError:  # the flows between the labelled images are not accepted
        return {"Mean error": "refused"}
    errors = (found - truth).norm(dim=-1) / (line[1] - line[0])
    return {"Mean error": f"{errors.mean():.3f}", "Worst": f"{errors.max():.3f}"}
