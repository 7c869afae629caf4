import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from manifoldnet.oca import OCA, Independence, Projection, Recognition, Sparseness, Variance


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def grid(random):
    """Nine classes on a grid in the first two features, beside six of noise."""
    y = np.arange(270) % 9
    X = 0.7 * random.normal(size=(270, 8))
    X[:, :2] = 0.15 * X[:, :2] + np.c_[y // 3, y % 3]
    return X, y


def score(transformer, X, y):
    half = len(y) // 2
    model = make_pipeline(transformer, KNeighborsClassifier(1)).fit(X[:half], y[:half])
    return model.score(X[half:], y[half:])


def test_scikit_learns_checks():
    results = check_estimator(OCA(max_iter=2), on_skip=None)
    assert sum(each["status"] == "passed" for each in results) > 40


def test_the_default_beats_fda_on_new_items_when_features_outnumber_them(random):
    y = np.arange(600) % 20
    X = random.normal(size=(20, 400))[y] + random.normal(size=(600, 400))
    fda = score(LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.9, n_components=2), X, y)
    assert 1 - score(OCA(max_iter=100, random_state=0), X, y) < 0.75 * (1 - fda)


def test_classes_that_share_their_mean_are_found(random):
    """Three rings among 18 features of noise, all of one variance: FDA and PCA see nothing."""
    y, angles = np.arange(600) % 3, random.uniform(0, 7, 600)
    X = random.normal(size=(600, 20))
    X[:, :2] = 0.05 * X[:, :2] + 0.65 * (y + 1)[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    assert score(OCA(max_iter=60, random_state=0), X, y) > 0.95


def test_the_units_of_features_do_not_matter(random):
    X, y = load_wine(return_X_y=True)
    X, y = X[order := random.permutation(len(y))], y[order]
    scaled, oca = X * np.logspace(-6, 6, 13) + 3, OCA(max_iter=20, random_state=0)
    assert score(oca, scaled, y) > 0.94
    np.testing.assert_allclose(
        oca.transform(scaled), oca.fit(X[:89], y[:89]).transform(X), atol=1e-3
    )


def test_validation_data_choose_the_model_and_queries_are_recognised(random, device):
    X = random.normal(size=(450, 4))
    X[:, :2] = 0.2 * X[:, :2] + (signs := random.choice([-1, 1], (450, 2)))
    y, oca = signs.prod(1), OCA(max_iter=40, device=device, random_state=0)
    parts = {"X_query": X[100:225], "y_query": y[100:225], "X_val": X[225:], "y_val": y[225:]}
    last = oca.fit(X[:100], y[:100], **parts).history_[-1]
    assert last["stage"] == "likelihood" and last["val_accuracy"] > 0.95 and oca.n_iter_ == 40


@pytest.mark.parametrize("regularize", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        *[{"space": space} for space in ("stiefel", "directions", "euclidean")],
        *[{"init": init} for init in ("pca", "ica", "axes")],
        {"init": "random", "n_chains": 4},
        {"search": "stochastic", "n_chains": 2},
        {"search": "stochastic", "batch_size": 64},
    ],
    ids=str,
)
def test_each_setting_separates_the_grid(grid, options, regularize, device):
    steps = 20 if regularize else 80
    oca = OCA(max_iter=steps, regularize=regularize, device=device, random_state=0, **options)
    accuracy = score(oca, *grid)
    if device.type == "cuda" and options.get("init") in ("ica", "random"):
        # The local maximum from such a start depends on the random numbers, which differ there.
        first = oca.history_[0]
        assert (
            max(e["criterion"] for e in oca.history_ if e["stage"] == first["stage"])
            > first["criterion"]
        )
    else:
        assert accuracy > 0.85
    if not regularize and options.get("space", "stiefel") == "stiefel":
        np.testing.assert_allclose(oca.components_ @ oca.components_.T, np.eye(2), atol=1e-8)


@pytest.mark.parametrize("regularize", [False, True])
def test_each_level_goes_on_from_the_smaller_one(random, regularize, device):
    y = np.arange(200) % 5
    images = np.kron(random.normal(size=(5, 2, 2)), np.ones((4, 4)))[y]
    X = (images + 0.5 * random.normal(size=images.shape)).reshape(200, 64)
    oca = OCA(image_shape=(8, 8), levels=2, max_iter=80, regularize=regularize, device=device)
    assert score(oca.set_params(random_state=0), X, y) > 0.9
    if not regularize:
        starts = [i for i, each in enumerate(oca.history_) if each["iteration"] == 0]
        values = [each["criterion"] for each in oca.history_]
        assert len(starts) == 3 and oca.n_iter_ == 80 + 20 + 20
        assert values[starts[1]] == pytest.approx(max(values[: starts[1]]))


def test_variance_gives_pca(random):
    X = random.normal(size=(100, 6)) * [3, 2.5, 1, 1, 1, 1] * 1e-6
    oca = OCA(criterion=Variance(), init="random", max_iter=150, random_state=0).fit(X)
    assert subspace_angles(oca.components_.T, PCA(2).fit(X).components_.T).max() < 1e-2


def test_independence_unmixes_sources(random):
    mixing = np.linalg.qr(random.normal(size=(3, 3)))[0]
    X = random.laplace(size=(2000, 3)) @ mixing
    oca = OCA(3, criterion=Independence(), space="stiefel", max_iter=60, random_state=0).fit(X)
    assert abs(oca.components_ @ mixing.T).max(1).min() > 0.98


def test_sparseness_picks_the_features_that_matter(grid):
    criterion = Recognition() + 0.3 * Sparseness()
    oca = OCA(criterion=criterion, space="stiefel", max_iter=80, random_state=0).fit(*grid)
    assert abs(oca.components_[:, :2]).max(0).min() > 0.99


