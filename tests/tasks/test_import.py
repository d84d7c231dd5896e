"""Networks for findings and masks that were trained elsewhere."""

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from torch import nn

from demur import Predictor
from demur.networks import CompactCNN
from demur.sampling.onnx_export import to_onnx
from support import noise, run_cli, run_without_torch
from support.scenes import decoded

IMAGE = noise(50, 70, 3)


class Segmenter(nn.Module):
    def __init__(self, outputs, ending=lambda x: x):
        super().__init__()
        self.layers, self.ending = (
            nn.Sequential(nn.Conv2d(3, 6, 3, padding=1), nn.ReLU(), nn.Conv2d(6, outputs, 1)),
            ending,
        )

    def forward(self, x):
        return self.ending(self.layers(x))


def export(network, file):
    file.write_bytes(to_onnx(network, (torch.rand(2, 3, 16, 16),), [{0: torch.export.Dim.DYNAMIC}]))
    return file


def run(network, predictor):
    """The network's own outputs, and what Demur makes of them with dropout off."""
    pixels = predictor.read(IMAGE)[None]
    with torch.no_grad():
        outputs = network.eval()(torch.from_numpy(predictor.manifest.preprocessing.normalise(pixels)))[0]
    return outputs, predictor.assess_without_dropout(pixels)


@pytest.mark.parametrize(("classes", "labels", "as_a_folder"), [(1, "wound", False), (3, "background,a,b", True)])
@pytest.mark.parametrize("second_head", [None, {"classes": 4}])
def test_a_checkpoint_of_segmentation_models_pytorch(demur, tmp_path, classes, labels, as_a_folder, second_head):
    options = {"encoder_name": "resnet18", "encoder_depth": 3, "decoder_channels": [16, 8, 8]}
    network = smp.Unet(**options, encoder_weights=None, classes=classes, aux_params=second_head)
    if as_a_folder:
        network.save_pretrained(tmp_path / "saved")
        source = [tmp_path / "saved"]
    else:
        torch.save(
            {"state_dict": {f"model.{key}": value for key, value in network.state_dict().items()}}, tmp_path / "u.ckpt"
        )
        source = [
            tmp_path / "u.ckpt",
            "--arch",
            "smp:Unet",
            *(f"--arch-option={name}={value}" for name, value in options.items()),
        ]
    demur("import", *source, "--task", "mask", "--labels", labels, "--size", 32, "--out", tmp_path / "m")

    predictor, network.classification_head = Predictor(tmp_path / "m"), None
    outputs, found = run(network, predictor)
    expected = outputs.sigmoid() if classes == 1 else outputs.softmax(0)
    assert found.outlines[0].mean[-classes:] == pytest.approx(expected.numpy(), abs=1e-4)
    assert (predictor.sampler.engine.name, predictor.sampler.anatomy.sites[0].shape) == ("onnx", (8, 1, 1))
    assert decoded(predictor.predict(IMAGE).mask.png).shape == (50, 70)


@pytest.mark.parametrize(
    ("outputs", "ending", "probabilities"),
    [
        (1, lambda x: x, torch.sigmoid),
        (1, lambda x: x.sigmoid()[:, 0], lambda x: x[None]),
        (3, lambda x: x, lambda x: x.softmax(0)),
        (3, lambda x: x.softmax(1).permute(0, 2, 3, 1), lambda x: x.permute(2, 0, 1)),
    ],
    ids=["a logit", "a probability with no axis", "logits", "probabilities last"],
)
def test_an_onnx_segmenter_needs_no_torch(tmp_path, outputs, ending, probabilities):
    network = Segmenter(outputs, ending)
    labels = ",".join("ab"[: max(1, outputs - 1)])
    done = run_without_torch(
        "import", export(network, tmp_path / "n.onnx"), "--task", "mask", "--labels", labels, "--out", tmp_path / "m"
    )
    assert done.code == 0, done.err
    predictor = Predictor(tmp_path / "m")
    own, found = run(network, predictor)
    assert found.outlines[0].mean[-outputs:] == pytest.approx(probabilities(own).numpy(), abs=1e-5)
    assert predictor.sampler.anatomy.sites[0].shape == (1, 6, 1, 1)
    assert predictor.assess([predictor.read(IMAGE)]).outlines[0].variance.max() > 0


@pytest.mark.parametrize("form", ["checkpoint", "logits", "sigmoid"])
@pytest.mark.parametrize("labels", ["a", "a,b"])
def test_a_sigmoid_for_each_finding(demur, tmp_path, form, labels):
    network = CompactCNN(3, len(labels.split(",")), base_channels=4).eval()
    if form == "checkpoint":
        torch.save(network.state_dict(), tmp_path / "n.pt")
        source = [tmp_path / "n.pt", "--arch", "compact-cnn", "--size", 16]
    else:
        source = [export(nn.Sequential(network, nn.Sigmoid()) if form == "sigmoid" else network, tmp_path / "n.onnx")]
    demur("import", *source, "--task", "findings", "--labels", labels, "--out", tmp_path / "m")
    predictor = Predictor(tmp_path / "m")
    outputs, found = run(network, predictor)
    assert found.mean[0] == pytest.approx(outputs.sigmoid().numpy(), abs=1e-5)
    assert [each.label for each in predictor.predict(IMAGE).findings] == labels.split(",")


@pytest.mark.parametrize(
    ("network", "flags", "message"),
    [
        (lambda: Segmenter(2), "--labels a,b", "--task mask"),
        (
            lambda: Segmenter(2),
            "--task mask --labels disc,cup",
            "If each output has a sigmoid, its outlines may overlap",
        ),
        (lambda: Segmenter(4), "--task mask --labels disc,cup", "counts the background"),
        (lambda: Segmenter(2, torch.sigmoid), "--task mask --labels background,a", "may overlap"),
        (lambda: Segmenter(1), "--task mask --labels a --crop 0.8", "can take no crop"),
        (lambda: CompactCNN(3, 2, base_channels=4), "--task mask --labels a", "no map of pixels"),
        (
            lambda: nn.Sequential(CompactCNN(3, 2, base_channels=4), nn.Softmax(1)),
            "--task findings --labels a,b",
            "ends in a softmax",
        ),
        (lambda: CompactCNN(3, 1, base_channels=4), "--task findings --labels a,b", "names 2"),
    ],
)
def test_a_network_of_another_kind_is_refused(tmp_path, network, flags, message):
    done = run_cli("import", export(network(), tmp_path / "n.onnx"), *flags.split(), "--out", tmp_path / "m")
    assert done.code == 1 and message in done.err


@pytest.mark.parametrize(("model", "task"), [("fetal-head", "class"), ("digits", "findings")])
def test_a_model_folder_keeps_its_task(tmp_path, model, task):
    done = run_cli("import", model, "--task", task, "--out", tmp_path / "m")
    assert done.code == 1 and "train it with --from" in done.err


def test_an_ensemble_of_segmenters(demur, tmp_path):
    files = [export(Segmenter(1), tmp_path / f"{number}.onnx") for number in range(2)]
    for name, sources in {"both": files, "first": files[:1], "second": files[1:]}.items():
        demur("import", *sources, "--task", "mask", "--labels", "a", "--samples", 2000, "--out", tmp_path / name)
    both, *members = (Predictor(tmp_path / name) for name in ("both", "first", "second"))
    means = [each.assess([each.read(IMAGE)]).outlines[0].mean for each in (both, *members)]
    assert means[0] == pytest.approx(np.mean(means[1:], axis=0), abs=0.01)
