import math

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet.data import translating_disc, turning_cube, turning_texture, wedgelets
from manifoldnet.flow import alignment
from manifoldnet.flow.refinement import fit_gains, without_sliding


def unused(*args):
    raise AssertionError("this should not run")


def test_the_alignment_kernel_runs_and_agrees_with_its_reference(monkeypatch):
    pairs = turning_texture(torch.tensor([[0, 0.2], [0.1, -0.1]]), size=32)[:, :, 0, 3:].numpy()
    with mn.linalg.use_kernels(False):
        expected = alignment.align(pairs, 8)
    monkeypatch.setattr("scipy.ndimage.map_coordinates", unused)
    for found, wanted in zip(alignment.align(pairs, 8), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-3)


@pytest.mark.parametrize("kind", ["translation", "rigid", "similarity", "affine", "projective"])
def test_a_motion_is_found_without_flows_despite_a_change_of_exposure(kind):
    group, a = mn.flow.MotionGroup(kind), turning_texture(torch.tensor(0.0), 1.6, 48)
    coords = torch.tensor([3, -2, 0.2, 0.05, 0.03, -0.04, 1e-3, -1e-3])[: group.dim]
    found = group.between(a, 0.1 + 0.7 * group.act(coords, a), unused)
    assert (group.flow(found, 48, 48) - group.flow(coords, 48, 48)).norm(dim=0).mean() < 0.1


def test_flows_start_a_motion_that_is_out_of_direct_reach():
    group, (a, b) = mn.flow.MotionGroup("rigid"), turning_texture(torch.tensor([0, 2.0]), size=48)
    answers = [group.flow(torch.tensor([0, 0, angle]), 48, 48)[None] for angle in (0, 0, 1.9)]
    found = group.between(a, b, lambda *_: answers.pop())
    assert not answers and found.tolist() == pytest.approx([0, 0, 2], abs=0.03)
    assert group.between(a, torch.zeros_like(a)).isnan().all()
    mirror = torch.stack([47 - 2 * torch.arange(48.0).expand(48, 48), torch.zeros(48, 48)])
    assert group.between(a, b, lambda *_: mirror[None]).isnan().all()


@pytest.mark.parametrize("draw", [torch.clone, torch.round, lambda x: x + torch.randn_like(x) / 30])
def test_an_edge_turns_and_shifts_by_its_true_distance(draw):
    a, turned, shifted = draw(wedgelets(torch.tensor([0.2, 0.6, 0.2]), torch.tensor([0, 0, 12])))
    chord = 64 / math.cos(0.4)
    found = mn.flow.distance(a, torch.stack([turned, shifted]))
    assert found.tolist() == pytest.approx([0.4 * chord / 12**0.5, 12], rel=0.05)


def test_a_small_object_moves_by_itself_in_a_moving_scene():
    scene = 0.6 * wedgelets(torch.tensor(0.0), torch.tensor([20.0, 23]))
    a, b = scene + 0.2 * translating_disc(torch.tensor([[-12.0, 0], [-12, 2]]), radius=5)
    flow = mn.flow.optical_flow(a, b)
    assert flow[:, 31, 19].tolist() == pytest.approx([0, 2], abs=0.3)
    assert flow[:, 31, 51].tolist() == pytest.approx([3, 0], abs=0.3)


def test_a_flow_does_not_slide_along_an_edge_unless_texture_shows_it():
    edge = wedgelets(torch.tensor([0.0]), size=32)
    flow = torch.tensor([1.0, 2]).view(1, 2, 1, 1).expand(1, 2, 32, 32)
    assert without_sliding(flow, edge)[0, :, 16, 16].tolist() == pytest.approx([1, 0], abs=0.01)
    assert without_sliding(flow, edge + torch.rand_like(edge) / 20).allclose(flow, atol=0.01)


def test_distances_between_scattered_samples_do_not_zigzag():
    centers = 14 * torch.rand(24, 2) - 7
    graph = mn.flow.FlowGraph(translating_disc(centers, 32), 2)
    truth = torch.cdist(centers, centers)
    assert ((graph.distances() - truth).abs() <= 0.03 * truth + 0.05).all()
    half = graph.subgraph(path := graph.path(0, int(truth[0].argmax())))
    torch.testing.assert_close(half.distances(), truth[path][:, path], atol=0.05, rtol=0.03)


@pytest.mark.parametrize("lit", [False, True])
def test_one_corner_view_generates_a_quarter_turn_of_the_cube(lit):
    images = turning_cube(torch.linspace(math.pi / 2, math.pi, 13), 32, lit=lit)
    graph = mn.flow.FlowGraph(images, 2)
    (chart,) = mn.flow.charts(graph)
    made = chart.gains * mn.flow.warp(images[chart.reference], chart.flows)
    assert (made - images).square().mean().sqrt() < 0.15 * images.std()
    assert not lit or (made / chart.gains - images).square().mean().sqrt() > 0.25 * images.std()


def test_gains_shade_each_face_but_change_no_hue_and_draw_no_edge():
    plain, lit = (turning_cube(torch.tensor([0.7]), 32, lit=each) for each in (False, True))
    barred = plain.index_fill(-1, torch.arange(13, 18), 0)

    def share_left(image):
        return (fit_gains(image, plain) * plain - image).norm() / (plain - image).norm()

    assert share_left(lit) < 0.1
    assert share_left(plain.flip(1)) > 0.7 and share_left(barred) > 0.6


def test_a_chart_takes_in_a_near_view_that_no_flow_joins_but_not_a_wrong_one():
    images = translating_disc(torch.tensor([[-3.0, 0], [0, 0], [3, 0], [4, 0], [0, 0]]), 24)
    images = images.repeat(1, 3, 1, 1)
    images[4, 2] *= 0.6  # another hue
    graph = mn.flow.FlowGraph(images, candidates=[[0, 1], [1, 2]])
    assert [chart.members for chart in mn.flow.charts(graph)] == [[0, 1, 2, 3], [4]]
