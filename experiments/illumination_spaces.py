"""Whether a person's illumination space sets them apart, and how few pixels that takes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from experiments import figures
from experiments.face_sets import Faces, disjoint_sets
from manifoldnet.linalg import svdvals

View = Callable[[Tensor], Tensor]


@dataclass
class Study:
    """Faces, the sizes to average them down to, and patches as (top, bottom, left, right)."""

    faces: Faces
    sizes: list[tuple[int, int]] = field(default_factory=list)
    patches: dict[str, tuple[int, int, int, int]] = field(default_factory=dict)
    dust: list[int] = field(default_factory=list)


def run(out: Path, studies: list[Study], images: int = 10, draws: int = 10, seed: int = 0) -> None:
    """Write table.md and illumination_spaces.png into `out`.

    Args:
        out: The folder for results.
        studies: The data sets, each with the pixels to keep of it.
        images: The size of each of a person's two disjoint sets.
        draws: How often the sets, and the pixels of dust, are drawn.
        seed: Seeds the draws.
    """
    figure, (decay, spread, shrinking) = figures.panels(3)
    energies, separations = [], []
    for study, color in zip(studies, figures.COLORS, strict=False):
        people, title = study.faces.read(), study.faces.title
        spectrum = _mean_spectrum(people)
        decay.semilogy(range(1, len(spectrum) + 1), spectrum.sqrt(), ".-", c=color, label=title)
        shares = {
            f"{k} dimension{'s' * (k > 1)}": f"{spectrum[:k].sum():.1%}" for k in (1, 3, 5, 10)
        }
        energies.append({"Energy in": title} | shares)

        angles = _angles_by_view(study, people, images, draws, seed)
        separations += [{"Data": title, "Pixels": v} | _separation(a) for v, a in angles.items()]
        ladder = [_split(each) for each in list(angles.values())[: 1 + len(study.sizes)]]
        pixels = [people[0][0].numel(), *(height * width for height, width in study.sizes)]
        shrinking.loglog(pixels, [other.min() for _, other in ladder], ".-", c=color)
        shrinking.loglog(pixels, [same.max() for same, _ in ladder], ".:", c=color)
        matches, others = (values.log10() for values in ladder[0])
        spread.hist(matches, 40, density=True, color=color, histtype="step")
        spread.hist(others, 40, density=True, color=color, histtype="stepfilled", alpha=0.5)

    decay.set(title="Singular values, relative", xlabel="index", xticks=[1, 5, 10, 15, 20])
    decay.legend(frameon=False)
    spread.set(title="Same person (open), others (filled)", xlabel="first principal angle")
    spread.set(yticks=[], xticks=[-1, 0, 1], xticklabels=["0.1°", "1°", "10°"])
    shrinking.set(title="Others (solid), same (dotted)", xlabel="pixels", ylabel="degrees")
    figures.save(figure, out / "illumination_spaces.png")
    figures.write_table(out / "table.md", energies, separations)


def first_angles(probes: Tensor, gallery: Tensor) -> Tensor:
    """In degrees, between all pairs of the spans of two stacks (people, images, pixels)."""
    a, b = (torch.linalg.qr(sets.double().mT).Q for sets in (probes, gallery))
    return svdvals(torch.einsum("ank,bnl->abkl", a, b))[..., 0].clamp_max(1).acos().rad2deg()


def _mean_spectrum(people: list[Tensor], length: int = 20) -> Tensor:
    """The shares of the squared singular values, averaged over people."""
    squares = [
        torch.linalg.eigvalsh(r @ r.T).flip(0) for r in (p.flatten(1).double() for p in people)
    ]
    return torch.stack([(each / each.sum())[:length] for each in squares]).mean(0)


def _angles_by_view(
    study: Study, people: list[Tensor], images: int, draws: int, seed: int
) -> dict[str, Tensor]:
    """The angles (draws, people, people) for each choice of pixels, all on the same sets."""
    chance = torch.Generator().manual_seed(seed)

    def dust(sets: Tensor, count: int) -> Tensor:
        return sets.flatten(-2)[
            ..., torch.randperm(sets[0, 0, 0].numel(), generator=chance)[:count]
        ]

    def averaged(sets: Tensor, size: tuple[int, int]) -> Tensor:
        return F.adaptive_avg_pool2d(sets.flatten(0, 1), size)

    def patch(sets: Tensor, box: tuple[int, int, int, int]) -> Tensor:
        return sets[..., box[0] : box[1], box[2] : box[3]]

    views: dict[str, View] = {"all, {} x {}".format(*people[0].shape[1:]): lambda sets: sets}
    for size in study.sizes:  # halving by averages is the low band of the Haar transform
        views["averaged, {} x {}".format(*size)] = partial(averaged, size=size)
    for name, box in study.patches.items():
        views[f"{name}, {box[1] - box[0]} x {box[3] - box[2]}"] = partial(patch, box=box)
    views |= {f"dust, {count}": partial(dust, count=count) for count in study.dust}

    angles: dict[str, list[Tensor]] = {name: [] for name in views}
    for _ in range(draws):
        sets = disjoint_sets(people, 2, images, chance)
        for name, view in views.items():
            angles[name].append(first_angles(*view(sets).reshape(2, len(people), images, -1)))
    return {name: torch.stack(tables) for name, tables in angles.items()}


def _split(angles: Tensor) -> tuple[Tensor, Tensor]:
    same = torch.eye(angles.shape[-1], dtype=torch.bool).expand_as(angles)
    return angles[same], angles[~same]


def _separation(angles: Tensor) -> dict[str, str]:
    same, other = _split(angles)
    misses = int((angles.argmin(-1) != torch.arange(angles.shape[-1])).sum())
    return {
        "Largest match": f"{same.max():.2f}°",
        "Smallest non-match": f"{other.min():.2f}°",
        "Gap": f"{other.min() - same.max():.2f}°",
        "Nearest is another person": f"{misses} of {len(same)}",
    }
