import shutil

import numpy as np
import pytest
from PIL import Image, ImageFilter

from demur import Predictor
from demur.bundle import load_bundle
from support import contents, draw_shape, edit, noise, run_cli, write_shapes


def test_from_a_trained_model_to_a_certified_one(model, shapes):
    done = run_cli("calibrate", model, shapes, "--max-error", 0.1, "--max-miss", "disc=0.2")
    assert done.code == 0, done.err
    predictor, rng = Predictor(model), np.random.default_rng(7)
    assert predictor.certificate.cases == 80  # two thirds of the middle fifth
    assert predictor.info.guarantee.model_dump() == {
        "max_error": 0.1,
        "confidence": 0.95,
        "max_miss": {"disc": 0.2},
        "mix": {"disc": 0.5, "square": 0.5},
    }

    fresh = [predictor.predict(draw_shape("disc", rng)) for _ in range(40)]
    assert sum(not each.abstain and each.label == "disc" for each in fresh) > 25
    blurred = draw_shape("disc", rng).filter(ImageFilter.GaussianBlur(2))
    for foreign in (noise(16, 16, 3), Image.new("RGB", (16, 16), "white"), blurred):
        assert "unfamiliar" in predictor.predict(foreign).reasons


def test_reduced_scale_is_certified_with_the_model_and_kept_until_it_is_turned_off(model, shapes):
    def calibrated(*flags):
        assert run_cli("calibrate", model, shapes, "--max-error", 0.1, *flags).code == 0
        return Predictor(model)

    assert calibrated("--reduced-scale").manifest.preprocessing.reduced_scale
    kept = calibrated()
    assert kept.manifest.preprocessing.reduced_scale
    assert kept.info.guarantee

    tampered = shutil.copytree(model, model.with_name("tampered"))
    edit(tampered, lambda fields: fields["preprocessing"].pop("reduced_scale"))
    assert Predictor(tampered).info.guarantee is None
    assert not calibrated("--full-scale").manifest.preprocessing.reduced_scale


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
        ((), "images reach --max-error 0.0"),
        (("--max-error", 0.2, "--max-miss", "disc=0.01"), "images of 'disc'"),
        (("--max-miss", "oval=0.1"), "labels are ['disc', 'square']"),
        (("--max-miss", "disc"), "LABEL=RATE"),
        (("--max-error", 5), "give 0.01"),
        ((), "--no-guarantee"),
        (("--confidence", 0.05), "such as 0.95"),
        (("--max-false", "disc=lots"), "a number such as"),
        (("--max-error", 0.2, "--max-false", "disc=0.01"), "answers 'disc'"),
        (("--prevalence", "disc=0.7", "--prevalence", "square=0.7"), "add up to 1.4"),
        (("--views", "spin"), "'flip' or 'turn'"),
        (("--views", "flip,turn", "--samples", 4), "8 views need"),
    ],
)
def test_failing_leaves_the_model_as_it_was(model, unseen, flags, advice):
    before = contents(model)
    done = run_cli("calibrate", model, unseen, *flags)
    assert done.code == 1
    assert advice in done.err
    assert contents(model) == before


def test_out_makes_a_copy_and_bundled_models_need_it(model, unseen, tmp_path):
    assert "--out" in run_cli("calibrate", "digits", unseen).err
    before = contents(model)
    assert run_cli("calibrate", model, unseen, "--max-error", 0.1, "--out", tmp_path / "copy").code == 0
    assert contents(model) == before
    assert load_bundle(tmp_path / "copy").manifest.valid_certificate


def test_a_promise_by_patient_uses_every_image(model, tmp_path):
    files = sorted(write_shapes(tmp_path / "data", per_class=90, seed=5).glob("*/*.png"))
    lines = [f"{file},{file.parent.name},p{number // 2}" for number, file in enumerate(files)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *lines]))
    assert "on 60 patients (120 images in all)" in run_cli("calibrate", model, tmp_path / "labels.csv").err
    assert "Each patient counts equally" in run_cli("calibrate", model, tmp_path / "labels.csv", "--max-error", 0.2).out
    certificate = load_bundle(model).manifest.certificate
    assert (certificate.cases, certificate.units, certificate.guarantee.per_group) == (120, 60, True)


