import json
import shutil

import pytest

from demur.reports import plots
from support import run_cli, write_shapes
from support.traffic import OTHER


@pytest.fixture(scope="module")
def loose(shapes_model, shapes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("certified") / "shapes"
    assert run_cli("calibrate", shapes_model, shapes, "--max-error", 0.1, "--out", folder).code == 0
    return folder


@pytest.fixture
def evaluate(loose, tmp_path, monkeypatch):
    for plot in ("risk_coverage_plot", "reliability_plot", "variance_plot"):  # slow, and no part of an outcome
        monkeypatch.setattr(plots, plot, lambda _: b"")

    def run(data, *flags, model=loose):
        quick = ("--no-galleries", "--changed-images", 0, "--require-kept")
        done = run_cli("evaluate", model, data, "--out", tmp_path / "report", *quick, *flags)
        figures = json.loads((tmp_path / "report/metrics.json").read_text())
        assert done.code == {"kept": 0, "broken": 3, "inconclusive": 4, "uncertified": 4}[figures["outcome"]]
        return figures, done.out

    return run


def test_kept_and_broken(evaluate, loose, tmp_path):
    data = write_shapes(tmp_path / "data", per_class=40, seed=1)
    assert evaluate(data)[0]["outcome"] == "kept"
    for file in sorted(data.glob("disc/*"))[:25]:
        file.rename(data / "square" / f"misfiled-{file.name}")
    assert evaluate(data)[0]["outcome"] == "broken"
    assert run_cli("evaluate", loose, data, "--out", tmp_path / "plain", "--changed-images", 0).code == 0


@pytest.mark.parametrize("patient", ["one patient", ""], ids=["of one patient", "with no id"])
def test_many_wrong_answers_cannot_hide_behind_a_count_of_patients(evaluate, tmp_path, patient):
    files = sorted(write_shapes(tmp_path / "data", per_class=100, seed=1).glob("*/*"))
    rows = [f"{file},{file.parent.name},{number}" for number, file in enumerate(files) if number % 5]
    wrong = [f"{file},{OTHER[file.parent.name]},{patient}" for file in files[::5]]
    for table, outcome in ((rows, "kept"), (rows + wrong, "inconclusive")):
        (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *table]))
        figures, said = evaluate(tmp_path / "labels.csv")
        assert figures["outcome"] == outcome
    assert "not image by image" in said


def test_six_images_are_too_few(evaluate, tmp_path):
    figures, said = evaluate(write_shapes(tmp_path / "data", per_class=3, seed=1))
    assert said.startswith("Too few images to tell")
    answered = figures["overall"]["coverage"]["value"]
    assert figures["more_needed"] == pytest.approx(29 / answered - 6, abs=1.5)  # 0.9 ** 29 < 0.05


def test_one_class_is_not_enough(evaluate, tmp_path):
    shutil.rmtree(write_shapes(tmp_path / "data", per_class=80, seed=1) / "square")
    figures, said = evaluate(tmp_path / "data")
    assert (figures["outcome"], "No image here is of square" in said) == ("inconclusive", True)


@pytest.mark.parametrize("part", ["train", "calibration"])
def test_images_that_the_model_has_used_prove_nothing(evaluate, shapes, part):
    figures, said = evaluate(shapes, "--split", part)
    assert (figures["outcome"], "already been trained, tuned or certified" in said) == ("inconclusive", True)


def test_what_is_left_of_mostly_unreadable_files_proves_nothing(evaluate, tmp_path):
    for file in list(write_shapes(tmp_path / "data", per_class=80, seed=1).glob("*/*[0-4].png")):
        file.write_bytes(b"")
    figures, said = evaluate(tmp_path / "data")
    assert (figures["outcome"], "80 files could not be read" in said) == ("inconclusive", True)


def test_many_images_of_few_patients_are_little_evidence(evaluate, tmp_path):
    files = sorted(write_shapes(tmp_path / "data", per_class=80, seed=1).glob("*/*.png"))
    lines = [f"{file},{file.parent.name},p{number % 8}" for number, file in enumerate(files)]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,group", *lines]))
    figures, said = evaluate(tmp_path / "labels.csv")
    assert said.startswith("Too few patients to tell")
    assert (figures["cases"], figures["independent_cases"], figures["unit"]) == (160, 8, "patient")
