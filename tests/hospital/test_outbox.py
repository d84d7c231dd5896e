import re
import socket
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect
from pydicom import uid
from pynetdicom import AE, evt

from demur.errors import DatabaseError
from demur.review import outbox
from demur.review.opening import open_database
from demur.review.sqlite import SQLite
from support import run_cli
from support.databases import everything_in, query
from support.dicom import as_a_file, instance, predecessors, read, said, unfamiliar, verifiers
from support.hospital import drained, hospital, storescu, waiting
from support.laboratory import KEYS, waiting_for
from support.pages import assert_usable, enter_key
from support.servers import free_port, metric, serve_in_process, serve_in_thread, wait_until
from support.traffic import foreign


@contextmanager
def a_peer_that(answers, *sop_classes):
    """Yields its address, and what it has taken."""
    taken, entity = [], AE()

    def store(event):
        status = answers(event.dataset)
        taken.extend([event.dataset] * (status in (0, 0xB000)))
        return status

    for sop_class in sop_classes or (uid.ComprehensiveSRStorage, uid.SegmentationStorage):
        entity.add_supported_context(sop_class)
    server = entity.start_server(("127.0.0.1", 0), block=False, evt_handlers=[(evt.EVT_C_STORE, store)])
    try:
        yield f"PACS@127.0.0.1:{server.server_address[1]}", taken
    finally:
        server.shutdown()


def test_a_peer_that_hangs_delays_nothing_else(certified, sqlite, hook):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        peer = {"dicom_peer": f"PACS@127.0.0.1:{silent.getsockname()[1]}", "delivery_timeout_seconds": 600}
        with hospital([certified], sqlite, **peer, **hook.settings) as server:
            storescu(server.dicom, instance())
            with closing(silent.accept()[0]):
                assert storescu(server.dicom, instance(), instance()) == ["Success"] * 2
                wait_until(lambda: len(hook.taken) == 3)
                assert waiting(server, "dicom")["waiting"] == 3


def test_what_waits_and_why_is_shown_and_survives_a_restart_and_a_backup(certified, database, pacs, tmp_path):
    pacs.stop()
    with hospital([certified], database, pacs) as server:
        storescu(server.dicom, instance(unfamiliar()))
        error = wait_until(lambda: waiting(server, "dicom")["error"])
        assert error == f"The DICOM peer PACS at 127.0.0.1:{pacs.port} cannot be reached."
        wait_until(lambda: metric(server.http, "demur_outbox_waiting", destination="dicom", cause="unreachable") == 1)
        assert metric(server.http, "demur_oldest_outbox_seconds", destination="dicom") > 0
    with serve_in_thread([certified], database=database) as without_a_peer:
        without_a_peer.client.give_verdict(*waiting_for(without_a_peer.client), "disc")
        assert waiting(without_a_peer, "dicom").items() >= {"waiting": 2, "configured": False}.items()

    restored = tmp_path / "restored.db"
    assert run_cli("backup", database, "--out", tmp_path / "backup").code == 0
    assert run_cli("restore", tmp_path / "backup", restored).code == 0
    with hospital([certified], restored, pacs.start()) as server:
        first, second = pacs.documents(2)
        assert (predecessors(second), verifiers(second)) == ([first.SOPInstanceUID], ["anonymous"])
        wait_until(lambda: metric(server.http, "demur_outbox_waiting") == 0)


def test_a_result_that_is_sent_again_is_the_same_file(heads, sqlite, pacs):
    image = instance()
    with hospital([heads], sqlite, pacs) as server:
        storescu(server.dicom, image)
        server.client.give_verdict(*waiting_for(server.client), "accept")
        drained(server)
    time.sleep(1)  # or a time of writing would look the same
    with hospital([heads], sqlite, pacs) as server:
        assert server.http.post("/outbox/send", params={"case": image.StudyInstanceUID}).json() == {"results": 3}
        pacs.documents(6)
    files = [file.read_bytes() for file in pacs.files()]
    assert files[:3] == files[3:]


