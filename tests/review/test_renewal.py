"""Only new evidence renews a guarantee."""

import shutil

import pytest

from demur import Predictor
from demur.datasets import read_cases
from support import run_cli, write_shapes
from support.laboratory import an_answer
from support.servers import serve_in_thread
from support.traffic import OTHER, foreign, shape


@pytest.fixture
def folder(certified_model, tmp_path):
    return shutil.copytree(certified_model, tmp_path / "shapes")


def calibrate(folder, data, rate=0.05):
    done = run_cli("calibrate", folder, data, "--max-error", rate)
    assert done.code == 0, done.err


def suspend(predictor, client, source=None):
    for _ in range(8):
        answer = an_answer(predictor, client, source=source)
        client.give_verdict(answer.decision_id, OTHER[answer.label])


def status(client, source=None):
    return client.predict(shape()[0], source=source).watch.status


def test_the_same_images_lift_nothing_however_they_are_served_again(certified_model, folder, database, tmp_path):
    data = shutil.copytree(certified_model.parent / "data", tmp_path / "data")
    with serve_in_thread([Predictor(folder)], database=database, audit_rate=1) as server:
        suspend(Predictor(folder), server.client)
        server.client.predict_many([foreign() for _ in range(30)], source="noisy")
        calibrate(folder, data, 0.02)
        assert server.client.reload("shapes", reason="Once more").guarantee is None
        assert server.client.watch("shapes").events[-1].reason == "Once more"

    for file in list(write_shapes(tmp_path / "a few more", per_class=10, seed=3).glob("*/*")):
        file.rename(data / file.parent.name / f"new-{file.name}")
    calibrate(folder, data)
    with serve_in_thread([Predictor(folder)], database=database, audit_rate=1) as server:
        client = server.client
        assert status(client) == "suspended"
        client.resume("shapes", reason="A looser promise")
        assert (status(client), status(client, "noisy")) == ("ok", "drifted")
        calibrate(folder, data, 0.06)
        client.reload("shapes")
        assert (status(client), status(client, "noisy")) == ("ok", "drifted")

        calibrate(folder, write_shapes(tmp_path / "fresh", per_class=100, seed=4))
        client.reload("shapes")
        assert status(client, "noisy") == "ok"


@pytest.mark.parametrize(("is_fresh", "afterwards"), [(False, "suspended"), (True, "ok")])
def test_a_rollback_escapes_only_a_suspension_of_another_certificate(
    certified_model, folder, tmp_path, is_fresh, afterwards
):
    with serve_in_thread([Predictor(folder)], database=tmp_path / "reviews.db", audit_rate=1) as server:
        calibrate(
            folder, write_shapes(tmp_path / "fresh", 800, seed=4) if is_fresh else certified_model.parent / "data"
        )
        server.client.reload("shapes")
        suspend(Predictor(folder), server.client)
        assert run_cli("rollback", folder).code == 0
        server.client.reload("shapes")
        assert status(server.client) == afterwards


def test_nor_does_another_name(folder, tmp_path):
    with serve_in_thread([Predictor(folder)], database=tmp_path / "reviews.db", audit_rate=1) as server:
        suspend(Predictor(folder), server.client)
    copy = Predictor(shutil.copytree(folder, tmp_path / "copy"))
    with serve_in_thread([copy], database=tmp_path / "reviews.db") as server:
        assert status(server.client) == "suspended"


@pytest.mark.parametrize(("certified_on", "afterwards"), [("main", "drifted"), ("clinic", "ok")])
def test_a_source_that_failed_stays_out_unless_it_has_a_part_in_the_new_certificate(
    folder, tmp_path, certified_on, afterwards
):
    files = write_shapes(tmp_path / "fresh", per_class=100, seed=4).glob("*/*")
    (tmp_path / "fresh.csv").write_text(
        "\n".join(["path,label,source", *(f"{file},{file.parent.name},{certified_on}" for file in files)])
    )
    predictor = Predictor(folder)
    with serve_in_thread([predictor], database=tmp_path / "reviews.db", audit_rate=1) as server:
        for _ in range(10):
            an_answer(predictor, server.client, source="main")
        suspend(predictor, server.client, source="clinic")
        calibrate(folder, tmp_path / "fresh.csv")
        server.client.reload("shapes")
        assert (status(server.client, "main"), status(server.client, "clinic")) == ("ok", afterwards)


def test_without_a_database_too(certified_model, folder):
    with serve_in_thread([Predictor(folder)]) as server:
        server.client.predict_many([foreign() for _ in range(30)])
        calibrate(folder, certified_model.parent / "data")
        server.client.reload("shapes")
        assert status(server.client) == "drifted"


def test_all_that_is_reviewed_during_a_suspension_certifies_the_successor(folder, tmp_path):
    database = tmp_path / "reviews.db"
    with serve_in_thread([Predictor(folder)], database=database, audit_rate=1) as server:
        suspend(Predictor(folder), server.client)
    with serve_in_thread([Predictor(folder)], database=database) as server:
        for _ in range(120):
            image, label = shape()
            server.client.give_verdict(server.client.predict(image, source="during").decision_id, label)
        run_cli("verdicts", database, "--model", "shapes", "--source", "during", "--out", tmp_path / "export")
        assert [case.random_sample for case in read_cases(tmp_path / "export")] == [True] * 120
        calibrate(folder, tmp_path / "export", 0.1)
        assert server.client.reload("shapes").guarantee.max_error == 0.1


@pytest.mark.parametrize("gap", ["an answer", "an answer whose file is lost", "an abstention"])
def test_cannot_tell_counts_as_an_error_wherever_the_model_answers(certified, folder, tmp_path, gap):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1) as server:
        for number in range(260):
            image, label = shape()
            is_a_gap = number % 13 == 6
            image = foreign() if is_a_gap and gap == "an abstention" else image
            server.client.give_verdict(server.client.predict(image).decision_id, None if is_a_gap else label)
    export = tmp_path / "export"
    run_cli("verdicts", tmp_path / "reviews.db", "--model", "shapes", "--out", export)
    if "lost" in gap:
        shutil.rmtree(export / "unlabelled")
    quick = ("--no-galleries", "--changed-images", 0, "--require-kept")
    evaluated = run_cli("evaluate", folder, export, "--out", tmp_path / "report", *quick)
    calibrated = run_cli("calibrate", folder, export, "--max-error", 0.05)
    assert (evaluated.code, calibrated.code) == ((0, 0) if gap == "an abstention" else (4, 1)), calibrated.err
