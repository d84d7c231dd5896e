"""Each source stands on its own."""

import csv
import json

import numpy as np
import pytest

from demur import Predictor
from demur.client import RequestRefusedError
from demur.datasets import read_cases
from demur.serving.drawing import tiers_for
from release import FIRST, SECOND
from release.clients import run_with_client
from support import run_cli
from support.databases import query
from support.laboratory import an_answer, waiting_for
from support.servers import metric, serve_in_thread
from support.traffic import OTHER, foreign, shape


def judge(predictor, client, source, count, *, wrong=False):
    for _ in range(count):
        answer = an_answer(predictor, client, source=source)
        client.give_verdict(answer.decision_id, OTHER[answer.label] if wrong else answer.label)


def send_darker(client, source, *, until=lambda answer: answer.watch.status != "ok", most=100):
    """Each gets its true label."""
    for _ in range(most):
        image, label = shape(darker=True)
        answer = client.predict(image, source=source)
        client.give_verdict(answer.decision_id, label)
        if until(answer):
            return answer
    return None


def source_of(client, name):
    return next(each for each in client.watch("shapes").sources if each.source == name)


def test_a_bad_source_goes_out_alone_and_the_last_one_takes_the_model_with_it(certified, database):
    with serve_in_thread([certified], database=database, audit_rate=1) as server:
        client = server.client
        judge(certified, client, "main", 20)
        judge(certified, client, "clinic", 8, wrong=True)
        answer = an_answer(certified, client, source="clinic")
        assert (answer.guarantee, answer.reasons, answer.watch.cause) == (None, ["drifted"], "broken_promise")
        assert an_answer(certified, client, source="main").guarantee
        report = client.watch("shapes")
        assert (report.status, report.audit.promises[0].errors, source_of(client, "clinic").audit_errors) == (
            "drifted",
            0,
            8,
        )
        assert [metric(server.http, "demur_source_broken", source=name) for name in ("main", "clinic")] == [0, 1]

    with serve_in_thread([certified], database=database, audit_rate=1) as server:
        client = server.client
        assert an_answer(certified, client, source="clinic").guarantee is None
        client.reset("shapes", "clinic", reason="Its stain was mended")
        assert source_of(client, "clinic").audit_verdicts == 0
        judge(certified, client, "clinic", 10)
        judge(certified, client, "main", 8, wrong=True)
        assert client.watch("shapes").status == "drifted"
        judge(certified, client, "clinic", 8, wrong=True)
        assert an_answer(certified, client, source="new").watch.status == "suspended"


def test_images_that_were_never_answered_count_only_against_their_source(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1, on_drift="abstain") as server:
        client = server.client
        send_darker(client, "dim")
        judge(certified, client, "dim", 10, wrong=True)
        assert source_of(client, "dim").cause == "broken_promise"
        assert an_answer(certified, client, source="main").guarantee


def test_verdicts_clear_a_harmless_drift_on_every_replica_for_good(certified, database):
    def serve():
        return serve_in_thread([certified], database=database, audit_rate=1)

    with serve() as first, serve() as second:
        client = first.client
        send_darker(client, "dim")
        assert not send_darker(client, "dim", until=lambda answer: answer.guarantee, most=61)
        drifted = source_of(client, "dim")
        assert drifted.withdrawal.since < drifted.withdrawal.time
        assert (drifted.probation.verdicts > 60, drifted.probation.verdicts_needed > 0) == (True, True)

        assert send_darker(client, "dim", until=lambda answer: answer.guarantee, most=1000)
        event = client.watch("shapes").events[-1]
        assert (event.kind, event.cause, event.by) == ("reset", "cleared", None)
        assert not send_darker(second.client, "dim")
    with serve() as restarted:
        assert not send_darker(restarted.client, "dim")
        assert send_darker(restarted.client, "another")
        brighter_again = [restarted.client.predict(shape()[0], source="dim") for _ in range(100)]
        assert brighter_again[-1].guarantee is None
        assert source_of(restarted.client, "dim").probation.verdicts == 0  # the old verdicts clear no new change


def test_verdicts_from_before_a_reset_count_only_towards_the_same_change_and_none_from_after_it(certified, tmp_path):
    darker = [shape(darker=True) for _ in range(60)]
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1) as server:
        client = server.client
        for image, label in darker:
            client.give_verdict(client.predict(image, source="a").decision_id, label)
        verdicts = source_of(client, "a").probation.verdicts
        client.reset("shapes", "a", reason="A new lamp")
        client.predict_many([image for image, _ in darker], source="a", concurrency=1)
        assert source_of(client, "a").probation.verdicts == verdicts > 0

        client.reset("shapes", "a", reason="Another lamp")
        judge(certified, client, "a", 30)
        client.predict_many([foreign() for _ in range(30)], source="a")
        assert source_of(client, "a").probation.verdicts == 0


def test_a_stray_request_does_not_save_a_model_whose_one_source_fails(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1) as server:
        judge(certified, server.client, None, 1)
        judge(certified, server.client, "main", 8, wrong=True)
        assert server.client.watch("shapes").status == "suspended"


