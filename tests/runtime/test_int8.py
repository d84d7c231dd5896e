import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from demur import Predictor
from demur.bundle import load_bundle
from demur.calibration.int8 import Showing, drawbacks
from demur.errors import ModelError
from demur.runtime.engine import OnnxEngine
from demur.runtime.sampler import Draws
from support import draw_shape, run_cli, write_shapes

DISC = draw_shape("disc", np.random.default_rng(0))


@pytest.fixture
def data(tmp_path):
    for seed, part in enumerate(["val", "calibration"], start=1):
        write_shapes(tmp_path / "data" / part, per_class=30, seed=seed)
    return tmp_path / "data"


def calibrate(model, data, *flags):
    done = run_cli("calibrate", model, data, "--max-error", 0.2, "--precision", "int8", *flags)
    assert done.code == 0, done.err
    return done


def test_the_quantised_model_is_the_one_certified_and_served(model, data):
    exact, said = Predictor(model), calibrate(model, data).out
    assert [line.split()[0] for line in said.splitlines() if "ms an image" in line] == ["int8", "float32"]

    predictor, files = Predictor(model), list(data.glob("calibration/*/*.png"))
    assert predictor.certificate.answered == sum(not predictor.predict(file).abstain for file in files)
    assert 0 < abs(predictor.predict(DISC).probability - exact.predict(DISC).probability) < 0.05
    assert Predictor(model, precision="float32").info.guarantee is None

    weights = map(numpy_helper.to_array, onnx.load_from_string(load_bundle(model).files["int8"]).graph.initializer)
    kinds = {(weight.ndim, str(weight.dtype)) for weight in weights if weight.ndim > 1}
    assert kinds == {(4, "int8"), (2, "float32")}  # the trunk's convolutions, and the head


def test_no_two_products_overflow_the_16_bits_in_which_x86_adds_them_without_vnni(model, data):
    calibrate(model, data)
    weights = map(numpy_helper.to_array, onnx.load_from_string(load_bundle(model).files["int8"]).graph.initializer)
    largest = max(np.abs(weight.astype(int)).max() for weight in weights if weight.dtype == np.int8)
    assert 2**14 < 2 * 255 * largest < 2**15


def test_the_certifying_images_set_no_range(model, data, tmp_path):
    calibrate(model, data, "--out", tmp_path / "first")
    for file in data.glob("calibration/*/[1-5].png"):
        file.unlink()
    calibrate(model, data, "--out", tmp_path / "second")
    assert load_bundle(tmp_path / "first").files["int8"] == load_bundle(tmp_path / "second").files["int8"]


def test_a_processor_that_rounds_otherwise_sends_no_guarantee(model, data, monkeypatch, caplog):
    calibrate(model, data)
    run = OnnxEngine.__call__

    def slightly_off(*args):
        outputs, features = run(*args)
        return Draws(outputs * np.float32(1.001), features)

    monkeypatch.setattr(OnnxEngine, "__call__", slightly_off)
    assert Predictor(model).predict(DISC).guarantee is None
    assert "this processor" in caplog.text


def test_going_back_to_float32_and_rolling_back(model, data):
    with pytest.raises(ModelError, match="calibrate --precision int8"):
        Predictor(model, precision="int8")
    calibrate(model, data)
    quantised = Predictor(model).predict(DISC)
    calibrate(model, data, "--precision", "float32")
    assert "int8" not in load_bundle(model).files
    run_cli("rollback", model)
    assert Predictor(model).predict(DISC) == quantised


def test_it_warns_when_int8_is_no_gain():
    assert drawbacks(Showing(1, 0.9, 0.89), Showing(2, 0.9, 0.9)) == []
    slower, fewer = drawbacks(Showing(3, 0.9, 0.8), Showing(2, 0.9, 0.9))
    assert ("slower" in slower, "fewer" in fewer) == (True, True)
