import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import procrustes
from sklearn.neighbors import kneighbors_graph

import manifoldnet as mn
from manifoldnet.data import translating_disc, turning_texture
from manifoldnet.flow.graph import near_pairs

GRID = torch.cartesian_prod(*[torch.linspace(-6, 6, 5)] * 2)
TURN = torch.arange(30) * math.tau / 30


@pytest.fixture(scope="module")
def discs():
    return mn.flow.FlowGraph(translating_disc(GRID, 40), 8)


@pytest.fixture(scope="module")
def loop():
    return mn.flow.FlowGraph(turning_texture(TURN, size=48), 2)


def test_flows_grow_with_the_images_and_any_callable_serves():
    calls = []

    def still(a, b):
        calls.append(len(a))
        return torch.zeros(len(a), 2, 8, 8)

    graph = mn.flow.FlowGraph(torch.rand(300, 1, 8, 8), 3, solver=still)
    assert sum(calls) == 2 * graph.tried <= 2 * 300 * 4


def test_composition_reaches_a_quarter_turn(loop):
    truth = mn.flow.MotionGroup("rigid").flow(torch.tensor([0, 0, TURN[8]]), 48, 48)
    error, length = (
        f[:, 14:34, 14:34].norm(dim=0).mean() for f in (loop.flow(0, 8) - truth, truth)
    )
    assert error < length / 5
    middle = turning_texture(TURN[7] / 2, size=48)
    fade = (loop.images[[0, 7]].mean(0) - middle).square().mean()
    assert (loop.interpolate(0, 7) - middle).square().mean() < fade / 5


@pytest.mark.parametrize(("method", "limit"), [("isomap", 0.003), ("lle", 0.1), ("laplacian", 0.1)])
def test_embeddings_find_the_grid(discs, method, limit):
    found = mn.flow.embed(discs, 2, method)
    assert procrustes(GRID.numpy(), found.points.numpy())[2] < limit and 1.4 < found.dimension < 2.6
    assert (
        procrustes(GRID.numpy(), mn.flow.embed_pixels(discs.images, 2, method).points.numpy())[2]
        < 0.2
    )


def test_a_loop_has_one_dimension_and_an_order(loop):
    assert mn.flow.embed(loop).dimension == pytest.approx(1, abs=0.2)
    assert set(mn.flow.loop_order(loop.distances()).diff().remainder(30).tolist()) in ({1}, {29})


@given(st.permutations(range(12)))
def test_points_of_a_circle_are_toured_in_order(shuffle):
    angles = torch.tensor(shuffle) * math.tau / 12
    points = torch.stack([angles.cos(), angles.sin()], 1)
    tour = np.array(shuffle)[mn.flow.loop_order(torch.cdist(points, points))]
    assert set(np.diff(tour) % 12) in ({1}, {11})


def test_the_mean_disc_is_sharp_and_at_the_mean_place(device):
    centers = torch.tensor([[-4.0, 0], [-2, 3], [3, 2], [4, -3], [1, -1]], device=device)
    mean = mn.flow.karcher_mean(translating_disc(centers))
    assert mean.converged and (mean.point - translating_disc(centers.mean(0))).abs().max() < 0.35
    assert mean.variance.item() == pytest.approx(centers.var(0, correction=0).sum().item(), 0.07)


def test_two_scenes_are_reported_and_clustered(discs, loop):
    images = torch.cat([discs.images[:4], turning_texture(TURN[:3], size=40)])
    graph = mn.flow.FlowGraph(images, 3)
    assert [part.tolist() for part in graph.components()] == [[0, 1, 2, 3], [4, 5, 6]]
    for use in (mn.flow.embed, mn.flow.karcher_mean, lambda g: g.flow(0, 6)):
        with pytest.raises(mn.flow.DisconnectedError):
            use(graph)
    labels = mn.flow.cluster(graph).labels_
    assert (labels == labels[0]).tolist() == [True] * 4 + [False] * 3
    assert len(mn.flow.charts(graph, most=1)) == 2


def test_charts_hold_each_image_once_and_generate_it(discs, loop):
    (only,) = mn.flow.charts(discs)
    assert only.reference == 12
    cover = mn.flow.charts(loop)
    assert sorted(i for chart in cover for i in chart.members) == list(range(30))
    for chart in cover:
        made = mn.flow.warp(loop.images[chart.reference], chart.flows)
        assert (
            chart.errors.max() <= 0.25 and (made - loop.images[chart.members]).abs().mean() < 0.05
        )


def test_parameters_and_images_map_both_ways(device):
    labels = GRID[::2].to(device) * torch.tensor([1000, 1], device=device)
    model = mn.flow.ParametricManifold(translating_disc(GRID[::2].to(device), 40), labels)
    places = torch.tensor([[1.3, -2.2], [-4.5, 5]], device=device)
    images, wanted = translating_disc(places, 40), places * labels.new_tensor([1000, 1])
    assert ((model.estimate(images) - wanted) / (wanted / places)).abs().max() < 0.3
    assert (model.synthesize(wanted) - images).abs().mean() < 0.005
    with pytest.warns(mn.flow.FlowWarning):
        assert model.estimate(torch.rand_like(images[0])).isnan().all()


