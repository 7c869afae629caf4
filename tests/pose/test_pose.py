import functools
import math

import pytest
import torch

import manifoldnet as mn
from manifoldnet.data import render_mesh, toy_mesh
from manifoldnet.distributions import MatrixFisher
from manifoldnet.pose import PoseEstimator, recognize, rotation_grid

SO3 = mn.SO(3)


def landmarks(points, **options):
    """An "image" of turned points, for which the posterior is exactly matrix Fisher."""
    points = points.to(options.get("device", "cpu"))
    return PoseEstimator(lambda r: r @ points, **{"templates": 2048, "starts": 2} | options)


def exact(points, images, noise):
    law = MatrixFisher(images.double() @ points.double().mT / noise**2)
    residual = (images - law.mode @ points.double()).square().sum((-2, -1))
    peak = -residual / (2 * noise**2) - points.numel() * math.log(math.sqrt(math.tau) * noise)
    return law, peak - law.log_prob(law.mode) - math.log(8 * math.pi**2)


def test_the_grid_is_even():
    grid = rotation_grid(4096)
    assert grid.mean(0).abs().max() < 2e-3
    assert (grid.flatten(1).mT.cov(correction=0) - torch.eye(9) / 3).abs().max() < 2e-3
    assert SO3.cdist(SO3.random(500), grid).amin(-1).max() < math.radians(16)


@pytest.mark.parametrize("noise", [0.003, 0.3, 1.0, 5.0])
def test_the_posterior_matches_its_closed_form(noise, device):
    points = torch.randn(3, 6)
    estimator = landmarks(points, device=device)
    _, images = estimator.simulate(8, noise)
    found = [t.cpu().double() for t in estimator.posterior(images, noise, samples=256)]
    law, evidence = exact(points, images.cpu(), noise)
    mean, risk, mode, log_evidence, _ = found
    true_risk = 6 - 2 * (law.mean * law.mode).sum((-2, -1))
    assert SO3.dist(mode, law.mode).max() < 3e-3
    assert (SO3.chordal_dist2(mean, law.mode) < 0.02 * true_risk).all()
    torch.testing.assert_close(risk, true_risk, rtol=0.15, atol=0)
    torch.testing.assert_close(log_evidence, evidence, rtol=0, atol=0.12)


def test_the_bound_runs_from_cramer_rao_to_six():
    estimator = landmarks(torch.eye(3))  # whose information is 2 I / noise²
    assert estimator.hilbert_schmidt_bound(0.02, 32).item() == pytest.approx(3 * 0.02**2, rel=0.06)
    assert estimator.hilbert_schmidt_bound(300, 4).item() == pytest.approx(6, abs=0.03)


def test_recognition_is_bayes_rule():
    models, prior = torch.randn(2, 3, 4) * 0.5, torch.tensor([3.0, 1])
    objects = [landmarks(points) for points in models]
    images = objects[1].simulate(6, 0.8)[1].view(2, 3, 3, 4)
    evidence = torch.stack([exact(points, images, 0.8)[1] for points in models], -1)
    true = (evidence + prior.log()).softmax(-1).float()
    torch.testing.assert_close(recognize(objects, images, 0.8, prior), true, atol=0.02, rtol=0)


def test_the_pose_of_a_rendered_model_is_found(device):
    render = functools.partial(render_mesh, toy_mesh("chair"), size=12)
    estimator = PoseEstimator(render, templates=1024, starts=3, device=device)
    poses = SO3.random(6).to(device)
    with torch.inference_mode():
        found = estimator.maximum_likelihood(render(poses))
    assert found.converged.all() and SO3.dist(found.point, poses).max() < 2e-3


def test_the_search_crosses_the_ridge_of_a_face_seen_edge_on():
    render = functools.partial(render_mesh, toy_mesh("chair", gray=True), size=24)
    poses = mn.rotations.from_rotvec(torch.tensor([1.5411, 0.3351, 0.5802]))
    found = PoseEstimator(render, starts=1).maximum_likelihood(render(poses))
    assert SO3.dist(found.point, poses) < 2e-3


def test_shapes_seeds_and_bad_input():
    estimator, image = landmarks(torch.eye(3), templates=64), torch.eye(3)
    for batch in [(), (0,), (2, 1)]:
        first, second = (
            estimator.posterior(image.expand(*batch, 3, 3), 0.1, generator=torch.Generator())
            for _ in range(2)
        )
        assert first.mean.shape == (*batch, 3, 3) and first.risk.shape == batch
        assert torch.equal(first.log_evidence, second.log_evidence)
    with pytest.raises(ValueError, match=r"images\[1\] holds NaN"):
        estimator.maximum_likelihood(torch.stack([image, image.log()]))
    with pytest.raises(ValueError, match="render makes"):
        estimator.maximum_likelihood(torch.ones(3, 4))
    with pytest.raises(ValueError, match="noise must be positive"):
        estimator.posterior(image, 0)
    with pytest.raises(ValueError, match="differentiable"):
        PoseEstimator(torch.Tensor.detach, templates=64).maximum_likelihood(image)
    with pytest.warns(mn.ConvergenceWarning):
        landmarks(image, templates=64, max_iter=1).maximum_likelihood(image)
