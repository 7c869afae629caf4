"""Illumination subspaces of unseen people in Extended Yale B, and what they are good for."""

import hashlib
import io
import math
import re
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from experiments import figures, yale_b_uses
from experiments.yale_b_model import Frames, Recipe, mean_frames, train_and_predict, true_frames
from experiments.yale_b_uses import Person
from manifoldnet import Grassmann
from manifoldnet._core.files import write_atomically
from manifoldnet.data import read_subject_folders, split_groups

_LIGHT = re.compile(r"A([+-]\d+)E([+-]\d+)\.\w+$")


def run(
    out: Path,
    path: str,
    recipe: Recipe,
    ranks: list[int],
    size: int = 28,
    folds: int = 5,
    swept_on: float = 0.33,
) -> None:
    """Write each fold's predictions, table.md and yale-b.png into `out`.

    Args:
        out: The folder for results.
        path: Extended Yale B, cropped.
        recipe: How each fold's model is trained, on all people outside the fold.
        ranks: The dimensions of the subspaces.
        size: The side of the basis images.
        folds: Each person is tested in one of them.
        swept_on: `validation` of the sweep that chose the recipe, whose people are set apart.
    """
    root = figures.data_path(path)
    subjects = read_subject_folders(root, 2 * size)
    key = hashlib.sha256(repr((recipe, ranks, size, folds, [*subjects])).encode()).hexdigest()[:8]
    device = "cuda" if torch.cuda.is_available() else "cpu"
    lights = {name: _lights(root / name, len(stack)) for name, stack in subjects.items()}
    small = {name: F.avg_pool2d(stack, 2).flatten(1) for name, stack in subjects.items()}
    people = {}
    for fold in range(folds):
        tested = split_groups(subjects, fold, folds)[2]
        known = [name for name in subjects if name not in tested]
        stacks = [subjects[name].to(device) for name in known]
        poles, file = mean_frames(stacks, size, ranks), out / f"fold-{fold}-{key}.pt"
        if not file.exists():
            images = torch.cat([subjects[name] for name in tested]).to(device)
            _save(train_and_predict(recipe, stacks, poles, size, images), file)
        counts = [len(subjects[name]) for name in tested]
        saved = {rank: each.float().split(counts) for rank, each in torch.load(file).items()}
        truth = true_frames([subjects[name] for name in tested], size, ranks)
        mean_face = yale_b_uses.mean_face([(lights[name], small[name]) for name in known])
        for place, name in enumerate(tested):
            people[name] = Person(
                lights[name],
                small[name],
                predicted={rank: saved[rank][place] for rank in ranks},
                true={rank: truth[rank][place] for rank in ranks},
                constant={rank: pole.cpu() for rank, pole in poles.items()},
                mean_face=mean_face,
            )
        errors = [torch.cat([_errors(people[name], rank) for name in tested]) for rank in ranks]
        print(f"Fold {fold}:", *("{:.4f} / {:.4f};".format(*each.mean(0)) for each in errors))
    _report(people, ranks, set(split_groups(subjects, 0, folds, swept_on)[1]), out)


def _lights(folder: Path, count: int) -> list[tuple[int, int]]:
    """Azimuth and elevation of each image, in the reader's order."""
    found = filter(None, (_LIGHT.search(file.name) for file in sorted(folder.iterdir())))
    lights = [(int(each[1]), int(each[2])) for each in found]
    if len(lights) != count:
        raise ValueError(f"the images in {folder} must have names like yaleB01_P00A+000E+00.pgm")
    return lights


def _save(frames: Frames, file: Path) -> None:
    buffer = io.BytesIO()
    torch.save({rank: each.half().cpu() for rank, each in frames.items()}, buffer)
    write_atomically(file, buffer.getbuffer())


def _errors(person: Person, rank: int) -> Tensor:
    """For each image: the model's error, the constant's, and the light's angle off the axis."""
    space = Grassmann(*person.true[rank].shape)
    distance = partial(space.dist, person.true[rank])
    model = distance(space.project(person.predicted[rank]))
    constant = distance(person.constant[rank]).expand_as(model)
    return torch.stack([model, constant, person.angles], 1)


def _report(people: dict[str, Person], ranks: list[int], swept: set[str], out: Path) -> None:
    errors = {rank: {name: _errors(each, rank) for name, each in people.items()} for rank in ranks}
    table = [_row(rank, errors[rank], swept) for rank in ranks]
    rank, everyone = max(ranks), list(people.values())
    recognition = yale_b_uses.recognition(everyone, yale_b_uses.FRONT, rank)
    figures.write_table(
        out / "table.md",
        table,
        yale_b_uses.relighting(everyone, rank),
        yale_b_uses.recognition_table("Frontal gallery", recognition),
        yale_b_uses.recognition_table(
            "Gallery lit from 50°", yale_b_uses.recognition(everyone, yale_b_uses.SIDE, rank)
        ),
    )
    figure, (left, middle, right) = figures.panels(3)
    for rank, color in zip(ranks, figures.COLORS[::2], strict=False):
        means = torch.stack([each.mean(0) for each in errors[rank].values()])
        left.plot(means[:, 1], means[:, 0], ".", c=color, label=f"d = {rank}")
        pooled = torch.cat(list(errors[rank].values()))
        sums = yale_b_uses.by_subset(pooled[:, :2], pooled[:, 2])
        middle.plot(yale_b_uses.SUBSETS, sums[:, 0] / sums[:, 1], ".-", c=color)
    left.axline((0.5, 0.5), slope=1, c=figures.COLORS[1], linestyle=":")
    left.set(title="Each person's error", xlabel="constant", ylabel="model")
    left.legend(frameon=False)
    middle.set(title="Error over the constant's", xlabel="angle of the input's light")
    for (title, rates), color in zip(recognition.items(), figures.COLORS, strict=False):
        right.plot(yale_b_uses.SUBSETS, rates[:-1], ".-", c=color, label=title)
    right.set(title="Recognised from one image, %", xlabel="angle of the probe's light")
    right.legend(frameon=False, fontsize=7, loc="lower left")
    figures.save(figure, out / "yale-b.png")


def _row(rank: int, errors: dict[str, Tensor], swept: set[str]) -> dict[str, str]:
    sums = torch.stack([each[:, :2].sum(0) for each in errors.values()])
    model, constant = sums.sum(0) / sum(map(len, errors.values()))
    # The delta method for a ratio of sums, with people as the independent units.
    residuals = (sums[:, 0] - model / constant * sums[:, 1]) / sums[:, 1].mean()
    unswept = sums[[name not in swept for name in errors]].sum(0)
    return {
        "d": str(rank),
        "Constant": f"{constant:.3f}",
        "Model": f"{model:.3f}",
        "Ratio": f"{model / constant:.3f} ± {residuals.std() / math.sqrt(len(sums)):.3f}",
        "Without the sweep's people": f"{unswept[0] / unswept[1]:.3f}",
        "People improved": f"{int((sums[:, 0] < sums[:, 1]).sum())} of {len(sums)}",
    }
