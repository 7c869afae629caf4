"""Pose error and recognition rate against noise, for rendered models in uniform poses."""

import functools
import math
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import tqdm

import manifoldnet as mn
from experiments.figures import COLORS, panels, save, write_table
from manifoldnet.data import render_mesh, toy_mesh
from manifoldnet.pose import PoseEstimator

ERRORS = ["Bound", "Posterior mean", "Maximum likelihood"]
RATES = ["Pose integrated out", "Best pose only", "Forecast"]
ANGLE = "Median angle"

Scores = dict[str, Tensor]


def run(
    out: Path,
    models: list[str],
    noises: list[float],
    trials: int,
    size: int,
    templates: int,
    starts: int,
    seed: int = 0,
) -> None:
    """Write table.md and pose.png into `out`.

    Args:
        out: The folder for results.
        models: Names of toy meshes, rendered in grey from 0 to 1.
        noises: Standard deviations of the pixel noise.
        trials: Images of each model at each noise.
        size: Pixels along a side.
        templates: Stored views of each model.
        starts: Descents for each image and model.
        seed: For poses, noise and quadrature.
    """
    generator = torch.Generator().manual_seed(seed)
    renders = [functools.partial(render_mesh, toy_mesh(m, gray=True), size=size) for m in models]
    objects = [PoseEstimator(render, templates=templates, starts=starts) for render in renders]
    scores = [_score(objects, noise, trials, generator) for noise in tqdm(noises, unit="level")]
    write_table(
        out / "table.md",
        [_row(noise, s, [*ERRORS, ANGLE]) for noise, s in zip(noises, scores, strict=True)],
        [_row(noise, s, RATES) for noise, s in zip(noises, scores, strict=True)],
    )
    save(_figure(objects, noises, scores, generator), out / "pose.png")


def _score(
    objects: list[PoseEstimator], noise: float, trials: int, generator: torch.Generator
) -> Scores:
    """One number for each image. Pose is scored given the right model."""
    drawn = [each.simulate(trials, noise, generator=generator) for each in objects]
    poses, images = (torch.cat(part) for part in zip(*drawn, strict=True))
    labels = torch.arange(len(objects)).repeat_interleave(trials)
    found = [each.posterior(images, noise, generator=generator) for each in objects]
    mean, risk, mode, evidence, _ = (torch.stack(part, 1) for part in zip(*found, strict=True))
    views = torch.stack([each.render(mode[:, k]) for k, each in enumerate(objects)], 1)
    misfits = (views - images[:, None]).square().flatten(2).sum(-1)
    own, rotations = (torch.arange(len(labels)), labels), mn.SO(3)
    return {
        "Bound": risk[own],
        "Posterior mean": rotations.chordal_dist2(mean[own], poses),
        "Maximum likelihood": rotations.chordal_dist2(mode[own], poses),
        ANGLE: rotations.dist(mean[own], poses).rad2deg(),
        "Pose integrated out": (evidence.argmax(-1) == labels).float(),
        "Best pose only": (misfits.argmin(-1) == labels).float(),
        "Forecast": evidence.softmax(-1).amax(-1),
    }


def _row(noise: float, scores: Scores, names: list[str]) -> dict[str, str]:
    def cell(name: str) -> str:
        values = scores[name]
        if name in ERRORS:
            digits = max(2, 2 - math.floor(math.log10(values.mean())))
            return f"{values.mean():.{digits}f} ± {values.std() / len(values) ** 0.5:.{digits}f}"
        return f"{values.median():.1f}°" if name == ANGLE else f"{values.mean():.1%}"

    return {"Noise": f"{noise:g}"} | {name: cell(name) for name in names}


def _figure(
    objects: list[PoseEstimator],
    noises: list[float],
    scores: list[Scores],
    generator: torch.Generator,
) -> Figure:
    figure, (pictures, errors, rates) = panels(3)
    shown = [0, *noises[len(noises) // 3 :: 2]]
    rows = []
    for each in objects:
        clean = each.simulate(1, 0, generator=generator)[1][0, 0]
        rows.append(torch.cat([torch.normal(clean, s, generator=generator) for s in shown], 1))
    pictures.imshow(torch.cat(rows).numpy(), cmap="gray", vmin=-0.3, vmax=1)
    pictures.set_title(f"Images at noise {', '.join(f'{s:g}' for s in shown)}")
    pictures.axis("off")
    for axes, names, styles in [
        (errors, ERRORS, ["--", ".-", ".-"]),
        (rates, RATES, [".-", ".-", "--"]),
    ]:
        colors = iter([COLORS[0], COLORS[2]])
        for name, style in zip(names, styles, strict=True):
            color = "black" if style == "--" else next(colors)
            axes.plot(noises, [s[name].mean() for s in scores], style, c=color, label=name)
        axes.set(xscale="log", xlabel="noise")
        axes.legend(frameon=False, fontsize="small")
    errors.set(title="Mean squared pose error", yscale="log")
    rates.set(title="Recognition rate", ylim=(0, 1.05))
    return figure
