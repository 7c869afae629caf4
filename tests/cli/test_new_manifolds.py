"""A manifold gets the commands from its own file alone."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch

import manifoldnet as mn
from manifoldnet.cli import main
from manifoldnet.cli.console import manifold_names
from manifoldnet.data.user_files.point_sets import Reading, read_points
from manifoldnet.manifolds.names import manifold_class, named_classes
from manifoldnet.training import Files, evaluate_run

QUICK = (
    "--trainer.max_epochs=8 --trainer.check_val_every_n_epoch=4 --trainer.accelerator=cpu "
    "--trainer.enable_progress_bar=false --data.batch_size=32"
)
X = np.random.default_rng(0).uniform(-1, 1, (200, 2))


class PositiveAmounts(mn.Manifold):
    def __init__(self, n):
        self.n, self.shape, self.dim = n, (n,), n

    def exp(self, x, v):
        return x * (v / x).exp()

    def log(self, x, y):
        return x * (y / x).log()

    def project(self, a):
        return a.abs().clamp_min(1e-6)

    def to_tangent(self, x, a):
        return a + 0 * x

    def transport(self, x, y, v):
        return v * y / x

    def inner(self, x, u, v):
        return (u * v / x**2).sum(-1)


def run(command):
    assert main(command.split()) == 0


def learn(folder, name, y, trust="", options=""):
    """What `predict` writes after a fit that beat the constant, and what `analyze` writes."""
    np.savez(folder / "a.npz", x=X, y=y)
    run(f"fit --data.path {folder}/a.npz --manifold {name} --out {folder}/run {QUICK} {options}")
    metrics = json.loads((folder / "run" / "metrics.json").read_text())
    assert metrics["test"]["geodesic"] < 0.25 * metrics["baselines"]["constant"]["geodesic"]
    run(f"predict {folder}/run --data.path {folder}/a.npz --out {folder}/p.npz {trust}")
    run(f"analyze {folder}/a.npz --manifold {name} --out {folder}/analysis")
    return np.load(folder / "p.npz"), np.load(folder / "analysis" / "analysis.npz")


def test_a_manifold_defined_here_gets_fit_predict_and_analyze(tmp_path):
    y = np.exp(X @ [[0.5, 0.2, 0], [0, -0.3, 0.4]])
    trust = f"--trust {__name__.partition('.')[0]}"
    predicted, analysis = learn(tmp_path, "positive_amounts", y, trust)
    assert np.median(abs(np.log(predicted["y"] / y))) < 0.05
    np.testing.assert_allclose(analysis["mean"], np.exp(np.log(y).mean(0)))
    np.save(tmp_path / "bad.npy", y * [1, -1, 1])
    with pytest.raises(ValueError, match=r"is not a point of PositiveAmounts\(3\)"):
        read_points(tmp_path / "bad.npy", f"{__name__}.PositiveAmounts")


def test_names_are_never_taken_from_the_built_in_manifolds():
    class Sphere(mn.Sphere):
        pass

    assert manifold_class("Sphere") is mn.Sphere and manifold_class("SO(3)") is mn.SO
    for name, message in [("product", "there is no"), ("torch.Tensor", "is no manifold")]:
        with pytest.raises(ValueError, match=message):
            manifold_class(name)


def test_the_help_lists_every_manifold_without_torch():
    ours = [
        name for name, cls in named_classes().items() if cls.__module__.startswith("manifoldnet")
    ]
    assert manifold_names().split(", ") == ours
    code = "import sys; sys.modules['torch'] = None; from manifoldnet.cli import main; main()"
    shown = subprocess.run([sys.executable, "-c", code, "fit", "-h"], capture_output=True)
    assert b"torus" in shown.stdout


@pytest.mark.filterwarnings("ignore:.*lie near the cut locus")
def test_angles_in_degrees_are_learnt_across_the_seam_and_answered_in_degrees(tmp_path, capsys):
    y = (X * [180, 30] + [0, 180]) % 360
    predicted, analysis = learn(tmp_path, "torus", y, options="--trainer.max_epochs=40")
    assert capsys.readouterr().out.count("read as degrees") == 2
    np.testing.assert_allclose(predicted["degrees"], np.degrees(predicted["y"]), atol=1e-3)
    assert np.median(abs((predicted["degrees"] - y + 180) % 360 - 180)) < 10
    assert analysis["mean"][1] % (2 * np.pi) == pytest.approx(np.radians(y[:, 1].mean()))
    np.testing.assert_allclose(analysis["mean_degrees"], np.degrees(analysis["mean"]))

    model = mn.load(tmp_path / "run")
    assert isinstance(model.head, mn.nn.ProjectionHead)
    assert mn.training.export(model, tmp_path / "model.pt2") < 1e-5
    few = np.linspace([-0.02, 0.5], [0.02, 0.5], 30)  # angles that could be radians
    np.savez(tmp_path / "few.npz", x=few, y=np.stack([few[:, 0] * 180, 0 * few[:, 0]], 1))
    scores = evaluate_run(tmp_path / "run", [f"--data.path={tmp_path}/few.npz"]).metrics()
    errors = model.manifold.dist(model(few), torch.tensor(few * [np.pi, 0]).float())
    assert scores["test"]["geodesic"] == pytest.approx(float(errors.mean()), rel=1e-4)


def test_the_unit_of_angles_follows_the_whole_file_or_the_option(tmp_path):
    y = np.tile([1.0, 6.284], (5000, 1))  # a turn, rounded up

    def first(manifold="torus", **options):
        np.savez(tmp_path / "a.npz", x=np.arange(5000.0), y=y)
        return float(Files(tmp_path / "a.npz", manifold, **options).checked.samples.points[0, 0])

    assert first() == 1 and first(angles="degrees") == pytest.approx(np.pi / 180)
    y[1234] = 7
    assert first() == first(mn.Torus(2)) == pytest.approx(np.pi / 180)
    assert first(angles="radians") == 1
    assert read_points(tmp_path / "a.npz", "torus", Reading(angles="radians")).points[0, 0] == 1
    with pytest.raises(ValueError, match="angles is for angles, not for Euclidean"):
        first("euclidean", angles="degrees")


def test_rna_torsions_are_read_as_they_come(data_dir):
    path = data_dir / "rna_torsions" / "rna.tsv"
    found = read_points(path, "torus")
    degrees = np.loadtxt(path, usecols=range(2, 9))
    assert found.manifold == mn.Torus(7) and "read as degrees" in found.summary
    np.testing.assert_allclose(np.exp(1j * found.points.numpy()), np.exp(1j * np.radians(degrees)))


def test_complex_matrices_are_hermitian_points(tmp_path):
    M = mn.SPD(2, complex=True)
    center = torch.tensor([[2, 1j], [-1j, 3]], dtype=torch.complex128)
    y = M.exp(center, M.from_coords(center, torch.tensor(X @ [[0.3, 0, 0.3, 0], [0, 0.3, 0, 0.2]])))
    predicted, analysis = learn(tmp_path, "spd", y.numpy())
    assert mn.load(tmp_path / "run").manifold == M
    assert M.dist(torch.from_numpy(predicted["y"]), y).median() < 0.05
    assert M.dist(torch.from_numpy(analysis["mean"]), center) < 0.05
    np.save(tmp_path / "bad.npy", y.numpy() + 0.5j)
    with pytest.raises(ValueError, match="not Hermitian"):
        read_points(tmp_path / "bad.npy", "spd")