def test_a_small_source_has_only_its_share_in_an_export_of_all(certified, tmp_path):
    def certifying(*flags):
        folder = tmp_path / f"export{len(flags)}"
        run_cli("verdicts", tmp_path / "reviews.db", "--model", "shapes", "--out", folder, *flags)
        return sum(case.random_sample and case.device == "small" for case in read_cases(folder))

    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=0.1) as server:
        for _ in range(40):
            server.client.predict_many([shape("disc")[0] for _ in range(24)], source="main")
            server.client.predict(shape("disc")[0], source="small")
        for decision in waiting_for(server.client):
            server.client.give_verdict(decision, "disc")
    assert certifying() <= 15 < certifying("--source", "small")


def test_a_drifted_source_is_audited_more_heavily(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=0.2) as server:
        server.client.predict_many([shape(darker=True)[0] for _ in range(100)], source="dim")
        before = source_of(server.client, "dim").probation.drawn
        server.client.predict_many([shape(darker=True)[0] for _ in range(50)], source="dim")
        assert source_of(server.client, "dim").probation.drawn == before + 50
        assert server.client.watch("shapes").audit.drawn < 75


def test_evidence_of_drift_outlasts_a_restart_but_not_a_reset(certified, database):
    images = [shape(darker=True)[0] for _ in range(100)]
    with serve_in_thread([certified], database=database, audit_rate=0) as server:
        needed = next(
            count for count, image in enumerate(images, 1) if not server.client.predict(image, source="a").guarantee
        )
        server.client.reset("shapes", "a", reason="Mended")
        assert all(server.client.predict(image, source="b").guarantee for image in images[: needed - 1])
    with serve_in_thread([certified], database=database, audit_rate=0) as server:
        assert [server.client.predict(images[needed - 1], source=name).watch.status for name in "ab"] == [
            "ok",
            "drifted",
        ]


def test_sources_that_certified_together_each_keep_the_guarantee(model, tmp_path):
    lamps, rows = {"bright/1": False, "dim": True}, [("path", "label", "Source", "group")]
    for number in range(900):
        source = list(lamps)[number % 2]
        image, label = shape(darker=lamps[source])
        (tmp_path / f"{number}.png").write_bytes(image)
        rows.append((f"{number}.png", label, *((source, number) if number >= 60 else ("one slide", "it"))))
    with (tmp_path / "both.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    assert run_cli("calibrate", model, tmp_path / "both.csv", "--max-error", 0.05).code == 0

    assert set(Predictor(model).source_references) == set(lamps)  # that of one slide would be too vague to watch by
    with serve_in_thread([Predictor(model)]) as server:

        def keeps_it(source, darker):
            return server.client.predict_many([shape(darker=darker)[0] for _ in range(200)], source=source)[
                -1
            ].guarantee

        assert all(keeps_it(source, darker) for source, darker in lamps.items())
        assert not keeps_it("one lamp, against the pooled reference", True)
        assert not keeps_it("dim", False)


def test_a_source_that_is_not_listed_gets_no_guarantee_and_harms_no_other(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1, sources="north, south") as server:
        client = server.client
        judge(certified, client, "east", 10, wrong=True)
        for unlisted in ("east", None):
            answer = an_answer(certified, client, source=unlisted)
            assert (answer.guarantee, answer.abstain, answer.watch.cause) == (None, False, "unlisted_source")
        assert an_answer(certified, client, source="south").guarantee
        assert (source_of(client, "east").images, metric(server.http, "demur_source_unlisted", source="east")) == (
            11,
            1,
        )
        with pytest.raises(RequestRefusedError, match="--sources"):
            client.reset("shapes", "east", reason="Please")


def test_doubtful_answers_are_drawn_more_often_and_count_less_and_only_an_even_share_certifies(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=0.3) as server:
        server.client.predict_many([shape()[0] for _ in range(600)])
    drawn = """SELECT prediction, chance, weight, representative FROM decisions JOIN draws ON decision = number
        WHERE audit = 1 AND confident"""
    predictions, chances, weights, representative = map(
        np.array, zip(*query(tmp_path / "reviews.db", drawn), strict=True)
    )
    is_doubtful = (
        np.array([json.loads(each)["uncertainty"]["value"] for each in predictions]) > tiers_for(certified).edges[0]
    )
    floor = chances.min()
    assert len(chances) == pytest.approx(180, abs=65)  # the server's draw has no seed
    assert (chances * weights, (chances > floor).tolist()) == (pytest.approx(floor), is_doubtful.tolist())
    assert representative[~is_doubtful].all()
    assert 0.1 < representative[is_doubtful].mean() < 0.8


def test_the_released_clients_read_every_new_state(certified, tmp_path):
    (tmp_path / "a.png").write_bytes(shape()[0])
    with serve_in_thread(
        [certified], database=tmp_path / "reviews.db", audit_rate=1, sources="main,clinic,dim"
    ) as server:
        send_darker(server.client, "dim")
        send_darker(server.client, "dim", until=lambda answer: answer.guarantee, most=1000)
        judge(certified, server.client, "clinic", 8, wrong=True)
        opening = f"http, image = client.Client({server.url!r}), '{tmp_path}/a.png'\n"
        assert run_with_client(FIRST, opening + "print(http.predict(image).guarantee)") == ["None"]
        program = """
print(*(http.predict(image, source=source).watch.status for source in ("main", "clinic", "unlisted")))
print(*(event.kind for event in http.watch("shapes").events), http.reset("shapes", "clinic", reason="Mended").status)
"""
        assert run_with_client(SECOND, opening + program) == [
            *("ok", "drifted", "drifted"),
            *("drifted", "reset", "drifted", "drifted"),
        ]
