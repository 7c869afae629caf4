"""Each primitive reaches its kernel. Else other tests would compare a reference with itself."""

import inspect
import os

import pytest
import torch

import manifoldnet as mn
from manifoldnet._ops import cpu, primitive
from manifoldnet.linalg import use_kernels
from manifoldnet.manifolds.level_set import flow

INTERPRETED = "TRITON_INTERPRET" in os.environ  # see triton_on_cpu.py
ON_CUDA = {
    *("arc_tangent", "best_warp", "cholesky", "coefficients", "matmul", "matrix_to_quaternion"),
    *("matrix_to_vector", "qr", "quaternion_to_matrix", "right_singular", "slopes", "squared_arc"),
    *("squared_gaps", "squared_turn", "svd", "svdvals", "triad", "triad_gradient", "turn_tangent"),
    *("turned", "unit", "vector_to_matrix"),
}


def arguments():
    x, y, v = torch.eye(4)[:3].unsqueeze(1)
    r, half = torch.eye(3).unsqueeze(0), torch.full((1, 1, 3), 0.5)
    turns = torch.arange(16, dtype=torch.float64) * torch.pi / 8
    curve = torch.stack([turns.cos(), turns.sin()], -1).float() / 4
    return {
        "angle_geodesic": (turns, turns, torch.full((6,), 0.5).double(), 3),
        "arc_end": (x, v),
        "arc_end_gradient": (x, v, y),
        "arc_tangent": (x, y, None),
        "arc_transport": (x, y, v),
        "best_warp": (curve, curve, torch.tensor([[0.0, 1, 0]])),
        "cholesky": (r,),
        "chord_table": (half, r, 0),
        "class_neighbors": (half, r, half[..., :2], torch.ones(1, 3, 1), 1),
        "close_angles": (turns,),
        "coefficients": (r, half, r, None, True),
        "compose": (half, r),
        "dots": (x, y),
        "eigh": (r,),
        "euler_to_matrix": (half, 0, 1, 2, True),
        "exponential": (r, None),
        "hyperbolic_dist": (x, y, 1.0),
        "hyperbolic_dist_gradient": (x, y, x[:, :1], 1.0, False),
        "hyperbolic_exp": (x, v, 1.0),
        "hyperbolic_exp_gradient": (x, v, y, 1.0, True),
        "hyperbolic_inner": (x, y, v, 1.0),
        "hyperbolic_log": (x, y, 1.0),
        "hyperbolic_log_gradient": (x, y, v, 1.0, True),
        "is_above": (r, half[..., :1]),
        "matmul": (r, r, None, None),
        "matrix_to_euler": (r, 0, 1, 2, True),
        "matrix_to_quaternion": (r, True),
        "matrix_to_vector": (r,),
        "mean_turn": (half, half, False),
        "preshape": (r,),
        "qr": (r,),
        "quaternion_gradient": (x[None], r, True),
        "quaternion_to_matrix": (x, True),
        "quotients": (half, half.double(), half.double(), True),
        "refine_warp": (curve, curve, torch.arange(16.0)[None], 1),
        "rejection": (x, y, None),
        "right_singular": (r,),
        "rotation_defect": (r,),
        "slopes": (half, "log"),
        "squared_arc": (x, y),
        "squared_gaps": (r, r, r, r, None),
        "squared_planar_arc": (x, y),
        "squared_turn": (r, r),
        "svd": (r, False),
        "svdvals": (r,),
        "triad": (r[:, :2],),
        "triad_gradient": (r[:, :2], r, r),
        "turn_tangent": (r, r, None),
        "turned": (r, 0 * r),
        "turned_onto": (x, y),
        "unit": (x,),
        "vector_to_matrix": (half,),
        "weigh_in_basis": (r, r, r, True),
        "with_transpose": (r, 1),
    }


class ReferenceRan(Exception):
    pass


def refuse(*args):
    raise ReferenceRan


@pytest.fixture(autouse=True)
def every_op_is_defined():
    assert all(getattr(mn, name) for name in ("SO", "Kendall", "AngleCurves", "ElasticCurves"))
    assert mn.oca.OCA and mn.rotations


def test_every_planner_is_checked_here():
    def planners(package):
        return {name for name, _ in inspect.getmembers(package, inspect.isfunction)}

    assert planners(cpu) == set(arguments())
    assert planners(pytest.importorskip("manifoldnet._ops.cuda")) == ON_CUDA


@pytest.mark.parametrize("name", sorted(ON_CUDA if INTERPRETED else arguments()))
def test_the_kernel_runs(name, device, monkeypatch):
    if device.type == "cuda" and name not in ON_CUDA:
        pytest.skip("has no Triton kernel")
    op = getattr(torch.ops.manifoldnet, name)
    args = [a.to(device) if isinstance(a, torch.Tensor) else a for a in arguments()[name]]
    monkeypatch.setattr(primitive, "full_precision", refuse)  # every reference begins with it
    op(*args)
    with use_kernels(False), pytest.raises(ReferenceRan):
        op(*args)


@pytest.mark.skipif(INTERPRETED, reason="has no Triton kernel")
def test_the_level_set_kernel_runs(monkeypatch):
    monkeypatch.setattr(flow, "_follow", refuse)
    sphere, (x, v, _) = mn.LevelSet(lambda x: (x * x).sum(-1, keepdim=True) - 1, 3), torch.eye(3)
    torch.testing.assert_close(sphere.exp(x, torch.pi / 2 * v), v, atol=1e-4, rtol=0)


@pytest.mark.skipif(INTERPRETED, reason="has no Triton kernel")
@pytest.mark.parametrize(("n", "k", "scale"), [(25, 4, 1), (6, 6, 1), (9, 1, 1e25), (5, 3, 0)])
def test_the_annealing_kernel_runs_and_takes_the_steps_of_the_plain_loop(n, k, scale, monkeypatch):
    distances = scale * mn.Euclidean(2).cdist(torch.randn(n, 2, dtype=torch.float64))

    def clusters():
        generator = torch.Generator().manual_seed(0)
        return mn.shapes.anneal_clusters(distances, k, sweeps=8, generator=generator)

    with use_kernels(False):
        expected = clusters()
    monkeypatch.setattr("manifoldnet.shapes.clustering.anneal", refuse)
    found = clusters()
    assert torch.equal(found.labels, expected.labels) and found.cost == pytest.approx(expected.cost)
