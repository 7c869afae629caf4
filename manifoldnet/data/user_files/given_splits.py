"""Splits that the user gives, as a word or a fold's number for each sample."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from manifoldnet.data.formats.reading import abridged, listed
from manifoldnet.data.samples import Samples
from manifoldnet.data.splits import SIDES, TEST, TRAIN, VALIDATION
from manifoldnet.data.user_files.dependence import Dealt, row_hashes

_FEWEST_GROUPS = 3
_WORDS = [  # in the order of SIDES
    re.compile(rf"({words})(set|data|split)?")
    for words in [
        "train(ing|val)?|trn?|learn(ing)?",
        "test(ing)?|tst|te|ho?e?ldout|privatetest",
        "val(id(ation|ate)?)?|va|dev(el(opment)?)?|tun(e|ing)|publictest",
        "cal(ib(ration|rate)?)?",
    ]
]


def side_named(word: str) -> int | None:
    """The place in `SIDES` of the split that a word such as Train, dev or held-out stands for."""
    plain = re.sub(r"[\W_]", "", word.lower())
    return next((side for side, words in enumerate(_WORDS) if words.fullmatch(plain)), None)


def given_sides(labels: np.ndarray, name: str, fold: int, where: Callable[[int], str]) -> Tensor:
    """Each sample's side, from the column `name`. `where` words a sample's place.

    If the column holds folds, `fold` is the test split, or else validates beside a given one.
    """
    words, first, index = np.unique(labels, return_index=True, return_inverse=True)
    sides = {word: side_named(word) for word in words.tolist()}
    folds = [word for word in sides if "fold" in name.lower() and re.fullmatch(r"-?\d+", word)]
    if folds:
        if fold not in map(int, folds):
            raise ValueError(
                f"{name} has the folds {abridged(sorted(folds, key=int))}, but no fold {fold}: "
                'choose one with --data.fold, or give --data.split "" if these are no folds'
            )
        held = VALIDATION if TEST in sides.values() else TEST
        sides |= {word: held if int(word) == fold else TRAIN for word in folds}
    for (word, side), row in zip(sides.items(), first.tolist(), strict=True):
        if side is None:
            raise ValueError(
                f"{where(row)} is {word!r}: write train, val, calibration or test, or name a "
                'column of fold numbers fold; --data.split "" leaves the column unused'
            )
    if TRAIN not in sides.values():
        raise ValueError(f"{name} leaves no sample to train on: mark some as train")
    return torch.tensor(list(sides.values()))[index]


def deal_around(samples: Samples, given: Tensor, deal: Callable[[Samples], Dealt]) -> Dealt:
    """The `given` sides, with those that they lack dealt from their training samples."""
    (rows,) = (given == TRAIN).nonzero(as_tuple=True)
    train, tested = samples.subset(rows), _groups(samples, given == TEST)
    # Where all tested groups are trained on, holding one out whole would change the protocol.
    if len(train.groups) < _FEWEST_GROUPS or (tested and tested <= set(train.groups)):
        train = replace(train, groups=(), group_index=None)
    dealt, clusters = deal(train), None
    if dealt.clusters is not None:
        clusters = torch.arange(len(samples)) + dealt.clusters.max() + 1
        clusters[rows] = dealt.clusters
    counts = [f"{SIDES[side]} {int((given == side).sum()):,}" for side in given.unique().tolist()]
    note = f"Samples in the splits that were given: {', '.join(counts)}."
    return Dealt(given.index_put((rows,), dealt.sides), clusters, (note, *dealt.notes))


def _groups(samples: Samples, among: Tensor) -> set[str]:
    places = [] if samples.group_index is None else samples.group_index[among].unique().tolist()
    return {samples.groups[place] for place in places}


def leaks(samples: Samples, sides: Tensor, where: Callable[[int], str]) -> list[str]:
    """A sentence on the groups, and one on the inputs, that a held-out split shares with others."""
    hashes, found = np.fromiter(row_hashes(samples.inputs), int, len(samples)), []
    for side in sides[sides != TRAIN].unique().tolist():
        # A test sample also leaks through the splits that choose the model and set its radius.
        held, known = sides == side, sides != TEST if side == TEST else sides == TRAIN
        if groups := sorted(_groups(samples, held) & _groups(samples, known)):
            found.append(
                f"the {SIDES[side]} split shares {len(groups):,} of its groups with the samples "
                f"that are learnt from ({listed(groups)}), so its errors are not those of new "
                "groups: move each group to one side, unless the protocol means this"
            )
        own, learnt = (each.nonzero()[:, 0].numpy() for each in (held, known))
        if len(repeats := own[np.isin(hashes[own], hashes[learnt])]):
            twin = learnt[(hashes[learnt] == hashes[repeats[0]]).argmax()]
            found.append(
                f"{len(repeats):,} of {len(own):,} {SIDES[side]} inputs repeat inputs that are "
                f"learnt from, first {where(repeats[0])}, which is {where(twin)}: remove the "
                "copies, unless new inputs will repeat old ones too"
            )
    return found
