"""What each release offered and stored keeps working. If one of these fails, fix the code."""

import json
import shutil

import pytest
import torch

from demur import Predictor
from release import FIRST, SECOND, answers_of
from release.clients import use_first_client, use_second_client
from release.freeze_first import SMALL, line_trainer
from release.freeze_second import CASE
from release.readings import readings
from release.surface import surface
from support import assert_same_answer, run_cli
from support.records import FOR_EVER, load_the_release
from support.servers import serve_in_process, serve_in_thread


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=lambda folder: folder.name)
def test_every_name_flag_route_and_field_remains(release):
    released, today = json.loads((release / "surface.json").read_text()), surface()
    assert [name for name in released if name not in today] == []
    assert [(name, part) for name, parts in released.items() for part in parts if part not in today[name]] == []


@pytest.mark.parametrize(("name", "samples"), [("digits", 50), ("digits", 7), ("shapes", 50), ("shapes", 300)])
def test_the_same_answers_versions_and_guarantees(name, samples):
    predictor = Predictor(FIRST / name if name == "shapes" else name, samples=samples)
    rows = [row for row in answers_of(FIRST, name) if row["answer"]["samples"] == samples]
    assert len(rows) == 6
    for row in rows:
        assert_same_answer(predictor.predict(FIRST / "images" / row["image"]).model_dump(), row["answer"])


@pytest.mark.parametrize("name", ["plain", "int8", "onnx", "ensemble"])
def test_each_kind_of_folder_gives_the_same_answers(name):
    predictor, rows = Predictor(SECOND / "models" / name), answers_of(SECOND, name)
    assert len(rows) == 4
    assert predictor.manifest.valid_certificate
    for row in rows:
        found = predictor.predict(SECOND / "images" / row["image"]).model_dump()
        if name == "int8" and predictor.certificate is None:  # this processor has other integer kernels
            assert found["model"] == row["answer"]["model"]
        else:
            assert_same_answer(found, row["answer"])


def as_the_audit_now_counts(released):
    """Its counts and conclusions stay, but for a verdict that was changed once the model's opinion was seen.

    The release took the images of a case as independent, so its bounds were wrong too.
    """
    for name in ("plain", "onnx"):
        for promise in released[f"/models/{name}/watch"]["audit"]["promises"]:
            for figure in ("low", "high", "evidence", "course"):
                del promise[figure]
    watch = released["/models/plain/watch"]
    watch["sources"][0]["audit_errors"] += 1
    watch["audit"]["promises"][0]["errors"] += 1
    watch["audit"]["promises"][1]["judged"] -= 1
    return released


def test_a_review_database_reads_as_it_did_and_takes_more(database):
    released = as_the_audit_now_counts(load_the_release(database))
    models = [Predictor(SECOND / "models" / name) for name in ("plain", "onnx")]

    with serve_in_thread(models, database=database, audit_rate=1, image_retention_days=FOR_EVER) as server:
        assert_same_answer(readings(server.http, released), released)
        disc = SECOND / "images/disc.png"
        assert server.client.predict(disc).guarantee
        assert server.client.predict(disc, source="noisy").watch.status == "drifted"
        assert server.client.predict(disc, model="onnx").watch.status == "suspended"
        oldest = server.client.claim().reviews[0].decision_id
        assert server.client.give_verdict(oldest, "disc").case == CASE


def test_a_trainers_checkpoint_continues_to_the_same_weights():
    trainer = line_trainer(FIRST / "line")
    trainer.load(1)
    assert trainer.step == 20
    trainer.train()
    torch.testing.assert_close(trainer.ema_model.state_dict(), torch.load(FIRST / "line/final.pt"))


def test_an_unfinished_run_resumes(shapes, tmp_path):
    folder = shutil.copytree(FIRST / "unfinished", tmp_path / "model")
    done = run_cli("train", shapes, "--out", folder, *SMALL, "--epochs", 2, "--resume")
    assert done.code == 0, done.err
    assert "Epoch 2 of 2" in done.err
    assert "Epoch 1 of 2" not in done.err


def test_the_first_client(server):
    use_first_client(server.url)


def test_the_second_client_and_what_is_recorded(tmp_path):
    flags = ("--database", tmp_path / "reviews.db", "--audit-rate", 1)
    with serve_in_process(SECOND / "models/plain", *flags) as server:
        use_second_client(server.url)
        line, metrics = json.loads(server.out.read_text().splitlines()[0]), server.http.get("/metrics").text
    released = json.loads((SECOND / "records.json").read_text())
    assert [field for field in released["line"] if field not in line] == []
    assert [name for name in released["metrics"] if f"# TYPE {name}" not in metrics] == []
