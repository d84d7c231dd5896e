"""What release b0e4114 offered and stored keeps working. If one of these fails, fix the code."""

import json
import shutil
import subprocess
import sys

import pytest
import torch

from demur import Predictor
from release.freeze import FROZEN, SMALL, line_trainer
from release.surface import surface
from support import CLEAR, assert_same_answer, run_cli

ANSWERS = [json.loads(line) for line in (FROZEN / "answers.jsonl").read_text().splitlines()]


def test_every_name_flag_route_and_field_remains():
    released, today = json.loads((FROZEN / "surface.json").read_text()), surface()
    assert [name for name in released if name not in today] == []
    assert [(name, part) for name, parts in released.items() for part in parts if part not in today[name]] == []


@pytest.mark.parametrize(("name", "samples"), [("digits", 50), ("digits", 7), ("shapes", 50), ("shapes", 300)])
def test_the_same_answers_versions_and_guarantees(name, samples):
    predictor = Predictor(FROZEN / name if name == "shapes" else name, samples=samples)
    rows = [row for row in ANSWERS if (row["answer"]["model"]["name"], row["answer"]["samples"]) == (name, samples)]
    assert len(rows) == 6
    for row in rows:
        assert_same_answer(predictor.predict(FROZEN / "images" / row["image"]).model_dump(), row["answer"])


def test_a_trainers_checkpoint_continues_to_the_same_weights():
    trainer = line_trainer(FROZEN / "line")
    trainer.load(1)
    assert trainer.step == 20
    trainer.train()
    torch.testing.assert_close(trainer.ema_model.state_dict(), torch.load(FROZEN / "line/final.pt"))


def test_an_unfinished_run_resumes(shapes, tmp_path):
    folder = shutil.copytree(FROZEN / "unfinished", tmp_path / "model")
    done = run_cli("train", shapes, "--out", folder, *SMALL, "--epochs", 2, "--resume")
    assert done.code == 0, done.err
    assert "Epoch 2 of 2" in done.err
    assert "Epoch 1 of 2" not in done.err


def test_the_released_client(server):
    program = f"""
from demur import client
assert "frozen" in client.__file__
with client.Client({server.url!r}) as http:
    answer, refusal = http.predict_many([{str(CLEAR)!r}, b"text"], draws=True)
    print(answer.label, answer.guarantee.max_error, type(refusal).__name__, http.models()[0].name)
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=FROZEN / "client", text=True)
    assert printed.split() == ["7", "0.002", "ImageRejectedError", "digits"]
