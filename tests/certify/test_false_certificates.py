"""Ordinary ways to a certificate that is untrue. Each must be closed."""

import shutil

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from demur import Predictor
from demur.bundle import load_bundle, save_bundle
from demur.runtime.sampler import ArraySampler, Draws
from demur.storage import cache_dir
from release import FIRST
from support import contents, draw_shape, edit, encode, run_cli, write_shapes
from support.exports import skip_exports

LOOSE = ("--max-error", 0.2)


def table(folder, group_of, per_class=60):
    files = sorted(write_shapes(folder, per_class, seed=5).glob("*/*.png"))
    lines = [f"{file},{file.parent.name},{group_of(number)}" for number, file in enumerate(files)]
    (folder / "labels.csv").write_text("\n".join(["path,label,group", *lines]))
    return folder / "labels.csv"


@pytest.mark.parametrize("change", [{"crop": 0.95}, {"interpolation": "lanczos", "crop": 0.7}, {"intensity": "minmax"}])
@pytest.mark.parametrize("is_old", [False, True])
def test_editing_the_preprocessing_does_not_erase_the_training_record(
    model, shapes, tmp_path, monkeypatch, change, is_old
):
    if is_old:
        skip_exports(monkeypatch)
    folder = shutil.copytree(FIRST / "shapes", tmp_path / "old") if is_old else model
    edit(folder, lambda fields: fields["preprocessing"].update(change))
    done = run_cli("calibrate", folder, shapes, *LOOSE, "--max-miss", "none")
    assert "Leaving out 360 images that the model trained on" in done.err


@pytest.mark.parametrize("blank", ["", "N/A", "unknown"])
def test_images_with_no_patient_do_not_certify(model, tmp_path, blank):
    data = table(tmp_path / "data", lambda number: f"p{number // 4}" if number % 4 == 0 else blank)
    done = run_cli("calibrate", model, data, "--max-error", 0.05)
    assert done.code == 1
    assert "90 images with a blank group id will not certify" in done.err
    assert "on 20 patients" in done.err


def test_brightened_copies_count_once(model, tmp_path):
    for file in list(write_shapes(tmp_path / "data", per_class=30, seed=5).glob("*/*.png")):
        for step in range(1, 12):
            ImageEnhance.Brightness(Image.open(file)).enhance(1 - step / 100).save(
                file.with_stem(f"{file.stem}-{step}")
            )
    done = run_cli("calibrate", model, tmp_path / "data")
    assert done.code == 1
    assert "on 40 distinct images (480 images in all)" in done.err


def test_an_absent_class_is_refused_unless_it_is_said_never_to_occur(model, tmp_path):
    shutil.rmtree(write_shapes(tmp_path / "data", per_class=90, seed=5) / "square")
    assert "No certifying image is of square" in run_cli("calibrate", model, tmp_path / "data", *LOOSE).err
    assert run_cli("calibrate", model, tmp_path / "data", *LOOSE, "--prevalence", "square=0").code == 0
    assert Predictor(model).info.guarantee.mix == {"disc": 1, "square": 0}


def test_seeds_change_nothing_and_other_retries_are_counted(model, unseen, tmp_path):
    for seed in (0, 1):
        assert run_cli("calibrate", model, unseen, *LOOSE, "--seed", seed, "--out", tmp_path / str(seed)).code == 0
    assert Predictor(tmp_path / "0").certificate == Predictor(tmp_path / "1").certificate
    assert Predictor(tmp_path / "1").info.guarantee.attempts == 1

    assert run_cli("calibrate", model, unseen, "--score", "entropy").code == 1
    done = run_cli("calibrate", model, unseen, "--max-error", 0.15)
    assert "attempt 3 on these images" in done.err
    assert "up to 15.0%, not 5%" in done.err

    shutil.rmtree(cache_dir() / "attempts")  # the folder remembers too
    run_cli("calibrate", model, unseen, "--max-error", 0.12)
    assert Predictor(model).info.guarantee.attempts == 4
    run_cli("calibrate", model, write_shapes(tmp_path / "fresh", 60, seed=8), *LOOSE)
    assert Predictor(model).info.guarantee.attempts == 1


def test_the_caveat_about_val_stays(model, tmp_path):
    save_bundle(load_bundle(model).without("splits"), model)  # as if imported
    write_shapes(tmp_path / "data/val", per_class=60, seed=5)
    for data in ("data", "data", "data/val"):
        assert "A share of val certifies" in run_cli("calibrate", model, tmp_path / data, *LOOSE).err
    assert run_cli("history", model).out.count("A share of val certifies") == 3


def test_reordered_outputs_void_the_guarantee(model, unseen, monkeypatch):
    run_cli("calibrate", model, unseen, *LOOSE)
    draw = ArraySampler.__call__

    def reordered(*args):
        outputs, features = draw(*args)
        return Draws(outputs[..., ::-1], features)

    assert Predictor(model).info.guarantee
    monkeypatch.setattr(ArraySampler, "__call__", reordered)
    assert Predictor(model).info.guarantee is None


def test_only_the_certified_frame_has_the_guarantee(model, tmp_path):
    rng = np.random.default_rng(0)

    def stack(label):
        return encode(draw_shape(label, rng), "TIFF", save_all=True, append_images=[draw_shape(label, rng)])

    for number in range(100):
        label = ["disc", "square"][number % 2]
        (tmp_path / "data" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / label / f"{number}.tif").write_bytes(stack(label))
    assert run_cli("calibrate", model, tmp_path / "data", *LOOSE, "--frame", 1).code == 0
    predictor = Predictor(model)
    assert predictor.predict(stack("disc"), frame=1).guarantee.frame == 1
    assert predictor.predict(stack("disc"), frame=0).guarantee is None


@pytest.mark.parametrize(
    "change",
    [{"max_error": 0.001}, {"confidence": 0.9999}, {"max_miss": {"disc": 0.001}}, {"max_false": {"disc": 0.5}}],
    ids=str,
)
@pytest.mark.parametrize("is_old", [False, True])
def test_a_guarantee_edited_by_hand_is_not_believed(model, unseen, tmp_path, change, is_old):
    if is_old:
        model = shutil.copytree(FIRST / "shapes", tmp_path / "old")
    else:
        run_cli("calibrate", model, unseen, "--max-error", 0.1)
    assert load_bundle(model).manifest.valid_certificate
    edit(model, lambda fields: fields["certificate"]["guarantee"].update(change))
    assert load_bundle(model).manifest.valid_certificate is None


def test_unreadable_files_are_counted_and_too_many_refused(model, tmp_path):
    files, before = sorted(write_shapes(tmp_path / "data", 60, seed=5).glob("*/*.png")), contents(model)
    shutil.copytree(tmp_path / "data", tmp_path / "worse")
    for file in files[::3]:
        (tmp_path / "worse" / file.parent.name / file.name).write_bytes(b"")
    assert "40 of 120 files could not be read" in run_cli("calibrate", model, tmp_path / "worse", *LOOSE).err
    assert contents(model) == before

    files[0].write_bytes(b"")
    assert run_cli("calibrate", model, tmp_path / "data", *LOOSE).code == 0
    assert "1 file could not be read" in run_cli("history", model).out