def test_no_guarantee_gives_a_threshold_and_promises_nothing(model, unseen):
    done = run_cli("calibrate", model, unseen, "--no-guarantee")
    assert done.out.startswith("Uncertified")
    answer = Predictor(model).predict(draw_shape("disc", np.random.default_rng(0)))
    assert (answer.guarantee, answer.familiarity is not None) == (None, True)
    assert "Uncertified" in run_cli("history", model).out


def test_the_guarantee_states_the_prevalence_that_it_assumes(model, unseen):
    flags = ("--max-error", 0.2, "--prevalence", "disc=0.1", "--max-false", "square=0.3")
    assert run_cli("calibrate", model, unseen, *flags).code == 0
    guarantee = Predictor(model).info.guarantee
    assert (guarantee.mix, guarantee.max_false) == ({"disc": 0.1, "square": 0.9}, {"square": 0.3})


def test_views_share_out_the_samples_and_are_certified(model, unseen):
    plain, image = Predictor(model), np.asarray(draw_shape("disc", np.random.default_rng(0)))
    assert run_cli("calibrate", model, unseen, "--max-error", 0.2, "--views", "flip,turn", "--samples", 16).code == 0
    viewing = Predictor(model)
    views = [np.rot90(mirror, turns) for mirror in (image, image[:, ::-1]) for turns in range(4)]
    expected = [plain.assess([plain.read(np.array(view))]).draws[0, 2 * n : 2 * n + 2] for n, view in enumerate(views)]
    np.testing.assert_allclose(viewing.assess([viewing.read(image)]).draws[0], np.concatenate(expected), atol=1e-6)
    assert viewing.info.guarantee
    assert Predictor(load_bundle(model).with_manifest(views=())).info.guarantee is None


def test_history_and_rollback(model, unseen, tmp_path):
    assert "never been calibrated" in run_cli("history", model).out
    run_cli("calibrate", model, unseen, "--max-error", 0.1, "--max-miss", "disc=0.2")
    first = Predictor(model)
    again = run_cli("calibrate", model, write_shapes(tmp_path / "new", 60, seed=3), "--max-error", 0.1)
    second = Predictor(model)
    assert f"replaces version {first.info.version}" in again.out
    assert second.info.version != first.info.version
    assert second.info.guarantee.max_miss == {"disc": 0.2}

    listing = run_cli("history", model).out
    assert listing.index(first.info.version) < listing.index(second.info.version) < listing.index("new  (in use)")
    image = draw_shape("disc", np.random.default_rng(0))
    assert run_cli("rollback", model).code == 0
    assert Predictor(model).predict(image) == first.predict(image)
    assert "no earlier calibration" in run_cli("rollback", model).err
    assert "no version 123" in run_cli("rollback", model, "123").err

    assert (
        run_cli("calibrate", model, unseen, "--max-error", 0.1, "--max-miss", "none", "--out", tmp_path / "b").code == 0
    )
    assert Predictor(tmp_path / "b").info.guarantee.max_miss == {}
    assert run_cli("rollback", tmp_path / "b", second.info.version).code == 0
    assert Predictor(tmp_path / "b").certificate == second.certificate


def test_allowing_variation_admits_a_dimmer_image_and_no_foreign_one(model, unseen):
    dimmer = [draw_shape("disc", np.random.default_rng(seed)).point(lambda level: 0.85 * level) for seed in range(20)]
    refused = []
    for flags in ((), ("--allow-variation",)):
        assert run_cli("calibrate", model, unseen, "--max-error", 0.2, *flags).code == 0
        refused.append(sum("unfamiliar" in each.reasons for each in Predictor(model).predict_many(dimmer)))
    assert refused[0] > 15 > 5 > refused[1]
    assert "unfamiliar" in Predictor(model).predict(noise(16, 16, 3)).reasons
