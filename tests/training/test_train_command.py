import subprocess
import sys

import numpy as np
import pytest
import torch

from demur import Predictor
from demur.bundle import load_bundle
from demur.training.augment import AUGMENTATIONS
from support import draw_shape, run_cli, write_shapes
from support.exports import skip_exports
from support.servers import wait_until

SMALL = ("--size", "16", "--arch-option", "base_channels=4", "--batch-size", "16")


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("few"), per_class=40)


def test_a_folder_of_classes_becomes_a_model(shapes_model):
    predictor, rng = Predictor(shapes_model), np.random.default_rng(99)
    assert [predictor.predict(draw_shape(label, rng)).label for label in ["disc", "square"] * 5] == [
        "disc",
        "square",
    ] * 5
    assert {path.name.split("-")[0] for path in shapes_model.iterdir()} == {"model.json", "weights", "graph", "splits"}


def test_a_killed_run_resumes_to_the_same_weights(few, tmp_path, monkeypatch):
    def command(out):
        return ["train", few, *SMALL, "--epochs", "20", "--augment", ",".join(AUGMENTATIONS), "--out", tmp_path / out]

    skip_exports(monkeypatch)
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))  # sums round by how they are shared out
    assert run_cli(*command("whole")).code == 0
    with subprocess.Popen([sys.executable, "-m", "demur", *command("killed")], stderr=subprocess.DEVNULL) as process:
        wait_until((tmp_path / "killed/model-latest.pt").exists)
        process.kill()

    assert "--resume" in run_cli(*command("killed")).err
    assert "other seed" in run_cli(*command("killed"), "--resume", "--seed", 5).err
    resumed = run_cli(*command("killed"), "--resume")
    assert resumed.code == 0, resumed.err
    assert "Epoch 1 of" not in resumed.err
    assert load_bundle(tmp_path / "killed").files == load_bundle(tmp_path / "whole").files


@pytest.mark.parametrize("frozen", [True, False])
def test_a_frozen_backbone_stays_as_it_was(few, tmp_path, monkeypatch, frozen):
    skip_exports(monkeypatch)
    flags = ["--arch", "timm:test_resnet", "--size", 32, "--epochs", 1, "--batch-size", 16]
    done = run_cli("train", few, "--out", tmp_path, *flags, *["--freeze-backbone"] * frozen)
    assert "no dropout of its own" in done.err
    bundle = load_bundle(tmp_path)
    torch.manual_seed(0)
    before, after = bundle.manifest.new_network().state_dict(), bundle.network().state_dict()
    changed = {key for key in before if not torch.equal(before[key], after[key])}
    assert changed == {"fc.weight", "fc.bias"} if frozen else "bn1.running_mean" in changed


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (("--augment", "spin"), "flip, turn"),
        (("--no-augment", "spin"), "flip, turn"),
        (("--split", "60,20,20"), "four percentages"),
        (("--split", "60,7,13,nan"), "four percentages"),
        (("--pretrained",), "no published weights"),
        (("--intensity", "9:1"), "low to high"),
    ],
)
def test_bad_flags(few, tmp_path, flags, advice):
    assert advice in run_cli("train", few, "--out", tmp_path, *flags).err


def test_it_says_what_a_split_by_patient_can_prove(few, tmp_path, monkeypatch):
    skip_exports(monkeypatch)
    files = sorted(few.glob("*/*.png"))
    lines = [f"{file},{file.parent.name},p{number // 2}" for number, file in enumerate(files)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *lines]))
    flags = ("--epochs", 1, "--split", "40,10,50,0", "--no-augment", "colour,stain")
    done = run_cli("train", tmp_path / "labels.csv", "--out", tmp_path / "model", *SMALL, *flags)
    assert "32 train, 8 val, 40 calibration, 0 test" in done.err
    assert "With 20 patients, the calibration part can certify at best an error rate of 20%" in done.err


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_an_augmentation_changes_some_images_and_keeps_them_images(name, channels):
    torch.manual_seed(0)
    images = torch.rand(64, channels, 16, 16)
    before, changed = images.clone(), AUGMENTATIONS[name](images)
    assert torch.equal(images, before)
    assert changed.shape == images.shape
    assert 0 <= changed.min() < changed.max() <= 1
    assert (changed != images).flatten(1).any(1).sum() > 4