def test_a_function_of_ones_own(grid):
    oca = OCA(1, criterion=lambda p: p.basis[3, 0], space="stiefel", n_chains=2, max_iter=80)
    assert oca.set_params(random_state=0).fit(grid[0]).components_[0, 3] > 0.999


@pytest.mark.parametrize("init", ["fda", "axes"])
def test_the_reduction_to_the_span_is_exact(random, init):
    X, y = random.normal(size=(40, 200)), np.arange(40) % 4
    queries = {"X_query": random.normal(size=(12, 200)), "y_query": y[:12]}
    full, reduced = (
        OCA(regularize=False, init=init, reduce=reduce, max_iter=15).fit(X, y, **queries)
        for reduce in (False, True)
    )
    assert full.history_[-1]["criterion"] > full.history_[0]["criterion"] + 0.05
    np.testing.assert_allclose(reduced.components_, full.components_, atol=1e-7)


def test_validation_data_pick_the_step_and_are_not_learnt(random):
    X, y = random.normal(size=(120, 60)), np.arange(120) % 3
    oca = OCA(regularize=False, init="pca", max_iter=60)
    oca.fit(X[:60], y[:60], X_val=X[60:], y_val=y[60:])
    assert oca.history_[-1]["accuracy"] > 0.9 and oca.history_[-1]["val_accuracy"] < 0.6
    features, labels = torch.tensor(oca.transform(X)), torch.tensor(y)
    value = Recognition()(Projection(None, features[:60], labels[:60], features[60:], labels[60:]))
    assert value.item() == pytest.approx(max(each["val_criterion"] for each in oca.history_))


def test_tensors_bytes_and_names_give_the_same_fit(grid, device):
    pixels = (grid[0] * 20 + 100).astype(np.uint8)
    oca = OCA(max_iter=10, random_state=0, device=device)
    features = oca.fit_transform(pixels, np.array(list("abcdefghi"))[grid[1]])
    tensor = torch.tensor(pixels, device=device)
    with torch.inference_mode(), torch.autocast(device.type):
        oca.fit(tensor, torch.tensor(grid[1]))
    again = oca.transform(tensor)
    assert again.device == tensor.device and features.dtype == np.float32
    np.testing.assert_allclose(again.cpu(), features, atol=1e-2)


@pytest.mark.parametrize("regularize", [False, True])
@pytest.mark.parametrize(
    "X", [np.ones((7, 4)), np.arange(7.0)[:, None] * np.ones(4), np.eye(7, 30)], ids=range(3)
)
def test_degenerate_data_and_lone_items_give_finite_components(X, regularize):
    oca = OCA(3, regularize=regularize, max_iter=5).fit(X, [0, 0, 0, 1, 1, 2, 3])
    assert np.linalg.matrix_rank(oca.components_) == 3


def test_progress_is_shown_when_asked(grid, capsys):
    OCA(max_iter=5).fit(*grid)
    assert not capsys.readouterr().err
    OCA(max_iter=5, verbose=True).fit(*grid)
    assert "likelihood" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 9}, "only 8 feature"),
        ({"criterion": Sparseness()}, "depends on the basis"),
        ({"criterion": Variance(), "regularize": True}, "regularize serves recognition"),
        ({"criterion": Sparseness(), "reduce": True}, "not exact"),
        ({"criterion": "recognition"}, "is a callable"),
        ({"criterion": Recognition}, r"call it, as in Recognition\(\)"),
        ({"criterion": lambda p: p.features.square().sum(1)}, "one number"),
        ({"criterion": lambda p: p.features.detach().norm()}, "no gradient"),
        ({"criterion": lambda p: p.features.norm() / 0}, "not finite"),
        ({"space": "sphere"}, "choose from grassmann"),
        ({"search": "newton"}, "gradient or stochastic"),
        ({"init": "lda"}, "choose from auto, pca"),
        ({"init": np.ones((8, 2))}, "one row for each component"),
        ({"levels": 1}, "levels needs"),
        ({"levels": 2, "image_shape": (2, 4)}, "too few pixels"),
        ({"ridge": 0}, "positive number"),
    ],
)
def test_bad_settings_are_named(grid, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        OCA(max_iter=2, **options).fit(*grid)


def test_bad_classes_are_named(grid):
    X, y = grid
    with pytest.raises(ValueError, match="needs two classes"):
        OCA().fit(X, np.arange(270) * 0)
    with pytest.raises(ValueError, match="y_val has the class 9"):
        OCA().fit(X, y, X_val=X, y_val=y + 1)
    with pytest.raises(ValueError, match="come together"):
        OCA().fit(X, y, X_val=X)


@pytest.mark.parametrize("search", ["gradient", "stochastic"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_the_unit_of_the_data_does_not_stall_a_search(search, unit):
    X = (np.random.RandomState(0).randn(50, 3) * [1, 5, 1] * unit).astype(np.float32)
    oca = OCA(1, criterion=Variance(), search=search, init="axes", max_iter=40, random_state=0)
    assert abs(oca.fit(X).components_[0, 1]) > 0.98


def test_a_regularized_fit_returns_a_point_of_the_space_that_was_named():
    y = np.arange(60) % 4
    X = (np.random.RandomState(0).randn(60, 4) + 3 * np.eye(4)[y]) * [1, 2, 4, 100]
    span, frame, lines = (
        OCA(2, space=space, max_iter=0, random_state=0).fit(X, y).components_
        for space in ("grassmann", "stiefel", "directions")
    )
    np.testing.assert_allclose(frame @ frame.T, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(lines, axis=1), 1)
    assert subspace_angles(span.T, frame.T).max() < 1e-6
