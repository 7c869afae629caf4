import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_t
from sklearn.base import clone

import manifoldnet as mn
from manifoldnet.shapes.densities import Student

SPACE = mn.Kendall(6)


def classes(count, each, noise=0.02):
    centers = SPACE.random(
        count, 1, generator=torch.Generator().manual_seed(0), dtype=torch.float64
    )
    points = SPACE.project(centers + noise * torch.randn(count, each, 6, 2))
    return points.flatten(0, 1), np.repeat(np.arange(count), each)


def cost(distances, labels):
    members = [np.array(labels) == c for c in set(labels)]
    return sum((distances.numpy()[own][:, own] ** 2).sum() / own.sum() for own in members)


@given(seed=st.integers(0, 999), k=st.integers(1, 3))
def test_annealing_finds_the_best_of_all_partitions(seed, k):
    generator = torch.Generator().manual_seed(seed)
    points = torch.randn(6, 2, generator=generator).double()
    distances = torch.cdist(points, points)
    found = mn.shapes.anneal_clusters(distances, k, generator=generator)
    least = min(cost(distances, (0, *rest)) for rest in itertools.product(range(k), repeat=5))
    assert found.cost == pytest.approx(least) == cost(distances, found.labels.tolist())


def test_annealing_separates_many_classes_and_numbers_them_in_order(device):
    points, labels = classes(15, 10)
    found = mn.shapes.anneal_clusters(SPACE.cdist(points).to(device), 15)
    assert found.labels.tolist() == labels.tolist()


def test_annealing_keeps_every_cluster_and_refuses_bad_input():
    assert len(mn.shapes.anneal_clusters(torch.zeros(5, 5), 3).labels.unique()) == 3
    assert mn.shapes.anneal_clusters(1 - np.eye(3), 3).labels.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match=r"distances\[0, 0\] is not finite"):
        mn.shapes.anneal_clusters(torch.full((3, 3), torch.nan), 2)
    with pytest.raises(ValueError, match="n_clusters must be between 1 and 3"):
        mn.shapes.anneal_clusters(torch.zeros(3, 3), 4)


def test_a_hierarchy_retrieves_neighbors_with_few_comparisons(device):
    points, queries = classes(25, 8)[0].to(device), classes(25, 1)[0].to(device)
    tree = mn.shapes.ShapeHierarchy(SPACE, 8, random_state=0).fit(points)
    assert [len(level) for level in tree.levels_] == [200, 25, 4]
    found, nearest = tree.retrieve(queries, k=2, beam=2), SPACE.nearest(queries, points, 2)
    assert torch.equal(found.indices, nearest.indices) and found.comparisons.max() < 50
    assert (tree.retrieve(queries, k=9, beam=1).indices[:, -1] == -1).all()


def test_class_models_classify_and_their_samples_belong_to_their_class():
    points, labels = classes(3, 6)
    names = np.array(["oak", "elm", "ash"])
    model = clone(mn.shapes.ShapeClassifier(SPACE)).fit(points, names[labels])
    assert model.predict(classes(3, 1)[0]).tolist() == names.tolist()
    drawn = model.sample("elm", 200, torch.Generator().manual_seed(0))
    assert set(model.predict(drawn)) == {"elm"}
    mean = mn.stats.karcher_mean(SPACE, points[labels == 1]).point
    spreads = [SPACE.dist2(mean, each).mean().item() for each in (drawn, points[labels == 1])]
    assert spreads[0] == pytest.approx(spreads[1], rel=0.15)


def test_class_models_follow_classes_that_are_curved():
    turns, labels = torch.rand(240, 1) * 2 * torch.pi, np.arange(240) % 2
    # Two interlocked rings, one of which passes through the mean of the other.
    rings = torch.cat([turns.cos(), turns.sin(), 0 * turns], 1)
    rings[1::2] = rings[1::2][:, [0, 2, 1]] + torch.tensor([1.0, 0, 0])
    points = rings + 0.15 * torch.randn(240, 3)
    model = mn.shapes.ShapeClassifier(mn.Euclidean(3), n_prototypes=40)
    assert model.fit(points[:120], labels[:120]).score(points[120:], labels[120:]) > 0.97


def test_class_models_pool_a_shared_covariance_and_are_calibrated():
    scales, labels = torch.arange(1.0, 9), np.arange(2160) % 20
    centers = torch.randn(20, 8) * scales * 0.8
    points = centers[labels] + scales * torch.randn(2160, 8)
    model = mn.shapes.ShapeClassifier(mn.Euclidean(8)).fit(points[:160], labels[:160])
    assert model.weights_[1] > 2 * model.weights_[0] and model.weights_[2] == 0
    queries, truth = points[160:], labels[160:]
    accuracy, apart = model.score(queries, truth), model.log_likelihood(queries).argmax(1).numpy()
    assert accuracy > np.mean(apart == truth) + 0.05
    assert model.predict_proba(queries).max(1).mean() == pytest.approx(accuracy, abs=0.1)


def test_leaving_a_row_out_of_a_density_equals_the_density_without_it():
    rows, query = torch.randn(1, 4, 6).double(), torch.randn(1, 1, 6).double()
    student = Student.of(query, rows, 0.3, 4)
    scatter = 0.7 * rows[0, 1:].T @ rows[0, 1:] + 0.3 * rows.square().sum() / 6 * torch.eye(6)
    expected = multivariate_t(shape=scatter, df=4).logpdf(query[0, 0])
    constant = multivariate_t(shape=np.eye(6), df=4).logpdf(np.zeros(6))
    assert student.log_density(query, rows[:, :1]).item() + constant == pytest.approx(expected)


def test_class_models_take_copies_of_shapes_but_not_a_class_of_one_shape():
    points, labels = classes(2, 2)
    copies = points.repeat(40, 1, 1), np.tile(labels, 40)
    assert mn.shapes.ShapeClassifier(SPACE).fit(*copies).score(*classes(2, 3)) == 1
    with pytest.raises(ValueError, match=r"class 1: .*coincide"):
        mn.shapes.ShapeClassifier(SPACE).fit(points[:3], labels[:3])


def test_the_bulls_eye_takes_arrays_and_refuses_what_is_no_table():
    assert mn.shapes.bulls_eye((1 - np.eye(2))[::-1, ::-1], ["a", "b"]) == 1
    with pytest.raises(ValueError, match=r"distances\[0, 1\] is not finite"):
        mn.shapes.bulls_eye([[0, np.nan], [1, 0]], ["a", "b"])
    with pytest.raises(ValueError, match=r"shape \(2, 3\)"):
        mn.shapes.bulls_eye(np.ones((2, 3)), ["a", "b"])


def test_the_bulls_eye_counts_classmates_among_twice_as_many():
    places = torch.tensor([[0.0], [1], [2], [3], [4], [20]])
    # The first and the last miss each other.
    assert mn.shapes.bulls_eye(torch.cdist(places, places), [0, 1, 1, 2, 2, 0]) == pytest.approx(
        10 / 12
    )
