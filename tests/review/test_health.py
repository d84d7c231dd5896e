"""What the server says of itself while it cannot record, and that it mends by itself."""

import resource
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from demur import Predictor
from demur.client import BusyError, Client
from demur.review.opening import connect
from demur.serving import core, keeper
from release import SECOND
from support import edit, run_cli
from support.databases import query
from support.servers import is_ready, metric, serve_in_process, serve_in_thread, wait_until
from support.traffic import foreign, shape


def stays_unready(http):
    """For several turns of the keeper, which can read all along."""
    return not any(time.sleep(0.5) or is_ready(http) for _ in range(8))


def test_while_postgresql_is_down_the_answer_is_503_and_then_service_resumes(certified, postgres):
    with serve_in_thread([certified], database=postgres.new_database()) as server:
        before = server.client.predict(foreign()).decision_id
        postgres.stop()
        try:
            refused = server.http.post("/predict", content=foreign())
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
            assert (is_ready(server.http), server.http.get("/healthz").status_code) == (False, 200)
        finally:
            postgres.start()
        after = server.client.predict(foreign()).decision_id
        assert [review.decision_id for review in server.client.reviews().reviews] == [before, after]
        wait_until(lambda: is_ready(server.http))


def test_on_a_full_disk_the_answer_is_503_and_then_service_resumes(certified_model, tmp_path):
    with (
        serve_in_process(certified_model, "--database", tmp_path / "reviews.db") as server,
        Client(server.url, retries=0) as client,
    ):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
        results = client.predict_many([foreign() for _ in range(40)], concurrency=1, case="Nonymous")
        stored = [result.decision_id for result in results if not isinstance(result, BusyError)]
        assert 0 < len(stored) < 40
        assert stays_unready(server.http)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        wait_until(lambda: is_ready(server.http))
        stored.append(client.predict(foreign()).decision_id)
        assert [review.decision_id for review in client.reviews().reviews] == stored
        assert "Nonymous" not in server.out.read_text() + server.err.read_text()
    assert query(tmp_path / "reviews.db", "SELECT count(*) FROM decisions") == [(len(stored),)]


def test_a_database_that_takes_all_but_decisions_is_not_up(certified, postgres):
    database = postgres.new_database()
    with serve_in_thread([certified], database=database) as server:
        query(database, "ALTER TABLE decisions ADD CONSTRAINT nothing CHECK (false)")
        assert server.http.post("/predict", content=foreign()).status_code == 503
        assert stays_unready(server.http)
        query(database, "ALTER TABLE decisions DROP CONSTRAINT nothing")
        wait_until(lambda: is_ready(server.http))
        assert server.client.reviews().waiting == server.client.watch("shapes").audit.drawn == 0


def test_a_database_that_hangs_gives_503_and_is_no_reason_for_a_restart(certified, database, monkeypatch):
    monkeypatch.setattr(core, "STUCK_SECONDS", 0)
    with serve_in_thread([certified], database=database, request_timeout_seconds=2) as server:
        with closing(connect(database, for_writing=True)) as other, other.writing(unhurried=True):
            assert [server.http.post("/predict", content=foreign()).status_code for _ in range(2)] == [503, 503]
            assert (is_ready(server.http), server.http.get("/healthz").status_code) == (False, 200)
        wait_until(lambda: is_ready(server.http))


def test_an_idle_server_writes_nothing_even_with_its_pages_open(certified, tmp_path, monkeypatch):
    monkeypatch.setattr(keeper, "AUDIT_SECONDS", 0)

    def files():
        return [
            (file.stat().st_mtime_ns, file.stat().st_size) for file in tmp_path.glob("*") if file.suffix != ".db-shm"
        ]

    with serve_in_thread([certified], database=tmp_path / "reviews.db", audit_rate=1) as server:
        decision = server.http.post("/predict", content=foreign()).json()["decision_id"]
        server.http.put(f"/decisions/{decision}/verdict", json={"label": None}).raise_for_status()
        before = files()
        for _ in range(5):
            server.http.get("/models/shapes/watch").raise_for_status()
            server.http.post("/reviews/claim").raise_for_status()
            time.sleep(0.5)
        assert files() == before


@pytest.mark.parametrize("backup", ["demur", "sqlite3"])
@pytest.mark.parametrize("command", ["mv", "cp"])
def test_a_backup_put_back_under_the_server_stops_it_and_is_not_damaged(certified, tmp_path, backup, command):
    path, monday = tmp_path / "reviews.db", tmp_path / "monday"
    with serve_in_thread([certified], database=path) as server:
        kept = server.client.predict(foreign()).decision_id
        if backup == "demur":
            subprocess.run([sys.executable, "-m", "demur", "backup", path, "--out", monday], check=True)
        else:
            with closing(sqlite3.connect(path)) as live, closing(sqlite3.connect(monday)) as copy:
                live.backup(copy)
        server.client.predict_many([foreign() for _ in range(5)], case="a")
        server.client.erase_case("a")  # which writes the log into the file
        server.client.predict_many([foreign() for _ in range(5)])
        subprocess.run([command, monday, path], check=True)
        assert server.http.post("/predict", content=foreign()).status_code == 503
        assert (is_ready(server.http), server.http.get("/reviews").status_code) == (False, 503)
    assert query(path, "PRAGMA integrity_check") == [("ok",)]
    assert query(path, "SELECT id FROM decisions") == [(kept,)]


