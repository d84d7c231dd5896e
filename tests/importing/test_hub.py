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
from demur.bundle import load_bundle
from demur.images import read_image
from demur.importing import from_transformers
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


def test_a_network_that_reshapes_its_attention_compiles(tmp_path):
    sizes = {"image_size": 32, "embed_dim": 16, "depths": [1], "num_heads": [2], "window_size": 4}
    network = transformers.SwinForImageClassification(transformers.SwinConfig(**sizes, id2label={0: "a", 1: "b"}))
    processor = transformers.ViTImageProcessor(size=32)
    network.eval().save_pretrained(tmp_path / "hub")
    processor.save_pretrained(tmp_path / "hub")
    assert_like_the_original(
        tmp_path / "hub",
        tmp_path / "model",
        lambda inputs: network(inputs).logits,
        lambda picture: processor(picture, return_tensors="pt").pixel_values,
        engine="auto",
    )
    assert "graph" in load_bundle(tmp_path / "model").files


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


def save_timm(folder, labels=("a", "b"), **settings):
    network = timm.create_model("test_resnet", num_classes=2).eval()
    network.pretrained_cfg = network.pretrained_cfg | {"input_size": (3, 32, 32)} | settings
    timm.models.save_for_hf(network, folder, model_config={"label_names": labels})
    return network


def assert_same_input(folder, prepare):
    preprocessing = load_bundle(folder).manifest.preprocessing
    for picture in (PHOTO.resize(size) for size in [(91, 60), (60, 93), (17, 25), (400, 302)]):
        ours = preprocessing.normalise(read_image(picture, preprocessing))
        assert np.abs(ours - np.asarray(prepare(picture))).mean() * min(preprocessing.std) < 1 / 255


@pytest.mark.parametrize("crop_pct", [1.0, 0.8])
def test_timms_squash(tmp_path, monkeypatch, crop_pct):
    skip_exports(monkeypatch)
    network = save_timm(tmp_path / "hub", {1: "bee", 0: "ant"}, crop_mode="squash", crop_pct=crop_pct)
    assert run_cli("import", tmp_path / "hub", "--out", tmp_path / "model").code == 0
    assert_same_input(tmp_path / "model", timm.data.create_transform(**timm.data.resolve_model_data_config(network)))
    assert load_bundle(tmp_path / "model").manifest.labels == ("ant", "bee")


@pytest.mark.parametrize(
    ("settings", "where"),
    [
        ({"crop_mode": "border"}, "resize, crop or padding differs, on a picture of"),
        ({"crop_pct": 1.15}, "normalising or padding differs, on a plain picture"),
        ({"input_size": (3, 32, 48)}, "it makes 3 x 32 x 48"),
    ],
)
def test_another_preprocessing_is_refused_unless_it_is_asked_for(tmp_path, monkeypatch, settings, where):
    skip_exports(monkeypatch)
    save_timm(tmp_path / "hub", **settings)
    refused = run_cli("import", tmp_path / "hub", "--out", tmp_path / "model")
    assert (refused.code, where in refused.err, (tmp_path / "model").exists()) == (1, True, False)
    asked = run_cli("import", tmp_path / "hub", "--crop", "none", "--out", tmp_path / "model")
    assert (asked.code, "not prepared as timm does" in asked.err) == (0, True)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("PoolFormerImageProcessor", {"size": {"shortest_edge": 32}, "crop_size": 32, "crop_pct": 0.9}),
        ("DeiTImageProcessor", {"size": 39, "crop_size": 32}),  # squashes, then crops
        ("MobileViTImageProcessor", {"size": {"shortest_edge": 36}, "crop_size": 32}),  # blue first
        ("LevitImageProcessor", {"size": {"shortest_edge": 32}, "crop_size": 32}),  # resizes to more than it says
        ("EfficientNetImageProcessor", {"size": 32}),  # normalises twice
    ],
)
def test_each_processor_reads_its_settings_in_its_own_way(tmp_path, monkeypatch, kind, settings):
    skip_exports(monkeypatch)
    save_vit(tmp_path / "hub")
    (processor := getattr(transformers, kind)(**settings)).save_pretrained(tmp_path / "hub")
    done = run_cli("import", tmp_path / "hub", "--out", tmp_path / "model")
    assert done.code == 0, done.err
    assert_same_input(tmp_path / "model", lambda picture: processor(picture, return_tensors="pt").pixel_values[0])


def test_a_network_that_comes_out_otherwise_is_refused(tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    save_vit(tmp_path / "hub")
    edit_config(tmp_path / "hub", hidden_act="sigmoid")
    assert run_cli("import", tmp_path / "hub", "--size", 32, "--out", tmp_path / "right").code == 0
    monkeypatch.setattr(from_transformers, "NOT_OF_THE_NETWORK", from_transformers.NOT_OF_THE_NETWORK | {"hidden_act"})
    done = run_cli("import", tmp_path / "hub", "--size", 32, "--out", tmp_path / "wrong")
    assert (done.code, "not the one that transformers runs" in done.err) == (1, True)


def edit_config(folder, **fields):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | fields))


def test_labels_come_in_the_order_of_their_numbers(tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    save_vit(tmp_path / "hub")
    for fields in (
        {"id2label": {"1": "dog", "0": "cat"}},
        {"id2label": {"0": "LABEL_0", "1": "LABEL_1"}, "label2id": {"dog": 1, "cat": 0}},
    ):
        edit_config(tmp_path / "hub", **fields)
        assert run_cli("import", tmp_path / "hub", "--size", 32, "--out", tmp_path / "model", "--force").code == 0
        assert load_bundle(tmp_path / "model").manifest.labels == ("cat", "dog")
    edit_config(tmp_path / "hub", id2label={"1": "cat", "2": "dog"})
    assert "each number from 0" in run_cli("import", tmp_path / "hub", "--size", 32, "--out", tmp_path / "no").err


def test_a_network_of_timms_that_transformers_saved(tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    sizes = {"input_size": [3, 32, 32]}
    config = transformers.TimmWrapperConfig(architecture="test_resnet", id2label={0: "b", 1: "a"}, pretrained_cfg=sizes)
    transformers.TimmWrapperForImageClassification(config).save_pretrained(tmp_path / "hub")
    done = run_cli("import", tmp_path / "hub", "--out", tmp_path / "model")
    assert (done.code, "not compared" in done.err) == (0, False), done.err
    assert load_bundle(tmp_path / "model").manifest.labels == ("b", "a")
    assert_same_input(tmp_path / "model", timm.data.create_transform(**timm.data.resolve_data_config(sizes)))

    transformers.ViTImageProcessor(size=32).save_pretrained(tmp_path / "hub")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "hub")
    assert run_cli("import", tmp_path / "hub", "--out", tmp_path / "model", "--force").code == 0
    assert_same_input(tmp_path / "model", lambda picture: processor(picture, return_tensors="pt").pixel_values[0])


def test_an_adapter_is_told_to_merge(tmp_path):
    network = save_timm(tmp_path / "beside its base")
    (tmp_path / "alone").mkdir()
    for folder in ("alone", "beside its base"):
        (tmp_path / folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    torch.save(network.state_dict() | {"fc.lora_A.default.weight": torch.ones(2, 2)}, tmp_path / "unmerged.pth")
    for name in ("alone", "beside its base", "unmerged.pth"):
        done = run_cli(
            "import", tmp_path / name, "--arch", "timm:test_resnet", "--labels", "a,b", "--out", tmp_path / "m"
        )
        assert (done.code, "Merge it" in done.err, len(done.err.splitlines())) == (1, True, 1), done.err
