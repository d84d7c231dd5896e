import csv
import shutil

import pytest

from demur import Predictor
from demur.datasets import read_cases
from support import run_cli
from support.servers import metric, serve_in_thread, wait_until
from support.traffic import OTHER, foreign, shape


def contradict(client, count):
    """Answers, with verdicts that come in reverse order and call each one wrong."""
    answers = [client.predict(shape()[0]) for _ in range(count)]
    for answer in reversed(answers):
        client.give_verdict(answer.decision_id, OTHER[answer.label])


def test_a_broken_promise_suspends_every_replica_until_an_operator_decides(certified, database):
    def serve():
        return serve_in_thread([certified], database=database, audit_rate=1)

    with serve() as first, serve() as second:
        contradict(first.client, 1)
        assert second.client.predict(shape()[0]).guarantee
        contradict(first.client, 10)
        answer = second.client.predict(shape()[0])
        assert (answer.abstain, answer.reasons[-1], answer.guarantee, answer.watch.status) == (
            True,
            "suspended",
            None,
            "suspended",
        )
        assert second.client.models()[0].guarantee is None
        assert metric(second.http, "demur_suspended") == 1

    with serve() as restarted:
        client = restarted.client
        client.reload("shapes")
        assert client.predict(shape()[0]).watch.status == "suspended"
        report = client.resume("shapes", reason="A trainee had the labels the wrong way round")
        assert (report.status, report.audit.drawn) == ("ok", 0)
        assert [event.kind for event in report.events] == ["suspended", "reloaded", "resumed"]
        assert client.predict(shape()[0]).guarantee


def test_only_the_random_sample_feeds_the_audit_and_a_retry_counts_once(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "none.db", audit_rate=0) as server:
        contradict(server.client, 20)
        assert (server.client.watch("shapes").status, server.client.watch("shapes").audit.drawn) == ("ok", 0)
    with serve_in_thread([certified], database=tmp_path / "all.db", audit_rate=1) as server:
        image, label = shape()
        for _ in range(20):
            server.client.give_verdict(server.client.predict(image).decision_id, OTHER[label])
        assert (server.client.watch("shapes").status, server.client.watch("shapes").audit.drawn) == ("ok", 1)


def test_the_audit_draws_its_share_of_answers_and_abstentions_alike(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=0.5) as server:
        server.client.predict_many([foreign() for _ in range(100)], source="noise")
        of_abstentions = server.client.watch("shapes").audit.drawn
        server.client.predict_many([shape()[0] for _ in range(100)])
        of_answers = server.client.watch("shapes").audit.drawn - of_abstentions
    assert (of_abstentions, of_answers) == pytest.approx((50, 50), abs=28)  # the server's draw has no seed


def test_drift_and_reloads_reach_the_other_replica(certified_model, database, tmp_path):
    folder = shutil.copytree(certified_model, tmp_path / "shapes")
    with (
        serve_in_thread([Predictor(folder)], database=database) as first,
        serve_in_thread([Predictor(folder)], database=database) as second,
    ):
        first.client.predict_many([foreign() for _ in range(30)], source="a")
        assert second.client.predict(shape()[0], source="a").watch.status == "drifted"
        second.client.reset("shapes", "a", reason="Mended")
        assert first.client.predict(shape()[0], source="a").watch.status == "ok"

        run_cli("calibrate", folder, certified_model.parent / "data", "--max-error", 0.05)
        version = first.client.reload("shapes").version
        assert wait_until(lambda: second.client.models()[0].version == version)


def test_the_export_marks_the_random_sample_and_only_that_certifies(certified_model, certified, database, tmp_path):
    model = shutil.copytree(certified_model, tmp_path / "shapes")
    with serve_in_thread([certified], database=database, audit_rate=0) as server:
        for number in range(12):
            server.client.give_verdict(server.client.predict(foreign(), case=f"picked {number}").decision_id, "disc")
    with serve_in_thread([certified], database=database, audit_rate=1) as server:
        for number in range(90):
            image, label = shape()
            server.client.give_verdict(server.client.predict(image, case=f"=slide({number // 2})").decision_id, label)
        server.client.predict(shape()[0])  # not reached yet

    done = run_cli("verdicts", database, "--model", "shapes", "--out", tmp_path / "export")
    assert "Wrote 102 reviewed images" in done.out
    with (tmp_path / "export/labels.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.DictReader(file))[-1]["group"] == "'=slide(44)"
    cases = read_cases(tmp_path / "export")
    assert [case.random_sample for case in cases] == [False] * 12 + [True] * 90
    assert (cases[-1].group, cases[-1].source.read_bytes(), cases[-1].source.suffix) == ("=slide(44)", image, ".png")

    done = run_cli("calibrate", model, tmp_path / "export", "--max-error", 0.25)
    assert "12 images outside the random sample" in done.err
    assert Predictor(model).certificate.units in (29, 30, 31)

    for flags, advice in [
        (("--model", "other"), "['shapes']"),
        (("--since", "2999-01-01"), "no reviewed image"),
        (("--since", "1/2/3"), "2026-03-01"),
    ]:
        assert advice in run_cli("verdicts", database, "--model", "shapes", "--out", tmp_path / "none", *flags).err
    assert "not empty" in run_cli("verdicts", database, "--model", "shapes", "--out", tmp_path / "export").err


def test_a_sample_whose_hard_images_were_passed_over_does_not_certify(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1) as server:
        for number in range(20):
            image, label = shape()
            decision = server.client.predict(image).decision_id
            if number % 4:
                server.client.give_verdict(decision, label)
    done = run_cli("verdicts", tmp_path / "reviews.db", "--model", "shapes", "--out", tmp_path / "export")
    assert "5 audited images passed over" in done.err
    assert not any(case.random_sample for case in read_cases(tmp_path / "export"))


def test_drift_past_the_limit_on_sources_outlasts_a_restart(certified, tmp_path):
    settings = {"database": tmp_path / "reviews.db", "max_sources": 1}
    with serve_in_thread([certified], **settings) as server:
        server.client.predict(shape()[0], source="one")
        server.client.predict_many([foreign() for _ in range(30)], source="two")
    with serve_in_thread([certified], **settings) as server:
        assert server.client.predict(shape()[0], source="two").guarantee is None


def test_a_few_gaps_in_the_sample_leave_a_lasting_caveat(certified, model, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1) as server:
        for number in range(60):
            image, label = shape()
            server.client.give_verdict(server.client.predict(image).decision_id, label if number % 30 else None)
    run_cli("verdicts", tmp_path / "reviews.db", "--model", "shapes", "--out", tmp_path / "export")
    run_cli("calibrate", model, tmp_path / "export", "--max-error", 0.3)
    assert "lacks 2 images that no reader labelled" in run_cli("history", model).out
