"""The CPU kernels under threads, forks and caches, and the package without them."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import manifoldnet as mn


@pytest.fixture
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def distances(x):
    return mn.Grassmann(50, 3).dist(x, x.roll(1, 0))


def test_threads_do_not_change_results(three_threads):
    x = mn.Grassmann(50, 3).random(1001)
    shared = distances(x)
    with ThreadPoolExecutor(3) as pool:
        assert all(torch.equal(out, shared) for out in pool.map(distances, [x] * 6))
    torch.set_num_threads(1)
    torch.testing.assert_close(distances(x), shared)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_loader_workers_after_the_parent_used_its_threads(three_threads):
    x = mn.Grassmann(50, 3).random(1001)
    expected = distances(x)
    loader = torch.utils.data.DataLoader(
        [x, x],
        batch_size=None,
        collate_fn=distances,
        num_workers=2,
        multiprocessing_context="fork",
        timeout=120,
    )
    torch.testing.assert_close(list(loader), [expected, expected])


def run(code, **environment):
    command = [sys.executable, "-W", "error", "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


ARC = "import torch, manifoldnet as mn; print(f'{mn.Sphere(2).dist(*torch.eye(2)):.4f}')"


def test_a_second_process_loads_from_the_cache(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in run(ARC, **settings)
    second = run(ARC, **settings)
    assert "data loaded" in second and "data saved" not in second


def test_kernels_run_where_no_cache_can_be_written():
    # Leaves Numba one place for its cache, which cannot exist.
    settings = {
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",
        "NUMBA_CACHE_DIR": "/dev/null/cache",
    }
    assert run(ARC, **settings) == "1.5708\n"


EVERYTHING = """
import json, sys, warnings, torch, manifoldnet as mn
torch.manual_seed(0)
points = torch.randn(12, 3, dtype=torch.float64)
turns = torch.arange(24.0) * torch.pi / 12
outlines = torch.stack([torch.stack([a * turns.cos(), turns.sin()], -1) for a in (1, 2)])
ellipsoid = mn.LevelSet(lambda x: (x * x * x.new_tensor([1, 2, 3])).sum(-1, keepdim=True) - 1, 3)
with warnings.catch_warnings(record=True, action="always") as caught:
    found = [mn.Sphere(3).cdist(mn.Sphere(3).project(points))]
    found += [mn.shapes.anneal_clusters(torch.cdist(points, points), 3, sweeps=20).labels]
    found += [ellipsoid.exp(torch.eye(3).double()[0], torch.eye(3).double()[1])]
    for M in (mn.Grassmann(5, 2), mn.SPD(3), mn.SO(3)):
        found += [M.dist(*M.random(2, dtype=torch.float64))]
    for M in (mn.ElasticCurves(24), mn.AngleCurves(24)):
        found += [M.dist(*map(M.from_outline, outlines))]
    oca = mn.oca.OCA(1, max_iter=3, random_state=0).fit(points.numpy(), [0, 1] * 6)
    found += [torch.as_tensor(oca.transform(points.numpy())).abs()]
said = [str(w.message) for w in caught if w.category is mn.linalg.KernelWarning]
print(json.dumps([[t.tolist() for t in found], said]))
"""


def test_without_numba_all_gives_the_answers_of_the_references_and_one_warning():
    found, said = json.loads(run("import sys; sys.modules['numba'] = None" + EVERYTHING))
    assert len(said) == 1 and "numba" in said[0] and "MANIFOLDNET_KERNELS=0" in said[0]
    with mn.linalg.use_kernels(False):
        exec(EVERYTHING, here := {})
    for ours, expected in zip(found, here["found"], strict=True):
        torch.testing.assert_close(expected.new_tensor(ours), expected, atol=1e-5, rtol=1e-5)


def test_the_environment_switches_kernels_off_and_numba_is_never_imported():
    code = f"""{ARC}
with mn.linalg.use_kernels(True):
    mn.shapes.anneal_clusters(torch.ones(3, 3), 2), mn.Sphere(2).cdist(torch.eye(2))
import sys; print('numba' in sys.modules)"""
    assert run(code, MANIFOLDNET_KERNELS="0") == "1.5708\nFalse\n"


def test_layers_import_nothing_heavy():
    heavy = "{'numba', 'triton', 'lightning', 'geoopt', 'scipy', 'sklearn', 'matplotlib', 'sympy'}"
    code = f"""
import sys, torch
before = set(sys.modules)
import manifoldnet as mn
mn.nn.GeodesicLoss(mn.Grassmann(5, 2)), mn.stats.karcher_mean
print(sorted({heavy} & (set(sys.modules) - before)))"""
    assert run(code) == "[]\n"
