"""The estimators under scikit-learn's machinery, and on DataFrames."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import config_context, decomposition, discriminant_analysis
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import manifoldnet as mn
from manifoldnet import stats
from manifoldnet.shapes import ShapeClassifier, ShapeHierarchy
from tests.stats.spaces import blobs

SPACE = mn.Euclidean(3)


@pytest.fixture
def table():
    points, labels = blobs(SPACE)
    return pd.DataFrame(points.numpy() * [1, 2, -3], columns=["a", "b", "c"]), labels


def classifiers(M):
    return [stats.NearestCentroid(M), stats.KNeighborsClassifier(M), ShapeClassifier(M)]


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (stats.TangentPCA(SPACE), "transform"),
        (stats.ExactPGA(SPACE), "transform"),
        (stats.KMeans(SPACE, 3, random_state=0), "transform"),
        (stats.KMeans(SPACE, 3, random_state=0), "score"),
        *[(model, "predict_proba") for model in classifiers(SPACE)],
        (stats.GeodesicRegression(mn.Euclidean()), "predict"),
        (stats.KernelRegression(mn.Euclidean()), "predict"),
        (ShapeHierarchy(SPACE, 40), "retrieve"),
    ],
)
def test_columns_are_matched_by_name(model, method, table):
    X, y = table
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    answer = getattr(model, method)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"] and model.n_features_in_ == 3
    torch.testing.assert_close(answer(X[["c", "a", "b"]]), answer(X.to_numpy()))
    with pytest.raises(ValueError, match="lacks 'b'"):
        answer(X.rename(columns={"b": "d"}))
    with pytest.raises(ValueError, match="has 'd'"):
        answer(X.assign(d=1.0))
    assert not hasattr(model.fit(X.to_numpy(), y), "feature_names_in_")


def test_targets_scores_and_groups_are_matched_by_name(table):
    X, y = table
    backward = X[X.columns[::-1]]
    line = stats.GeodesicRegression(SPACE).fit(y, X)
    assert line.score(y, backward) == line.score(y, X) > 0.9
    assert stats.hotelling_test(SPACE, X, backward).pvalue == pytest.approx(1)
    for pca in (stats.TangentPCA(SPACE), stats.ExactPGA(SPACE, SPACE.dim, n_init=1)):
        scores = pca.set_output(transform="pandas").fit_transform(X)
        np.testing.assert_allclose(pca.inverse_transform(scores[scores.columns[::-1]]), X)


def test_numbered_columns_and_columns_of_several_types(table):
    X, y = table
    numbered = pd.DataFrame(X.to_numpy()).astype({1: "Float64"})
    model = stats.NearestCentroid(SPACE).fit(numbered, y)
    assert model.score(numbered[[2, 0, 1]], y) == model.score(X, y) == 1


def test_transformers_give_data_frames(table):
    X, y = table
    X.index += 100
    scores = stats.TangentPCA(SPACE, 2).set_output(transform="pandas").fit_transform(X)
    assert list(scores) == ["tangentpca0", "tangentpca1"] and scores.index.equals(X.index)
    np.testing.assert_allclose(scores.abs(), abs(decomposition.PCA(2).fit_transform(X)))
    M = mn.SPD(2)
    points, y = blobs(M)
    with config_context(transform_output="pandas"):
        for step in (stats.TangentPCA(M), stats.KMeans(M, 3), stats.NearestCentroid(M)):
            pipeline = make_pipeline(step, LogisticRegression()).fit(points, y)
            assert pipeline.score(points, y) == 1
            assert pipeline[0].transform(points).dtypes.tolist() == [np.float64] * 3
        assert stats.NearestCentroid(M).fit(points, y).score(points, y) == 1
        assert len(set(stats.KMeans(M, 3).fit(points).predict(points))) == 3


@pytest.mark.parametrize("model", classifiers(mn.SPD(2)), ids=lambda model: type(model).__name__)
def test_scores_that_need_probabilities(model):
    points, y = blobs(mn.SPD(2))
    score = partial(cross_val_score, model, cv=2, error_score="raise")
    assert score(points[:24], y[:24], scoring="roc_auc").min() == 1
    assert score(points.numpy(), y, scoring="roc_auc_ovr").min() == 1
    assert score(points, y, scoring="neg_log_loss").min() > -0.3
    for wrapper in (CalibratedClassifierCV(model, cv=2), VotingClassifier([("only", model)])):
        assert wrapper.fit(points.numpy(), y).score(points.numpy(), y) == 1


def test_nearest_centroid_is_the_discriminant_of_isotropic_classes():
    y = np.arange(40) % 2
    X = torch.randn(40, 1, dtype=torch.float64).numpy() + y[:, None]
    theirs = discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr").fit(X, y)
    ours = stats.NearestCentroid(mn.Euclidean(1)).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X))
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X))
    assert np.allclose(ours.fit(X[:2], y[:2]).predict_proba(X).sum(1), 1)


@pytest.mark.parametrize("kind", [stats.GeodesicRegression, stats.KernelRegression])
def test_regressors_cross_validate(kind):
    t = np.random.default_rng(0).random((30, 1))
    y = np.hstack([np.cos(t), np.sin(t)])
    assert cross_val_score(kind(mn.Sphere(2)), t, y, cv=2).min() > 0.9
    np.testing.assert_allclose(cross_val_predict(kind(mn.Sphere(2)), t, y, cv=3), y, atol=0.2)
