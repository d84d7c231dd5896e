import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from demur.errors import DatabaseError
from demur.review import postgresql
from demur.review.location import locate
from demur.review.opening import open_database
from support import contents, run_cli
from support.databases import everything_in, query, running_pgbouncer, running_postgres
from support.records import FOR_EVER, load_the_release, plain, write_format_1
from support.servers import free_port, is_ready, serve_in_thread, wait_until
from support.traffic import foreign

USUAL = {"host": "db", "dbname": "demur", "user": "me"}


@pytest.mark.parametrize(
    ("location", "meant"),
    [
        ("reviews.db", Path("reviews.db")),
        ("sqlite:////data/reviews.db", Path("/data/reviews.db")),
        ("run=3.db", Path("run=3.db")),
        ("/data/host=a/me@lab 12:30.db", Path("/data/host=a/me@lab 12:30.db")),
        ("postgres.db", Path("postgres.db")),
        ("postgresql://me@db/demur", USUAL),
        ("postgresql+psycopg2://me@db/demur", USUAL),
        (" host = db dbname=demur user=me\n", USUAL),
        ("postgres:///demur?host=db&user=me", USUAL),
        ("host=db dbname=demur user=me password='a \\' b'", USUAL | {"password": "a ' b"}),
        ("postgresql://me:p%40ss%25@db/demur", USUAL | {"password": "p@ss%"}),
        ("postgresql://me:p@ss@db/demur", USUAL | {"password": "p@ss"}),
        ("postgresql://me:a/b?c#d:%zz@db/demur", USUAL | {"password": "a/b?c#d:%zz"}),
        ("postgresql://db?dbname=demur&user=me&password=p@ss", USUAL | {"password": "p@ss"}),
        ("postgresql://me@cloud:p@db/demur", USUAL | {"user": "me@cloud", "password": "p"}),
        (
            "postgresql://a:1,[::1]:2/x?sslmode=require",
            {"host": "a,::1", "port": "1,2", "dbname": "x", "sslmode": "require"},
        ),
        ("postgresql://%2Frun%2Fpostgresql/demur", {"host": "/run/postgresql", "dbname": "demur"}),
        ("postgresql://?host=a:1&host=b:2&options=-c+a=b", {"host": "a,b", "port": "1,2", "options": "-c a=b"}),
        ("postgresql://?password=a+b==", {"password": "a+b=="}),
        ("service=demur", {"service": "demur"}),
        ("postgresql://", {}),
    ],
)
def test_a_location_is_read_as_it_was_meant(location, meant):
    assert locate(location) == meant


