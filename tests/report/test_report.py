import base64
import io
import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import manifoldnet as mn
from manifoldnet.data import Samples
from manifoldnet.report import write_report
from manifoldnet.report.fields import as_fields
from manifoldnet.report.gallery import point_tiles
from manifoldnet.report.predictions import Pairs, scatter_charts
from manifoldnet.training import ManifoldData, ManifoldModel, RenderedFaces, Splits, evaluate
from manifoldnet.training.config.settings import plan_run
from manifoldnet.training.errors import measure
from manifoldnet.training.runs import Result, evaluate_run, fit
from manifoldnet.training.selection.baselines import always
from manifoldnet.training.selection.evaluation import Evaluation
from manifoldnet.training.selection.examples import examples_of

pytestmark = pytest.mark.filterwarnings("error:a part of the report")

HISTORY = [{"epoch": 1, "train/loss": 2.0, "val/geodesic": 1.0}, {"epoch": 2, "train/loss": 1.0}]
GRID = torch.cartesian_prod(*[torch.linspace(0, 1, 12, dtype=torch.float64)] * 2)


class Own(mn.Manifold):
    """The sphere, by its five members alone."""

    shape, dim, own = (6,), 5, mn.Sphere(6)
    exp, log, project = own.exp, own.log, own.project
    to_tangent, transport = own.to_tangent, own.transport


def scored(manifold, true, predicted, classes=None):
    """The evaluation of a model that gave these answers."""
    samples = Samples.from_pairs(torch.arange(len(true)), true)

    class Data(ManifoldData):
        def read(self):
            return Splits(manifold, samples, samples, samples)

    data, head = Data(), nn.Identity()
    data.classes, head.manifold = classes, manifold
    own, constant = (
        measure(predict, samples, manifold, bool(classes))
        for predict in (predicted.__getitem__, always(true[0]))
    )
    model, examples = (
        ManifoldModel(head, head, ()),
        examples_of(own, manifold, predicted.__getitem__),
    )
    return Evaluation(model, data, own, {"constant": constant}, examples=examples)


def report(evaluation, folder, **header):
    header = {"history": [], "data": {}, "architecture": {}} | header
    return write_report(Result(evaluation, header), folder).read_text(encoding="utf-8")


def words(page):
    return " ".join(re.sub("<[^>]*>", " ", page).split())


def pixels(url):
    return np.array(Image.open(io.BytesIO(base64.b64decode(url.split(",")[1]))), int)


def bumps(centers):
    """Frames (N, 144, 2) of fields on a square grid."""
    bump = (-5 * (GRID - centers[:, None]).square().sum(-1)).exp()
    return torch.linalg.qr(torch.stack([bump, bump * GRID[:, 0]], -1)).Q


def run(folder, settings, **arrays):
    np.savez(folder / "a.npz", **arrays)
    overrides = f"--data.path={folder}/a.npz --candidates=[gaussian_process] {settings}".split()
    config, data = plan_run(overrides=overrides)
    return fit(config, folder / "run", data=data)


def test_the_page_stands_alone_and_keeps_text_as_text(tmp_path):
    data = RenderedFaces(people=6, size=8, rank=2)
    shape = data.splits.train.inputs.shape[1:]
    model = ManifoldModel(mn.nn.MLP(shape, [4]), mn.nn.TangentHead(4, data.splits.manifold), shape)
    evaluation, script = evaluate(model, data), "<script>x</script>"
    choice = {"chosen": script, "validation": {"spectral": 0.5, script: 0.25}}
    header = {"data": {"path": script}, "init": {"run": script}, "choice": choice}
    page = report(evaluation, tmp_path, history=HISTORY, **header)
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page)) == {"data:image/png;base64"}
    assert "<script" not in page and page.count("&lt;script&gt;") == 3
    assert "does not beat" in page and "started from" in page
    assert "(chosen) 0.250 rad (14.3°) spectral 0.500 rad (28.6°)" in words(page)
    assert [page.count(f'alt="{role}"') for role in ("input", "true", "predicted")] == [5, 10, 10]
    for errors in (evaluation.test, *evaluation.baselines.values()):
        assert f"{errors.distances.double().mean():#.4g} " in words(page)


@pytest.mark.parametrize(
    ("manifold", "shown"),
    [
        (mn.Sphere(3), "rad ("),
        (mn.SO(2), "° "),
        (mn.SE3(), "°) in rotation"),
        (mn.SPD(3), "ellipsoid"),
        (mn.Grassmann(8, 2, complex=True), "Only real parts"),
        (mn.Euclidean(), "own units"),
        (mn.Hyperbolic(3), "Poincaré"),
        (mn.Kendall(5, 3), "pale target"),
        (mn.Power(mn.Torus(5), 9), "factor 3"),
        (Own(), "the entries of a point"),
    ],
    ids=str,
)
def test_every_manifold_gets_its_unit_and_its_pictures(manifold, shown, tmp_path, monkeypatch):
    monkeypatch.setattr("manifoldnet.report.page.figure_url", lambda _: "")  # which is slow
    points = manifold.random(2, 12, generator=torch.Generator().manual_seed(0))
    page = report(scored(manifold, *points), tmp_path)
    assert shown in words(page) and page.count("<figure>") == 5
    assert 'alt="Predictions against' in page


