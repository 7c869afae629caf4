"""Optical flow on real data: endpoint error, and COIL's middle views, order and recognition."""

import warnings
from pathlib import Path

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.data_bundle import right_neighbors
from experiments.figures import data_path, panels, save, write_table
from manifoldnet.report.flow import show_rows

Row = dict[str, str]


def run(
    out: Path,
    coil: str,
    middlebury: str,
    scenes: list[str],
    objects: list[int],
    pairs: int,
    size: int,
    templates: int,
) -> None:
    """Write table.md and flow_coil.png into `out`.

    Args:
        out: The folder for results.
        coil: The folder of COIL-20's processed images.
        middlebury: The folder of scenes with true flow.
        scenes: Its sub-folders.
        objects: Numbers of COIL objects.
        pairs: Middle views to make of each object, evenly spaced, at full size.
        size: The side of the images that are ordered and recognised.
        templates: Charts for each object, of its 36 training views.
    """
    warnings.simplefilter("ignore", mn.flow.FlowWarning)  # every pair counts, accepted or not
    full, small = (
        [mn.data.read_views(data_path(coil), side, pattern=f"obj{k}__*").images for k in objects]
        for side in (128, size)
    )
    flows = [_endpoint_error(data_path(middlebury) / scene) for scene in scenes]
    middles = [_middle_views(views, pairs) for views in full]
    rows = [
        {"Object": str(k)} | _decibels(scores) | _order(views)
        for k, (scores, _), views in zip(objects, middles, small, strict=True)
    ]
    scores = torch.stack([scores for scores, _ in middles])
    rows.append({"Object": "all"} | _decibels(scores.mean(0)))
    if any(even := [k % 2 == 0 for k in objects]):
        rows.append({"Object": "even"} | _decibels(scores[even].mean(0)))
    write_table(out / "table.md", flows, rows, _recognition(torch.stack(small), objects, templates))
    figure, (axes,) = panels(1)
    show_rows(axes, *torch.stack([example for _, example in middles], 1))
    axes.set_title("Cross-fade, flow and truth, between views 20° apart")
    save(figure, out / "flow_coil.png")


def _endpoint_error(scene: Path) -> Row:
    truth = mn.data.read_flo(scene / "flow10.flo")
    found = mn.flow.match(*mn.data.read_views(scene, 1000, pattern="frame1[01].png").images)
    errors = (found.forward - truth).norm(dim=0)
    return {
        "Scene": scene.name,
        "No motion": f"{truth.norm(dim=0).nanmean():.3f}",
        "DIS": f"{errors.nanmean():.3f}",
        "On visible pixels": f"{errors[found.visible[0]].nanmean():.3f}",
    }


def _middle_views(views: Tensor, pairs: int) -> tuple[Tensor, Tensor]:
    """The mean PSNR of a cross-fade, a plain warp, ours from two and four views, and an example."""
    starts = torch.arange(pairs) * len(views) // pairs
    before, a, truth, b, after = (views[(starts + step) % len(views)] for step in (-4, 0, 2, 4, 8))
    halves = [mn.flow.warp(x, mn.flow.optical_flow(y, x) / 2) for x, y in [(a, b), (b, a)]]
    ours = [mn.flow.interpolate(a, b, beyond=beyond) for beyond in (None, (before, after))]
    made = torch.stack([(a + b) / 2, (halves[0] + halves[1]) / 2, *ours])
    scores = -10 * (made - truth).square().mean((2, 3, 4)).log10().mean(1)
    return scores, torch.stack([made[0, 0], made[2, 0], truth[0]])


def _decibels(scores: Tensor) -> Row:
    cells = zip(["Cross-fade", "Plain warp", "interpolate"], scores[:3].tolist(), strict=True)
    gains = zip(["Gain", "from four views"], (scores[2:] - scores[0]).tolist(), strict=True)
    return {name: f"{x:.1f}" for name, x in cells} | {name: f"{x:.2f}" for name, x in gains}


def _order(views: Tensor) -> Row:
    """How many steps of the tour through shuffled views go to a true neighbour."""
    shuffle = torch.randperm(len(views), generator=torch.Generator().manual_seed(0))
    vectors = views[shuffle].flatten(1)
    tables = {
        "Order by flows": mn.flow.FlowGraph(views[shuffle], 3).distances(),
        "by pixels": torch.cdist(vectors, vectors),
    }
    tours = {name: shuffle[mn.flow.loop_order(table)] for name, table in tables.items()}
    return {name: str(right_neighbors(tour)) for name, tour in tours.items()}


def _recognition(views: Tensor, objects: list[int], templates: int) -> list[Row]:
    """Train on every other view, and test on those in between."""
    train, test = views[:, ::2].flatten(0, 1), views[:, 1::2].flatten(0, 1)
    labels = torch.tensor(objects).repeat_interleave(views.shape[1] // 2)
    few = slice(None, None, views.shape[1] // 2 // templates)
    models = {
        "Matched filter, all views": mn.flow.MatchedFilter().fit(train, labels),
        "Matched filter, evenly spaced": mn.flow.MatchedFilter().fit(train[few], labels[few]),
        "Nearest manifold": mn.flow.NearestManifold(templates).fit(train, labels),
    }
    return [
        {
            "Method": name,
            "Templates": str(len(m.templates_)),
            "Right": f"{m.score(test, labels):.1%}",
        }
        for name, m in models.items()
    ]
