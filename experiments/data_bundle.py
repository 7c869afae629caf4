"""A turning object under unknown lights is a closed curve of subspaces. Recover its order."""

import math
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import ConvexHull
from sklearn.manifold import spectral_embedding
from torch import Tensor

import manifoldnet as mn
from experiments import figures
from manifoldnet.data import Mesh, illumination_subspace, render_mesh, toy_mesh

_TILT = 0.5  # the camera looks down on the turntable


def run(
    out: Path,
    objects: list[str],
    views: int = 72,
    lights: int = 12,
    rank: int = 3,
    size: int = 32,
    noise: float = 0.02,
    seed: int = 0,
) -> None:
    """Write table.md and data_bundle.png into `out`.

    Args:
        out: The folder for results.
        objects: Names of built-in models, or "stone". The figure shows the first.
        views: The poses of one full turn.
        lights: The images of each pose, under lamps of random direction and colour.
        rank: The dimension of the illumination subspaces.
        size: The side of an image.
        noise: The standard deviation of the pixel noise; white is 1.
        seed: Seeds the lamps, the noise and the shuffling of the poses.
    """
    chance = torch.Generator().manual_seed(seed)
    figure, (matrix_axes, curve_axes, order_axes) = figures.panels(3)
    rows: list[dict[str, str]] = []
    for name in objects:
        poses = torch.randperm(views, generator=chance)
        images = _photograph(name, poses * 2 * math.pi / views, lights, size, noise, chance)
        row = {"Next poses that are right": name}
        for place, (title, distances) in enumerate(_distance_tables(images, rank).items()):
            curve = closed_curve(distances)
            found = poses[shortened(torch.from_numpy(np.arctan2(*curve.T)).argsort(), distances)]
            row[title] = f"{right_neighbors(found)} of {views}"
            if rows:
                continue
            order_axes.plot(found, ".", c=figures.COLORS[place], ms=4, label=title, zorder=-place)
            if place == 0:
                in_order = poses.argsort()
                matrix_axes.imshow(distances[in_order][:, in_order].numpy(), cmap="Blues_r")
                curve_axes.scatter(curve[:, 0], curve[:, 1], c=poses, cmap="hsv", s=14)
        rows.append(row)
    matrix_axes.set(title=f"Grassmann distances, {objects[0]}", xlabel="pose", ylabel="pose")
    matrix_axes.grid(False)
    curve_axes.set(title="Their embedding, coloured by pose", xticks=[], yticks=[], aspect="equal")
    order_axes.set(title="The recovered order", xlabel="place", ylabel="true pose")
    figure.legend(loc="outside lower right", ncols=4, frameon=False)
    figures.save(figure, out / "data_bundle.png")
    figures.write_table(out / "table.md", rows)


def closed_curve(distances: Tensor, n_neighbors: int = 4) -> np.ndarray:
    """The Laplacian eigenmap (N, 2) of the graph of near neighbours, which for a loop is a loop."""
    near, index = distances.topk(n_neighbors + 1, largest=False)
    # The faint links between all pairs keep the graph connected.
    links = torch.full_like(distances, 1e-6).scatter_(
        1, index, (-((near / near[:, 1:2]) ** 2)).exp()
    )
    return spectral_embedding((links + links.T).double().numpy(), n_components=2, random_state=0)


def shortened(tour: Tensor, distances: Tensor) -> Tensor:
    """The closed tour after reversing stretches of it for as long as that shortens it (2-opt)."""
    while True:
        between = distances[tour][:, tour].double()
        legs = between.roll(-1, 1).diagonal()
        gains = (legs[:, None] + legs - between - between.roll((-1, -1), (0, 1))).triu(1)
        if gains.max() < 1e-9:
            return tour
        i, j = divmod(int(gains.argmax()), len(tour))
        tour = torch.cat([tour[: i + 1], tour[i + 1 : j + 1].flip(0), tour[j + 1 :]])


def right_neighbors(order: Tensor) -> int:
    """How many poses in a cyclic order are followed by one next to them on the turntable."""
    steps = (order.roll(1) - order) % len(order)
    return int(((steps == 1) | (steps == len(order) - 1)).sum())


def _photograph(
    name: str, angles: Tensor, lights: int, size: int, noise: float, chance: torch.Generator
) -> Tensor:
    """(poses, lights, 3, size, size). No two images share a lamp."""
    SO3, eye = mn.SO(3), torch.eye(3)
    tilt, turns = (
        SO3.exp(eye, SO3.from_coords(eye, c)) for c in (_TILT * eye[0], angles[:, None] * eye[1])
    )
    lamps = torch.rand(len(angles), lights, 3, generator=chance) * 2 - 1
    lamps = mn.Sphere(3).project(lamps.index_fill(-1, torch.tensor(2), 1))  # up to 45° to each side
    mesh = _stone(chance) if name == "stone" else toy_mesh(name)
    images = render_mesh(mesh, (tilt @ turns)[:, None], size, light=lamps)
    colors = 0.5 + 0.5 * torch.rand(len(angles), lights, 3, 1, 1, generator=chance)
    return colors * images + noise * torch.randn(images.shape, generator=chance)


def _stone(chance: torch.Generator) -> Mesh:
    """A random convex solid with a random colour on each of its 56 faces."""
    corners = mn.Sphere(3).random(30, generator=chance) * torch.tensor([0.95, 0.8, 0.65])
    faces = [
        face if corners[face].det() > 0 else face[::-1]
        for face in ConvexHull(corners.numpy()).simplices.tolist()
    ]
    return Mesh(corners, faces, 0.2 + 0.8 * torch.rand(len(faces), 3, generator=chance))


def _distance_tables(images: Tensor, rank: int) -> dict[str, Tensor]:
    def between_spans(stacks: Tensor, k: int) -> Tensor:
        frames = torch.stack([illumination_subspace(stack, k) for stack in stacks])
        return mn.Grassmann(*frames.shape[1:]).cdist(frames)

    gray, first = images.mean(2), images[:, 0]
    return {
        "Illumination subspace": between_spans(gray, rank),
        "One image, its pixels": mn.Euclidean(*first.shape[1:]).cdist(first),
        "One image, its RGB subspace": between_spans(first, 3),
        "Mean image, its pixels": mn.Euclidean(*gray.shape[2:]).cdist(gray.mean(1)),
    }
