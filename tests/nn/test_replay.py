"""Heads and losses replay recorded kernels on the CPU, and nothing else about them changes."""

import copy
import math
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import manifoldnet as mn
from experiments.benchmarks.groups import fixed_cost
from experiments.benchmarks.groups.fixed_cost import count_ops
from manifoldnet._ops import replay
from manifoldnet._ops.replay import replayed

pad = torch.nn.functional.pad
HEADS = [mn.nn.TangentHead, mn.nn.ProjectionHead]


def is_replayed(out):
    return "Replayed" in out.grad_fn.name()


def trained(kind, manifold, **options):
    head = kind(5, manifold, **options)
    torch.nn.init.normal_(head.linear.weight, std=0.1)
    return head


def step(head, features, targets, squared=True):
    loss = mn.nn.GeodesicLoss(head.manifold, squared)(head(features), targets)
    return loss, *torch.autograd.grad(loss, list(head.parameters()))


@pytest.mark.parametrize("row", fixed_cost.ROWS, ids=lambda row: row.name)
def test_a_step_takes_at_most_two_ops_more_than_that_of_a_linear_layer(row):
    most = count_ops(fixed_cost.linear_step("cpu")) + 2
    assert max(map(count_ops, row.steps("cpu").values())) <= most <= row.most_ops


@pytest.mark.parametrize("kind", HEADS)
@pytest.mark.parametrize(
    "manifold",
    [
        *(mn.Sphere(37), mn.Grassmann(9, 2), mn.SO(3), mn.SE3(), mn.SPD(3), mn.LogEuclideanSPD(2)),
        *(mn.Torus(2), mn.Product(mn.Sphere(3), mn.Euclidean(2)), mn.Power(mn.SO(3), 2)),
        mn.Hyperbolic(4),
    ],
    ids=repr,
)
def test_new_data_get_the_answers_of_plain_torch_in_double_precision(kind, manifold):
    head = trained(kind, manifold, gain=0.7)
    exact = copy.deepcopy(head).double()
    for _ in range(2):
        features, targets = torch.randn(2, 3, 5), manifold.random(2, 3, dtype=torch.float64)
        found = step(head, features, targets.float(), squared=False)
        with mn.linalg.use_kernels(False):
            expected = step(exact, features.double(), targets, squared=False)
        assert_close(found, expected, check_dtype=False, atol=2e-5, rtol=1e-4)
        assert is_replayed(found[0])


OPS = {
    "arithmetic": lambda a, b: (2 - a) * b / (b - 3 * a) + torch.addcmul(-a, a, b, value=-1),
    "powers": lambda a, b: a.abs().sqrt() + b.rsqrt() + a**2 + b**-1.5 + a.reciprocal(),
    "functions": lambda a, b: a.exp() + b.log() + a.sin() * b.cos() + torch.atan2(a, b),
    "masks": lambda a, b: torch.where((a < b) | ~(a >= 1) & (b != 0), a, b).masked_fill(a > 2, 7),
    "ties": lambda a, b: (a == b) * a + (a <= b) * b + torch.threshold(a, 1, 0),
    "bounds": lambda a, b: a.clamp(-1, 2) + a.maximum(b) + b.clamp_min(0).minimum(a.clamp_max(1)),
    "sums": lambda a, b: a.sum(0) + a.mean((0, -1), keepdim=True) + b.sum() + a.amax(1, True),
    "tests": lambda a, b: a.amin(0) * (a > b).all(0) + a.double().mean().float(),
    "joins": lambda a, b: pad(torch.cat([a, torch.stack([b, -b])], 1), (1, -1, 0, 1), value=2.0),
    "products": lambda a, b: a[:, :2].mT.contiguous() @ a[:, 1:] + b[1],
}
NUMBERS = st.sampled_from([0.0, 1.0, -1.0, 2.0, 0.3, -2.5, 7.0, math.inf, -math.inf, math.nan])


@pytest.mark.parametrize("function", OPS.values(), ids=OPS)
@given(st.lists(NUMBERS, min_size=9, max_size=9))
def test_the_entrywise_kernel_agrees_with_torch_on_ties_and_special_values(function, numbers):
    a, b = torch.tensor(numbers[:6]).view(2, 3), torch.tensor(numbers[6:])
    assert_close(replayed(function, a, b), function(a, b), equal_nan=True)
    assert count_ops(partial(replayed, function, a, b)) == 1


