import json
import os
import signal
import subprocess
import sys
import time

import pytest
import torch

import manifoldnet as mn
from manifoldnet.training import ManifoldRegressor, evaluate_run, fit, read_config
from manifoldnet.training.config.settings import dump_config
from manifoldnet.training.datamodules import illumination
from manifoldnet.training.errors import measure
from manifoldnet.training.runs import saved_config


def assert_same_run(first, second):
    assert (first / "metrics.json").read_text() == (second / "metrics.json").read_text()
    weights = [mn.load(run).state_dict() for run in (first, second)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def crash(config, out, step, monkeypatch):
    def on_train_batch_end(self, *_):
        if self.global_step == step:
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(ManifoldRegressor, "on_train_batch_end", on_train_batch_end)
        fit(config, out, resume=True)


@pytest.mark.parametrize(
    "scheduler",
    [None, {"class_path": "torch.optim.lr_scheduler.StepLR", "init_args": {"step_size": 1}}],
)
def test_a_run_that_crashes_again_and_again_ends_the_same(
    tiny_config, tmp_path, monkeypatch, scheduler, device
):
    config = tiny_config()
    config["model"]["scheduler"], config["trainer"]["accelerator"] = scheduler, device.type
    fit(config, tmp_path / "whole")
    for step in (2, 6, 8, 16):  # an epoch has four steps
        crash(config, tmp_path / "broken", step, monkeypatch)
    with pytest.raises(FileNotFoundError, match="--resume"):
        mn.load(tmp_path / "broken")
    assert mn.load(tmp_path / "broken" / "last.ckpt").manifold == mn.Grassmann(64, 2)
    fit(config, tmp_path / "broken", resume=True)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_process_is_resumed_to_the_same_result(tiny_config, tmp_path):
    config, out = tiny_config(), tmp_path / "killed"
    config["trainer"]["max_epochs"] = 20
    (tmp_path / "run.yaml").write_text(dump_config(config))
    command = ["-m", "manifoldnet", "fit", "--config", tmp_path / "run.yaml", "--out", out]
    command.append("--data=RenderedFaces")  # a new process has to know the bare name
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen([sys.executable, *command], env=os.environ | threads) as process:
        while process.poll() is None and not (out / "last.ckpt").exists():
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    fit(read_config(saved_config(out)), out, resume=True)
    fit(config, tmp_path / "whole")
    assert_same_run(out, tmp_path / "whole")
    assert not (out / "last.ckpt").exists()


def test_a_run_stopped_after_its_last_epoch_is_finished(
    tiny_config, tiny_run, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ManifoldRegressor, "on_train_end", lambda _: 1 / 0)
        fit(tiny_config(), tmp_path)
    fit(tiny_config(), tmp_path, resume=True)
    assert_same_run(tmp_path, tiny_run[0])


def test_another_seed_gives_another_model_on_the_same_split(tiny_config, tiny_run, tmp_path):
    other = fit(tiny_config() | {"seed_everything": 1}, tmp_path).metrics()
    assert other["baselines"] == tiny_run[1].metrics()["baselines"]
    assert other["test"] != tiny_run[1].metrics()["test"]


def test_the_saved_weights_are_those_of_the_best_epoch(tiny_config, tmp_path, monkeypatch):
    def spoil_the_last_epoch(self):
        if self.current_epoch == 3:
            torch.nn.init.normal_(self.head.linear.bias)

    monkeypatch.setattr(ManifoldRegressor, "on_train_epoch_start", spoil_the_last_epoch)
    result = fit(tiny_config(), tmp_path)
    errors = [row["val/geodesic"] for row in result.metrics()["history"]]
    splits = result.evaluation.data.splits
    saved = measure(mn.load(tmp_path), splits.val, splits.manifold).summary()["geodesic"]
    assert saved == pytest.approx(min(errors), abs=1e-5) and min(errors) < errors[-1]


def test_evaluating_repeats_the_metrics_and_refuses_people_seen_in_training(tiny_run):
    assert evaluate_run(tiny_run[0]).metrics() == json.loads(
        (tiny_run[0] / "metrics.json").read_text()
    )
    with pytest.raises(ValueError, match="was trained or validated on"):
        evaluate_run(tiny_run[0], ["--data.fold=1"])


def test_a_run_is_neither_overwritten_nor_resumed_with_other_settings(tiny_config, tiny_run):
    with pytest.raises(FileExistsError, match="add resume=True"):
        fit(tiny_config(), tiny_run[0])
    with pytest.raises(ValueError, match="seed_everything=0, not 1"):
        fit(tiny_config() | {"seed_everything": 1}, tiny_run[0], resume=True)


def test_a_run_is_not_resumed_on_other_subjects(tiny_config, tmp_path, monkeypatch):
    crash(tiny_config(), tmp_path, 6, monkeypatch)
    monkeypatch.setattr(illumination, "render_faces", lambda *_: mn.data.render_faces(11, 8))
    with pytest.raises(ValueError, match="the subjects have changed"):
        fit(tiny_config(), tmp_path, resume=True)


def test_a_saved_config_imports_no_untrusted_package(tmp_path):
    (tmp_path / "config.yaml").write_text("model:\n  backbone: json.JSONDecoder\n")
    with pytest.raises(ValueError, match="--trust json"):
        saved_config(tmp_path)


def test_divergence_is_reported_and_frees_the_folder(tiny_config, tmp_path):
    config = tiny_config()
    config["model"]["optimizer"]["init_args"]["lr"] = 1e30
    with pytest.raises(ValueError, match="diverged in epoch 1"):
        fit(config, tmp_path)
    assert not list(tmp_path.iterdir())


def test_an_empty_pole_is_refused(tiny_config, tmp_path):
    config = tiny_config()
    config["model"]["pole"] = None
    with pytest.raises(ValueError, match="use frechet or pca"):
        fit(config, tmp_path)
