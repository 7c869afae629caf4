"""Facts about a manifold live in its own file, and have defaults that are right."""

import ast
import graphlib
import math
from pathlib import Path

import pytest
import torch

import manifoldnet as mn
from manifoldnet.manifolds import numerical
from manifoldnet.manifolds.names import _subclasses

ROOT = Path(mn.__file__).parent
SOURCES = {path: ast.parse(path.read_text("utf-8")) for path in ROOT.rglob("*.py")}
KINDS = {cls.__name__ for cls in _subclasses(mn.Manifold) if cls.__module__.startswith(ROOT.name)}
# Whole methods that exist for one manifold, and are chosen in place of, or beside, a general one.
OWN_METHODS = {
    "SymmetricLoss": "for rotations, poses and frames",
    "_checked": "the group of that loss",
    "projector": "exact PGA on spheres",
    "_tests": "Goodall's test of landmarks",
    "direct_fits": "the spectral head of subspaces",
    "smaller_twin": "subspaces within the span of their data",
    "_embeds": "Gaussian processes on projectors",
    "Targets": "Gaussian processes on snapshots",
}


def type_tests(node):
    """The manifold classes that `isinstance`, `issubclass` or `type(...) is` looks for."""
    for each in ast.walk(node):
        text = ast.unparse(each) if isinstance(each, ast.Call | ast.Compare) else ""
        if isinstance(each, ast.Call) and text.startswith(("isinstance(", "issubclass(")):
            wanted = each.args[1:]
        elif isinstance(each, ast.Compare) and text.startswith("type("):
            wanted = each.comparators
        else:
            continue
        for part in (part for tree in wanted for part in ast.walk(tree)):
            if (name := getattr(part, "id", None) or getattr(part, "attr", None)) in KINDS:
                yield each, name


def test_outside_the_manifolds_a_type_test_only_guards_a_method_of_one_manifold():
    found = set()
    for path, tree in SOURCES.items():
        if ROOT / "manifolds" in path.parents:
            continue
        refusals = [
            node.test
            for node in ast.walk(tree)
            if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise)
        ]
        guards = {test for node in refusals for test, _ in type_tests(node)}
        for top in tree.body:
            if any(test not in guards for test, _ in type_tests(top)):
                found.add(getattr(top, "name", path.name))
    others = sorted(found - set(OWN_METHODS))
    assert not others, f"{others} should ask the manifold through a member, not for its type"


def test_the_files_of_the_manifolds_import_each_other_in_no_cycle():
    def module(path):
        return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)

    files = {module(p): tree for p, tree in SOURCES.items() if ROOT / "manifolds" in p.parents}
    imports = {
        name: {
            target
            for node in ast.walk(tree)
            if isinstance(node, ast.ImportFrom)
            for target in [node.module, *(f"{node.module}.{each.name}" for each in node.names)]
            if target in files
        }
        for name, tree in files.items()
    }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) == len(files)


class Ball(mn.Manifold):
    """The sphere, by its five members alone."""

    shape, dim, own = (3,), 2, mn.Sphere(3)

    def exp(self, x, v):
        return self.own.exp(x, v)

    def log(self, x, y):
        return self.own.log(x, y)

    def project(self, a):
        return self.own.project(a)

    def to_tangent(self, x, a):
        return self.own.to_tangent(x, a)

    def transport(self, x, y, v):
        return self.own.transport(x, y, v)


def test_five_members_give_the_cut_locus_and_the_volume_element():
    M = Ball()
    x, y = M.random(2, 50, dtype=torch.float64)
    angles, shares = M.dist(x, y), M.cut_locus_share(x, y)
    far = angles > 0.51 * math.pi
    torch.testing.assert_close(shares[far], angles[far] / math.pi)
    assert (shares[~far] <= 0.51).all()
    expected = (angles.sin() / angles).log()
    torch.testing.assert_close(M.log_volume(x, M.log(x, y)), expected, rtol=0, atol=1e-5)
    assert M.from_targets(mn.manifolds.Targets((3,))).manifold == M


def test_five_members_find_the_mean_that_the_built_in_sphere_finds():
    points = Ball().random(30, 7, dtype=torch.float64)
    costs = [
        M.dist2(mn.stats.karcher_mean(M, points).point[:, None], points).sum(1)
        for M in (Ball(), mn.Sphere(3))
    ]
    torch.testing.assert_close(*costs)


@pytest.mark.parametrize("M", [mn.Sphere(4), mn.Torus(1), mn.SO(3), mn.SE3()], ids=repr)
def test_stated_cut_loci_are_where_geodesics_stop_being_shortest(M):
    x, y = M.random(2, 50, dtype=torch.float64)
    y = torch.where(M.translation_mask(), x, y)
    stated, probed = M.cut_locus_share(x, y), numerical.cut_locus_share(M, x, y)
    torch.testing.assert_close(probed[stated > 0.51], stated[stated > 0.51])


def test_a_product_is_as_costly_as_its_costliest_factor():
    M = mn.Product(mn.Sphere(3), mn.Power(mn.Stiefel(4, 2), 2))
    assert M.log_iterates and not M.exp_iterates and not mn.Power(mn.SO(3), 2).log_iterates


def test_the_contract_catches_a_false_fact():
    class Flat(Ball):
        def log_volume(self, x, v):
            return self.zero_for_each(x, v)

    with pytest.raises(AssertionError, match="log_volume follows exp"):
        mn.testing.check_manifold(Flat(), skip=set(mn.testing.CHECKS) - {"facts"})
