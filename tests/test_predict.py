import csv
import json
import shutil

import numpy as np
import pytest

from demur.triage.policy import DEFAULT_THRESHOLD, FamiliarityLimits, Policy
from support import AMBIGUOUS, CLEAR, encode, noise, run_cli


@pytest.fixture
def inbox(tmp_path):
    folder = tmp_path / "inbox"
    (folder / "deeper").mkdir(parents=True)
    shutil.copy(CLEAR, folder / "a.png")
    (folder / "b.png").write_bytes(CLEAR.read_bytes()[:200])
    shutil.copy(AMBIGUOUS, folder / "deeper" / "no-suffix")
    (folder / ".DS_Store").write_bytes(b"\0")
    return folder


def test_offline_answers_are_the_services(inbox, server, tmp_path):
    done = run_cli("predict", "digits", inbox, "--out", tmp_path / "out.jsonl")
    clear, broken, ambiguous = map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())

    assert done.code == 1
    assert broken["abstain"] is True
    assert "truncated" in broken["error"]
    for row, image in ((clear, CLEAR), (ambiguous, AMBIGUOUS)):
        served = server.http.post("/predict", content=image.read_bytes()).json()
        assert row["probability"] == pytest.approx(served["probability"], abs=1e-5)
        assert (row["label"], row["reasons"], row["model"]) == (served["label"], served["reasons"], served["model"])


def test_the_table(inbox):
    header, clear, broken, ambiguous = run_cli("predict", "digits", inbox).out.splitlines()
    assert header.split() == ["file", "label", "probability", "variance", "decision"]
    assert clear.endswith("answered")
    assert "error: " in broken
    assert "review: uncertain" in ambiguous


def test_names_stay_text_in_csv(tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=cmd|' calc'!A0.png", 'né,"x".png']
    for name in names:
        (tmp_path / name).write_bytes(encode(noise(9, 9, 3)))
    assert run_cli("predict", tiny_model, *names, "--out", "out.csv").code == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["file"] for row in csv.DictReader(file)] == ["'" + names[0], names[1]]


def test_rank_puts_the_doubtful_first(inbox):
    done = run_cli("rank", "digits", inbox, "--top", 1, "--format", "jsonl")
    assert json.loads(done.out)["file"].endswith("no-suffix")
    assert "b.png" in done.err


def test_an_uncalibrated_model_has_the_default_threshold_and_no_guarantee(tiny):
    prediction = tiny.predict(noise(20, 20, 3))
    assert (prediction.uncertainty.score, prediction.uncertainty.threshold) == ("variance", DEFAULT_THRESHOLD)
    assert prediction.guarantee is None


def test_nan_never_passes_the_policy():
    policy, nan = Policy(familiarity=FamiliarityLimits(max_distance=9, min_sharpness=0)), np.array([np.nan])
    assert policy.uncertain(nan).all()
    assert policy.unfamiliar(nan, np.ones(1)).all()
    assert policy.unfamiliar(np.ones(1), nan).all()
