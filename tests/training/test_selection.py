"""`fit` with no model named."""

import json

import numpy as np
import pytest
import scipy.sparse
import torch
from scipy import stats

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.data import Samples
from manifoldnet.training import Files, evaluate_run, fit, predict, read_config
from manifoldnet.training.errors import Errors, measure, standard_error
from manifoldnet.training.inference.calibration import Calibration
from manifoldnet.training.selection import choice as selection
from manifoldnet.training.selection.solving import smaller_twin

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (900, 2))
TERMS = RANDOM.normal(size=(2, 8, 8)) / 3
OPERATORS = np.diag(np.arange(8.0)) + np.tensordot(X, TERMS + TERMS.swapaxes(1, 2), 1)
FRAMES = np.linalg.eigh(OPERATORS).eigenvectors[..., :2]


def planned(folder, options="", manifold="grassmann", **arrays):
    np.savez(folder / "a.npz", **(arrays or {"x": X[:40], "y": FRAMES[:40]}))
    return read_config(
        overrides=f"--data.path {folder}/a.npz --data.manifold {manifold} {options}".split()
    )


@pytest.mark.parametrize(
    ("options", "candidates", "refit"),
    [
        ("", ["gaussian_process", "spectral", "network"], True),
        (
            "--trainer.accelerator cpu --data.fold 1",
            ["gaussian_process", "spectral", "network"],
            False,
        ),
        ("--candidates [spectral] --data.fold 3", ["spectral"], False),
        ("--model.optimizer.lr 0.01", ["network"], False),
        ("--trainer.max_epochs=3", ["network"], False),
        ("--model.head manifoldnet.nn.SpectralHead", ["network"], True),
        ("--candidates [spectral,network] --trainer.max_epochs 3", ["spectral", "network"], True),
    ],
)
def test_naming_a_model_trains_just_that_one(options, candidates, refit, tmp_path):
    config = planned(tmp_path, options)
    assert (config["candidates"], config["refit"]) == (candidates, refit)


def test_few_samples_are_cross_validated_and_all_learnt_from(tmp_path):
    config, said, run = planned(tmp_path, x=X[:14], y=FRAMES[:14]), [], tmp_path / "run"
    metrics = fit(config, run, tell=said.append).metrics()
    chosen, tried = metrics["choice"].values()
    assert list(tried) == ["gaussian_process", "spectral"] and chosen == min(tried, key=tried.get)
    assert f"Chose {chosen}" in "".join(said)
    assert (metrics["test"]["samples"], metrics["test"]["folds"]) == (14, 8)
    assert metrics["baselines"]["constant"]["model_is"] == "better"
    assert "gaussian_process" in [chosen, *metrics["baselines"]]
    model = mn.load(run)
    errors = model.manifold.dist(model(X[14:]), torch.tensor(FRAMES[14:]).float())
    assert errors.median() < 2 * metrics["test"]["median"]
    assert evaluate_run(run).metrics() == json.loads((run / "metrics.json").read_text())
    assert read_config(run / "config.yaml") == config
    assert read_config(run / "config.yaml", overrides=["--model.pole=frechet"])["refit"] is False

    np.savez(tmp_path / "b.npz", x=X[:30], y=FRAMES[:30])
    with pytest.warns(mn.data.DataWarning, match="14 inputs .* also in training"):
        assert (
            evaluate_run(run, [f"--data.path={tmp_path}/b.npz"]).metrics()["test"]["samples"] == 16
        )


def test_a_named_spectral_head_is_solved_and_gives_larger_ranks(tmp_path):
    config = planned(tmp_path, "--model.head manifoldnet.nn.SpectralHead --refit false")
    assert fit(config, tmp_path / "run").metrics()["history"] == []
    predict(tmp_path / "run", tmp_path / "a.npz", tmp_path / "p.npz", coverage=0.8, rank=4)
    found = np.load(tmp_path / "p.npz")
    assert found["y"].shape == (40, 8, 4) and (found["eigengap"] > 0).all()


def test_five_samples_are_enough_and_a_config_repeats_its_run(tmp_path):
    np.savez(tmp_path / "a.npz", x=X[:5], y=FRAMES[:5])
    assert (
        main(f"fit --data.path {tmp_path}/a.npz --manifold grassmann --out {tmp_path}/a".split())
        == 0
    )
    again = fit(read_config(tmp_path / "a/config.yaml"), tmp_path / "b")
    assert again.metrics() == json.loads((tmp_path / "a/metrics.json").read_text())
    torch.testing.assert_close(mn.load(tmp_path / "a")(X[:9]), mn.load(tmp_path / "b")(X[:9]))
    assert (
        fit(read_config(tmp_path / "a/config.yaml"), tmp_path / "a", True).metrics()
        == again.metrics()
    )