def test_a_refused_result_holds_up_its_own_case_alone_until_it_is_given_up(certified, database):
    blocked, other = instance(), instance()
    later = instance(like=blocked)

    def answers(report):
        return 0xC123 if said(report, "Source image") == [blocked.SOPInstanceUID] else 0xB000

    with a_peer_that(answers) as (peer, taken), hospital([certified], database, dicom_peer=peer) as server:
        storescu(server.dicom, blocked, later, other)
        wait_until(lambda: waiting(server, "dicom")["causes"] == {"refused": 1, "queued": 1})
        wait_until(lambda: server.http.get("/outbox/results").json()["deliveries"][0]["attempts"] > 1)
        assert [each.PatientID for each in taken] == [other.PatientID]

        first, _ = server.http.get("/outbox/results").json()["deliveries"]
        assert (first["case"], "status C123" in first["error"]) == (blocked.StudyInstanceUID, True)
        assert server.http.post(f"/outbox/results/{first['id']}/give-up").status_code == 204
        assert server.http.post(f"/outbox/results/{first['id']}/give-up").status_code == 409
        drained(server)
        of_the_case = server.http.get("/outbox/results", params={"case": blocked.StudyInstanceUID}).json()
        assert [each["state"] for each in of_the_case["deliveries"]] == ["given_up", "delivered"]
        assert server.http.post(f"/outbox/results/{first['id']}/send").json() == {"results": 1}
        assert server.http.post("/outbox/results/none/send").status_code == 404
        assert waiting(server, "dicom")["waiting"] == 1


def test_a_pacs_that_takes_no_segmentation_still_gets_its_reports(heads, sqlite):
    with (
        a_peer_that(lambda _: 0, uid.ComprehensiveSRStorage) as (peer, taken),
        hospital([heads], sqlite, dicom_peer=peer) as server,
    ):
        storescu(server.dicom, instance())
        [decision] = waiting_for(server.client)
        server.client.give_verdict(decision, "accept")
        assert wait_until(lambda: waiting(server, "dicom")["error"]).endswith("does not take Segmentation Storage.")
        server.http.post("/outbox/send")
        server.client.give_verdict(decision, "reject")
        wait_until(lambda: len(taken) == 3)


def test_a_result_on_which_the_destination_chokes_holds_up_no_other_case(certified, sqlite, hook):
    hook.answer = lambda message: 200 if message["data"].get("case") == "sound" else 503
    with serve_in_thread([certified], database=sqlite, **hook.settings) as server:
        for case in ("choked on", "choked on too", "sound"):
            server.client.predict(foreign(), case=case)
        wait_until(lambda: hook.taken)


def test_what_is_delivered_but_cannot_be_noted_is_not_sent_again(certified, sqlite, hook, monkeypatch):
    tries = []

    def on_a_full_disk(*_):
        tries.append(1)
        raise DatabaseError("The disk is full.")

    with serve_in_thread([certified], database=sqlite, **hook.settings) as server:
        with monkeypatch.context() as patch:
            patch.setattr(outbox, "note_delivered", on_a_full_disk)
            server.client.predict(foreign())
            wait_until(lambda: len(tries) > 3)
        drained(server)
    assert len(hook.requests) == 1