def test_the_mean_has_its_standard_error_and_the_cards_their_own_samples(tmp_path):
    true = 1.7e9 + 10 * torch.arange(1001, dtype=torch.float64)
    errors = torch.randperm(1001).double() / 1000
    text = words(report(scored(mn.Euclidean(), true, true + errors), tmp_path))
    assert f"is 0.500 ± {errors.std() / math.sqrt(1001):.2g} , in the targets" in text
    for rank, error in [("Median 0.500", 0.5), ("Worst 1.00", 1)]:
        own = float(true[errors == error])
        assert f"{rank} true predicted {own:.2f} {own + error:.2f}" in text


def test_an_angle_is_charted_near_its_target_across_the_cut():
    true = torch.tensor([[179.0], [-179], [170]]).deg2rad()
    (figure,) = scatter_charts(Pairs(mn.Torus(1), true, -true), 2)
    dots = figure.axes[0].lines[-1].get_xydata()
    np.testing.assert_allclose(dots, [[179, 181], [181, 179], [170, 190]], atol=1e-3)


def test_the_right_subspace_in_another_basis_looks_like_the_truth():
    true = bumps(torch.rand(2, 2))
    turned = true @ true.new_tensor([[0.6, 0.8], [0.8, -0.6]])
    for tile in point_tiles(Pairs(mn.Grassmann(144, 2), true, turned), []):
        assert len(tile.images) == 2
        for left, right in tile.images:
            assert pixels(left).shape[:2] == (12, 12) and pixels(left)[..., 0].std() > 10
            np.testing.assert_allclose(pixels(left), pixels(right), atol=4)


def test_a_square_number_of_entries_is_a_grid_only_if_it_looks_like_one():
    manifold, fields = mn.Grassmann(144, 2), bumps(torch.rand(5, 2))
    waves = (torch.linspace(0, math.pi, 144)[:, None] * torch.tensor([1, 2])).sin()[None]
    assert as_fields(manifold, fields, fields, [])[0].shape == (5, 2, 12, 12)
    assert as_fields(manifold, waves, waves, [(9, 16)])[0].shape == (1, 2, 9, 16)
    for points in (waves, manifold.random(5)):
        assert as_fields(manifold, points, points, [(8, 8)]) is None


@pytest.mark.parametrize(
    ("count", "table"),
    [(3, "&lt;0 1 2 · &lt;1 · 1 · &lt;2 1 · ·"), (13, "&lt;0 &lt;1 2 of 3 &lt;2")],
)
def test_classes_get_their_confusions(count, table, tmp_path):
    true, named = torch.eye(count)[torch.tensor([[0, 0, 0, 1, 2], [0, 1, 1, 1, 0]])]
    names = [f"<{k}" for k in range(count)]
    text = words(report(scored(mn.Sphere(count), true, named, names), tmp_path))
    assert table in text and "60.00% ± 24.49% wrong" in text


def test_nothing_on_the_page_fails_a_run(tmp_path):
    class Undrawable(Own):
        drawn_as = "outline"

    manifold = mn.Grassmann(6, 2)
    true, predicted = manifold.random(2, 12)
    predicted[3] = math.nan
    assert "Worst nan" in words(report(scored(manifold, true, predicted), tmp_path))
    evaluation = scored(Undrawable(), *mn.Sphere(6).random(2, 5))
    with pytest.warns(UserWarning, match="left out, after AttributeError"):
        assert "A picture is left out" in report(evaluation, tmp_path)
    assert "None are shown" in report(replace(evaluation, examples=None), tmp_path)
    evaluation.data.summary = None
    with pytest.warns(UserWarning, match="left out, after TypeError"):
        assert "standard_error" in report(evaluation, tmp_path)


@pytest.mark.parametrize(
    ("settings", "said"),
    [("--cross_validate=2", "cross-validated in 2 folds"), ("--cross_validate=0", "a test split")],
)
def test_a_refitted_run_shows_the_predictions_that_it_was_scored_by(settings, said, tmp_path):
    x = torch.rand(24, 2, generator=torch.Generator().manual_seed(0))
    run(tmp_path, f"--data.manifold=grassmann {settings}", x=x, y=bumps(x))
    result = evaluate_run(tmp_path / "run")
    evaluation, manifold = result.evaluation, result.evaluation.model.manifold
    places, points = evaluation.examples["places"], evaluation.examples["points"]
    inputs, true = evaluation.samples[evaluation.test.rows[places]]
    errors = evaluation.test.distances[places]
    torch.testing.assert_close(manifold.dist(points, true), errors, atol=1e-5, rtol=0)
    assert manifold.dist(evaluation.model(inputs), true).mean() < 0.5 * errors.mean()
    text = words(write_report(result, tmp_path).read_text(encoding="utf-8"))
    assert said in text and "fitted again to all the samples" in text


def test_several_targets_each_get_their_own_part_on_a_given_test_split(tmp_path):
    x = np.linspace(-1, 1, 40)
    arrays = {"x": x, "turn": 3 * x, "side": np.where(x < 0, "left", "right")}
    split = np.where(np.arange(40) % 8 == 0, "test", "train")
    settings = "--data.manifold=[torus,classes] --data.y=[turn,side] --cross_validate=0"
    result = run(tmp_path, settings, split=split, **arrays)
    text = words(write_report(result, tmp_path).read_text(encoding="utf-8"))
    turn = result.metrics()["targets"]["turn"]["test"]["geodesic"]
    assert f"({math.degrees(turn):#.3g}°)" in text and "left 3 · right · 2" in text
    assert "the test split that you gave , 5 samples" in text and "all the other samples" in text