def test_no_fold_learns_from_a_group_that_it_holds_out(tmp_path, monkeypatch):
    groups, seen, make = np.arange(48) // 8, [], selection.Training
    monkeypatch.setattr(
        selection, "Training", lambda c, data, *f: (seen.append(data.splits), make(c, data, *f))[1]
    )
    y = RANDOM.normal(size=(6, 2))[groups]  # which only the group foretells
    options = "--candidates [gaussian_process]"
    config = planned(tmp_path, options, "euclidean", x=X[groups] + X[:48] / 50, y=y, group=groups)
    metrics = fit(config, tmp_path / "run").metrics()
    assert all(set(each.train.groups).isdisjoint(each.test.groups) for each in seen[:-1])
    assert len(seen[-1].train) == 48 and len(metrics["conformal"]["by_group"]) == 6
    assert metrics["test"]["geodesic"] > 0.5 and metrics["conformal"]["promised"] <= 6 / 7


def test_each_fifth_by_difficulty_is_covered(tmp_path):
    x = RANDOM.uniform(-1, 1, (12000, 2))
    noise = 0.01 * 30 ** ((x[:, :1] + 1) / 2)
    y = np.c_[np.sin(2 * x), x.prod(1)] + noise * RANDOM.normal(size=(12000, 3))
    options = "--trainer.max_epochs 12 --trainer.enable_progress_bar false"
    fit(planned(tmp_path, options, "euclidean", x=x[:3000], y=y[:3000]), tmp_path / "run")
    np.save(tmp_path / "new.npy", x[3000:])
    predict(tmp_path / "run", tmp_path / "new.npy", tmp_path / "p.npz")
    found = np.load(tmp_path / "p.npz")
    covered = np.linalg.norm(found["y"] - y[3000:], axis=1) <= found["radius"]
    fifths = covered[noise[3000:, 0].argsort()].reshape(5, -1).mean(1)
    assert fifths.min() > 0.84 and fifths.max() < 0.96
    np.testing.assert_allclose(mn.load(tmp_path / "run").radii(x[3000:]), found["radius"], 1e-5)


@pytest.mark.parametrize("power", [0, 1])
def test_scaled_radii_keep_their_promise(power):
    shares = []
    for _ in range(150):
        doubts = torch.randn(1060, 2)
        errors = (power * doubts[:, 0]).exp() * torch.randn(1060, 3).norm(dim=1)
        calibration = Calibration.fitted(errors[:60], None, doubts[:60])
        shares.append((errors[60:] <= calibration.radii(doubts[60:])).double().mean())
    assert 0.89 < np.mean(shares) < 0.92


def test_standard_errors_and_verdicts_are_those_of_the_t_test():
    def errors(values):
        return Errors(values, None, None, torch.arange(30), torch.arange(30))

    for gain in torch.linspace(-1, 1, 21):
        ours, theirs = torch.randn(30), torch.randn(30) + gain
        test = stats.ttest_rel(theirs, ours)
        verdict = "unclear" if test.pvalue > 0.05 else "better" if test.statistic > 0 else "worse"
        assert errors(ours).compared_with(errors(theirs)) == verdict
    copies = standard_error(ours.repeat(4), torch.arange(30).repeat(4))
    assert copies == pytest.approx(stats.sem(ours.numpy()), 1e-5)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("mass", [None, torch.linspace(1, 9, 60)])
def test_the_joint_span_keeps_every_distance(is_complex, mass, monkeypatch):
    monkeypatch.setattr("manifoldnet.training.selection.solving._GRAM_NUMBERS", 300)
    tall = mn.Grassmann(60, 2, is_complex, mass)
    frames = tall.random(7)
    small, twin, _ = smaller_twin(tall, Samples.from_pairs(torch.zeros(7, 1), frames))
    assert small.shape == (14, 2)
    torch.testing.assert_close(small.cdist(twin.points, twin.points), tall.cdist(frames, frames))


