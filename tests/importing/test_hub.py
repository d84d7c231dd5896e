"""Folders in the hub's form, made here by the libraries themselves. `python -m benchmarks.hub` tries the real hub."""

import json

import numpy as np
import pytest
import skimage.data
import timm
import torch
import transformers
from PIL import Image

from demur import Predictor
from demur.runtime.options import SamplerOptions
from support import run_cli
from support.exports import skip_exports

PHOTO = Image.fromarray(skimage.data.astronaut())


def assert_like_the_original(hub, folder, forward, prepare, engine="split"):
    done = run_cli("import", hub, "--out", folder)
    assert done.code == 0, done.err
    predictor = Predictor(folder, options=SamplerOptions(engine=engine))
    inputs = predictor.manifest.preprocessing.normalise(predictor.read(PHOTO)[None])
    with torch.no_grad():
        np.testing.assert_allclose(predictor.sampler.without_dropout(inputs), forward(torch.tensor(inputs)), atol=1e-4)
    assert np.abs(inputs - prepare(PHOTO).numpy()).mean() < 0.01
    return predictor, done


def test_a_folder_of_timms(tmp_path):
    network = timm.create_model("test_resnet", num_classes=3).eval()
    timm.models.save_for_hf(network, tmp_path / "hub", model_config={"label_names": ["crane", "dog", "crane"]})
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    predictor, done = assert_like_the_original(tmp_path / "hub", tmp_path / "model", network, transform)
    assert predictor.info.labels == ["crane (0)", "dog", "crane (2)"]
    assert "one of 0.2 was added" in done.err


def save_vit(folder, kind=transformers.ViTForImageClassification):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    network = kind(transformers.ViTConfig(**sizes, image_size=32, patch_size=16, id2label={0: "cat", 1: "dog"})).eval()
    network.save_pretrained(folder)
    return network


@pytest.mark.parametrize(
    ("kind", "settings", "engine"),
    [
        ("ViTImageProcessor", {"size": {"height": 32, "width": 32}}, "split"),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}, "replicate"),  # the same network
    ],
)
def test_a_folder_of_transformers(tmp_path, monkeypatch, kind, settings, engine):
    if engine == "replicate":
        skip_exports(monkeypatch)
    network, processor = save_vit(tmp_path / "hub"), getattr(transformers, kind)(**settings, image_mean=[0.4, 0.5, 0.6])
    processor.save_pretrained(tmp_path / "hub")
    predictor, _ = assert_like_the_original(
        tmp_path / "hub",
        tmp_path / "model",
        lambda inputs: network(inputs).logits,
        lambda picture: processor(picture, return_tensors="pt").pixel_values,
        engine,
    )
    assert predictor.info.labels == ["cat", "dog"]


def test_what_cannot_be_imported_gets_one_line_and_no_remote_code_runs(tmp_path):
    save_vit(tmp_path / "backbone", transformers.ViTModel)
    save_vit(tmp_path / "remote")
    (tmp_path / "remote/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "remote/config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}})
    )
    for name, cause in [
        ("backbone", "no trained classifier"),
        ("remote", "no remote code"),
        (".", "config.json"),
        ("a.pth", "does not exist"),
    ]:
        done = run_cli("import", tmp_path / name, "--out", tmp_path / "model")
        assert (done.code, cause in done.err, len(done.err.splitlines())) == (1, True, 1), done.err
    assert not (tmp_path / "ran").exists()
