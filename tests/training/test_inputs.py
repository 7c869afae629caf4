"""Inputs are the numbers that they hold, in any dtype and wherever the model runs."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from PIL import Image

import manifoldnet as mn
from manifoldnet.data import DataWarning
from manifoldnet.training import ManifoldModel, evaluate_run, export, fit, predict, read_config
from manifoldnet.training.inference.input_range import InputRange

pytestmark = pytest.mark.filterwarnings("ignore:.*calibrated on too few")
RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (240, 3))


def predicted(run, path):
    predict(run, path, run / "p.npz", overwrite=True)
    return np.load(run / "p.npz")["y"]


def share_of_constant(result):
    metrics = result.metrics()
    return metrics["test"]["geodesic"] / metrics["baselines"]["constant"]["geodesic"]


@pytest.mark.parametrize(
    ("top", "types", "options"),
    [
        (1, [bool, "u1", "f8"], ""),
        (255, ["u1", "i2", "u2", "f4", "f8"], ""),
        (200, ["i8", "u1"], "--data.standardize=false"),
    ],
)
def test_the_same_numbers_give_one_answer(top, types, options, train, tmp_path):
    x, run = RANDOM.integers(0, top + 1, (100, 4)), tmp_path / "run"
    y = x[:, :3] / top + 1
    result = train("sphere", f"--trainer.max_epochs=5 {options}", x=x.astype(types[0]), y=y)
    model = mn.load(run)
    export(model, run / "a.pt2")
    program, answer = torch.export.load(run / "a.pt2").module(), model(x).numpy()
    for values in map(x.astype, types):
        np.savez(tmp_path / "b.npz", x=values, y=y)
        tensor = torch.from_numpy(values)
        for found in predicted(run, tmp_path / "b.npz"), model(values), program(tensor):
            np.testing.assert_allclose(found, answer, atol=1e-6)
    assert evaluate_run(run, [f"--data.path={tmp_path}/b.npz"]).metrics() == result.metrics()


@pytest.mark.parametrize("dtype", ["i4", "f8"])
def test_time_stamps_keep_their_signal(dtype, train, tmp_path):
    x = (1_700_000_000 + 100 * X[:, :1]).astype(dtype)
    assert share_of_constant(train("euclidean", x=x, y=x - 1.7e9)) < 0.1
    model = mn.load(tmp_path / "run")
    np.testing.assert_allclose(predicted(tmp_path / "run", tmp_path / "run.npz"), model(x))
    if dtype == "f8":
        export(model, tmp_path / "a.onnx")
        (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(["y"], {"x": x})
        np.testing.assert_allclose(found, model(x), atol=1e-3)


def test_half_precision_comes_after_the_centring(train, tmp_path):
    result = train("euclidean", "--trainer.precision=bf16-true", x=300 + X, y=X)
    assert share_of_constant(result) < 0.15
    assert mn.load(tmp_path / "run")(300 + X).dtype == torch.float32


@pytest.mark.parametrize("shape", [(30, 2), (2, 30), (30, 14), (14, 30), (2, 30, 14)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_channels_in_other_units_are_centred_and_scaled(shape, offset):
    axis = 1 + shape.index(min(shape[-2:]), len(shape) - 2)
    inputs = torch.randn(200, *shape, dtype=torch.float64)
    inputs.select(axis, 0).mul_(1e4)
    inputs.select(axis, 1).mul_(1e-3).add_(offset)
    scaling = mn.nn.InputScaling(shape, mn.nn.layers.scaling.likely_layout(shape))
    scaling.fit(inputs)
    twin = mn.nn.InputScaling(shape, scaling.layout)
    twin.load_state_dict(scaling.state_dict())
    channels = twin(inputs).reshape(inputs.shape).movedim(axis, 0).flatten(1)
    assert (channels.std(1) > 0.2).all() and channels.abs().max() < 30


def test_the_faint_rim_of_a_picture_is_not_magnified():
    images = torch.zeros(300, 16, 16)
    images[:, 4:12, 4:12], images[0, 0, 0] = 255 * torch.rand(300, 8, 8), 3
    scaling = mn.nn.InputScaling((16, 16), "hw")
    scaling.fit(images)
    assert scaling.scale.unique().item() == pytest.approx(images.std(correction=0).item())


def test_brightness_reaches_the_default_network(tmp_path):
    for name in ("train", "test"):
        labels = np.arange(60) % 2
        x = RANDOM.integers(0, 60, (60, 1, 8, 8)) + 150 * labels[:, None, None, None]
        np.savez(tmp_path / name, x=x.astype("u1"), y=labels)
    words = (
        f"--data=ImageArrays --data.path={tmp_path} --data.batch_size=6 --trainer.max_epochs=3 "
        "--model.head=manifoldnet.nn.ClassHead --trainer.accelerator=cpu"
    )
    result = fit(read_config(overrides=words.split()), tmp_path / "run")
    assert result.metrics()["test"]["accuracy"] == 1


def test_image_files_and_arrays_of_their_bytes_meet(train, tmp_path):
    x = RANDOM.integers(0, 256, (20, 1, 12, 12)).astype("u1")
    (tmp_path / "images").mkdir()
    for i, image in enumerate(x):
        Image.fromarray(image[0]).save(tmp_path / f"images/{i:02}.png")
    train("euclidean", "--trainer.max_epochs=5", x=x, y=X[:20])
    answers = predicted(tmp_path / "run", tmp_path / "images")
    np.testing.assert_allclose(answers, mn.load(tmp_path / "run")(x), atol=1e-5)

    rows = [f"images/{i:02}.png,{X[i, 0]}\n" for i in range(20)]
    (tmp_path / "a.csv").write_text("".join(["image,y\n", *rows]))
    train("euclidean", "--trainer.max_epochs=5", path=tmp_path / "a.csv", out="files")
    with pytest.raises(ValueError, match="divide 8-bit pixels by 255"):
        mn.load(tmp_path / "files")(x)


def test_columns_are_found_by_name_and_rows_keep_their_places(train, tmp_path):
    table, run = pd.DataFrame(X, columns=["in_b", "in_a", "in_c"]), tmp_path / "run"
    table.assign(y=X[:, 0]).to_csv(tmp_path / "a.csv", index=False)
    train("euclidean", "--data.x=in_* --trainer.max_epochs=5", path=tmp_path / "a.csv")
    model, new = mn.load(run), table[["in_c", "in_a", "in_b"]].assign(in_d=5.0)
    answers = model(X).numpy()
    np.testing.assert_array_equal(model(new), answers)

    new.iloc[2], answers[2] = np.nan, np.nan
    new.to_csv(tmp_path / "b.csv", index=False)
    with pytest.warns(DataWarning, match="1 of 240 inputs, first x in line 4, are empty"):
        np.testing.assert_allclose(predicted(run, tmp_path / "b.csv"), answers, atol=1e-6)

    table.assign(in_a=X[:, 1] + 100).to_csv(tmp_path / "b.csv", index=False)
    with pytest.warns(DataWarning, match="far outside the training inputs: column in_a is"):
        predicted(run, tmp_path / "b.csv")

    renamed = table.rename(columns={"in_a": "in_z"})
    renamed.to_csv(tmp_path / "b.csv", index=False)
    for attempt in (lambda: predicted(run, tmp_path / "b.csv"), lambda: model(renamed)):
        with pytest.raises(ValueError, match="in_a"):
            attempt()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [1, 500])
def test_a_model_knows_its_range(count):
    known, new = InputRange.of(torch.randn(1000, 200), 0), torch.randn(count, 200)
    known.check(new)
    known.check(0 * new)
    with pytest.warns(DataWarning, match="far smaller than those of training: column at index 0"):
        known.check(new / 1000)
    if count > 1:
        with pytest.warns(DataWarning, match="far smaller .* column at index 7 "):
            known.check(new / torch.where(torch.arange(200) == 7, 1000, 1))
    new[-1, 17] += 100
    with pytest.warns(DataWarning, match=rf"first inputs\[{count - 1}\].* column at index 17 is"):
        known.check(new)


def test_the_check_of_the_range_lets_a_model_be_mapped_and_differentiated():
    model = ManifoldModel(mn.nn.MLP([2], [4]), mn.nn.ProjectionHead(4, mn.Sphere(3)), [2])
    model.input_range, x = InputRange.of(torch.rand(50, 2), 0), torch.rand(3, 2)
    torch.testing.assert_close(torch.vmap(model)(x), model(x))
    assert torch.func.jacrev(model)(x[0]).isfinite().all()
