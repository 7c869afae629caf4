import json

import onnxruntime
import pytest
import torch

import manifoldnet as mn
from manifoldnet.training import ManifoldModel, export
from manifoldnet.training.inference import exporting


def model_of(head, manifold):
    """Without biases, so that a zero input gives the head a zero matrix."""
    model = ManifoldModel(torch.nn.Identity(), head(4, manifold), (4,))
    torch.nn.init.normal_(model.head.linear.weight, std=0.5)
    torch.nn.init.zeros_(model.head.linear.bias)
    return model.eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("head", "manifold"),
    [
        (mn.nn.TangentHead, mn.Sphere(3)),
        (mn.nn.TangentHead, mn.Grassmann(7, 2)),
        (mn.nn.TangentHead, mn.SO(3)),
        (mn.nn.ProjectionHead, mn.SO(3)),
    ],
)
def test_onnx_runtime_gives_the_models_points_at_any_batch_size(tmp_path, head, manifold):
    model, inputs = model_of(head, manifold), torch.randn(40, 4)
    inputs[0] = 0
    export(model, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx", providers=["CPUExecutionProvider"])
    points = torch.from_numpy(session.run(["y"], {"x": inputs.numpy()})[0])
    assert manifold.contains(points).all()
    torch.testing.assert_close(points[1:], model(inputs)[1:], rtol=0, atol=1e-4)
    facts = json.loads(session.get_modelmeta().custom_metadata_map["manifoldnet"])
    assert facts["manifold"] == repr(manifold)
    assert mn.__path__[0].encode() not in (tmp_path / "a.onnx").read_bytes()


def test_a_complex_model_goes_to_a_program_that_needs_only_torch(tmp_path):
    model = model_of(mn.nn.TangentHead, mn.Grassmann(5, 2, complex=True))
    with pytest.raises(ValueError, match=r"no complex.*\.pt2"):
        export(model, tmp_path / "a.onnx")
    export(model, tmp_path / "a.pt2")
    program, inputs = torch.export.load(tmp_path / "a.pt2"), torch.randn(7, 4)
    assert not [node for node in program.graph.nodes if "manifoldnet" in str(node.target)]
    torch.testing.assert_close(program.module()(inputs), model(inputs), rtol=0, atol=1e-5)
    assert mn.__path__[0].encode() not in (tmp_path / "a.pt2").read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        export(model, tmp_path / "a.pt2")


def test_a_file_that_does_not_match_is_not_kept(tmp_path, monkeypatch):
    def wrong(model, inputs, path):
        path.write_text("wrong")
        return lambda x: -model(x)

    monkeypatch.setattr(exporting, "_write_program", wrong)
    with pytest.raises(ValueError, match="is off by 2"):
        export(model_of(mn.nn.TangentHead, mn.Sphere(3)), tmp_path / "a.pt2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "manifold", [mn.Euclidean(5), mn.Product(mn.Sphere(3), mn.Euclidean(3))], ids=repr
)
def test_an_export_takes_a_batch_as_long_as_a_point(manifold, tmp_path):
    model = model_of(mn.nn.TangentHead, manifold)
    export(model, tmp_path / "a.pt2")
    exported = torch.export.load(tmp_path / "a.pt2").module()
    for x in (torch.randn(count, 4) for count in range(1, 8)):
        torch.testing.assert_close(exported(x), model(x))
