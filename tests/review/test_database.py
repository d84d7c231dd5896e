import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from demur.client import Client, ClientError
from demur.review.opening import open_database
from demur.review.tables import VERSION_TABLE
from support import contents, run_cli
from support.servers import serve_in_process, serve_in_thread, wait_until
from support.traffic import foreign


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def from_a_newer_release(path):
    open_database(str(path)).close()
    run_sql(path, f"UPDATE {VERSION_TABLE} SET version_num = '99'")


WRONG_FILES = {
    "newer Demur": from_a_newer_release,
    "another program's tables": lambda path: run_sql(path, "CREATE TABLE notes (line TEXT)"),
    "not a review database": lambda path: path.write_text("path,label\n"),
    "cannot be used": lambda path: path.write_bytes(b"SQLite format 3\0" + bytes(range(256)) * 20),
}


@pytest.mark.parametrize("cause", WRONG_FILES)
def test_a_file_that_is_no_database_of_this_release_is_refused_untouched(tmp_path, cause):
    WRONG_FILES[cause](tmp_path / "reviews.db")
    before = contents(tmp_path)
    done = run_cli("serve", "digits", "--port", 0, "--database", tmp_path / "reviews.db")
    assert (done.code, cause in done.err.splitlines()[-1]) == (1, True), done.err
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (("--audit-rate", 0.1), "needs --database"),
        (("--database", "reviews.db", "--audit-rate", 2), "audit_rate"),
        (("--database", "reviews.db", "--host", "0.0.0.0"), "DEMUR_REVIEWER_KEYS"),
        (("--database", "nowhere/reviews.db"), "No such file"),
        (("--database", "mysql://user:hunter2@127.0.0.1/reviews"), "postgresql://"),
    ],
)
def test_wrong_settings_stop_the_start(flags, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = run_cli("serve", "digits", "--port", 0, *flags)
    assert (done.code, advice in done.err, "hunter2" in done.err) == (1, True, False)
    assert contents(tmp_path) == {}


def test_kill_9_under_load_loses_nothing_that_was_acknowledged(certified_model, certified, database):
    decisions, verdicts = [], []

    def work(client):
        with suppress(ClientError):
            for _ in range(2000):
                decisions.append(decision := client.predict(foreign()).decision_id)
                verdicts.append(client.give_verdict(decision, "disc").decision_id)

    with serve_in_process(certified_model, "--database", database) as server, Client(server.url) as client:
        threads = [threading.Thread(target=work, args=(client,)) for _ in range(6)]
        for thread in threads:
            thread.start()
        wait_until(lambda: len(verdicts) > 60)
        server.process.kill()
        for thread in threads:
            thread.join()
    with serve_in_thread([certified], database=database) as server:
        records = {decision: server.client.decision(decision) for decision in decisions}
    assert all(record.has_image for record in records.values())
    assert {records[decision].verdict.label for decision in verdicts} == {"disc"}
