"""Divide groups (people, scenes, simulations) among training, validation and test."""

import math
import random
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

SIDES = ("training", "test", "validation", "calibration")
TRAIN, TEST, VALIDATION, CALIBRATION = range(len(SIDES))


def split_groups(
    names: Iterable[str], fold: int = 0, folds: int = 5, validation: float = 0.125, seed: int = 0
) -> tuple[list[str], list[str], list[str]]:
    """Split groups, such as subjects, into training, validation and test sets.

    Over `fold` = 0, ..., `folds` - 1, every group is tested exactly once.

    Args:
        names: The names of the groups. Their order and any repeats make no difference.
        fold: Which fold is the test set.
        folds: The number of folds.
        validation: The fraction of the remaining groups that is held out for validation. At least
            one group is.
        seed: Seeds the split.

    Returns:
        The sorted names of the training, the validation and the test groups.

    Examples:
        >>> [len(part) for part in mn.data.split_groups("abcdefghij")]
        [7, 1, 2]
    """
    order = sorted(set(names))
    _check_fold(fold, folds)
    if not 0 < validation < 1:
        raise ValueError(f"validation={validation}: give a share between 0 and 1")
    # Only random() is promised to stay the same in later Pythons; shuffle() is not.
    draw = random.Random(seed).random
    order.sort(key=lambda _: draw())
    start, stop = fold * len(order) // folds, (fold + 1) * len(order) // folds
    test, rest = order[start:stop], order[stop:] + order[:start]
    held = max(1, round(validation * len(rest)))
    if not test or len(rest) <= held:
        raise ValueError(
            f"{len(order)} subjects are too few for {folds} folds with a validation share: "
            "add subjects, or lower folds (3 subjects and 3 folds are the least)"
        )
    return sorted(rest[held:]), sorted(rest[:held]), sorted(test)


def split_units(
    count: int,
    fold: int,
    folds: int,
    shares: Sequence[float],
    seed: int,
    given: Collection[int] = (),
) -> Tensor:
    """The side of each sample or group: 0 for training, 1 for the test fold, 2 and on for `shares`.

    Where there are very few, the first of `shares` gets one and the later ones may get none.
    The sides in `given` have their samples from elsewhere, and get none either.
    """
    tests = TEST not in given
    if tests:
        _check_fold(fold, folds)
    validates = VALIDATION not in given
    if min(shares) < 0 or (validates and not shares[0]) or sum(shares) + tests / folds >= 1:
        raise ValueError(f"the held-out shares are {shares}: give less, but more than 0")
    folds = min(folds, count)
    validating = validates * max(1, round(shares[0] * count))
    if count - tests * math.ceil(count / folds) - validating < 1 or (tests and fold >= folds):
        raise ValueError(
            f"{count} groups are too few for training, validation and test fold {fold}: "
            "add groups, or remove the group labels if the samples are independent"
        )
    start, stop = (fold * count // folds, (fold + 1) * count // folds) if tests else (0, 0)
    sizes = [stop - start, validating]
    for side, share in enumerate(shares[1:], CALIBRATION):
        wanted = 0 if side in given else round(share * count)
        sizes.append(max(0, min(wanted, count - sum(sizes) - 1)))
    sides = np.repeat([*range(1, len(sizes) + 1), 0], [*sizes, count - sum(sizes)])
    # RandomState, unlike the newer generators, is promised to stay the same.
    return torch.from_numpy(np.roll(sides, start)[np.random.RandomState(seed).permutation(count)])


def _check_fold(fold: int, folds: int) -> None:
    if folds < 2 or not 0 <= fold < folds:
        raise ValueError(f"fold={fold}, folds={folds}: use folds >= 2 and 0 <= fold < folds")
