import threading
from contextlib import closing

import pytest

from demur import Predictor
from demur.client import Client
from demur.review import backup
from demur.review.erasure import erase
from demur.review.opening import connect, migrate, open_database
from release import SECOND
from release.readings import readings
from support import assert_same_answer, contents, run_cli
from support.databases import everything_in, query
from support.records import FOR_EVER, load_the_release, plain, store
from support.servers import serve_in_thread, wait_until
from support.traffic import foreign


def succeed(*arguments):
    done = run_cli(*arguments)
    assert done.code == 0, done.err
    return done.out


def refusal(*arguments):
    done = run_cli(*arguments)
    [line] = done.err.splitlines()
    assert done.code == 1
    return line


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backup")
    load_the_release(folder / "reviews.db")
    open_database(folder / "reviews.db").close()
    succeed("backup", folder / "reviews.db", "--out", folder / "monday")
    return folder / "monday"


def test_a_released_database_is_migrated_backed_up_under_load_and_moved_to_postgresql(postgres, tmp_path):
    released, moved = load_the_release(tmp_path / "reviews.db"), postgres.new_database()
    models, settings = [plain(), Predictor(SECOND / "models/onnx")], {"image_retention_days": FOR_EVER}
    acknowledged, stop = [], threading.Event()

    def work(client):
        while not stop.is_set():
            decision = client.predict(foreign(), case="under load").decision_id
            acknowledged.append(client.give_verdict(decision, "disc", comment="naïve"))

    with serve_in_thread(models, database=tmp_path / "reviews.db", **settings) as server, Client(server.url) as client:
        threads = [threading.Thread(target=work, args=(client,)) for _ in range(3)]
        for thread in threads:
            thread.start()
        try:
            wait_until(lambda: len(acknowledged) > 20)
            before = list(acknowledged)
            succeed("backup", tmp_path / "reviews.db", "--out", tmp_path / "monday")
            assert len(acknowledged) > len(before)
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    succeed("restore", tmp_path / "monday", moved)
    with serve_in_thread(models, database=moved, **settings) as server:
        assert [server.client.decision(record.decision_id) for record in before] == before
        assert all(server.client.image(record.decision_id) for record in before)
        unchanged = {path: reply for path, reply in released.items() if path.startswith(("/decisions", "/cases"))}
        assert_same_answer(readings(server.http, unchanged), unchanged)
        assert server.client.watch("onnx").status == "suspended"
        assert server.client.give_verdict(server.client.predict(foreign(), case="new").decision_id, "disc").has_image


@pytest.mark.parametrize("revision", ["1", "2", "3", "4", "5", "6"])
def test_every_row_goes_round_both_engines_in_its_own_format(database, postgres, tmp_path, revision):
    load_the_release(database)
    with closing(connect(database, for_writing=True)) as opened, opened.writing(unhurried=True) as connection:
        migrate(connection, revision)
    before = everything_in(database)
    assert f"in format {revision}" in succeed("backup", database, "--out", tmp_path / "new/monday")
    assert (tmp_path / "new/monday").stat().st_mode & 0o777 == 0o600
    for target in (str(tmp_path / "restored.db"), postgres.new_database()):
        succeed("restore", tmp_path / "new/monday", target)
        assert everything_in(target) == everything_in(database) == before
    assert list(contents(tmp_path / "new")) == ["monday"]


def test_a_backup_that_meets_an_erasure_is_of_the_time_before(database, tmp_path, monkeypatch):
    rows_of = backup._rows
    with closing(open_database(database)) as opened:
        with opened.writing() as connection:
            store(connection, b"image", case="a", abstain=True)
        before = everything_in(database)

        def rows(source, reader, table, names):
            if table.name == "images":
                with opened.writing() as connection:
                    erase(connection, "a")
                opened.scrub()
            return rows_of(source, reader, table, names)

        monkeypatch.setattr(backup, "_rows", rows)
        succeed("backup", database, "--out", tmp_path / "monday")
    assert everything_in(tmp_path / "monday") == before != everything_in(database)


def test_a_database_in_use_or_with_decisions_is_refused_and_an_unused_one_is_taken(database, sealed):
    with serve_in_thread([plain()], database=database):
        before = everything_in(database)
        assert "in use" in refusal("restore", sealed, database)
    assert everything_in(database) == before
    succeed("restore", sealed, database)
    assert "not empty" in refusal("restore", sealed, database)
    assert everything_in(database) == everything_in(sealed)


def test_a_backup_is_not_served(sealed):
    before = contents(sealed.parent)
    assert "demur restore" in run_cli("serve", "digits", "--port", 0, "--database", sealed).err
    assert contents(sealed.parent) == before


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


DAMAGE = {
    "a bit": lambda content: flipped(content, len(content) // 2),
    "the seal": lambda content: flipped(content, len(content) - 1),
    "cut": lambda content: content[:-5000],
    "empty": lambda content: b"",
    "made with cp": lambda content: (SECOND / "databases/sqlite.db").read_bytes(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_backup_is_refused_and_nothing_is_made(sealed, tmp_path, damage):
    (tmp_path / "monday").write_bytes(DAMAGE[damage](sealed.read_bytes()))
    assert "damaged" in refusal("restore", tmp_path / "monday", tmp_path / "reviews.db")
    assert list(contents(tmp_path)) == ["monday"]


def test_a_restore_that_fails_midway_changes_nothing(database, sealed, tmp_path, monkeypatch):
    rows_of = backup._rows
    monkeypatch.setattr(backup, "_rows", lambda *what: iter([]) if what[2].name == "images" else rows_of(*what))
    assert "damaged" in refusal("restore", sealed, database)
    assert (everything_in(database) if "://" in database else contents(tmp_path)) == {}


def test_no_backup_is_made_of_a_damaged_database_or_over_another_file(sealed, tmp_path):
    path = tmp_path / "reviews.db"
    assert "No such file" in refusal("backup", path, "--out", tmp_path / "monday")
    succeed("restore", sealed, path)
    assert "delete it" in refusal("backup", path, "--out", f"{path}-wal")
    assert "exists" in refusal("backup", path, "--out", path)
    [(page,)] = query(path, "SELECT rootpage FROM sqlite_master WHERE name = 'readings'")
    with path.open("r+b") as file:
        file.seek(4096 * (page - 1))
        file.write(bytes(4096))
    assert f"{path} cannot be used" in refusal("backup", path, "--out", tmp_path / "monday")
    assert list(contents(tmp_path)) == ["reviews.db"]
