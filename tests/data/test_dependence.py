from functools import partial

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree
from scipy.stats import qmc

import manifoldnet as mn
from manifoldnet.data import Samples
from manifoldnet.data.splits import split_units
from manifoldnet.data.user_files.dependence import deal_samples

DEAL = partial(split_units, fold=0, folds=8, shares=(0.075, 0.125), seed=0)


def dealt(x, y, manifold=None):
    x, y = (torch.as_tensor(each).reshape(len(x), *each.shape[1:] or [1]) for each in (x, y))
    return deal_samples(Samples.from_pairs(x, y), manifold or mn.Euclidean(y.shape[1]), DEAL, 8)


def flattery(x, y):
    """A memorising model's test error over its error on new samples, where y is unrelated to x."""
    sides = dealt(x, y).sides.numpy()
    nearest = KDTree(x[sides == 0]).query(x[sides == 1])[1]
    error = np.linalg.norm(y[sides == 0][nearest] - y[sides == 1], axis=1).mean()
    return error / np.linalg.norm(y - np.random.default_rng(0).permutation(y), axis=1).mean()


@pytest.mark.parametrize("jitter", [0, 1e-6, 1e-3])
@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("width", [3, 100])
def test_copies_do_not_flatter(jitter, shuffled, width):
    random = np.random.default_rng(0)
    rows = np.arange(200).repeat(5)
    rows = random.permutation(rows) if shuffled else rows
    x = random.normal(size=(200, width))[rows] + jitter * random.normal(size=(1000, width))
    assert flattery(x, random.normal(size=(200, 3))[rows]) > 0.8


@pytest.mark.parametrize(("count", "smoothing"), [(300, 3), (2000, 2), (2000, 30), (20000, 100)])
def test_frames_that_are_smooth_in_time_do_not_flatter(count, smoothing):
    ratios = []
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=(count, 11))
        series = gaussian_filter1d(noise, smoothing, axis=0, mode="wrap")
        ratios.append(flattery(series[:, :8], series[:, 8:]))
    assert np.mean(ratios) > 0.85


def test_smooth_subspaces_are_seen_whatever_their_frames():
    series = gaussian_filter1d(np.random.default_rng(0).normal(size=(500, 14)), 5, axis=0)
    planes = mn.Grassmann(5, 2)
    frames = planes.project(torch.tensor(series[:, 4:]).reshape(-1, 5, 2))
    turned = frames @ mn.Stiefel(2, 2).random(500, dtype=torch.float64)
    assert "split in blocks" in dealt(series[:, :4], turned, planes).notes[0]


def designs():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 3))
    yield from (x, x[:40], x[:, :1], x[:, :2], qmc.Halton(6, seed=0).random(600))
    yield x[x[:, 0].argsort()] @ [[1, 0.9, 0], [0, 0.4, 0], [0, 0, 1]]
    yield np.linspace(0, 1, 300)[:, None]
    yield np.stack(np.meshgrid(np.arange(20.0), np.arange(50.0)), -1).reshape(-1, 2)
    yield random.lognormal(0, 3, (600, 2))
    yield random.integers(0, 2, (600, 4)) * 1.0
    yield np.eye(25)[random.integers(0, 25, 600)]


@pytest.mark.parametrize("x", list(designs()), ids=lambda x: str(x.shape))
def test_independent_samples_sorted_rows_grids_and_settings_are_dealt_one_by_one(x):
    y = np.sin(x @ np.random.default_rng(0).normal(size=(x.shape[1], 2)) / (2 * x.std()))
    assert torch.equal(dealt(x, y).sides, DEAL(len(x)))


@pytest.mark.parametrize(("classes", "each"), [(5, 200), (200, 6)])
def test_rows_that_are_sorted_by_class_are_dealt_one_by_one(classes, each):
    labels = torch.arange(classes).repeat_interleave(each)
    x = 100 * torch.randn(classes, 8)[labels] + torch.randn(len(labels), 8)
    found = deal_samples(Samples(x, torch.eye(classes), labels), None, DEAL, 8)
    assert torch.equal(found.sides, DEAL(len(x)))


def test_a_film_of_each_class_gives_blocks_to_every_side():
    labels = torch.arange(4).repeat_interleave(200)
    x = gaussian_filter1d(np.random.default_rng(0).normal(size=(800, 6)), 4, axis=0)
    sides = deal_samples(Samples(torch.tensor(x), torch.eye(4), labels), None, DEAL, 8).sides
    assert all(set(part.tolist()) == {-1, 0, 1, 2, 3} for part in sides.split(200))
    assert (sides.diff() != 0).sum() < 80
