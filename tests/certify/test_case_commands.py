"""`calibrate --case-call`, `evaluate` and `predict --by-case`."""

import csv
import json
import shutil

import pytest

from demur import Predictor
from support import contents, edit, run_cli
from support.slides import SIZE, write_slides
from support.traffic import shape

CALL = ("--max-error", 0.1, "--case-call", "disc", "--max-missed-cases", 0.1)


def test_the_certificate_records_its_cases(caller, caller_model):
    guarantee, cases = caller.info.guarantee, caller.info.guarantee.certified_cases
    assert (guarantee.case_call, guarantee.max_missed_cases, guarantee.max_false_cases) == ("disc", 0.1, None)
    assert (cases.fewest_images, cases.most_images, cases.fewest_positive_images) == (SIZE, SIZE, 2)
    assert cases.positive + cases.negative == caller.certificate.units
    assert caller.case_rule.clear is None
    assert "at most 10% of the cases with any disc image are called negative" in run_cli("history", caller_model).out


@pytest.mark.parametrize(
    "change",
    [
        lambda fields: fields["policy"]["cases"].update(depth=1),
        lambda fields: fields["certificate"]["guarantee"].update(max_missed_cases=0.01),
    ],
)
def test_an_edited_rule_or_rate_calls_no_case(caller_model, tmp_path, change):
    edit(model := shutil.copytree(caller_model, tmp_path / "model"), change)
    assert (Predictor(model).info.guarantee, Predictor(model).case_rule) == (None, None)


