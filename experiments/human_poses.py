"""Exact against tangent PGA on motion capture, as points of the manifold of fixed bone lengths."""

import time
from pathlib import Path

import torch
from matplotlib.axes import Axes
from torch import Tensor

import manifoldnet as mn
from experiments.figures import COLORS, data_path, panels, save, write_table


def read_poses(files: list[Path], count: int) -> tuple[mn.BoneLengths, Tensor]:
    """Evenly spaced poses from clips of one person, without the T-pose that each begins with."""
    motions = [mn.data.read_bvh(file) for file in files]
    poses = torch.cat([motion.poses()[1:] for motion in motions])
    chosen = torch.linspace(0, len(poses) - 1, min(count, len(poses))).round().long()
    return motions[0].manifold(), poses[chosen]


def draw(panel: Axes, skeleton: mn.BoneLengths, poses: Tensor, view: Tensor) -> None:
    """Poses in a row, seen along the horizontal plane with `view` (2,) pointing right."""
    right, up = poses[..., [0, 2]] @ view, poses[..., 1]
    right = right + 0.75 * (up.max() - up.min()) * torch.arange(len(poses)).unsqueeze(1)
    for j in skeleton.moving_joints:
        bone = [skeleton.parents[j], j]
        panel.plot(right[:, bone].T, up[:, bone].T, color=COLORS[0], solid_capstyle="round")
    panel.set_aspect("equal")
    panel.set_axis_off()


def run(
    out: Path,
    folder: str,
    clips: dict[str, list[str]],
    poses: int = 500,
    components: int = 4,
    joint: int = 2,
) -> None:
    """`clips` names the BVH files in `folder` for each activity.

    The first `joint` components, up to `components`, are also fitted together.
    """
    rows, times = [], []
    figure, axes = panels(len(clips))
    for panel, (activity, files) in zip(axes, clips.items(), strict=True):
        skeleton, points = read_poses([data_path(folder) / file for file in files], poses)
        start = time.process_time()
        fit = mn.stats.ExactPGA(skeleton, components, "residual").fit(points)
        middle = time.process_time()
        signs = mn.stats.pga_indicators(skeleton, points, components, mean=fit.mean_)
        times.append(
            {
                "Activity": activity,
                "Poses": str(len(points)),
                "Spread": f"{skeleton.dist2(fit.mean_, points).mean().sqrt():.2f}",
                "Fit, core-seconds": f"{middle - start:.1f}",
                "Indicators, core-seconds": f"{time.process_time() - middle:.1f}",
            }
        )
        rows += [
            {
                "Activity": activity,
                "Components": str(i + 1),
                "Angle, degrees": f"{fit.angles_[i].rad2deg():.1f}",
                "Tangent residual": f"{fit.tangent_residuals_[i]:.3f}",
                "Exact residual": f"{fit.residuals_[i]:.3f}",
                "Distortion": f"{signs.distortion[i]:.3f}",
                "Slope": f"{signs.slope[i]:.3f}",
            }
            for i in range(components)
        ]
        if 1 < joint <= components:
            together = mn.stats.ExactPGA(skeleton, joint, "residual", joint=True)
            residual = together.fit(points, mean=fit.mean_).residuals_[-1]
            rows[joint - 1 - components]["Joint residual"] = f"{residual:.3f}"
        scores = points.new_zeros(5, components)
        scores[:, 0] = torch.linspace(-2, 2, 5) * fit.variances_[0].sqrt()
        view = torch.linalg.svd(fit.components_[0][:, [0, 2]]).Vh[0]  # where it moves most
        draw(panel, skeleton, fit.inverse_transform(scores), view)
        panel.set_title(f"{activity}: first component, from -2σ to 2σ")
    figure.set_figheight(2.2)
    save(figure, out / "human_poses.png")
    write_table(out / "table.md", rows, times)
