import functools
import pickle

import numpy as np
import pytest
import scipy.stats
import sklearn.cluster
import sklearn.naive_bayes
import sklearn.neighbors
import torch
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import linkage
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score as agreement
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import manifoldnet as mn
from manifoldnet import stats
from manifoldnet.stats import AgglomerativeClustering, KMeans, KNeighborsClassifier
from tests.stats.spaces import blobs, cloud, everywhere

PLANE = mn.Euclidean(2)


@pytest.fixture
def flat():
    chance = np.random.default_rng(0)
    return chance.normal(size=(90, 2)), chance.choice(["a", "b", "c"], 90)


@everywhere
def test_every_estimator_finds_three_clusters(M, device):
    points, labels = blobs(M, dtype=torch.float32, device=device)
    kmeans = KMeans(M, 3, random_state=0).fit(points)
    assert agreement(kmeans.labels_, labels) == 1
    means = stats.karcher_mean(M, points.unflatten(0, (3, 12))).point
    assert M.dist(kmeans.cluster_centers_[kmeans.labels_[::12].tolist()], means).max() < 1e-4
    assert agreement(AgglomerativeClustering(M).fit_predict(points), labels) == 1
    for classifier in [KNeighborsClassifier(M), stats.NearestCentroid(M)]:
        assert classifier.fit(points[::2], labels[::2]).score(points, labels) == 1


def test_flat_kmeans_is_scikit_learns(flat):
    x, weights = flat[0], np.linspace(0, 2, 90)
    ours = KMeans(PLANE, 4, init=x[:4], tol=0).fit(x, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(4, init=x[:4], tol=0).fit(x, sample_weight=weights)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_)
    assert (ours.predict(x) == theirs.labels_).all() and (ours.labels_ == theirs.labels_).all()
    assert (ours.inertia_, ours.score(x)) == pytest.approx((theirs.inertia_, theirs.score(x)))


@pytest.mark.parametrize(
    "center",
    [
        stats.geometric_median,
        stats.extrinsic_mean,
        stats.flag_mean,
        stats.flag_median,
        stats.circle_mean,
        functools.partial(stats.subspace_mean, aggregate=stats.SuppressOutliers()),
    ],
)
def test_kmeans_takes_any_center(center):
    G = mn.Grassmann(2, 1) if center is stats.circle_mean else mn.Grassmann(6, 2)
    points, labels = blobs(G, dtype=torch.float32)
    model = KMeans(G, 3, center=center, metric=G.chordal_dist, n_init=1, random_state=0).fit(points)
    assert agreement(model.labels_, labels) == 1
    assert G.dist(model.cluster_centers_[model.labels_[0]], center(G, points[:12]).point) < 1e-4


def test_kmeans_converges_where_full_steps_overshoot():
    M = mn.SPD(3)
    points = cloud(M, 40, spread=9)
    model = KMeans(M, 2, n_init=1, tol=0, random_state=0).fit(points)
    mean = stats.karcher_mean(M, points[model.labels_ == 0]).point
    assert M.dist(model.cluster_centers_[0], mean) < 1e-6


def test_an_empty_cluster_is_refilled_and_too_few_distinct_points_warn(flat):
    assert set(KMeans(PLANE, 2, init=[[0, 0], [99, 99]]).fit_predict(flat[0])) == {0, 1}
    with pytest.warns(mn.ConvergenceWarning, match="2 distinct clusters"):
        model = KMeans(mn.Sphere(3), 3).fit(torch.eye(3)[[0, 0, 1, 1]])
    assert model.inertia_ == 0 and model.cluster_centers_.isfinite().all()


@pytest.mark.parametrize("linkage", ["average", "complete", "single", "ward"])
@pytest.mark.parametrize(
    "cut", [{"n_clusters": 5}, {"n_clusters": None, "distance_threshold": 0.9}]
)
def test_flat_trees_are_scikit_learns(flat, linkage, cut):
    ours = AgglomerativeClustering(PLANE, linkage=linkage, **cut).fit(flat[0])
    theirs = sklearn.cluster.AgglomerativeClustering(linkage=linkage, **cut).fit(flat[0])
    assert agreement(ours.labels_, theirs.labels_) == 1 and ours.n_clusters_ == theirs.n_clusters_