def test_a_branch_on_a_value_is_checked_and_history_changes_no_digit():
    head, targets = trained(mn.nn.TangentHead, mn.SPD(3)), mn.SPD(3).random(4)
    batches = [torch.randn(4, 5) * size for size in (1, 1000)]  # the second is cut short
    with mn.linalg.use_kernels(False):
        expected = [head(features) for features in batches]
    runs = []
    for order in ([0, 1], [1, 0]):
        replay._known.clear()
        runs.append({i: (head(batches[i]), *step(head, batches[i], targets)) for i in order})
    assert_close(runs[0], runs[1], atol=0, rtol=0)
    for i in range(2):
        assert (runs[0][i][0] - expected[i]).norm() < 1e-3 * expected[i].norm()


def test_derivatives_of_every_kind():
    sphere = mn.Sphere(3)
    head, loss = trained(mn.nn.TangentHead, sphere).double(), mn.nn.GeodesicLoss(sphere, False)
    inputs = (
        torch.randn(2, 5).double().requires_grad_(),
        torch.randn(2, 3).double().requires_grad_(),
    )

    def function(features, directions):
        return loss(head(features), sphere.project(directions))

    assert is_replayed(function(*inputs))
    assert gradcheck(function, inputs, check_batched_grad=True, check_forward_ad=True)
    assert gradgradcheck(function, inputs)
    expected = torch.autograd.grad(function(*inputs), inputs[0])[0]
    assert_close(torch.func.grad(function)(*inputs), expected)
    for reentrant in (False, True):
        replay._known.clear()
        inputs[0].grad = None
        checkpoint(function, *inputs, use_reentrant=reentrant).backward()
        assert_close(inputs[0].grad, expected)


def test_outputs_and_saved_values_belong_to_their_call():
    head = trained(mn.nn.TangentHead, mn.Grassmann(6, 2))
    features = torch.randn(3, 5, requires_grad=True)
    first, cotangent = head(features), torch.randn(3, 2, 6).mT
    expected = torch.autograd.grad(first, features, cotangent, retain_graph=True)[0]
    with torch.inference_mode():
        head(torch.randn(3, 5))
    head(torch.randn(3, 5)).sum().backward()
    assert_close(torch.autograd.grad(first.mul_(2), features, cotangent)[0], 2 * expected)


def test_threads_share_a_recording():
    subspaces = mn.Grassmann(300, 3)  # large enough for each kernel to use both threads too
    head, targets = trained(mn.nn.ProjectionHead, subspaces, gain=2), subspaces.random(100)
    run, batches = partial(step, head, targets=targets), torch.randn(4, 100, 5)
    expected, before = list(map(run, batches)), torch.get_num_threads()
    assert is_replayed(head(batches[0])) and is_replayed(expected[0][0])
    torch.set_num_threads(2)
    try:
        with ThreadPoolExecutor(2) as pool:
            assert_close(list(pool.map(run, batches)), expected)
    finally:
        torch.set_num_threads(before)


def test_what_may_change_between_calls_is_never_replayed():
    class Scaled(mn.Sphere):
        def dist2(self, x, y):
            return scale * super().dist2(x, y)

    x, y = torch.eye(3)[:2]
    space, outside = mn.Hyperbolic(3), torch.ones(3)
    points, functions = space.random(2), [lambda a: a * outside, lambda a: a + torch.rand(3)]
    for scale in (1, 2):
        assert_close(mn.nn.GeodesicLoss(Scaled(3))(x, y).item(), scale * math.pi**2 / 4)
        outside = torch.full((3,), float(scale))
        assert torch.equal(replayed(functions[0], x), scale * x)
        space.radius = float(scale)
        assert_close(mn.nn.GeodesicLoss(space)(*points), space.dist2(*points))
    assert not torch.equal(replayed(functions[1], x), replayed(functions[1], x))


def test_a_traced_graph_holds_the_ops_themselves():
    loss, (x, y) = mn.nn.GeodesicLoss(mn.Sphere(3)), mn.Sphere(3).random(2, 4)
    assert "replay" not in make_fx(loss)(x, y).code