def test_a_mass_matrix_gives_the_inner_product_and_travels_with_the_run(tmp_path):
    mass = scipy.sparse.diags([np.ones(7), np.arange(3.0, 11), np.ones(7)], [-1, 0, 1]).tocsr()
    scipy.sparse.save_npz(tmp_path / "M.npz", mass)
    snapshots = np.linalg.inv(OPERATORS[:9] + 3 * np.eye(8))[..., :4]
    options = f"--data.rank 2 --data.mass {tmp_path}/M.npz"
    metrics = fit(planned(tmp_path, options, x=X[:9], y=snapshots), tmp_path / "run").metrics()
    root = np.linalg.cholesky(mass.toarray()).T
    leading = np.linalg.svd(root @ snapshots).U[..., :2]
    data = Files(tmp_path / "a.npz", "grassmann", rank=2, mass=tmp_path / "M.npz")
    found = root @ data.all_samples().points.numpy()
    np.testing.assert_allclose(found @ found.mT, leading @ leading.mT, atol=1e-5)
    (tmp_path / "M.npz").unlink()
    frames = mn.load(tmp_path / "run")(X[9:12]).numpy()
    np.testing.assert_allclose(frames.mT @ mass.toarray() @ frames, [np.eye(2)] * 3, atol=1e-5)
    assert evaluate_run(tmp_path / "run").metrics() == metrics


def test_a_weak_mode_counts_as_little_as_it_weighs():
    axes = torch.eye(4)
    snapshots = (axes[:, :3] * torch.tensor([4, 3, 0.1]))[None].double() * 1e-30
    samples = Samples(torch.zeros(1, 1), axes[None, :, :2], torch.arange(1), snapshots=snapshots)
    for columns, missed in [([0, 3], 3 / 5), ([3, 1], 4 / 5)]:
        errors = measure(lambda _, c=columns: axes[None, :, c], samples, mn.Grassmann(4, 2))
        assert errors.score() == pytest.approx((np.pi / 2 * missed) ** 0.5)


def test_weak_modes_and_faint_samples_are_not_lost_in_the_joint_span():
    tall, frames = mn.Grassmann(60, 2), mn.Grassmann(60, 3).random(6, dtype=torch.float64)
    for second, size in [(0.1, 18), (1e-8, 60)]:
        snapshots = frames * torch.tensor([1, second, 1e-3 * second], dtype=torch.float64)
        snapshots[0] *= 1e-12
        samples = Samples(torch.zeros(6, 1), frames[..., :2], torch.arange(6), snapshots=snapshots)
        small, twin, _ = smaller_twin(tall, samples)
        assert small.n == size
        torch.testing.assert_close(small.cdist(twin.points), tall.cdist(samples.points))


@pytest.mark.parametrize(
    ("manifold", "center", "unit"), [("sphere", [0.6, 0.48, 0.64], 3e-8), ("euclidean", 2e9, 1)]
)
def test_a_gaussian_process_keeps_the_digits_of_its_targets(manifold, center, unit, tmp_path):
    y = center + unit * np.c_[X[:20], X[:20].sum(1)]
    metrics = fit(planned(tmp_path, "", manifold, x=X[:20], y=y), tmp_path / "run").metrics()
    assert metrics["test"]["geodesic"] < 0.05 * metrics["baselines"]["constant"]["geodesic"]
    assert mn.load(tmp_path / "run")(X[:2]).dtype == torch.float64


def test_a_named_network_is_cross_validated_when_asked(tmp_path):
    options = "--cross_validate 3 --trainer.max_epochs 1 --learn_doubt false"
    result = fit(planned(tmp_path, options, "euclidean", x=X[:45], y=X[:45] ** 2), tmp_path / "run")
    assert result.metrics()["test"].items() >= {"folds": 3, "samples": 45}.items()
    mean = mn.load(tmp_path / "run").scaling.mean
    np.testing.assert_allclose(mean, X[:45].mean(0), atol=1e-6)
    with pytest.raises(ValueError, match="give 2 to 40 folds"):
        fit(planned(tmp_path, "--cross_validate 41"), tmp_path / "other")


def test_a_network_learns_from_everything_after_it_is_scored(tmp_path):
    options = "--refit always --cross_validate 0 --trainer.max_epochs 2 --learn_doubt false"
    result = fit(planned(tmp_path, options, "euclidean", x=X[:80], y=X[:80] ** 2), tmp_path / "run")
    assert result.metrics()["test"]["samples"] == 10 and len(result.metrics()["history"]) == 2
    mean = mn.load(tmp_path / "run").scaling.mean
    np.testing.assert_allclose(mean, X[:80].mean(0), atol=1e-6)
    assert evaluate_run(tmp_path / "run").metrics() == result.metrics()
