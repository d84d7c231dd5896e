"""Two models on the same images, and one model in each subgroup."""

import csv
import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.stats import binomtest

from demur import Predictor
from demur.certify import clustered
from demur.certify.clustered import Counts
from demur.certify.promises import Outcomes
from demur.reports.bands import subgroups_of
from demur.reports.subgroups import _examine, _for_one_of, _holds_ids
from support import make_model, run_cli, write_shapes
from support.reports import assert_fits_a_phone


@pytest.mark.parametrize(("hits", "trials"), [(0, 50), (3, 200), (40, 41)])
def test_on_single_images_the_interval_is_clopper_and_pearsons(hits, trials):
    found = clustered.rate(Counts(np.ones(trials, bool), np.arange(trials) < hits), np.arange(trials))
    exact = binomtest(hits, trials).proportion_ci()
    assert (found.low, found.high) == pytest.approx((exact.low, exact.high), rel=0.1, abs=1e-9)


def test_the_difference_is_covered_where_patients_fail_whole():
    """The first model errs on 10% of patients and the second on 4%, of whom half are the same."""
    rng, misses = np.random.default_rng(0), np.zeros(2)
    for _ in range(150):
        units = np.repeat(np.arange(80), rng.integers(1, 16, 80))
        luck, answered = rng.random(80)[units], rng.random((2, len(units))) < [[0.9], [0.7]]
        pair = Counts(answered[0], luck < 0.1), Counts(answered[1], (luck > 0.08) & (luck < 0.12))
        by_patient, by_image = clustered.difference(*pair, units), clustered.difference(*pair, np.arange(len(units)))
        misses += [not each.low <= 0.06 <= each.high for each in (by_patient, by_image)]
    assert misses[0] <= 7
    assert misses[1] > 50


def test_pairing_narrows_the_interval_but_never_to_nothing():
    same = Counts(np.ones(400, bool), np.arange(400) < 120)
    found = clustered.difference(same, same, np.arange(400))
    assert found.value == 0
    assert 0.005 < found.high < 0.012 and -0.012 < found.low < -0.005


def test_weights_undo_a_sample_that_prefers_the_doubtful():
    rng, misses = np.random.default_rng(1), np.zeros(2)
    for _ in range(100):
        is_doubtful = rng.random(4000) < 0.1
        wrong, chance = rng.random(4000) < np.where(is_doubtful, 0.3, 0.01), np.where(is_doubtful, 0.6, 0.1)
        drawn = rng.random(4000) < chance
        counts, units = Counts(np.ones(drawn.sum(), bool), wrong[drawn]), np.arange(drawn.sum())
        found = clustered.rate(counts, units, 1 / chance[drawn]), clustered.rate(counts, units)
        misses += [not each.low <= 0.039 <= each.high for each in found]
    assert misses[0] <= 5 and misses[1] > 90


@pytest.mark.parametrize("images_each", [1, 6])
def test_many_subgroups_raise_few_false_alarms_and_a_bad_one_is_found(certified, images_each):
    model, rng = certified.info, np.random.default_rng(2)
    units = np.repeat(np.arange(300), images_each)

    def is_flagged(error, guarantee):
        truth, wrong = units % 2, (rng.random(300) < error)[units]
        outcomes = Outcomes(np.zeros(len(units)), np.ones(len(units), bool), truth ^ wrong, truth, units)
        return (
            _examine([(certified.task.questions(guarantee)[0], outcomes, model.threshold)], has_groups=images_each > 1)[
                0
            ]
            == "broken"
        )

    def alarms(guarantee):
        return sum(any(is_flagged(0.02, guarantee) for _ in range(20)) for _ in range(25))

    corrected = _for_one_of(20, model.guarantee)
    assert alarms(corrected) <= 3
    assert images_each > 1 or alarms(model.guarantee) > 8
    assert sum(is_flagged(0.1, corrected) for _ in range(10)) == 10


def test_numbers_are_banded_and_texts_are_not():
    def sizes(cells):
        return {name: len(rows) for name, rows in subgroups_of(cells).items()}

    ages = {"under 20": 20, "20 to under 40": 20, "40 to under 60": 20, "60 and over": 20}
    assert sizes([str(age) for age in range(80)] + ["", "90+"]) == ages | {"90+": 1, "(blank)": 1}
    assert sizes([f"{age:03}Y" for age in range(79, 0, -1)] + ["011M"]) == ages
    assert list(sizes([f"0,{number:02}" for number in range(80)]))[:2] == ["under 0.2", "0.2 to under 0.4"]
    assert sizes(["m", "F", "M", "10", "2", "2.0"]) == {"2": 2, "10": 1, "F": 1, "m": 2}
    assert sizes([f"{age} years" for age in range(80)]) == ages
    assert sizes(["0"] * 60 + [str(packs) for packs in range(5, 19)]) == {"under 5": 60, "5 and over": 14}
    assert list(sizes(["1,200", "950", "3,400.5", "1,000,000"])) == ["950", "1,200", "3,400.5", "1,000,000"]
    assert list(sizes(["1,200", "950", "0,950", "3,4"])) == ["0,950", "1,200", "3,4", "950"]
    assert list(subgroups_of(["1.10", "1.1", "10", "2"], may_band=False)) == ["1.1", "1.10", "2", "10"]


