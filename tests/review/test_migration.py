import logging
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from demur.review import decisions, queue
from demur.review.audits import OF_SOURCE
from demur.review.migrations import from_format_1
from demur.review.opening import open_database
from demur.review.tables import VERSION_TABLE, metadata
from release.freeze_second import CASE
from support import run_cli
from support.databases import everything_in, query
from support.plain_audit import assert_audit_of, sample_of
from support.records import audit_of, load_the_release, store, write_format_1

KILLED_AT_A_STATEMENT = """
import itertools, os, signal, sys
from sqlalchemy import Engine, event
from demur.review.opening import open_database

@event.listens_for(Engine, "after_cursor_execute")
def kill(connection, cursor, statement, *_):
    if connection.dialect.name == "sqlite":  # so that it writes as it goes, as a large migration must
        connection.connection.execute("PRAGMA cache_size = 1")
    if statement.strip().startswith(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)

open_database(sys.argv[1])
"""


@pytest.mark.parametrize("is_new", [True, False], ids=["new", "released"])
def test_the_migrations_give_the_tables_that_the_code_expects(database, is_new):
    if not is_new:
        load_the_release(database)
    with closing(open_database(database)) as opened, opened.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, metadata) == []


def test_the_audit_and_the_queue_come_through_whole(database, monkeypatch):
    monkeypatch.setattr(from_format_1, "AT_ONCE", 130)  # so that cases and retries reach across batches
    rows, resumed = write_format_1(database, 1200)
    waiting = [
        row[0] for row in query(database, "SELECT id FROM decisions JOIN queue ON number = decision ORDER BY number")
    ]
    drawn = [
        row | {"case": row["case_id"] or row["erased_case"]}
        for row in rows
        if row["audited"] and row["certified"] and row["number"] > resumed
    ]
    with closing(open_database(database)) as opened:
        for by_case in (False, True):
            assert_audit_of(sample_of(drawn), audit_of(opened, by_case=by_case), by_case=by_case)
        for source in ("device 0", "device 2"):
            its_own = sample_of([row for row in drawn if row["source"] == source])
            report = audit_of(opened, by_case=False, scope=OF_SOURCE + source)
            assert (report.drawn, report.unreviewed) == (len(its_own), sum(not row["reviewed"] for row in its_own))
        with opened.writing() as connection:
            assert [each.decision_id for each in queue.page(connection, queue.Wanted(), 0, 500).reviews] == waiting
            store(connection, b"new", case="case 2", audited=True)
        assert audit_of(opened, by_case=False).drawn == len(sample_of(drawn)) + 1
    assert query(database, "SELECT count(*) FROM cases WHERE name = 'case 2'") == [(1,)]
    assert query(database, "SELECT stored_bytes, needed_bytes FROM state") == [(5 * len(waiting) + 3,) * 2]


def test_only_a_readers_first_look_at_a_waiting_image_was_blind(database):
    load_the_release(database)
    open_database(database).close()
    readings = query(database, "SELECT value, withdrawn, blind FROM readings ORDER BY number")
    cannot_tell, first, correction, taken_back, undo = readings[:5]
    assert (cannot_tell, first, taken_back) == ((None, False, True), ("square", False, True), ("square", False, True))
    assert (correction, undo) == (("disc", False, False), (None, True, False))
    assert query(database, "SELECT DISTINCT chance FROM decisions") == [(None,)]  # it was never recorded


def test_a_retry_finds_the_verdict_on_any_copy_that_format_1_stored(database):
    load_the_release(database)
    [(content,)] = query(database, "SELECT content FROM images WHERE decision = 2")  # a retry of the first
    query(database, "UPDATE decisions SET reviewed = true, verdict = 'disc' WHERE number = 2")
    with closing(open_database(database)) as opened, opened.writing() as connection:
        retry = store(connection, bytes(content), case=CASE, abstain=True)
        assert decisions.find(connection, retry).verdict == "disc"


def test_killed_at_any_point_it_is_wholly_old(database):
    load_the_release(database)
    old = everything_in(database)
    for statement in ("INSERT INTO contents", "DROP TABLE old_decisions", f"UPDATE {VERSION_TABLE}"):
        assert subprocess.run([sys.executable, "-c", KILLED_AT_A_STATEMENT, database, statement]).returncode == -9
        assert "://" in database or Path(f"{database}-wal").stat().st_size > 100_000
        assert everything_in(database) == old
    open_database(database).close()
    assert len(everything_in(database)["decisions"]) == len(old["decisions"])


def test_of_replicas_that_start_together_one_migrates_and_shows_its_progress(database, caplog):
    write_format_1(database, 400)
    with caplog.at_level(logging.INFO, "demur"), ThreadPoolExecutor(3) as pool:
        replicas = list(pool.map(open_database, [database] * 3))
    for replica in replicas:
        with closing(replica), replica.writing() as connection:
            store(connection, b"new")
    assert caplog.messages.count("Migrating the decisions: 100%") == caplog.messages.count("Migrated to format 6.") == 1
    assert query(database, "SELECT count(*) FROM decisions") == [(403,)]


def test_an_export_leaves_an_old_database_to_its_old_server(database, tmp_path):
    load_the_release(database)
    old = everything_in(database)
    done = run_cli("verdicts", database, "--model", "plain", "--out", tmp_path / "export")
    assert "Wrote 1 reviewed image" in done.out
    assert sorted(file.name for file in (tmp_path / "export").iterdir()) == ["images", "labels.csv"]
    assert everything_in(database) == old
