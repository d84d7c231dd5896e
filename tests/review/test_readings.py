"""Readings that are sent twice or come late, a reader's own list, and what a key may do."""

import time
from uuid import uuid4

import pytest

from support.laboratory import KEYS, an_answer, laboratory
from support.servers import serve_in_thread
from support.traffic import foreign

LATE = {"replace": False, "keep_late": True}


def as_(name):
    return {"Authorization": f"Bearer {name}-key"}


def put(lab, name, decision, label, comment=None, **query):
    reading = {"label": label, "comment": comment}
    return lab.http.put(f"/decisions/{decision}/verdict", json=reading, params=query, headers=as_(name))


def delete(lab, name, decision, **query):
    return lab.http.delete(f"/decisions/{decision}/verdict", params=query, headers=as_(name))


def own(lab, name, **query):
    return lab.http.get("/readings", params=query, headers=as_(name)).json()


def listed(lab, name):
    readings = own(lab, name)["readings"]
    return [(each["reading"]["label"], each["verdict"] and each["verdict"]["label"]) for each in readings]


@pytest.fixture
def lab(certified, database):
    with laboratory(certified, database, audit_rate=0) as server:
        yield server


def test_a_repeat_counts_once_whatever_has_happened_since(lab):
    decision, reading_id = lab.head.predict(foreign()).decision_id, uuid4()
    put(lab, "first", decision, "disc", reading_id=reading_id)
    lab.head.give_verdict(decision, "square")
    assert put(lab, "first", decision, "disc", reading_id=reading_id).json()["verdict"]["label"] == "square"

    for _ in range(2):
        delete(lab, "first", decision, reading_id=reading_id).raise_for_status()
    put(lab, "first", decision, "disc", reading_id=reading_id).raise_for_status()
    record = lab.head.decision(decision)
    assert [(each.reviewer, each.withdrawn) for each in record.verdicts] == [
        ("first", False),
        ("head", False),
        ("first", True),
    ]
    assert (record.verdicts[0].reading_id, record.verdict.label) == (str(reading_id), "square")


def test_an_id_names_one_reading_of_one_reader(lab):
    decision, reading_id = lab.head.predict(foreign()).decision_id, uuid4()
    put(lab, "first", decision, "disc", reading_id=reading_id)
    refused = [
        put(lab, "first", decision, "square", reading_id=reading_id),
        put(lab, "second", decision, "disc", reading_id=reading_id),
        delete(lab, "second", decision, reading_id=reading_id),
        delete(lab, "first", decision, reading_id=uuid4()),
        put(lab, "first", decision, "disc", reading_id="a patient's name"),
    ]
    assert [reply.status_code for reply in refused] == [409, 409, 409, 409, 422]

    lab.first.give_verdict(decision, "square")
    delete(lab, "first", decision, reading_id=reading_id).raise_for_status()  # it has been replaced already
    assert lab.head.decision(decision).verdict.label == "square"


def test_a_late_reading_is_kept_and_settles_nothing(lab):
    decision, reading_id = lab.head.predict(foreign(), case="A").decision_id, uuid4()
    lab.head.close_case("A")
    lab.first.give_verdict(decision, "disc")
    before = lab.head.case("A")
    assert put(lab, "second", decision, "square", replace=False).status_code == 409

    record = put(lab, "second", decision, "square", "Of Jo", reading_id=reading_id, **LATE).json()
    assert [(each["label"], each.get("late")) for each in record["verdicts"]] == [("disc", None), ("square", True)]
    assert (record["verdict"]["label"], lab.head.case("A")) == ("disc", before)
    assert listed(lab, "second") == [("square", "disc")]

    assert delete(lab, "second", decision, reading_id=reading_id).json()["verdict"]["label"] == "disc"
    assert listed(lab, "second") == []
    lab.head.erase_case("A")
    assert {each.comment for each in lab.head.decision(decision).verdicts} == {None}


