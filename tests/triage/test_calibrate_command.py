import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from demur import Predictor
from demur.bundle import load_bundle
from support import draw_shape, noise, run_cli, write_shapes


@pytest.fixture
def model(shapes_model, tmp_path):
    return shutil.copytree(shapes_model, tmp_path / "model")


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_from_a_trained_model_to_a_certified_one(model, shapes):
    done = run_cli("calibrate", model, shapes, "--max-error", 0.1, "--max-miss", "disc=0.2")
    assert done.code == 0, done.err
    predictor, rng = Predictor(model), np.random.default_rng(7)
    assert predictor.certificate.cases == 80  # two thirds of the middle fifth
    assert predictor.info.guarantee.model_dump() == {"max_error": 0.1, "confidence": 0.95, "max_miss": {"disc": 0.2}}

    fresh = [predictor.predict(draw_shape("disc", rng)) for _ in range(40)]
    assert sum(not each.abstain and each.label == "disc" for each in fresh) > 25
    blurred = draw_shape("disc", rng).filter(ImageFilter.GaussianBlur(2))
    for foreign in (noise(16, 16, 3), Image.new("RGB", (16, 16), "white"), blurred):
        assert "unfamiliar" in predictor.predict(foreign).reasons


def test_the_certificate_counts_what_serving_does(model, tmp_path):
    for seed, part in enumerate(["val", "calibration"], start=1):
        write_shapes(tmp_path / "data" / part, per_class=40, seed=seed)
    (tmp_path / "data/calibration/disc/0.png").rename(tmp_path / "data/calibration/square/mislabelled.png")
    assert run_cli("calibrate", model, tmp_path / "data", "--max-error", 0.2, "--score", "entropy").code == 0

    predictor, files = Predictor(model), list((tmp_path / "data/calibration").glob("*/*.png"))
    served = [(predictor.predict(file), file.parent.name) for file in files]
    answered = [each.label == truth for each, truth in served if not each.abstain]
    certificate = predictor.certificate
    assert (certificate.cases, certificate.answered, certificate.errors) == (80, len(answered), answered.count(False))
    assert predictor.info.score == "entropy"


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        ((), "at least 299"),
        ((), "These cases reach --max-error 0.0"),
        (("--max-error", 0.2, "--max-miss", "disc=0.01"), "cases of 'disc'"),
        (("--max-miss", "oval=0.1"), "labels are ['disc', 'square']"),
        (("--max-miss", "disc"), "LABEL=RATE"),
        (("--max-error", 5), "give 0.01"),
    ],
)
def test_failing_leaves_the_model_as_it_was(model, shapes, flags, advice):
    before = contents(model)
    done = run_cli("calibrate", model, shapes, *flags)
    assert done.code == 1
    assert advice in done.err
    assert contents(model) == before


def test_out_makes_a_copy_and_bundled_models_need_it(model, shapes, tmp_path):
    assert "--out" in run_cli("calibrate", "digits", shapes).err
    before = contents(model)
    assert run_cli("calibrate", model, shapes, "--max-error", 0.1, "--out", tmp_path / "copy").code == 0
    assert contents(model) == before
    assert load_bundle(tmp_path / "copy").manifest.valid_certificate


def test_a_group_counts_once(model, tmp_path):
    files = sorted(write_shapes(tmp_path / "data", per_class=90, seed=5).glob("*/*.png"))
    lines = [f"{file},{file.parent.name},p{number // 2}" for number, file in enumerate(files)]
    (tmp_path / "cases.csv").write_text("\n".join(["path,label,group", *lines]))
    assert "each group counts equally" in run_cli("calibrate", model, tmp_path / "cases.csv", "--max-error", 0.2).out
    certificate = load_bundle(model).manifest.certificate
    assert (certificate.cases, certificate.guarantee.per_group) == (60, True)