def test_no_query_of_the_outbox_goes_through_a_whole_table(caller, sqlite, pacs, hook, monkeypatch):
    statements, connect = set(), SQLite._connect

    def traced(database):
        connection = connect(database)
        connection.set_trace_callback(statements.add)
        return connection

    monkeypatch.setattr(SQLite, "_connect", traced)
    with hospital([caller], sqlite, pacs, quiet_seconds=0.2, **hook.settings) as server:
        statements.clear()
        storescu(server.dicom, image := instance(unfamiliar()))
        wait_until(lambda: server.client.case(image.StudyInstanceUID).closed)
        server.client.give_verdict(*waiting_for(server.client), "disc")
        server.http.get("/outbox/results")
        drained(server)
        server.client.erase_case(image.StudyInstanceUID)
    with closing(sqlite3.connect(sqlite)) as connection:
        queries = [each for each in statements if re.match(r"\s*(SELECT|UPDATE|DELETE)", each)]
        steps = {step for each in queries for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {each}")}
    scans = {
        step for step in steps if re.match(r"SCAN (outbox|earlier|arrivals|readings|entry|images|decisions)", step)
    }
    # The first has only what waits, and the second stops at the first that does not.
    assert scans <= {"SCAN outbox USING INDEX outbox_in_order", "SCAN outbox USING INDEX outbox_by_time"}
    assert any(step.startswith("SEARCH arrivals") for step in steps)


def test_replicas_deliver_each_result_once_and_in_order(certified, postgres, hook):
    def answer(message):
        return 500 if len(hook.requests) % 16 == 0 else 200

    hook.answer, settings = answer, {"database": postgres.new_database(), **hook.settings}
    with serve_in_thread([certified], **settings) as first, serve_in_thread([certified], **settings) as second:

        def send(case):
            return [server.client.predict(foreign(), case=case).decision_id for server in (first, second) * 8]

        with ThreadPoolExecutor(4) as pool:
            sent = dict(zip("ABCDEFGH", pool.map(send, "ABCDEFGH"), strict=True))
        drained(first)
    decisions = [each["data"] for each in hook.taken if each["type"] == "decision.made"]
    assert {case: [each["decision_id"] for each in decisions if each["case"] == case] for case in sent} == sent
    assert len(hook.requests) > len(hook.taken)


def test_results_that_a_dead_replica_or_a_wrong_clock_put_off_come_due(database):
    with closing(open_database(database)) as opened, opened.writing() as connection:
        for id, seconds in {"held": 30, "lapsed": -1, "clock": 10**6}.items():
            outbox.add(connection, "webhook", "guarantee.withdrawn", outbox.About(id), id=id)
            outbox.add(connection, "webhook", "guarantee.restored", outbox.About(id), id=f"after {id}")
            outbox.put_off(connection, [id], time.time() + seconds)
        due = [row.id for row in outbox.due(connection, "webhook", 10)]
    assert due == ["lapsed", "after lapsed", "clock", "after clock"]


def test_killed_again_and_again_it_loses_and_doubles_nothing_and_logs_no_patient(certified_model, tmp_path, pacs):
    port, faulty = (
        free_port(),
        {"StudyDate": "Nonymous", "SpecificCharacterSet": "Nonymous", "FrameOfReferenceUID": "Nonymous"},
    )
    with pytest.warns(UserWarning):
        files = {image.PatientID: as_a_file(image) for image in (instance(**faulty) for _ in range(60))}
    flags = "--database", tmp_path / "r.db", "--dicom-port", port, "--dicom-peer", pacs.address
    unacknowledged, logs = list(files.values()), ""

    def send():
        answers = storescu(port, *unacknowledged)
        del unacknowledged[: answers.count("Success")]

    for enough in (10, 30, 60):
        with serve_in_process(certified_model, *flags) as server:
            sender = threading.Thread(target=send)
            sender.start()
            wait_until(lambda enough=enough: query(tmp_path / "r.db", "SELECT count(*) FROM decisions")[0][0] >= enough)
            if enough == 60:
                sender.join()
                drained(server)
            elif enough == 30:
                wait_until(pacs.files)
            logs += server.out.read_text() + server.err.read_text() + server.http.get("/metrics").text
        sender.join()
    reports = {report.SOPInstanceUID: report.PatientID for report in map(read, pacs.files())}
    assert (Counter(reports.values()), unacknowledged) == (Counter(files.keys()), [])
    assert not re.search(r"(?i)nonymous|1\.2\.826|ORDER-", logs)


def on_disk(database):
    return b"".join(file.read_bytes() for file in Path(database).parent.glob("reviews.db*"))


def test_erasure_reaches_the_patients_attributes_and_results(certified, database, pacs, hook):
    pacs.stop()
    hook.answer = lambda message: 503
    erased, kept = instance(PatientName="Erased^Entirely"), [instance(PatientComments="Not needed") for _ in range(20)]
    with hospital([certified], database, pacs, **hook.settings) as server:
        storescu(server.dicom, *kept[:10], erased, *kept[10:])
        assert "Erased^Entirely" in repr([bytes(row[0]) for row in query(database, "SELECT content FROM arrivals")])
        server.client.erase_case(erased.StudyInstanceUID)
        left = repr(everything_in(database)).encode() if "://" in database else on_disk(database)
        for trace in ("Erased", erased.PatientID + '"', erased.StudyInstanceUID, erased.SOPInstanceUID):
            assert trace.encode() not in left
        assert "Not needed" not in repr(everything_in(database)["arrivals"])
        pacs.start()
        hook.answer = lambda message: 200
        server.http.post("/outbox/send")
        drained(server)
    assert sorted(each.PatientID for each in map(read, pacs.files())) == sorted(each.PatientID for each in kept)
    assert erased.StudyInstanceUID not in repr(hook.taken)


def test_retention_reaches_them_but_making_room_does_not(certified, sqlite, pacs, hook, caplog):
    pacs.stop()
    with hospital([certified], sqlite, pacs, max_stored_image_bytes=2000, **hook.settings) as server:
        for _ in range(2):
            assert storescu(server.dicom, instance(unfamiliar())) == ["Success"]
            server.client.give_verdict(*waiting_for(server.client), "disc")
        assert [query(sqlite, f"SELECT count(*) FROM {table}") for table in ("files", "arrivals")] == [[(1,)], [(2,)]]
        wait_until(lambda: not waiting(server, "webhook")["waiting"])
    with hospital([certified], sqlite, pacs, image_retention_days=1e-7):
        wait_until(lambda: b"Nonymous" not in on_disk(sqlite))
    assert query(sqlite, "SELECT count(*) FROM outbox") == [(0,)]
    assert "Deleted at the end of the retention time, undelivered: 4 results." in caplog.messages


def test_an_operator_sees_and_sends_them_from_the_status_page(page, certified, sqlite, hook):
    hook.answer = lambda message: 400
    with serve_in_thread([certified], database=sqlite, **KEYS, **hook.settings) as server:
        for case in ("<b>S-1</b>", "S-2"):
            server.client.predict(foreign(), case=case)
        assert server.http.get("/outbox/results", headers={"Authorization": "Bearer first-key"}).status_code == 403
        assert server.http.post("/outbox/send").status_code == 401
        wait_until(lambda: waiting(server, "webhook")["causes"] == {"refused": 2})
        page.goto(f"{server.url}/status")
        expect(page.locator("#destinations")).to_contain_text("The webhook answered with status 400.")
        expect(page.locator("#deliveries")).to_be_hidden()
        page.click("#outbox-locked button")
        enter_key(page, "head-key")
        page.locator("#deliveries tr", has_text="<b>S-1</b>").get_by_role("button", name="Give up").click()
        assert_usable(page)
        page.get_by_role("button", name="Stop trying").click()
        expect(page.locator("#deliveries tbody tr")).to_have_count(1)

        hook.answer = lambda message: 200
        page.click("#send-now")
        wait_until(lambda: hook.taken)
        page.fill("#case-to-send", "<b>S-1</b>")
        page.press("#case-to-send", "Enter")
        wait_until(lambda: len(hook.taken) == 2)
        expect(page.locator("#outbox-done")).to_have_text("Being sent: 1 result.")
    assert [each["data"]["case"] for each in hook.taken] == ["S-2", "<b>S-1</b>"]
