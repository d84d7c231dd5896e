import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info

from demur import Predictor
from demur.bundle import load_bundle
from demur.runtime.anatomy import Site
from demur.runtime.masks import draw_masks
from support import encode, noise, run_cli, run_without_torch
from support.servers import serve_in_thread

RNG = np.random.default_rng(0)
KERNELS, MATRIX = RNG.normal(size=(6, 3, 1, 1)).astype(np.float32), RNG.normal(size=(6, 2)).astype(np.float32)
IMAGES = [noise(16, 16, 3, seed=seed) // (seed + 1) for seed in range(3)]


def write_graph(file, *, batch="N", dropout=None, channels_last=False, softmax=False, opset=17):
    constants = {"kernels": KERNELS, "matrix": MATRIX, "flat": np.array([1 if batch == 1 else -1, 6])}
    nodes = [
        make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        make_node("Conv", ["planes", "kernels"], ["maps"]),
        make_node("GlobalAveragePool", ["maps"], ["means"]),
        make_node("Identity", ["means"], ["kept"]),
        make_node("Reshape", ["kept", "flat"], ["row"]),
        make_node("MatMul", ["row", "matrix"], ["scores"]),
        make_node("Softmax" if softmax else "Identity", ["scores"], ["y"]),
    ]
    if dropout and opset < 12:
        nodes[3] = make_node("Dropout", ["means"], ["kept"], ratio=dropout)
    elif dropout:
        constants |= {"rate": np.float32(dropout), "training": np.array(True)}
        nodes[3] = make_node("Dropout", ["means", "rate", "training"], ["kept", "mask"])
    inputs = [
        make_tensor_value_info("x", TensorProto.FLOAT, [batch, 16, 16, 3] if channels_last else [batch, 3, 16, 16])
    ]
    outputs = [make_tensor_value_info("y", TensorProto.FLOAT, [batch, 2])]
    graph = make_graph(
        nodes, "net", inputs, outputs, [numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()]
    )
    onnx.save(make_model(graph, opset_imports=[make_opsetid("", opset)], ir_version=8), file)
    return file


def plain_draws(image, rate, seed=0, samples=50):
    [masks] = draw_masks([Site(rate, (6,), 0)], seed, 0, samples)
    weights = np.exp((KERNELS[:, :, 0, 0] @ (image / 255).mean((0, 1)) * masks) @ MATRIX)
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"batch": 1},
        {"batch": 4},
        {"dropout": 0.3},
        {"dropout": 0.3, "batch": 1, "opset": 9},
        {"channels_last": True, "softmax": True},
    ],
    ids=str,
)
def test_the_samples_are_those_of_plain_arithmetic(form, tmp_path):
    done = run_cli("import", write_graph(tmp_path / "net.onnx", **form), "--labels", "a,b", "--out", tmp_path / "model")
    assert done.code == 0, done.err
    assert ("was added" in done.err) == ("dropout" not in form)
    predictor = Predictor(tmp_path / "model")
    found = predictor.assess([predictor.read(image) for image in IMAGES])
    np.testing.assert_allclose(
        found.draws, [plain_draws(image, form.get("dropout", 0.2)) for image in IMAGES], atol=1e-5
    )


def test_it_needs_no_torch_to_import_mend_or_quantise(tmp_path, shapes):
    model = tmp_path / "model"
    assert (
        run_without_torch("import", write_graph(tmp_path / "net.onnx"), "--labels", "disc,square", "--out", model).code
        == 0
    )
    next(model.glob("graph-*")).unlink()
    assert run_without_torch("compile", model).code == 0
    done = run_cli("calibrate", model, shapes, "--precision", "int8", "--no-guarantee", "--max-error", 0.99)
    assert done.code == 0, done.err
    assert "only on a CPU" in run_cli("predict", model, shapes, "--engine", "replicate", "--precision", "float32").err


def test_what_cannot_be_imported_says_why(tmp_path):
    (tmp_path / "text.onnx").write_text("path,label")
    good = write_graph(tmp_path / "net.onnx")
    for file, flags, cause in [
        (tmp_path / "text.onnx", ("--labels", "a,b"), "not an ONNX model"),
        (good, (), "--labels-file"),
        (good, ("--labels", "a,b,c"), "2 classes"),
        (good, ("--labels", "a,b", "--size", 9), "Check --size"),
        (good, ("--labels", "a,b", "--activation", "none"), "does not end in probabilities"),
    ]:
        done = run_cli("import", file, *flags, "--out", tmp_path / "model")
        assert (done.code, cause in done.err.splitlines()[-1]) == (1, True), done.err


def test_an_ensemble_spreads_its_samples_and_has_one_certificate(model, shapes, tmp_path, monkeypatch):
    exported = load_bundle(model).files["graph"]  # what a second export of the same network would give
    monkeypatch.setattr("demur.sampling.compiling.compile_graph", lambda *_: exported)
    file = write_graph(tmp_path / "net.onnx", dropout=0.3)
    done = run_cli("import", model, file, "--labels", "disc,square", "--samples", 11, "--out", tmp_path / "both")
    assert done.code == 0, done.err
    with serve_in_thread([Predictor(tmp_path / "both")]) as server:
        answer = server.client.predict(encode(IMAGES[0]), draws=True)
    draws = np.array(answer.draws)[:, np.argsort([each.label for each in answer.classes])]
    first = Predictor(model, samples=6)
    np.testing.assert_allclose(draws[::2], first.assess([first.read(IMAGES[0])]).draws[0], atol=1e-5)
    np.testing.assert_allclose(draws[1::2], plain_draws(IMAGES[0], 0.3, seed=1, samples=5), atol=1e-5)

    done = run_without_torch("calibrate", tmp_path / "both", shapes, "--max-error", 0.7, "--views", "flip")
    assert "Leaving out 360 images that the model trained on" in done.err
    assert Predictor(tmp_path / "both").info.guarantee
    assert "other labels" in run_cli("import", model, file, "--labels", "a,b", "--out", tmp_path / "no").err
    assert "same weights" in run_cli("import", model, model, "--out", tmp_path / "no").err
