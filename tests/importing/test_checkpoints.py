import argparse
import io
import runpy

import numpy as np
import pytest
import safetensors.torch
import skimage.data
import timm
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from demur import Predictor
from demur.bundle import load_bundle
from demur.errors import ModelError
from demur.networks import FourBlockCNN
from demur.sampling import SamplerOptions
from demur.sampling.masks import draw_masks
from sampling_cases import loop_of_whole_passes
from support import encode, noise, run_cli
from support.exports import skip_exports
from support.servers import serve_in_thread

FOUR_BLOCK = ("--arch", "four-block-cnn", "--size", 64)
torch.manual_seed(0)
NETWORK = FourBlockCNN(img_size=64)
STATE = NETWORK.state_dict()


def prefixed(prefix):
    return {prefix + key: value for key, value in STATE.items()}


@pytest.fixture
def do_import(tmp_path):
    def run(content, *flags, labels="a,b"):
        file = tmp_path / "checkpoint"
        file.write_bytes(content) if isinstance(content, bytes) else torch.save(content, file)
        return run_cli("import", file, "--labels", labels, "--out", tmp_path / "model", *flags or FOUR_BLOCK)

    return run


CHECKPOINTS = {
    "plain": STATE,
    "safetensors": safetensors.torch.save(STATE),
    "model": {"model": STATE, "args": argparse.Namespace(lr=0.1), "best": np.float64(0.9)},
    "model_state_dict": {"model_state_dict": STATE, "epoch": 3, "loss": torch.tensor(0.1)},
    "DataParallel": nn.DataParallel(NETWORK).state_dict(),
    "compiled and parallel": prefixed("_orig_mod.module."),
    "Lightning": {"state_dict": prefixed("backbone.") | {"criterion.weight": torch.ones(2)}},
    "no step counters": {key: value for key, value in STATE.items() if "num_batches" not in key},
}


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoints_as_people_save_them(name, do_import, tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    done = do_import(CHECKPOINTS[name])
    assert done.code == 0, done.err
    assert "size          64" in done.out
    torch.testing.assert_close(load_bundle(tmp_path / "model").network().state_dict(), STATE)


@pytest.mark.parametrize(
    ("content", "flags", "labels", "advice"),
    [
        (NETWORK, (), "a,b", "torch.save(model.state_dict()"),
        (b"not a checkpoint", (), "a,b", "not a state dict"),
        ({"epoch": 3}, (), "a,b", "the keys ['epoch']"),
        ({"student": STATE, "teacher": STATE}, (), "a,b", "Pick one with --weights"),
        ({"model": STATE}, (*FOUR_BLOCK, "--weights", "ema"), "a,b", "one of ['model']"),
        (STATE, ("--size", 64), "a,b", "Pass --arch"),
        (nn.Linear(2, 2).state_dict(), (), "a,b", "Check --arch"),
        (STATE | {"conv5.weight": torch.ones(1)}, (), "a,b", "unexpected ['conv5.weight']"),
        (prefixed("model.") | prefixed("ema."), (), "a,b", "--prefix"),
        (STATE, (), "a,b,c", "2 classes, but its list of labels names 3"),
        (STATE, (), "a,a", "only once"),
        (STATE, ("--arch", "four-block-cnn"), "a,b", "--size"),
        (STATE, ("--arch", "torchvision:googlenet"), "a,b", "transform_input"),
        (STATE, ("--arch", "resnet"), "a,b", "timm:NAME"),
        (STATE, ("--arch", "timm:hf-hub:someone/model"), "a,b", "timm has no model"),
        (STATE, (*FOUR_BLOCK, "--mean", "0.5,0.5"), "a,b", "one for each"),
        (STATE, (*FOUR_BLOCK, "--activation", "none"), "a,b", "not probabilities"),
        (STATE | {"fc1.bias": torch.full((2,), torch.nan)}, (), "a,b", "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_say_what_to_do(content, flags, labels, advice, do_import, tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    done = do_import(content, *flags, labels=labels)
    assert done.code == 1
    assert advice in done.err
    assert not (tmp_path / "model").exists()


def test_an_existing_model_is_kept(do_import, monkeypatch):
    skip_exports(monkeypatch)
    assert do_import(STATE).code == 0
    assert "--force" in do_import(STATE).err


def test_timm_needs_dropout_and_brings_its_preprocessing(do_import, tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    state = timm.create_model("test_resnet", num_classes=2).state_dict()
    assert "--dropout P" in do_import(state, "--arch", "timm:test_resnet").err
    done = do_import(state, "--arch", "timm:test_resnet", "--dropout", 0.2)
    assert done.code == 0
    assert "weaker" in done.err
    published = timm.get_pretrained_cfg("test_resnet")
    chosen = load_bundle(tmp_path / "model").manifest.preprocessing
    assert (chosen.size, chosen.crop, chosen.mean) == (published.input_size[1], published.crop_pct, published.mean)


def test_own_code_with_a_single_output(do_import, tmp_path, monkeypatch):
    code = (
        "from torch import nn\ndef build(num_classes):\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(48, num_classes))"
    )
    (tmp_path / "own_network.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    state = nn.Sequential(nn.Flatten(), nn.Linear(48, 1)).state_dict()
    flags = ("--arch", "python:own_network:build", "--size", 4, "--dropout", 0.1)

    assert "--trust-code" in do_import(state, *flags).err
    assert "--activation sigmoid" in do_import(state, *flags, "--trust-code").err
    assert do_import(state, *flags, "--trust-code", "--activation", "sigmoid").code == 0
    with pytest.raises(ModelError, match="--trust-code"):
        Predictor("model", options=SamplerOptions(engine="replicate"))

    image = noise(4, 4, 3)
    predictor = Predictor("model")  # its graph runs no code
    [masks] = draw_masks(predictor.sampler.anatomy.sites, 0, 0, 50)
    inputs = torch.tensor(image / 255).float().permute(2, 0, 1).flatten() * masks
    expected = functional.linear(inputs, state["1.weight"], state["1.bias"]).sigmoid().mean().item()
    found = {entry.label: entry.probability for entry in predictor.predict(image).classes}
    assert found == pytest.approx({"a": 1 - expected, "b": expected}, abs=1e-5)


OWN_CODE = """
import torch
class Net(torch.nn.Module):
    def __init__(self, rate=0.5):
        super().__init__()
        self.fc, self.drop, self.conv = torch.nn.Linear(16, 2), torch.nn.Dropout(rate), torch.nn.Conv2d(3, 4, 3)
    def forward(self, x):
        return self.fc(self.drop(self.conv(x).view(x.size(0), -1))).sigmoid()
"""


def test_own_code_that_declares_its_classifier_first_and_ends_in_a_sigmoid(do_import, tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    (tmp_path / "odd_network.py").write_text(OWN_CODE)
    monkeypatch.chdir(tmp_path)
    state = runpy.run_path("odd_network.py")["Net"]().state_dict()
    flags = ("--arch", "python:odd_network:Net", "--trust-code")

    assert "Check --size" in do_import(state, *flags, "--size", 9).err
    assert "--activation none" in do_import(state, *flags, "--size", 4, "--activation", "sigmoid").err
    assert do_import(state, *flags, "--size", 4, "--activation", "none").code == 0


def test_the_published_cats_and_dogs_checkpoint(shared, tmp_path):
    checkpoint, photo = shared / "cats-dogs/ckpt_dropout.pth", encode(skimage.data.chelsea(), "JPEG")
    flags = [
        "--arch",
        "four-block-cnn",
        "--labels",
        "cat,dog",
        "--size",
        "256",
        "--no-antialias",
        "--activation",
        "sigmoid",
    ]
    assert run_cli("import", checkpoint, *flags, "--out", tmp_path / "pets").code == 0
    predictor = Predictor(tmp_path / "pets")
    with serve_in_thread([predictor]) as server:
        answer = server.http.post("/predict?include=samples", content=photo).json()

    network = FourBlockCNN()
    network.load_state_dict(torch.load(checkpoint, map_location="cpu"))
    pixels = torch.tensor(np.array(Image.open(io.BytesIO(photo)))).permute(2, 0, 1)[None] / 255
    inputs = functional.interpolate(pixels, 256, mode="bilinear")
    expected = loop_of_whole_passes(network, inputs, draw_masks(predictor.sampler.anatomy.sites, 0, 0, 50))[:, 0]
    assert answer["label"] == "cat"
    np.testing.assert_allclose(answer["draws"], expected.sigmoid(), atol=1e-4)
