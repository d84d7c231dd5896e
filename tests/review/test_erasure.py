import hashlib
import random
import re
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing

import pytest

from demur.decision import Upload
from demur.review import erasure, export, files, identity, verdicts
from demur.review.opening import open_database
from demur.schema.review import NewVerdict
from support import run_cli
from support.databases import everything_in, query
from support.records import store, write_format_1
from support.servers import metric, serve_in_thread, wait_until
from support.traffic import OTHER, foreign, shape

PIECE = 24


def on_disk(folder):
    """Read by another process, since closing a file here would drop SQLite's locks on it."""
    return subprocess.check_output(["cat", *folder.glob("reviews.db*")])


def found_in(raw, traces):
    squeezed = re.sub(b"\0{32,}", bytes(32), raw)  # most of it is wiped, and slow to search
    return [trace for trace in traces if trace in squeezed]


def traces_of(content):
    digest = hashlib.sha256(content)
    return [content[:PIECE], content[-PIECE:], digest.hexdigest()[:PIECE].encode(), digest.digest()]


def test_after_many_mixed_operations_nothing_erased_is_in_the_raw_bytes(tmp_path):
    chance, traces, sent, erased = random.Random(0), {}, [], []

    def send(connection):
        is_new = not traces or chance.random() < 0.4
        case = (
            f"MRN-{chance.randbytes(6).hex()}-{'ü' * chance.randrange(30)}" if is_new else chance.choice(list(traces))
        )
        content = chance.randbytes(chance.choice([60, 300, 1500, 4000, 9000]))
        for _ in range(chance.choice([1, 1, 2])):
            sent.append((store(connection, content, case=case, abstain=chance.random() < 0.7), case))
        traces.setdefault(case, [case[:16].encode()]).extend(traces_of(content))

    def judge(connection):
        decision, case = chance.choice(sent)
        if case in traces:
            comment = chance.randbytes(chance.choice([12, 100, 900])).hex()
            verdicts.give(connection, decision, NewVerdict(label="disc", comment=comment), "first")
            traces[case].append(comment[:PIECE].encode())
            if chance.random() < 0.3:
                verdicts.withdraw(connection, decision, "first", "", 1)

    def erase(connection):
        if traces:
            erasure.erase(connection, case := chance.choice(list(traces)))
            erased.extend(traces.pop(case))

    with closing(open_database(tmp_path / "reviews.db")) as database:
        for erasures in (1, 1, 20):
            with database.writing() as connection:
                send(connection)
                for step in chance.choices([send, judge, erase], [12, 4, erasures], k=700):
                    step(connection)
                files.make_room(connection, cap=500_000)
            database.scrub()
            raw = on_disk(tmp_path)
            assert found_in(raw, erased) == []
            assert len(found_in(raw, [its_traces[0] for its_traces in traces.values()])) == len(traces)
    assert len(erased) > 2000


def test_nor_is_a_small_file_whose_page_sqlite_has_merged_with_others(tmp_path):
    """Without the padding, about one in a thousand leaves a copy behind."""
    chance, kept = random.Random(0), {}
    with closing(open_database(tmp_path / "reviews.db")) as database:
        with database.writing() as connection:
            for _ in range(6000):
                content = chance.randbytes(chance.choice([60, 100, 200, 400, 700, 1500]))
                image = identity.note(connection, Upload(content), content[:32].hex()).number
                files.keep(connection, image, content, time=0)
                kept[image] = content
            files.delete(connection, gone := chance.sample(list(kept), 4000))
        database.scrub()
        traces = [piece for image in gone for piece in (kept[image][:PIECE], kept[image][-PIECE:])]
        assert found_in(on_disk(tmp_path), traces) == []


def test_nor_is_anything_left_from_before_a_migration(tmp_path):
    rows, _ = write_format_1(tmp_path / "reviews.db", 1500)
    named = [row for row in rows if row["case_id"]]
    hashes = {row["image"] for row in named} - {row["image"] for row in rows if not row["case_id"]}
    with closing(open_database(tmp_path / "reviews.db")) as database:
        with database.writing() as connection:
            for case in {row["case_id"] for row in named}:
                erasure.erase(connection, case)
        database.scrub()
        raw = on_disk(tmp_path)
    assert not any(f"case {digit}".encode() in raw for digit in range(10))
    assert found_in(raw, [each[:PIECE].encode() for each in hashes]) == []


