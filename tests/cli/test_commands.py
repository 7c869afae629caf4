import json
import subprocess
import sys

import pytest
import torch
from PIL import Image

from manifoldnet.cli import main
from manifoldnet.cli.console import run_command
from manifoldnet.data import render_faces


@pytest.mark.parametrize("command", [[], ["fit"], ["evaluate"], ["predict"], ["export"]])
def test_help_shows_an_example_without_importing_torch(command):
    arguments = [sys.executable, "-X", "importtime", "-m", "manifoldnet", *command, "--help"]
    shown = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "examples:\n  manifoldnet " in shown.stdout
    assert "torch" not in shown.stderr


def test_from_a_folder_of_images_to_a_model_that_beats_the_constant(tmp_path, capsys):
    for name, images in render_faces(40, 12).items():
        (tmp_path / "faces" / name).mkdir(parents=True)
        for light, image in enumerate(images[12:52:4]):
            pixels = (image * 255).byte().numpy()
            Image.fromarray(pixels).save(tmp_path / "faces" / name / f"{light}.png")
    run, again = tmp_path / "run", tmp_path / "again"
    small = ["--data.size=12", "--data.rank=3", "--data.batch_size=32", "--trainer.max_epochs=12"]
    assert (
        main(
            [
                "fit",
                "--data=SubjectFolders",
                f"--data.path={tmp_path}/faces",
                "--out",
                str(run),
                *small,
            ]
        )
        == 0
    )
    files = sorted(file.name for file in run.iterdir())
    assert files == ["config.yaml", "errors.npz", "metrics.json", "model.ckpt", "report.html"]
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test"]["geodesic"] < 0.85 * metrics["baselines"]["constant"]["geodesic"]
    printed = capsys.readouterr()
    assert f"{metrics['test']['geodesic']:#.4g}" in printed.out
    assert "Training: 100%" in printed.err

    moved = (tmp_path / "faces").rename(tmp_path / "moved")
    assert main(["evaluate", str(run), "--data.path", str(moved), "--out", str(again)]) == 0
    error = json.loads((again / "metrics.json").read_text())["test"]["geodesic"]
    assert error == pytest.approx(metrics["test"]["geodesic"], abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit --config grassmannnet", "--out is missing"),
        ("fit --config grassmanet --out run", "grassmannnet, "),
        ("fit --config grassmannnet --out run --modle.pole pca", "did you mean model.pole?"),
        ("fit --out run --resume", "holds no run"),
        (
            "fit --config grassmannnet --out run --data.people 5 --model.backbone torch.nn.Tanh",
            "gives shape (1, 28, 28)",
        ),
        ("evaluate run", "does not exist"),
    ],
)
def test_a_mistake_gives_one_line_and_no_folder(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("error: ") and message in line
    assert not list(tmp_path.iterdir())


def test_a_lack_of_memory_gives_one_line_and_a_bug_its_traceback(capsys):
    assert run_command(lambda: torch.empty(2**60, dtype=torch.uint8)) == 2
    assert capsys.readouterr().err.startswith("error: out of memory")
    with pytest.raises(RuntimeError):
        run_command(lambda: torch.ones(2) @ torch.ones(3))
