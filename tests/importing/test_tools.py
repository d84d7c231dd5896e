"""Checkpoints as training tools write them. Each import must give what the network that was saved gives."""

import collections
import re
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from torch import nn

from demur import Predictor
from demur.errors import ModelError
from demur.importing.from_checkpoint import import_checkpoint
from demur.importing.request import Request
from demur.networks import CompactCNN
from support import noise, run_cli


def compact(seed=0, channels=3):
    torch.manual_seed(seed)
    return CompactCNN(channels, 2, base_channels=4).eval()


@pytest.fixture
def check(tmp_path):
    def run(content, original, arch="compact-cnn", **request):
        if content is not None:
            torch.save(content, tmp_path / "weights.pth")
        request = Request(**{"arch": arch, "labels": ("a", "b"), "preprocessing": {"size": 32}} | request)
        with pytest.MonkeyPatch.context() as patch:
            for name in ("kaiming_normal_", "kaiming_uniform_"):  # slow, and what they draw is to be replaced
                patch.setattr(nn.init, name, lambda weight, *_, **__: nn.init.zeros_(weight))
            bundle = import_checkpoint(tmp_path / "weights.pth", request)
            imported = bundle.network()
        images = torch.rand(2, *bundle.manifest.input_shape)
        with torch.no_grad():
            torch.testing.assert_close(imported(images), original.eval()(images), atol=1e-4, rtol=0)

    return run


@pytest.mark.parametrize("key", ["state_dict_ema", "model_ema", "ema"])
def test_the_averaged_weights_are_taken_and_that_is_said(check, key, caplog):
    content = {"state_dict": compact(0).state_dict(), key: compact(1).state_dict()}
    check(content, compact(1))
    assert f"Taking the weights under {key!r}" in caplog.text
    check(content, compact(0), weights="state_dict")


def test_objects_beside_the_weights_are_passed_over_and_never_run(check, tmp_path, monkeypatch):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    elsewhere = types.ModuleType("elsewhere")
    monkeypatch.setitem(sys.modules, "elsewhere", elsewhere)
    for base in (dict, list, object):
        setattr(elsewhere, base.__name__, type(base.__name__, (base,), {"__module__": "elsewhere"}))
    settings = elsewhere.object()
    settings.items = [1, 2]
    extras = [
        elsewhere.dict(lr=0.1),
        elsewhere.list([1]),
        settings,
        np.arange(3),
        collections.deque([1]),
        range(3),
        Trap(),
    ]
    extras += [collections.defaultdict(list, a=[1]), np.random.get_state(), tmp_path]
    torch.save({"net": compact().state_dict(), "extras": extras}, tmp_path / "weights.pth")
    monkeypatch.delitem(sys.modules, "elsewhere")
    check(None, compact())
    assert not (tmp_path / "ran").exists()


def test_buffers_that_are_no_part_of_the_network(check, caplog):
    extras = {"criterion.weight": torch.ones(2), "loss_fn.pos_weight": torch.ones(1), "n_averaged": torch.tensor(3)}
    check(compact().state_dict() | extras, compact())
    assert caplog.text == ""
    check(compact().state_dict() | {"mean": torch.ones(3)}, compact())
    assert "no part of the network: mean" in caplog.text


def test_the_width_and_the_channels_are_read_from_the_shapes(check):
    check(compact(channels=1).state_dict(), compact(channels=1))
    grey = torchvision.models.resnet18(num_classes=2)
    grey.conv1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False)
    check(grey.state_dict(), grey, "torchvision:resnet18", dropout=0.2)


def test_old_key_names(check):
    network = torchvision.models.DenseNet(num_classes=2)
    old = {
        re.sub(r"(layer\d+\.(?:norm|conv))(\d)", r"\1.\2", key): value for key, value in network.state_dict().items()
    }
    check(old, network, "torchvision:densenet121", dropout=0.2)


HEADS = {
    "dropout": lambda width: nn.Sequential(nn.Dropout(0.3), nn.Linear(width, 2)),
    "deep": lambda width: nn.Sequential(
        nn.Linear(width, 9), nn.BatchNorm1d(9), nn.ReLU(), nn.Dropout(), nn.Linear(9, 2)
    ),
    "bare": lambda width: nn.Linear(width, 2),
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize(
    ("name", "place", "width"), [("resnet18", "fc", 512), ("mobilenet_v3_small", "classifier", 576)]
)
def test_a_replaced_head(check, head, name, place, width):
    network = torchvision.models.get_model(name)
    setattr(network, place, HEADS[head](width))
    check(network.state_dict(), network, f"torchvision:{name}", dropout=0.3)


def test_a_backbone_with_a_head_beside_it(check):
    backbone = timm.create_model("test_resnet", num_classes=0)
    network = nn.Sequential(collections.OrderedDict(backbone=backbone, head=nn.Linear(backbone.num_features, 2)))
    check({"state_dict": network.state_dict()}, network, "timm:test_resnet", dropout=0.2)


def test_a_learner_laid_out_as_fastais(check):
    class BothPools(nn.Module):
        def forward(self, x):
            return torch.cat([nn.functional.adaptive_max_pool2d(x, 1), nn.functional.adaptive_avg_pool2d(x, 1)], 1)

    first = [nn.BatchNorm1d(1024), nn.Dropout(0.25), nn.Linear(1024, 512, bias=False), nn.ReLU()]
    second = [nn.BatchNorm1d(512), nn.Dropout(0.5), nn.Linear(512, 2, bias=False)]
    body = nn.Sequential(*list(torchvision.models.resnet18().children())[:-2])
    learner = nn.Sequential(body, nn.Sequential(BothPools(), nn.Flatten(), *first, *second))
    check({"model": learner.state_dict()}, learner, "torchvision:resnet18", dropout=0.5)


def test_a_deeper_network_is_not_taken_for_a_head(check):
    with pytest.raises(ModelError, match="do not match"):
        check(torchvision.models.resnet34(num_classes=2).state_dict(), None, "torchvision:resnet18", dropout=0.2)


OWN_CODE = """
from types import SimpleNamespace
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3), nn.AdaptiveAvgPool2d(1))
        self.head = nn.Sequential(nn.Dropout(0.2), nn.Linear(8, 2))
    def forward(self, x):
        return SimpleNamespace(logits=self.head(self.body(x).squeeze()))
"""


def test_a_network_that_squeezes_and_returns_logits(tmp_path, monkeypatch):
    (tmp_path / "squeezing.py").write_text(OWN_CODE)
    (tmp_path / "labels.txt").write_text("\ufeffcat, tabby\r\n\r\ndog\r\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    network = __import__("squeezing").Net().eval()
    torch.save(network.state_dict(), "w.pth")
    flags = ("--arch", "python:squeezing:Net", "--size", 8, "--trust-code", "--labels-file", "labels.txt")
    assert run_cli("import", "w.pth", *flags, "--out", "model").code == 0
    predictor = Predictor("model")
    pixels = predictor.read(noise(8, 8, 3))[None]
    assert (predictor.info.labels, predictor.sampler.engine.name) == (["cat, tabby", "dog"], "onnx")
    np.testing.assert_allclose(
        predictor.without_dropout(pixels)[0], network(torch.tensor(pixels)).logits.softmax(0).detach(), atol=1e-5
    )