def test_nothing_erased_is_in_any_table(database):
    with closing(open_database(database)) as opened, opened.writing() as connection:
        decision = store(connection, b"Nonymous' cells", case="Nonymous", audited=True)
        verdicts.give(connection, decision, NewVerdict(label="disc", comment="Ask Nonymous"), "first")
    query(database, "INSERT INTO outputs (decision, image, time, content) VALUES (1, 1, 0, :name)", name=b"Nonymous")
    with closing(open_database(database)) as opened, opened.writing() as connection:
        erasure.erase(connection, "Nonymous")
    left = everything_in(database)
    assert "Nonymous" not in repr(left)
    assert hashlib.sha256(b"Nonymous' cells").hexdigest()[:5] not in repr(left["images"])
    assert len(left["readings"]) == 1


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_with_a_reader_in_the_way_it_goes_once_that_has_finished(certified, tmp_path, restarts):
    path, image = tmp_path / "reviews.db", foreign()
    with closing(sqlite3.connect(path, isolation_level=None)) as reader, ExitStack() as running:
        server = running.enter_context(serve_in_thread([certified], database=path))
        server.client.predict(image, case="Nonymous")
        reader.execute("BEGIN").execute("SELECT count(*) FROM decisions").fetchall()
        reply = server.http.delete("/cases/Nonymous")
        assert (reply.status_code, "once a backup" in reply.headers["warning"]) == (200, True)
        assert metric(server.http, "demur_erasure_pending") == 1
        assert server.client.predict(foreign()).abstain
        if restarts:
            running.close()
            server = running.enter_context(serve_in_thread([certified], database=path))
        assert b"Nonymous" in on_disk(tmp_path)
        reader.execute("COMMIT")
        wait_until(lambda: metric(server.http, "demur_erasure_pending") == 0)
        assert not any(trace in on_disk(tmp_path) for trace in (b"Nonymous", image[-200:]))


def test_erasing_a_mistyped_case_changes_nothing_in_the_audit(certified, database):
    with serve_in_thread([certified], database=database, audit_rate=1) as server:
        client = server.client
        for number in range(6):
            image, label = shape()
            mistyped, corrected = (client.predict(image, case=case).decision_id for case in ("mistyped", "corrected"))
            client.give_verdict((mistyped, corrected)[number % 2], OTHER[label] if number < 2 else label)
        before = client.watch("shapes").audit
        client.erase_case("mistyped")
        client.predict(image, case="corrected again")
        assert (client.watch("shapes").audit, before.drawn, before.verdicts) == (before, 6, 6)
        assert client.decision(corrected).has_image


def test_an_export_that_meets_an_erasure_finishes_whole_and_one_that_fails_leaves_nothing(
    database, tmp_path, monkeypatch
):
    write_image = export._write_image
    with closing(open_database(database)) as opened:
        with opened.writing() as connection:
            for case in "abc":
                decision = store(connection, foreign(), case=case, abstain=True)
                verdicts.give(connection, decision, NewVerdict(label="disc"), "first")

        def exported(folder, meanwhile):
            def write(connection, row, *place):
                entry = write_image(connection, row, *place)
                if row.case_id == "a":
                    meanwhile()
                return entry

            monkeypatch.setattr(export, "_write_image", write)
            return run_cli("verdicts", database, "--model", "plain", "--out", folder).code

        def erase():
            with opened.writing() as connection:
                erasure.erase(connection, "c")
            opened.scrub()

        assert exported(tmp_path / "whole", erase) == 0
        assert len(list((tmp_path / "whole/images").iterdir())) == 3
        assert exported(tmp_path / "stopped", lambda: signal.raise_signal(signal.SIGTERM)) != 0
        assert not (tmp_path / "stopped").exists()
