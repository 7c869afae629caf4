"""Relighting, and recognition under new light, from one image of each person."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from experiments.yale_b_model import Frames
from manifoldnet import Sphere
from manifoldnet.data.synthetic.shading import light_directions

Light = tuple[int, int]
FRONT, SIDE = (0, 0), (50, 0)
SUBSETS = ["≤ 12°", "≤ 25°", "≤ 52°", "≤ 77°", "> 77°"]
_EDGES = torch.tensor([12.5, 25.5, 52.5, 77.5])


@dataclass(frozen=True)
class Person:
    """A test person's flattened images, and what was learnt without them."""

    lights: list[Light]
    images: Tensor
    predicted: Frames  # one frame for each image
    true: Frames
    constant: Frames
    mean_face: dict[Light, Tensor]

    @property
    def angles(self) -> Tensor:
        """Between each light and the camera, in degrees."""
        return light_directions(*torch.tensor(self.lights).float().T)[:, 2].acos().rad2deg()


def mean_face(people: list[tuple[list[Light], Tensor]]) -> dict[Light, Tensor]:
    seen = defaultdict(list)
    for lights, images in people:
        for light, image in zip(lights, images / images.mean(), strict=True):
            seen[light].append(image)
    return {light: torch.stack(images).mean(0) for light, images in seen.items()}


def by_subset(values: Tensor, angles: Tensor) -> Tensor:
    """The mean of `values` in each of SUBSETS."""
    subset = torch.bucketize(angles.contiguous(), _EDGES)
    return torch.stack([values[subset == each].mean(0) for each in range(len(SUBSETS))])


def relighting(people: list[Person], rank: int) -> list[dict[str, str]]:
    """The mean angle between made and real images, under every other light of up to 77°."""
    angles: dict[str, dict[str, list[Tensor]]] = defaultdict(lambda: defaultdict(list))
    for person in people:
        sphere = Sphere(person.images.shape[1])
        faces = torch.stack([person.mean_face[light] for light in person.lights])
        for column, light in [("From frontal light", FRONT), ("From 50°", SIDE)]:
            given = person.lights.index(light)
            wanted = (person.angles < _EDGES[-1]) & (torch.arange(len(faces)) != given)
            predicted, true = person.predicted[rank][given], person.true[rank]
            made = {
                "The given image": person.images[given],
                "The mean face": faces,
                "Quotient image": faces * person.images[given] / faces[given],
                f"Predicted subspace, d = {rank}": faces @ predicted @ predicted.T,
                f"True subspace, d = {rank}": faces @ true @ true.T,
            }
            for title, images in made.items():
                errors = sphere.dist(sphere.project(images.relu()), sphere.project(person.images))
                angles[title][column].append(errors[wanted].rad2deg())
    return [
        {"Relit by": title} | {key: f"{torch.cat(each).mean():.1f}°" for key, each in row.items()}
        for title, row in angles.items()
    ]


def recognition(people: list[Person], gallery: Light, rank: int) -> dict[str, Tensor]:
    """The percentage of probes given to the right person: in each of SUBSETS, then in all."""
    owners = torch.repeat_interleave(torch.tensor([len(each.lights) for each in people]))
    enrolled = torch.tensor([light == gallery for each in people for light in each.lights])
    images, angles = (torch.cat([getattr(p, key) for p in people]) for key in ("images", "angles"))

    def correlation(change: Callable[[Tensor], Tensor]) -> Tensor:
        changed = change(images)
        units = F.normalize(changed - changed.mean(1, keepdim=True))
        return units @ units[enrolled].T

    def captured(frames: Tensor) -> Tensor:
        return (images @ frames).square().sum(-1).T

    predicted = torch.stack([p.predicted[rank][p.lights.index(gallery)] for p in people])
    scores = {
        "Correlation": correlation(lambda x: x),
        "Correlation of local contrast": correlation(_local_contrast),
        f"Predicted subspace, d = {rank}": captured(predicted),
        f"True subspace, d = {rank}": captured(torch.stack([each.true[rank] for each in people])),
    }
    rates = {}
    for title, score in scores.items():
        right = 100.0 * (score.argmax(1) == owners)[~enrolled]
        rates[title] = torch.cat([by_subset(right, angles[~enrolled]), right.mean()[None]])
    return rates


def recognition_table(heading: str, rates: dict[str, Tensor]) -> list[dict[str, str]]:
    return [
        {heading: title} | {k: f"{v:.1f}" for k, v in zip([*SUBSETS, "All"], row, strict=True)}
        for title, row in rates.items()
    ]


def _local_contrast(flat: Tensor) -> Tensor:
    """Each pixel over the mean of its 3 x 3 neighbourhood, which cancels smooth shading."""
    images = flat.unflatten(1, (round(flat.shape[1] ** 0.5), -1)) + 1 / 255
    return (images / F.avg_pool2d(images, 3, 1, 1, count_include_pad=False)).flatten(1)
