"""`demur train --from`"""

import shutil

import numpy as np
import pytest
import torch

from demur.bundle import Architecture, Bundle, Manifest, load_bundle
from demur.bundle.manifest import Head
from demur.datasets.labels import Labelled
from demur.images import Preprocessing, read_image
from demur.training.adapting import AdaptedStart
from demur.training.preparing import Flags
from support import contents, edit, encode, make_model, noise, run_cli, write_shapes
from support.exports import skip_exports


@pytest.fixture(autouse=True)
def quickly(monkeypatch):
    skip_exports(monkeypatch)


def parent_of(labels, **architecture):
    activation = "sigmoid" if architecture.get("single_output") else "softmax"
    manifest = Manifest(
        architecture=Architecture(**{"name": "compact-cnn", "options": {"base_channels": 4}} | architecture),
        labels=labels,
        preprocessing=Preprocessing(size=32),
        activation=activation,
    )
    return Bundle("parent", manifest).with_weights(manifest.new_network())


def outputs(parent, labels):
    inputs = torch.rand(2, 3, 32, 32)
    _, network = AdaptedStart(parent, Flags("class", {}, None, None, 0, False, False)).network(Labelled([], labels))
    with torch.no_grad():
        return parent.network()(inputs), network(inputs)


HEAD = Head(replaces="fc", layers=(("linear", 96, 3), ("relu",), ("linear", 3, 3)))  # as wide as it has classes


@pytest.mark.parametrize(
    "architecture", [{}, {"name": "timm:test_resnet", "options": {}, "head": HEAD}], ids=["own", "head"]
)
@pytest.mark.parametrize("labels", ["ca", "cab", "abcd", "xyb"])
def test_each_class_that_the_parent_has_keeps_its_output(architecture, labels):
    before, after = outputs(parent_of(tuple("abc"), **architecture), tuple(labels))
    expected = [before[:, "abc".index(label)] if label in "abc" else before.mean(1) for label in labels]
    torch.testing.assert_close(after, torch.stack(expected, 1))


def test_a_single_output_becomes_two_with_the_same_probabilities():
    before, after = outputs(parent_of(("no", "yes"), single_output=True), ("yes", "no"))
    torch.testing.assert_close(after.softmax(1)[:, :1], before.sigmoid())


def test_a_few_images_all_train_and_the_child_remembers_its_parent(certified_model, shapes, tmp_path):
    data, child = write_shapes(tmp_path / "data", per_class=10, seed=3), tmp_path / "child"
    (data / "disc").rename(data / "Disc")
    (data / "noise").mkdir()
    for seed in range(10):
        (data / f"noise/{seed}.png").write_bytes(encode(noise(16, 16, 3, seed=seed)))
    done = run_cli("train", data, "--from", certified_model, "--out", child, "--epochs", 120, "--augment", "flip")
    assert done.code == 0, done.err
    assert "Images: 30 train, 0 val" in done.err
    assert "1% takes about 449 more labelled images, 5% about 89, 10% about 44" in done.err

    parent, bundle = load_bundle(certified_model).manifest, load_bundle(child)
    manifest = bundle.manifest
    assert (manifest.labels, manifest.preprocessing) == (("disc", "square", "noise"), parent.preprocessing)
    assert (manifest.certificate, manifest.history, manifest.policy.familiarity) == (None, (), None)
    assert (manifest.parent.version, manifest.symmetries) == (parent.version, ("flip",))
    assert f"Adapted from shapes, version {parent.version}" in run_cli("history", child).out
    unseen = [shapes / "disc/0.png", shapes / "square/0.png", noise(16, 16, 3, seed=99)]
    pixels = np.stack([read_image(each, manifest.preprocessing) for each in unseen])
    assert bundle.network()(torch.tensor(pixels)).argmax(1).tolist() == [0, 1, 2]

    refused = run_cli("calibrate", child, data, "--max-error", 0.05)
    assert "about 89 more labelled images" in refused.err and "shadow" in refused.err
    assert (
        "360 images that trained the model"
        in run_cli("evaluate", child, shapes, "--out", tmp_path / "r", "--changed-images", 0).out
    )


def test_what_trained_the_parent_is_never_held_out(shapes_model, shapes, tmp_path):
    done = run_cli("train", shapes, "--from", shapes_model, "--out", tmp_path / "child", "--epochs", 1, "--seed", 5)
    assert "that trained the parent in the train part" in done.err
    parent, child = (load_bundle(each).arrays("splits") for each in (shapes_model, tmp_path / "child"))
    assert np.isin(parent["train"], child["train"]).all()
    assert not np.isin(parent["train"], np.concatenate([child["val"], child["calibration"], child["test"]])).any()


def test_what_the_data_says_trained_an_imported_parent_never_certifies_its_child(tmp_path):
    parent, child = make_model(tmp_path / "parent", ["disc", "square"]), tmp_path / "child"
    write_shapes(tmp_path / "data/train", per_class=150)
    write_shapes(tmp_path / "data/test", per_class=10, seed=1)
    assert (
        "Images: 300 train, 0 val"
        in run_cli("train", tmp_path / "data", "--from", parent, "--out", child, "--epochs", 1).err
    )
    assert "No image here can certify" in run_cli("calibrate", child, tmp_path / "data", "--max-error", 0.5).err


def test_what_cannot_be_adapted_gets_one_line_and_changes_nothing(model, shapes, tmp_path):
    def renamed(architecture):
        folder = shutil.copytree(model, tmp_path / architecture)
        edit(folder, lambda fields: fields["architecture"].update(name=architecture))
        return folder

    before = contents(model)
    for parent, flags, cause in [
        (renamed("onnx"), (), "came from an ONNX file"),
        (renamed("ensemble"), (), "is an ensemble"),
        (tmp_path / "nowhere", (), "neither a folder"),
        (model, ("--size", 32, "--channels", 3), "Leave out --size."),
        (model, ("--arch", "compact-cnn"), "Leave out --arch"),
        (model, ("--out", model, "--force"), "would replace"),
    ]:
        done = run_cli("train", shapes, "--from", parent, "--out", tmp_path / "child", *flags)
        assert (done.code, cause in done.err, len(done.err.splitlines())) == (1, True, 1), done.err
    assert (contents(model), (tmp_path / "child").exists()) == (before, False)