def test_a_further_calibration_keeps_the_call_until_it_is_dropped(model, slides):
    done = run_cli("calibrate", model, slides, *CALL, "--max-false-cases", 0.15)
    assert "assumes a reader who is right" in done.out, done.err
    assert Predictor(model).case_rule.clear.images >= 2

    assert run_cli("calibrate", model, slides, "--max-error", 0.15, "--max-missed-cases", 0.2).code == 0
    guarantee = Predictor(model).info.guarantee
    assert (guarantee.case_call, guarantee.max_missed_cases, guarantee.max_false_cases) == ("disc", 0.2, 0.15)

    assert run_cli("calibrate", model, slides, "--max-error", 0.15, "--case-call", "none").code == 0
    assert (Predictor(model).info.guarantee.case_call, Predictor(model).case_rule) == (None, None)
    assert run_cli("rollback", model).code == 0
    assert Predictor(model).case_rule.label == "disc"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--case-call", "ring", "--max-missed-cases", 0.1), "--case-call names ['ring'], but the model's labels are"),
        (("--case-call", "disc"), "--case-call needs --max-missed-cases"),
        (("--max-false-cases", 0.1), "needs --case-call"),
        ((*CALL, "--no-guarantee"), "rules out --no-guarantee"),
        ((*CALL, "--max-missed-cases", 10), "lie between 0 and 1"),
        ((*CALL, "--max-missed-cases", 0.01), "--max-missed-cases 0.01 takes at least 299 positive cases"),
        ((*CALL, "--max-false-cases", 0.05), "--max-false-cases 0.05 takes at least 59 negative cases"),
        ((*CALL, "--max-error", 0.01), "alone would pass.\nThe promise on single images, --max-error 0.01, must hold"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(model, slides, flags, message):
    before, done = contents(model), run_cli("calibrate", model, slides, *flags)
    assert (done.code, contents(model)) == (1, before)
    assert message in done.err


def test_data_without_groups_has_no_cases(certified_model, model):
    done = run_cli("calibrate", model, certified_model.parent / "data", *CALL)
    assert done.code == 1
    assert "name no cases. Give a table with a group column" in done.err


def evaluated(model, table, out):
    done = run_cli("evaluate", model, table, "--out", out, "--changed-images", 0, "--require-kept")
    cases = list(csv.DictReader((out / "cases.csv").read_text("utf-8-sig").splitlines()))
    return done, json.loads((out / "metrics.json").read_text())["by_case"], cases


def test_evaluate_shows_the_call_kept(caller_model, tmp_path):
    done, by_case, cases = evaluated(caller_model, write_slides(tmp_path / "data", [0, 2, 3, 4] * 13, 6), tmp_path)
    assert done.code == 0, done.out
    assert (by_case["sensitivity"]["count"], by_case["specificity"]["count"], by_case["missed"]) == (39, 13, [])
    assert by_case["sensitivity"]["low"] == pytest.approx(0.025 ** (1 / 39))
    assert {case["looks"] for case in cases if case["true_call"] == "positive"} == {"1"}
    assert by_case["mean_looks"] == pytest.approx(sum(int(case["looks"]) for case in cases) / 52)


def test_missed_cases_break_the_promise_and_are_shown_with_their_images(caller_model, tmp_path):
    """One wrong image in twelve is within the promise on images. Here it is each case's only positive one."""
    table = write_slides(tmp_path / "data", [0] * 8 + [2] * 4, seed=7)
    rows = table.read_text().splitlines()
    hidden = [
        row.replace("square", "disc") if "/00.png" in row and place < 6 * SIZE else row
        for place, row in enumerate(rows)
    ]
    table.write_text("\n".join(hidden))

    done, by_case, cases = evaluated(caller_model, table, tmp_path)
    assert done.code == 3
    assert "The promise that at most 10% of the cases with any disc image are called negative does not" in done.out
    assert by_case["missed"] == [f"slide-7-{number:02}" for number in range(6)]
    assert cases[0]["missed_images"] == "slide-7-00/00.png"
    missed = (tmp_path / "report.html").read_text().split("Missed: ")[1]
    assert 'alt="slide-7-00/00.png"' in missed


def test_predict_by_case(caller_model, tmp_path):
    write_slides(tmp_path, [0, 2, 1], seed=8)
    shutil.copy(tmp_path / "slide-8-01/11.png", tmp_path / "slide-8-01/copy.png")
    (tmp_path / "slide-8-01/torn.png").write_bytes(b"torn")
    for file in sorted((tmp_path / "slide-8-02").iterdir())[2:]:
        file.unlink()
    (tmp_path / "slide-8-03").mkdir()
    for name in ("a.png", "b.png"):
        (tmp_path / "slide-8-03" / name).touch()

    done = run_cli("predict", caller_model, tmp_path, "--by-case", "--format", "jsonl")
    healthy, ill, small, empty = map(json.loads, done.out.splitlines())
    assert (done.code, "torn.png" in done.err) == (1, True)
    assert (healthy["call"], healthy["abstain"], healthy["look_at"]) == ("negative", False, [])
    assert healthy["guarantee"]["max_missed_cases"] == 0.1
    assert (ill["call"], ill["reasons"], ill["images"], ill["unreadable"]) == (None, ["waiting"], SIZE, 1)
    assert (sorted(ill["look_at"][:2]), len(ill["look_at"])) == (["10.png", "11.png"], 3)
    assert (small["call"], small["guarantee"], small["reasons"]) == (None, None, ["waiting", "too_few_images"])
    assert (empty["call"], empty["images"], empty["unreadable"]) == (None, 0, 2)


def test_a_model_with_no_call_gives_shares_by_case(certified_model, tmp_path):
    write_slides(tmp_path / "data", [3], seed=9)
    assert (
        run_cli("predict", certified_model, tmp_path / "data", "--by-case", "--out", tmp_path / "cases.csv").code == 0
    )
    [row] = csv.DictReader((tmp_path / "cases.csv").read_text("utf-8-sig").splitlines())
    assert (row["call"], "no_certified_call" in row["reasons"]) == ("", True)
    assert float(row["low_disc"]) < 0.25 < float(row["high_disc"])
    assert "% square" in run_cli("predict", certified_model, tmp_path / "data/slide-9-00", "--by-case").out


def test_an_image_in_no_case_is_not_passed_over(caller_model, tmp_path):
    write_slides(tmp_path, [0])
    (tmp_path / "stray.png").write_bytes(shape()[0])
    assert "stray.png' lies beside the cases' folders" in run_cli("predict", caller_model, tmp_path, "--by-case").err
    assert "takes folders" in run_cli("predict", caller_model, tmp_path / "stray.png", "--by-case").err