@pytest.mark.parametrize(
    "written",
    [
        "host=127.0.0.1 port=PORT password=hunter2",
        "host=127.0.0.1 port=PORT password=two hunter2",
        "host=127.0.0.1 port=PORT password='hunter2",
        "host=127.0.0.1 port=PORT pasword=hunter2",
        "host=127.0.0.1;port=PORT;password=hunter2",
        "Server=127.0.0.1;Port=PORT;Pwd=hunter2",
        "host=127.0.0.1 port=PORT dbname=postgresql://me:hunter2@127.0.0.1/x",
        "postgresql://me:hunter2@127.0.0.1:PORT/x",
        "postgresql://me:a@hunter2@127.0.0.1:PORT/x",
        "postgresql://me:hunter2/hunter2@127.0.0.1:PORT/x",
        "postgresql://me:a@hunter2/hunter2@127.0.0.1:PORT/x",
        "postgresql://me:hunter2?a=hunter2@127.0.0.1:PORT/x",
        "postgresql://me:hunter2%ff@127.0.0.1:PORT/x",
        "postgresql://me:hunter2/x",
        "postgresql://me:hunter2@[127.0.0.1:PORT/x",
        "postgresql://127.0.0.1:PORT/x?password=hunter2&hunter2",
        "postgresql://127.0.0.1:PORT/x&password=hunter2",
        "postgresql:/me:hunter2@127.0.0.1:PORT/x",
        "'postgresql://me:hunter2@127.0.0.1:PORT/x'",
        "jdbc:postgresql://127.0.0.1:PORT/x?password=hunter2",
        "me:hunter2@127.0.0.1:PORT/x",
        "host=127.0.0.1 port=PORT sslmode= password=hunter2",
        "postgresql:///me:hunter2@127.0.0.1:PORT/x",
        "postgresql//me:hunter2@127.0.0.1:PORT/x",
        "//me:hunter2@127.0.0.1:PORT/x",
        "me/hunter2@127.0.0.1:PORT/x",
        "postgresql://me%3Ahunter2@127.0.0.1:PORT/x",
        "mysql://me:hunter2@127.0.0.1:PORT/x",
    ],
)
def test_a_password_is_never_shown_nor_made_a_files_name(written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    location = written.replace("PORT", str(free_port()))
    with pytest.raises(DatabaseError) as raised:
        open_database(location)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    for command in (
        ("backup", location, "--out", "monday"),
        ("backup", "reviews.db", "--out", location),
        ("restore", location, "monday"),
        ("serve", location),
        (location,),
        ("backup", *location.split(), "--out", "monday"),
    ):
        done = run_cli(*command)
        assert (done.code, len(done.err.splitlines()), "hunter2" in done.err) == (1, 1, False), done.err
    assert contents(tmp_path) == {}


@pytest.mark.parametrize(
    "location", ["postgresql://me:a%00b@db/demur", "postgresql://me;secret@db/demur", "me@db:5432", "db:5432/demur"]
)
def test_what_would_lead_elsewhere_than_it_says_is_refused(location):
    with pytest.raises(DatabaseError, match="must be a file, a URL"):
        locate(location)


def test_a_file_that_the_release_named_after_a_connection_string_is_not_left_behind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("host=127.0.0.1 dbname=demur").touch()
    with pytest.raises(DatabaseError, match="Rename the file"):
        locate("host=127.0.0.1 dbname=demur")


def test_sql_ascii_holds_any_id(postgres):
    with serve_in_thread([plain()], database=postgres.new_database("SQL_ASCII")) as server:
        server.client.predict(foreign(), case="Łukasz-17", source="細胞")
        assert [(each.case, each.source) for each in server.client.reviews().reviews] == [("Łukasz-17", "細胞")]


def test_latin_1_is_refused_untouched_and_its_decisions_can_be_moved(postgres, tmp_path):
    old, new = postgres.new_database("LATIN1"), postgres.new_database()
    write_format_1(old, 40)
    query(old, "UPDATE decisions SET case_id = 'Müller' WHERE number = 1")
    before = everything_in(old)
    with pytest.raises(DatabaseError, match=r"LATIN1.*demur backup"):
        open_database(old)
    run_cli("backup", old, "--out", tmp_path / "monday")
    assert "LATIN1" in run_cli("restore", tmp_path / "monday", postgres.new_database("LATIN1")).err
    run_cli("restore", tmp_path / "monday", new)
    assert everything_in(new) == everything_in(old) == before


def test_all_of_it_works_behind_pgbouncer(postgres, tmp_path):
    direct, other = postgres.new_database(), postgres.new_database()
    load_the_release(direct)
    with running_pgbouncer(postgres) as port:
        pooled, pooled_other = (
            f"host=127.0.0.1 port={port} user=demur dbname={url.split('/')[-1]}" for url in (direct, other)
        )
        with serve_in_thread([plain()], database=pooled, image_retention_days=FOR_EVER) as server:
            for answer in server.client.predict_many([foreign() for _ in range(30)], case="pooled"):
                server.client.give_verdict(answer.decision_id, "disc")
            assert server.client.erase_case("pooled").images == 30
            assert run_cli("backup", pooled, "--out", tmp_path / "monday").code == 0
        open_database(pooled_other).close()  # the pooler keeps that session
        assert run_cli("restore", tmp_path / "monday", pooled_other).code == 0
    assert everything_in(other)["readings"] == everything_in(direct)["readings"]


@pytest.mark.parametrize("fate", ["hangs", "turns read-only"])
def test_it_follows_a_failover(fate, monkeypatch):
    monkeypatch.setattr(postgresql, "WAIT_SECONDS", 3)
    with running_postgres() as primary, running_postgres(standby_of=primary) as standby, ExitStack() as failure:
        location = (
            f"host=127.0.0.1,127.0.0.1 port={standby.port},{primary.port} user=demur dbname=postgres connect_timeout=2"
        )
        with serve_in_thread([plain()], database=location) as server:
            before = server.client.predict(foreign()).decision_id
            wait_until(lambda: has_decisions(standby))
            if fate == "hangs":
                failure.enter_context(primary.frozen())
            else:
                primary.administer("ALTER SYSTEM SET default_transaction_read_only = on")
                primary.control("reload")
            wait_until(lambda: server.http.post("/predict", content=foreign()).status_code == 503)
            assert (is_ready(server.http), server.http.get("/healthz").status_code) == (False, 200)
            standby.control("promote")
            wait_until(lambda: is_ready(server.http))
            after = server.client.predict(foreign()).decision_id
            assert {before, after} <= {review.decision_id for review in server.client.reviews().reviews}


def test_a_database_that_has_gone_back_to_before_the_model_was_loaded_takes_no_decision_that_it_cannot_show(postgres):
    database = postgres.new_database()
    with serve_in_thread([plain()], database=database, audit_rate=0) as server:
        query(database, "TRUNCATE models, audits, questions CASCADE")
        reply = server.http.post("/predict", content=foreign())
        assert (reply.status_code, is_ready(server.http)) == (503, False)
        wait_until(lambda: is_ready(server.http))
        assert server.client.decision(server.client.predict(foreign()).decision_id).waiting


def has_decisions(standby):
    with suppress(DatabaseError):  # before the tables have arrived
        return everything_in(standby.url("postgres")).get("decisions")