def test_an_angle_wraps_around(loop):
    model = mn.flow.ParametricManifold(loop.images, TURN, periods=[math.tau], n_neighbors=2)
    image = turning_texture(torch.tensor(-0.08), size=48)
    assert model.estimate(image).item() == pytest.approx(-0.08, abs=0.02)
    assert (model.synthesize(math.tau - 0.08) - image).abs().mean() < 0.02


def test_one_template_a_class_recognizes_every_view(device):
    angles = torch.arange(13.0, device=device) * 0.1
    seeds = [torch.Generator().manual_seed(seed) for seed in (1, 2)]
    views = torch.stack([turning_texture(angles, size=40, generator=g) for g in seeds])
    model = mn.flow.NearestManifold(1).fit(views[:, ::2].flatten(0, 1), ["a"] * 7 + ["b"] * 7)
    assert len(model.templates_) == 2
    assert model.predict(views[:, 1::2].flatten(0, 1)).tolist() == ["a"] * 6 + ["b"] * 6


def test_the_next_view_is_the_one_where_classes_differ(device):
    views = torch.rand(8, 1, 6, 6, device=device).repeat(2, 1, 1, 1, 1)
    views[1, 5] = 0
    assert mn.flow.next_view(views, views[0, 2], 0.1)[0] == 3


def test_distortion_follows_the_chi_law():
    errors = mn.flow.projection_distortion(torch.rand(60, 1, 16, 16), [32, 512])
    expected = [(2 * count) ** -0.5 for count in (32, 512)]
    assert errors.square().mean(1).sqrt().tolist() == pytest.approx(expected, rel=0.2)


def test_generators_have_the_right_areas():
    assert translating_disc(torch.ones(2), radius=9).sum() == pytest.approx(81 * math.pi, rel=0.01)
    assert mn.data.wedgelets(torch.tensor(0.0), 4.25, 32).sum() == 32 * 11.75
    cubes = mn.data.turning_cube(torch.tensor([0, math.pi / 4]), 40, tilt=0)
    assert (cubes.amax(1) > 0.05).sum((1, 2)).tolist() == pytest.approx([484, 684], rel=0.05)


def test_subgraphs_take_masks_and_negative_indices(discs):
    for chosen in (torch.arange(25) > 22, [-2, -1]):
        part = discs.subgraph(chosen)
        assert part.images.equal(discs.images[23:]) and part.flow(0, 1).equal(discs.flow(23, 24))
    assert discs.path(*torch.tensor([23, 24])) == [23, 24]
    with pytest.raises(ValueError, match="more than once"):
        discs.subgraph([0, 0, 1])


def test_time_stamps_keep_their_seconds(discs):
    model = mn.flow.ParametricManifold(discs.images[[0, 2]], [1_700_000_000, 1_700_000_010])
    assert model.estimate(discs.images[1]).item() == pytest.approx(1_700_000_005, abs=0.5)
    assert (model.synthesize(1_700_000_005.0) - discs.images[1]).abs().mean() < 0.01
    with pytest.warns(mn.flow.FlowWarning, match="guess"):
        model.synthesize(5)


def test_no_reversal_shortens_a_tour():
    points = torch.rand(40, 2, dtype=torch.float64)
    tour = mn.flow.loop_order(table := torch.cdist(points, points)).tolist()

    def length(order):
        return table[order, order[1:] + order[:1]].sqrt().sum()

    assert tour[0] == 0 and sorted(tour) == list(range(40))
    for i, j in itertools.combinations(range(1, 41), 2):
        assert length(tour[:i] + tour[i:j][::-1] + tour[j:]) > length(tour) - 1e-6


def test_candidates_are_the_neighbors_and_the_spanning_tree_of_the_peers():
    points = torch.randn(60, 3, dtype=torch.float64) + 9 * torch.randint(3, (60, 1))
    edges = kneighbors_graph(points, 2) + minimum_spanning_tree(torch.cdist(points, points).numpy())
    expected, found = np.column_stack(edges.nonzero()), near_pairs(points, 2)
    assert set(map(frozenset, found.tolist())) == set(map(frozenset, expected.tolist()))


def test_named_candidates_are_checked(discs):
    graph = mn.flow.FlowGraph(discs.images[:3], candidates=[[1, 0], [0, 1], [2, 2]])
    assert graph.tried == 1 and graph.neighbors(2) == []
    with pytest.raises(ValueError, match="from 0 to 2"):
        mn.flow.FlowGraph(discs.images[:3], candidates=[[0, 3]])


def test_an_index_may_be_a_tensor_or_negative(discs):
    assert discs.flow(torch.tensor(0), -23).equal(discs.flow(0, 2))
    torch.testing.assert_close(discs.distances([3, -1]), discs.distances()[[3, 24]])


def test_the_matched_filter_takes_arrays_and_tells_near_copies_apart():
    images = np.random.default_rng(0).random((1, 1, 64, 64), np.float32).repeat(60, 0)
    images[30:, 0, 0, 0] += 1e-3
    labels = [0] * 30 + [1] * 30
    assert mn.flow.MatchedFilter().fit(images, labels).predict(images).tolist() == labels
