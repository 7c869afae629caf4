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

BOUND, MEAN, MODE, TEMPLATE = "Bound", "Posterior mean", "Maximum likelihood", "Nearest template"
INTEGRATED, BEST, FORECAST = "Pose integrated out", "Best pose only", "Forecast"
ERRORS, RATES = [BOUND, MEAN, MODE], [INTEGRATED, BEST, FORECAST]

Scores = dict[str, Tensor]


def run(
    out: Path,
    models: list[str],
    noises: list[float],
    trials: int,
    recognized: int,
    size: int,
    templates: int | None = None,
    starts: int = 8,
    seed: int = 0,
) -> None:
    """Write table.md and pose.png into `out`.

    Args:
        out: The folder for results.
        models: Names of toy meshes, rendered in grey from 0 to 1.
        noises: Standard deviations of the pixel noise.
        trials: Images of each model at each noise.
        recognized: How many of those are also tried against the other models.
        size: Pixels along a side.
        templates: Stored views of each model.
        starts: Descents for each image and model.
        seed: For poses, noise and quadrature.
    """
    generator = torch.Generator().manual_seed(seed)
    renders = [functools.partial(render_mesh, toy_mesh(m, gray=True), size=size) for m in models]
    objects = [PoseEstimator(render, templates=templates, starts=starts) for render in renders]
    scores = [
        _score(objects, noise, trials, recognized, generator)
        for noise in tqdm(noises, unit="level")
    ]
    write_table(
        out / "table.md",
        *(
            [{"Noise": f"{n:g}"} | row(s) for n, s in zip(noises, scores, strict=True)]
            for row in (_errors, _rates)
        ),
    )
    save(_figure(objects, noises, scores, generator), out / "pose.png")


def _score(
    objects: list[PoseEstimator], noise: float, trials: int, tried: int, generator: torch.Generator
) -> Scores:
    """One number for each image. Pose is scored given the right model."""
    parts, distance = [], mn.SO(3).chordal_dist2
    for label, own in enumerate(objects):
        poses, images = own.simulate(trials, noise, generator=generator)
        found = [
            each.posterior(images if each is own else images[:tried], noise, generator=generator)
            for each in objects
        ]
        evidence = torch.stack([each.log_evidence[:tried] for each in found], -1)
        misfits = [
            _misfit(each, posterior.mode[:tried], images[:tried])
            for each, posterior in zip(objects, found, strict=True)
        ]
        mean, risk, mode, *_ = found[label]
        nearest = torch.cdist(images.flatten(1), own.render(own.grid).flatten(1)).argmin(-1)
        parts.append(
            {
                BOUND: risk,
                MEAN: distance(mean, poses),
                MODE: distance(mode, poses),
                TEMPLATE: distance(own.grid[nearest], poses),
                "angle": mn.SO(3).dist(mean, poses).rad2deg(),
                "missed": _misfit(own, mode, images) > _misfit(own, poses, images),
                INTEGRATED: evidence.argmax(-1) == label,
                BEST: torch.stack(misfits, -1).argmin(-1) == label,
                FORECAST: evidence.softmax(-1).amax(-1),
            }
        )
    return {name: torch.cat([part[name] for part in parts]).double() for name in parts[0]}


def _misfit(estimator: PoseEstimator, poses: Tensor, images: Tensor) -> Tensor:
    return (estimator.render(poses) - images).double().square().flatten(1).sum(-1)


def _gap(differences: Tensor, digits: int) -> str:
    """The mean of paired differences, with its 95% interval."""
    margin = 1.96 * differences.std() / len(differences) ** 0.5
    return f"{differences.mean():+.{digits}f} ± {margin:.{digits}f}"


def _errors(scores: Scores) -> dict[str, str]:
    ours = scores[MEAN]
    digits = max(2, 2 - math.floor(math.log10(ours.mean())))
    return (
        {MEAN: f"{ours.mean():.{digits}f}"}
        | {name: _gap(scores[name] - ours, digits) for name in (MODE, TEMPLATE, BOUND)}
        | {"Median angle": f"{scores['angle'].median():.1f}°"}
        | {"Failed searches": f"{scores['missed'].sum():.0f}"}
    )


def _rates(scores: Scores) -> dict[str, str]:
    ours = scores[INTEGRATED]
    gaps = {name: _gap(100 * (scores[name] - ours), 1) for name in (BEST, FORECAST)}
    return {INTEGRATED: f"{ours.mean():.1%}"} | gaps


def _figure(
    objects: list[PoseEstimator],
    noises: list[float],
    scores: list[Scores],
    generator: torch.Generator,
) -> Figure:
    figure, (pictures, errors, rates) = panels(3)
    shown = [0, *noises[:-1][-4:]]
    rows = []
    for each in objects:
        clean = each.simulate(1, 0, generator=generator)[1][0, 0]
        rows.append(torch.cat([torch.normal(clean, s, generator=generator) for s in shown], 1))
    pictures.imshow(torch.cat(rows).numpy(), cmap="gray", vmin=-0.3, vmax=1)
    pictures.set_title(f"Noise {', '.join(f'{s:g}' for s in shown)}")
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
        axes.set_xticks(noises, [f"{noise:g}" for noise in noises])
        axes.minorticks_off()
        axes.legend(frameon=False, fontsize="small")
    errors.set(title="Mean squared pose error", ylim=(0, 6))
    rates.set(title="Recognition rate", ylim=(0, 1.05))
    return figure