def test_scales_show_nested_clusters_and_the_dendrogram_colors_them():
    values = np.add.outer(np.add.outer([0, 100], [0, 10, 20]), [0, 0.1, 0.2]).ravel()
    tree = AgglomerativeClustering(mn.Euclidean(), linkage="single").fit(values)
    assert [scale.n_clusters for scale in tree.scales(2)] == [2, 6]
    assert tree.scales(2)[1][1:] == pytest.approx((0.1, 9.8))
    assert [len(set(tree.cut(k))) for k in range(1, 19)] == list(range(1, 19))
    assert len(set(tree.dendrogram(Figure().subplots())["leaves_color_list"])) == 2
    assert AgglomerativeClustering(PLANE).fit(np.ones((3, 2))).n_clusters_ == 1


@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_flat_neighbors_vote_as_scikit_learns(flat, weights):
    x, y = flat
    ours = KNeighborsClassifier(PLANE, 4, weights).fit(x[:60], y[:60])
    theirs = sklearn.neighbors.KNeighborsClassifier(4, weights=weights).fit(x[:60], y[:60])
    for queries in (x, None):
        np.testing.assert_allclose(ours.predict_proba(queries), theirs.predict_proba(queries))
    assert (ours.predict(x) == theirs.predict(x)).all()


class Normal:
    """A law whose fit changes it, as an estimator's does."""

    def fit(self, points):
        self.law = scipy.stats.norm(points.mean(0).cpu(), points.std(0, correction=0).cpu())
        return self

    def log_prob(self, points):
        return torch.from_numpy(self.law.logpdf(points.cpu()).sum(1)).to(points.device)


@pytest.mark.parametrize("priors", [None, [0.2, 0.5, 0.3]])
@pytest.mark.parametrize("law", [Normal(), lambda points: Normal().fit(points)])
def test_likelihoods_of_normal_laws_give_naive_bayes(flat, law, priors, device):
    x, y = flat
    ours = stats.LikelihoodClassifier(law, priors).fit(torch.from_numpy(x).to(device), y)
    theirs = sklearn.naive_bayes.GaussianNB(priors=priors, var_smoothing=0).fit(x, y)
    np.testing.assert_allclose(ours.predict_proba(x), theirs.predict_proba(x))
    assert (ours.predict(x) == theirs.predict(x)).all()
    with pytest.raises(ValueError, match=r"X\[1\] has a likelihood of NaN"):
        ours.predict([[0, 0], [0, np.nan]])


def test_estimators_clone_pickle_and_join_pipelines():
    G = mn.Grassmann(6, 2)
    points, labels = blobs(G)
    for model in [
        KNeighborsClassifier(G, 3, metric=G.fubini_study_dist),
        make_pipeline(stats.TangentPCA(G, 2), sklearn.naive_bayes.GaussianNB()),
    ]:
        assert cross_val_score(model, points, labels, cv=2, error_score="raise").min() > 0.9
    kmeans = KMeans(G, 5, random_state=3).fit(points)
    assert (clone(kmeans).fit_predict(points) == kmeans.labels_).all()
    assert (pickle.loads(pickle.dumps(kmeans)).predict(list(points)) == kmeans.labels_).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: KMeans(PLANE, 9).fit(x), "n_clusters must be between 1 and 4"),
        (lambda x: KMeans(PLANE, 2).fit(x[None]), "one data set"),
        (lambda x: KMeans(PLANE, 2, init=x).fit(x), "init holds 4 centres"),
        (lambda x: KMeans(PLANE, 2, init="random").fit(x), "k-means"),
        (lambda x: KMeans(mn.Sphere(2), 2).fit(x), r"X\[0\] is not a point"),
        (lambda x: KNeighborsClassifier(PLANE, 1).fit(x, [0, 1]), "one label for each"),
        (lambda x: AgglomerativeClustering(PLANE, 2, distance_threshold=1).fit(x), "not both"),
        (lambda x: AgglomerativeClustering(PLANE, linkage="median").fit(x), "linkage must be"),
        (lambda x: AgglomerativeClustering(PLANE).fit(x.repeat(20_000, 1)), "centres of KMeans"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(ValueError, match=message):
        call(torch.ones(4, 2))


def test_a_tree_from_strips_of_distances_is_scipys(monkeypatch):
    monkeypatch.setattr("manifoldnet.stats.pair_distances.block_length", lambda *_: 4)
    points = np.random.default_rng(0).normal(size=(21, 2))
    tree = AgglomerativeClustering(mn.Euclidean(2)).fit(points)
    np.testing.assert_allclose(tree.linkage_, linkage(points, "average"))


@pytest.mark.parametrize("form", [torch.tensor, np.array, list])
def test_an_analysis_reads_any_groups_as_text(form):
    found = mn.stats.analyze(mn.Euclidean(2), torch.randn(6, 2).numpy(), form([0, 0, 0, 1, 1, 1]))
    assert found.groups == list("000111") and set(found.tests) == {"permutation", "hotelling"}
