"""Known motions: Isomap on flows and pixels, parameters, the cube's charts, random projections."""

import math
from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.figures import panels, save, write_table
from experiments.flow_scenes import Render, scenes
from manifoldnet.report.flow import show_rows

Row = dict[str, str]

_LABELS = 5  # along each parameter


def run(
    out: Path,
    ensembles: list[str],
    size: int,
    count: int,
    estimated: int,
    n_neighbors: list[int],
    seeds: list[int],
    cube_views: int,
    tilts: list[float],
    tolerances: list[float],
    measurements: list[int],
) -> None:
    """Write table.md and flow_ensembles.png into `out`.

    Args:
        out: The folder for results.
        ensembles: Names from `flow_scenes.py`. The first is plotted and randomly projected.
        size: Pixels along a side.
        count: Images of each ensemble, at random parameters.
        estimated: For how many of them the parameters are estimated.
        n_neighbors: Sizes of neighbourhood. Pixels get their best one, and flows the default.
        seeds: One for each draw of the parameters and the patterns.
        cube_views: Views in a full turn of the cube.
        tilts: Elevations of the camera above the cube, in radians. The first is drawn.
        tolerances: For the charts of the cube. Those of the last are drawn.
        measurements: Numbers of random projections.
    """
    rows, examples = [], []
    for name in ensembles:
        draws = []
        for seed in seeds:
            dim, render = scenes(size, seed)[name]
            truth = 2 * torch.rand(count, dim, generator=torch.Generator().manual_seed(seed)) - 1
            images = render(truth)
            flows, pixels = mn.flow.embed(images, dim), _best_of_pixels(images, dim, n_neighbors)
            errors = _parameter_errors(render, truth[:estimated])
            draws.append([flows.residual_variance[-1], pixels, errors.mean(), errors.max()])
        rows.append({"Ensemble": name} | _summary(*torch.tensor(draws).T))
        examples.append((images, flows.points, truth))

    figure, (pictures, places, cubes) = panels(3)
    show_rows(pictures, *(images[:7] for images, *_ in examples))
    pictures.set_title("The ensembles")
    images, points, truth = examples[0]
    places.scatter(points[:, 0], points[:, -1], c=truth[:, 0], s=14)
    places.set(title=f"Isomap of {ensembles[0].lower()}", aspect="equal")
    generator = torch.Generator().manual_seed(seeds[-1])
    worst = mn.flow.projection_distortion(images, measurements, generator=generator).amax(1)
    cells = {str(m): f"{e:.2f}" for m, e in zip(measurements, worst.tolist(), strict=True)}

    covers, strips = [], list[Tensor]()
    turn = torch.arange(cube_views) * math.tau / cube_views
    for name, lit in [("Constant brightness", False), ("Lit", True)]:
        views = torch.stack([mn.data.turning_cube(turn, size, tilt, lit=lit) for tilt in tilts])
        graphs = [mn.flow.FlowGraph(each) for each in views]
        for tolerance in tolerances:
            made, cover = _reconstruct(graphs, tolerance)
            psnr = {"PSNR": f"{-10 * (made - views).square().mean().log10():.1f}"}
            covers.append({"Cube": name, "Tolerance": f"{tolerance:g}"} | cover | psnr)
        shown = 0, torch.arange(7) * cube_views // 12
        strips += [views[shown], made[shown], (made - views)[shown].abs()]
    show_rows(cubes, *strips)
    cubes.set_title("View, reconstruction and error")
    write_table(out / "table.md", rows, covers, [{"Measurements": "Worst distortion"} | cells])
    save(figure, out / "flow_ensembles.png")


def _best_of_pixels(images: Tensor, dim: int, n_neighbors: list[int]) -> float:
    found = []
    for count in n_neighbors:
        with suppress(mn.flow.DisconnectedError):
            found.append(mn.flow.embed_pixels(images, dim, n_neighbors=count).residual_variance[-1])
    return float(min(found, default=math.nan))


def _parameter_errors(render: Render, truth: Tensor) -> Tensor:
    """The errors of estimates from a grid of labelled images, over the grid's spacing."""
    line = torch.linspace(-1, 1, _LABELS)
    grid = torch.cartesian_prod(*[line] * truth.shape[1]).reshape(-1, truth.shape[1])
    found = mn.flow.ParametricManifold(render(grid), grid).estimate(render(truth))
    return (found - truth).norm(dim=-1) / (line[1] - line[0])


def _summary(flows: Tensor, pixels: Tensor, mean: Tensor, worst: Tensor) -> Row:
    return {
        "Flows": f"{flows.mean():.5f}",
        "Pixels": f"{pixels.mean():.5f}",
        "Ratio": f"{(flows / pixels).mean():.3f}",
        "Worst ratio": f"{(flows / pixels).max():.3f}",
        "Mean error": f"{mean.mean():.3f}",
        "Worst error": f"{worst.max():.3f}",
    }


def _reconstruct(graphs: list[mn.flow.FlowGraph], tolerance: float) -> tuple[Tensor, Row]:
    """The images as their charts generate them, and the numbers and the errors of those charts."""
    covers = [mn.flow.charts(graph, tolerance) for graph in graphs]
    plain = [mn.flow.charts(graph, tolerance, relight=False) for graph in graphs]
    made = torch.empty(len(graphs), *graphs[0].images.shape)
    for graph, cover, copies in zip(graphs, covers, made, strict=True):
        for chart in cover:
            warped = mn.flow.warp(graph.images[chart.reference], chart.flows)
            copies[chart.members] = chart.gains * warped
    errors = torch.cat([chart.errors for cover in covers for chart in cover])
    return made, {
        "Charts": ", ".join(str(len(cover)) for cover in covers),
        "Without gains": ", ".join(str(len(cover)) for cover in plain),
        "Mean error": f"{errors.mean():.3f}",
        "Worst error": f"{errors.max():.3f}",
    }