def test_a_late_reading_is_no_evidence_for_the_audit(certified, database):
    with laboratory(certified, database, second_reading_share=1e-9) as lab:
        decision = an_answer(certified, lab.head, "disc").decision_id
        lab.first.give_verdict(decision, "disc")
        put(lab, "second", decision, "square", **LATE).raise_for_status()
        [promise] = lab.head.watch("shapes").audit.promises
        assert (promise.judged, promise.errors, promise.unresolved) == (1, 0, 0)
        assert not lab.head.decision(decision).waiting


def test_a_stale_page_of_the_first_reader_replaces_nothing_while_a_second_is_awaited(certified, database):
    with laboratory(certified, database) as lab:
        decision = an_answer(certified, lab.head, "disc").decision_id
        lab.first.give_verdict(decision, "square")
        record = put(lab, "first", decision, "disc", **LATE).json()
        assert (record["verdict"]["label"], record["verdicts"][-1]["late"], record["waiting"]) == ("square", True, True)
        assert "late" not in put(lab, "second", decision, "disc", **LATE).json()["verdicts"][-1]


def test_two_pages_with_no_key_each_take_back_their_own(certified, database):
    with serve_in_thread([certified], database=database) as server:
        decision, early, late = server.client.predict(foreign()).decision_id, uuid4(), uuid4()
        put(server, "any", decision, "disc", reading_id=early, **LATE)
        put(server, "any", decision, "square", reading_id=late, **LATE)
        assert listed(server, "any") == [("square", "disc"), ("disc", "disc")]
        assert delete(server, "any", decision, reading_id=early).json()["waiting"]
        assert listed(server, "any") == [("square", None)]


def test_a_hold_in_a_case_is_not_traded_for_older_images_that_come_free(certified, database):
    with laboratory(certified, database, audit_rate=0, review_hold_seconds=1) as lab:
        older, newer = (lab.head.predict(foreign(), case="A").decision_id for _ in range(2))
        lab.second.claim(case="A")
        lab.second.give_verdict(older, "disc")
        assert [each.decision_id for each in lab.first.claim(case="A").reviews] == [newer]
        lab.second.withdraw_verdict(older)
        time.sleep(1.1)
        assert [each.decision_id for each in lab.first.claim(case="A").reviews] == [newer]


def test_a_reader_lists_only_their_own_last_words(lab):
    corrected, taken_back, colleagues, plain = (lab.head.predict(foreign(), case="A").decision_id for _ in range(4))
    for decision in (corrected, taken_back, plain):
        lab.first.give_verdict(decision, "disc")
    lab.second.give_verdict(colleagues, "disc")
    lab.first.withdraw_verdict(taken_back)
    lab.first.give_verdict(corrected, None)

    newest = own(lab, "first", limit=1)
    oldest = own(lab, "first", limit=1, after=newest["next"])
    assert [each["decision_id"] for each in newest["readings"] + oldest["readings"]] == [corrected, plain]
    assert (oldest["next"], listed(lab, "first")) == (None, [(None, None), ("disc", "disc")])
    assert {(each["case"], each["has_image"]) for each in own(lab, "first")["readings"]} == {("A", True)}
    lab.head.erase_case("A")
    assert {(each["case"], each["has_image"]) for each in own(lab, "first")["readings"]} == {(None, False)}


@pytest.mark.parametrize("keys", [{}, KEYS, KEYS | {"api_keys": "device-key"}])
def test_access_tells_what_the_routes_allow(tiny, tmp_path, keys):
    probes = {
        "predict": ("POST", "/predict"),
        "read_status": ("GET", "/models/tiny/watch"),
        "read_cases": ("GET", "/cases"),
        "review": ("GET", "/readings"),
        "operate": ("GET", "/models/tiny/readers"),
    }
    with serve_in_thread([tiny], database=tmp_path / "reviews.db", **keys) as server:
        for name in ("wrong", "device", "first", "head"):
            statuses = {
                ability: server.http.request(*probe, headers=as_(name)).status_code for ability, probe in probes.items()
            }
            access = server.http.get("/access", headers=as_(name)).json()
            assert access["may"] == [ability for ability, status in statuses.items() if status not in (401, 403)]
        assert (access["name"], access["has_keys"]) == (("head", True) if keys else (None, False))
