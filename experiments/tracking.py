"""Tracking a real camera path on SE(3) through outliers, and a drifting subspace.

Every method chooses among its settings on a trial stretch, and is scored on other data.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import manifoldnet as mn
from experiments.figures import COLORS, data_path, panels, save, write_table
from manifoldnet.distributions import TangentNormal
from manifoldnet.stats import ParticleFilter

POSES = mn.SE3()

Choices = dict[str, list[Any]]


@dataclass
class Camera:
    """Each pose is seen with `noise` in every coordinate, in metres and radians.

    A share `outliers` is seen with `outlier_noise` instead. The first `trial` poses tune.
    """

    path: str
    noise: float
    outliers: float
    outlier_noise: float
    trial: int
    particles: int
    accelerations: list[float]
    gains: list[float]
    gates: list[float]
    length: int | None = None


@dataclass
class Subspace:
    """A point of Grassmann(n, p) that moves at `speed` radians a step on a wandering course.

    Each step gives one vector of it, with standard normal coefficients, plus `noise` in each entry.
    """

    n: int
    p: int
    speed: float
    wander: float
    noise: float
    steps: int
    runs: int
    particles: int
    accelerations: list[float]
    forgettings: list[float]


def run(out: Path, camera: Camera, subspace: Subspace, seed: int = 0) -> None:
    """Write table.md and tracking.png into `out`.

    Args:
        out: The folder for results.
        camera: The study on SE(3).
        subspace: The study on the Grassmannian.
        seed: For the observations and the filters.
    """
    torch.manual_seed(seed)
    figure, (course, drift) = panels(2)
    write_table(out / "table.md", _camera_study(camera, course), _subspace_study(subspace, drift))
    save(figure, out / "tracking.png")


def _tuned(
    track: Callable[..., Tensor], choices: Choices, error: Callable[[Tensor], Tensor]
) -> Any:
    grid = [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]
    return min(grid, key=lambda settings: float(error(track(**settings)).mean()))


def _titled(name: str, settings: dict[str, Any]) -> str:
    return name + "".join(f", {key} {value:g}" for key, value in settings.items())


def _camera_study(setting: Camera, axes: Any) -> list[dict[str, str]]:
    times, truth = (t[: setting.length] for t in mn.data.read_trajectory(data_path(setting.path)))
    steps, truth = times.diff(prepend=times[:1]), truth.float()
    wild = torch.rand(len(truth)) < setting.outliers
    seen = TangentNormal(
        POSES, truth, torch.where(wild, setting.outlier_noise, setting.noise)
    ).sample()
    trial, test = slice(setting.trial), slice(setting.trial, None)

    tracks = {"Observations": seen[test]}
    methods: list[tuple[str, Callable[..., Tensor], Choices]] = [
        ("Gated smoothing", _smooth, {"gain": setting.gains, "gate": setting.gates}),
        (
            "Particle filter",
            partial(_filter_poses, setting),
            {"acceleration": setting.accelerations},
        ),
    ]
    for name, track, choices in methods:
        best = _tuned(
            partial(track, seen[trial], steps[trial]), choices, partial(POSES.dist, truth[trial])
        )
        tracks[_titled(name, best)] = track(seen[test], steps[test], **best)

    times, truth = times[test] - times[0], truth[test]
    shown, (observed, *_, filtered) = times < times[0] + 5, tracks.values()
    axes.plot(times[shown], observed[shown, 1, 3], ".", ms=2, c=COLORS[1], label="observed")
    axes.plot(times[shown], truth[shown, 1, 3], c="black", lw=1, label="true")
    axes.plot(times[shown], filtered[shown, 1, 3], c=COLORS[0], lw=1, label="particle filter")
    axes.set(title="A real camera path", xlabel="seconds", ylabel="y, in metres")
    axes.legend(frameon=False, fontsize="small")
    rows = [_pose_errors(name, track, truth) for name, track in tracks.items()]
    rows.insert(1, _pose_errors("The inliers alone", observed[~wild[test]], truth[~wild[test]]))
    return rows


def _pose_errors(name: str, track: Tensor, truth: Tensor) -> dict[str, str]:
    (turn, place), (true_turn, true_place) = POSES.split(track), POSES.split(truth)
    return {
        "Method": name,
        "Distance": f"{POSES.dist(track, truth).mean():.4f}",
        "Position": f"{1000 * (place - true_place).norm(dim=-1).mean():.1f} mm",
        "Angle": f"{mn.SO(3).dist(turn, true_turn).mean().rad2deg():.2f}°",
    }


def _start(seen: Tensor) -> Tensor:
    """For every method alike, since the first observation may be an outlier."""
    return mn.stats.geometric_median(POSES, seen[:7], tol=1e-3).point


def _smooth(seen: Tensor, steps: Tensor, gain: float, gate: float) -> Tensor:
    """Move part of the way to each observation that is within the gate."""
    track = [_start(seen)]
    for pose in seen:
        near = POSES.dist(track[-1], pose) < gate
        track.append(POSES.geodesic(track[-1], pose, gain) if near else track[-1])
    return torch.stack(track[1:])


def _filter_poses(setting: Camera, seen: Tensor, steps: Tensor, acceleration: float) -> Tensor:
    particles = TangentNormal(POSES, _start(seen), setting.noise).sample((setting.particles,))
    tracker, track = ParticleFilter(POSES, particles), []
    scales = torch.tensor([[setting.noise], [setting.outlier_noise]])
    shares = torch.tensor([[1 - setting.outliers], [setting.outliers]])
    for pose, dt in zip(seen, steps.tolist(), strict=True):
        tracker.predict(setting.noise, acceleration, dt=dt)
        sensor = TangentNormal(POSES, pose, scales, validate_args=False)
        tracker.update((sensor.log_prob(tracker.particles) + shares.log()).logsumexp(0))
        track.append(tracker.mean())
    return torch.stack(track)


def _subspace_study(setting: Subspace, axes: Any) -> list[dict[str, str]]:
    frames = mn.Grassmann(setting.n, setting.p)
    (trial_truth, *trial), (truth, *test) = _drift(frames, setting), _drift(frames, setting)
    methods: list[tuple[str, Callable[..., Tensor], Choices]] = [
        ("Eigenvectors", _forget, {"forgetting": setting.forgettings}),
        (
            "Particle filter",
            partial(_filter_frames, setting),
            {"acceleration": setting.accelerations},
        ),
    ]
    rows = []
    for (name, track, choices), color in zip(methods, [COLORS[2], COLORS[0]], strict=True):
        best = _tuned(partial(track, *trial), choices, partial(frames.dist, trial_truth))
        errors = frames.dist(track(*test, **best), truth).rad2deg()
        spread = errors.mean(0).std() / math.sqrt(setting.runs)
        rows.append(
            {"Method": _titled(name, best), "Distance": f"{errors.mean():.1f} ± {spread:.1f}°"}
        )
        axes.plot(errors.mean(1), c=color, lw=1, label=name.lower())
    axes.set(
        title=f"A drifting point of {frames}", xlabel="step", ylabel="error, in degrees", ylim=0
    )
    axes.legend(frameon=False, fontsize="small")
    return rows


def _drift(frames: mn.Grassmann, setting: Subspace) -> Sequence[Tensor]:
    """The true frames (steps, runs, n, p), the known first one, and the vectors that are seen."""
    x = start = frames.random(setting.runs)
    v, path = frames.to_tangent(x, torch.randn_like(x)), []
    for _ in range(setting.steps):
        v = v / frames.per_point(frames.norm(x, v))
        path.append(y := frames.project(frames.exp(x, setting.speed * v)))
        x, v = (
            y,
            frames.to_tangent(y, frames.transport(x, y, v) + setting.wander * torch.randn_like(x)),
        )
    truth = torch.stack(path)
    signal = (truth @ torch.randn(setting.steps, setting.runs, setting.p, 1)).squeeze(-1)
    return truth, start, signal + setting.noise * torch.randn_like(signal)


def _forget(start: Tensor, seen: Tensor, forgetting: float) -> Tensor:
    """The top eigenvectors of an exponentially weighted covariance, which PAST approximates."""
    covariances = [start @ start.mT]
    for vector in seen.unsqueeze(-1):
        covariances.append((vector @ vector.mT).lerp(covariances[-1], forgetting))
    return mn.linalg.eigh(torch.stack(covariances[1:])).vectors[..., : start.shape[-1]]


def _filter_frames(setting: Subspace, start: Tensor, seen: Tensor, acceleration: float) -> Tensor:
    frames, track = mn.Grassmann(setting.n, setting.p), []
    particles = start[:, None].expand(-1, setting.particles, -1, -1)
    velocities = torch.randn(particles.shape) * setting.speed / math.sqrt(frames.dim)
    tracker, variance = ParticleFilter(frames, particles, velocities), setting.noise**2
    for vector in seen:
        tracker.predict(setting.speed / 4, acceleration)
        captured = torch.einsum("rn,rknp->rkp", vector, tracker.particles).square().sum(-1)
        tracker.update(captured / (2 * variance * (1 + variance)))
        track.append(tracker.mean())
    return torch.stack(track)