def test_a_columns_name_tells_ids_from_measures():
    assert all(map(_holds_ids, ["Site", "scanner_id", "Ward number"]))
    assert not any(map(_holds_ids, ["Days in ward", "distance_to_centre", "parasite count"]))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Of 200 patients. One scanner's images are filed wrongly one time in four."""
    folder = write_shapes(tmp_path_factory.mktemp("new"), per_class=200, seed=9)
    rows = [("path", "label", "patient", "Patient Gender", "Patient Age", "Scanner")]
    for number, file in enumerate(sorted(folder.glob("*/*.png"))):
        patient, label = number // 2, file.parent.name
        scanner = "<b>rare" if patient % 50 == 1 else "old" if patient % 5 == 0 else "new"
        if patient % 20 == 0:
            label = "disc" if label == "square" else "square"
        rows.append((file.relative_to(folder), label, patient, "FM"[patient % 3 % 2], patient % 80, scanner))
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "table.csv"


def read_csv(file):
    with file.open(encoding="utf-8-sig", newline="") as opened:
        return list(csv.DictReader(opened))


def test_the_report_agrees_with_plain_counting(certified_model, certified, table, tmp_path, page):
    other = make_model(tmp_path / "other", ["square", "ring", "disc"], policy={"threshold": 1})
    flags = ("--against", other, "--by", "sex,age,scanner", "--changed-images", 0, "--require-kept")
    done = run_cli("evaluate", certified_model, table, "--out", tmp_path, *flags)
    assert done.code == 3, done.err
    figures, rows = json.loads((tmp_path / "metrics.json").read_text()), read_csv(table)
    said = [
        list(model.predict_many(table.parent / row["path"] for row in rows)) for model in (certified, Predictor(other))
    ]
    errors = [
        np.mean([each.label != row["label"] for each, row in zip(answers, rows, strict=True) if not each.abstain])
        for answers in said
    ]
    assert figures["comparison"]["error_difference"]["value"] == pytest.approx(errors[0] - errors[1])
    assert figures["outcome"] == "broken"
    assert (figures["comparison"]["units"], "error rate is lower" in done.out) == (200, True)
    differing = [
        row["path"] for row, a, b in zip(rows, *said, strict=True) if (a.label, a.abstain) != (b.label, b.abstain)
    ]
    assert sorted(row["file"] for row in read_csv(tmp_path / "differences.csv")) == sorted(differing)

    subgroups = {row["subgroup"]: row for row in read_csv(tmp_path / "subgroups.csv")}
    old = [(each, row) for each, row in zip(said[0], rows, strict=True) if row["Scanner"] == "old" and not each.abstain]
    counted = len(old), sum(each.label != row["label"] for each, row in old)
    assert (int(subgroups["old"]["answered"]), int(subgroups["old"]["wrong"])) == counted
    assert (subgroups["old"]["outcome"], subgroups["<b>rare"]["outcome"]) == ("broken", "too few")
    assert subgroups["new"]["outcome"] != "broken"
    assert {"F", "M", "under 20"} <= subgroups.keys()

    page.set_content((tmp_path / "report.html").read_text())
    expect(page.locator(".record")).to_contain_text(f"shapes {certified.info.version}")
    expect(page.locator(".record")).to_contain_text("at most 2% of answers are wrong")
    expect(page.locator(".record")).to_contain_text("Failed.")
    expect(page.locator(".subgroups tr", has_text="<b>rare")).to_contain_text(
        re.compile(r"It takes \d+ answered patients")
    )
    assert_fits_a_phone(page)


def test_the_comparison_leaves_out_what_made_the_other_model(shapes_model, shapes, tmp_path):
    fresh = make_model(tmp_path / "fresh", ["disc", "square"])
    done = run_cli("evaluate", fresh, shapes, "--against", shapes_model, "--out", tmp_path, "--changed-images", 0)
    assert "leaves out 480 images that helped to make shapes" in done.out
    assert json.loads((tmp_path / "metrics.json").read_text())["comparison"]["images"] == 120


def test_bad_input_gets_one_line_and_no_report(certified_model, table, shapes, tmp_path):
    for data, flags, cause in [
        (table, ("--by", "sex,ward"), "no column 'ward' for --by"),
        (table, ("--by", "patient,"), "no column '' for --by"),
        (shapes, ("--by", "sex"), "--by takes the columns of a table"),
        (table, ("--against", "digits"), "another task"),
    ]:
        done = run_cli("evaluate", certified_model, data, "--out", tmp_path / "report", *flags)
        assert (done.code, cause in done.err, len(done.err.splitlines())) == (1, True, 1), done.err
    assert not (tmp_path / "report").exists()