def test_a_file_that_is_moved_away_keeps_every_decision_and_serves_again_once_it_is_back(certified, tmp_path):
    path, away = tmp_path / "reviews.db", tmp_path / "away.db"
    with serve_in_thread([certified], database=path) as server:
        kept = server.client.predict(foreign()).decision_id
        path.rename(away)
        wait_until(lambda: not is_ready(server.http))
        assert kept.encode() in subprocess.check_output(["cat", away])
        away.rename(path)
        wait_until(lambda: is_ready(server.http))
        assert server.client.decision(kept).has_image


def test_the_log_of_an_overwritten_file_is_kept_and_makes_a_copy_of_that_file_whole(certified, tmp_path):
    path = tmp_path / "reviews.db"
    with serve_in_thread([certified], database=path) as server:
        kept = server.client.predict(foreign()).decision_id
        subprocess.run(["cp", path, tmp_path / "aside.db"], check=True)
        subprocess.run(["cp", SECOND / "databases/sqlite.db", path], check=True)
        wait_until(lambda: not is_ready(server.http))
    [log] = tmp_path.glob("reviews.db-wal.overwritten-*")
    log.rename(tmp_path / "aside.db-wal")
    assert query(tmp_path / "aside.db", "SELECT id FROM decisions") == [(kept,)]


def test_a_deleted_log_loses_nothing(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db") as server:
        kept = server.client.predict(foreign()).decision_id
        (tmp_path / "reviews.db-wal").unlink()
        assert server.http.post("/predict", content=foreign()).status_code == 503
        assert kept.encode() in subprocess.check_output(["cat", tmp_path / "reviews.db"])


def test_an_operators_checkpoint_or_vacuum_is_no_replacement(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db") as server:
        for statement in ("PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM", "PRAGMA wal_checkpoint"):
            with closing(sqlite3.connect(tmp_path / "reviews.db")) as shell:
                shell.execute(statement)
            server.client.predict(foreign())
        assert server.client.reviews().waiting == 3


def test_the_log_of_a_killed_server_is_neither_deleted_nor_written_into_a_backup(certified_model, tmp_path):
    path = tmp_path / "reviews.db"
    with serve_in_process(certified_model, "--database", path) as server:
        run_cli("backup", path, "--out", tmp_path / "monday")
        server.http.post("/predict", content=foreign())
    path.unlink()
    assert "left from another database" in run_cli("restore", tmp_path / "monday", path).err
    for put_in_its_place in (lambda: None, path.touch, lambda: shutil.copy(tmp_path / "monday", path)):
        put_in_its_place()
        assert "left from another database" in run_cli("serve", "digits", "--port", 0, "--database", path).err


def test_a_replica_whose_folder_lags_sends_no_guarantee_until_it_has_caught_up(certified_model, postgres, tmp_path):
    ahead, behind = (shutil.copytree(certified_model, tmp_path / place / "shapes") for place in "ab")
    database = postgres.new_database()

    def serve(folder):
        return serve_in_thread([Predictor(folder)], database=database)

    def is_behind(replica):
        has_none = replica.client.predict(shape()[0]).guarantee is None
        assert has_none == (replica.client.models()[0].guarantee is None) == replica.client.watch("shapes").replaced
        assert has_none == metric(replica.http, "demur_replica_behind")
        return has_none

    with serve(ahead) as first, serve(behind) as second:
        run_cli("calibrate", ahead, certified_model.parent / "data", "--max-error", 0.05)
        version = first.client.reload("shapes").version
        with serve(behind) as started_later:
            assert [is_behind(replica) for replica in (first, second, started_later)] == [False, True, True]
        assert second.http.post("/models/shapes/reload").status_code == 409
        assert second.http.post("/models/shapes/reload?reinstate=true").is_success
        assert [is_behind(replica) for replica in (first, second)] == [True, False]
        first.client.reload("shapes", reinstate=True)
        (behind / "model.json").write_text("{")  # it arrives in pieces
        time.sleep(1.5)
        shutil.copytree(ahead, behind, dirs_exist_ok=True)
        wait_until(lambda: second.client.models()[0].version == version)
        assert not is_behind(second)


def test_a_lone_server_that_is_restarted_with_its_earlier_version_is_not_behind(certified_model, tmp_path):
    folder = shutil.copytree(certified_model, tmp_path / "shapes")
    with serve_in_thread([Predictor(folder)], database=tmp_path / "reviews.db") as server:
        edit(folder, lambda fields: fields.update(certificate=None, seal=None))
        server.client.reload("shapes")
    with serve_in_thread([Predictor(certified_model)], database=tmp_path / "reviews.db") as server:
        assert server.client.predict(shape()[0]).guarantee
