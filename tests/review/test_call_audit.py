"""The audit of the calls on cases."""

import pytest

from demur.review import draws
from demur.serving import keeper
from support.laboratory import laboratory, waiting_for
from support.servers import metric, serve_in_thread, wait_until
from support.slides import SIZE, send_slide


@pytest.fixture(autouse=True)
def only_cases_are_drawn(monkeypatch):
    """Those with an odd number."""
    monkeypatch.setattr(draws, "lot", lambda key, name, number: 0 if name == "case" and number % 2 else 0.999)


def call_negative(client, case):
    """Returns what then waits of it."""
    send_slide(client, case)
    report = client.close_case(case)
    while report.state == "waiting":
        client.give_verdict(waiting_for(client, case=case)[0], "square")
        report = client.case(case)
    assert (report.call, report.abstain) == ("negative", False)
    return [each for each in waiting_for(client, case=case) if not client.decision(each).prediction.abstain]


def counts(client):
    audit = client.watch("slides").case_audit
    return audit.drawn, audit.verdicts, audit.promises[0].judged, audit.promises[0].errors


def test_a_drawn_negative_is_read_in_full_and_a_confirmed_positive_is_not(caller, database):
    with serve_in_thread([caller], database=database, audit_rate=0.02) as server:
        client = server.client
        assert len(call_negative(client, "drawn")) > SIZE / 2
        assert (call_negative(client, "not drawn"), counts(client)) == ([], (1, 0, 0, 0))
        assert all(image.has_image for image in client.case("drawn", images=True).image_list)
        for decision in waiting_for(client, case="drawn"):
            client.give_verdict(decision, "square")
        assert (client.case("drawn").reviewed, counts(client)) == (SIZE, (1, 1, 0, 0))

        send_slide(client, "positive", discs=2)
        client.close_case("positive")
        client.give_verdict(waiting_for(client, case="positive")[0], "disc")
        assert len(waiting_for(client, case="positive")) < SIZE / 2
        assert (counts(client), client.watch("slides").audit.drawn) == ((2, 2, 1, 0), 0)


def test_missed_cases_suspend_the_model(caller, tmp_path):
    with serve_in_thread([caller], database=tmp_path / "reviews.db", audit_rate=0.02) as server:
        client = server.client
        for number in range(20):
            if to_read := call_negative(client, str(number)):
                client.give_verdict(to_read[-1], "disc")
                assert client.case(str(number)).call == "positive"
            if (report := client.watch("slides")).status == "suspended":
                break
        assert "are called negative. By then the audit had found 4 in 4." in report.events[-1].reason
        assert metric(server.http, "demur_audit_evidence", promise="case_miss:positive") >= 1


@pytest.mark.parametrize(("third", "missed"), [("disc", 1), ("square", 0)])
def test_one_image_makes_a_miss_only_if_three_readers_agree(caller, tmp_path, third, missed):
    with laboratory(caller, tmp_path / "reviews.db", audit_rate=0.02) as lab:
        found = call_negative(lab.head, "slide")[-1]
        for reader in (lab.first, lab.second):
            assert reader.give_verdict(found, "disc").waiting
        assert counts(lab.head) == (1, 0, 0, 0)
        shown = [
            (report.call, report.disputed, "disc" in report.counts)
            for report in (lab.head.case("slide"), lab.third.case("slide"))
        ]
        assert shown == [("negative", 1, True), ("negative", 0, False)]
        assert not lab.third.give_verdict(found, third).waiting
        assert counts(lab.head)[2:] == (missed, missed)


def test_a_reported_negative_is_amended_by_a_settled_verdict_and_not_by_a_slip(caller, tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "AUDIT_SECONDS", 0)
    with laboratory(caller, tmp_path / "reviews.db", audit_rate=0.02, second_reading_seconds=5) as lab:
        *_, slip, found = call_negative(lab.head, "slide")
        for reader, label in [(lab.first, "disc"), (lab.second, "square"), (lab.third, "square")]:
            reader.give_verdict(slip, label)
        assert "positive" not in [entry.call for entry in lab.head.case("slide").history]
        lab.first.give_verdict(found, "disc")
        wait_until(lambda: lab.head.case("slide").call == "positive")  # no second reader came


def test_an_audited_look_goes_on_to_a_blind_reader(caller, tmp_path, monkeypatch):
    monkeypatch.setattr(draws, "lot", lambda key, name, number: 0.999 if name in ("case", "second reading") else 0)
    with laboratory(caller, tmp_path / "reviews.db", audit_rate=0.5) as lab:
        send_slide(lab.head, "slide", discs=2)
        lab.head.close_case("slide")
        look = waiting_for(lab.first, case="slide")[0]
        lab.first.give_verdict(look, "disc")
        assert (lab.first.case("slide").call, lab.head.watch("slides").audit.unsettled) == ("positive", 1)
        lab.second.give_verdict(look, "disc")
        assert (lab.head.watch("slides").audit.verdicts, lab.head.case("slide").readers) == (1, ["first"])
