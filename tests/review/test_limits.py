"""The size cap, the retention time, and a clock that is wrong."""

import logging
import time
from contextlib import closing

import pytest

from demur.client import BusyError
from demur.review import files, queue
from demur.review.opening import open_database
from demur.serving import retention
from support import encode, noise
from support.databases import query
from support.records import store
from support.servers import is_ready, metric, serve_in_thread, wait_until
from support.traffic import foreign, shape

DAY = 86_400


def test_at_the_size_cap_reviewed_images_go_and_waiting_ones_never(certified, database, caplog):
    size = len(foreign())
    with serve_in_thread(
        [certified], database=database, audit_rate=0, max_stored_image_bytes=int(2.5 * size)
    ) as server:
        client, image = server.client, foreign()
        first, second = (client.predict(each).decision_id for each in (image, foreign()))
        wait_until(lambda: "take 80% of the storage limit" in caplog.text)
        assert metric(server.http, "demur_waiting_image_bytes") == pytest.approx(2 * size, rel=0.01)
        assert client.predict(image).abstain  # a retry needs no room
        with pytest.raises(BusyError, match="too full"):
            client.predict(foreign())
        assert server.http.post("/predict/batch", files={"file": foreign()}).status_code == 503
        assert not is_ready(server.http)
        client.give_verdict(second, "disc")
        wait_until(lambda: is_ready(server.http))
        client.predict(foreign())
        assert [client.decision(each).has_image for each in (first, second)] == [True, False]


def test_at_the_cap_no_answer_goes_out_that_could_not_have_been_audited(certified, tmp_path):
    settings = {"audit_rate": 0.3, "max_stored_image_bytes": int(2.5 * len(foreign()))}
    with serve_in_thread([certified], database=tmp_path / "reviews.db", **settings) as server:
        server.client.predict_many([foreign(), foreign()])
        assert {server.http.post("/predict", content=shape()[0]).status_code for _ in range(20)} == {503}


def test_one_image_that_is_larger_than_the_cap_does_not_keep_the_server_out_of_service(certified, tmp_path):
    with serve_in_thread([certified], database=tmp_path / "reviews.db", max_stored_image_bytes=5000) as server:
        server.client.predict(foreign())
        assert server.http.post("/predict", content=encode(noise(64, 64, 3))).status_code == 503
        wait_until(lambda: is_ready(server.http))


def test_an_image_is_drawn_once_for_all_retries_replicas_and_cases(certified, database):
    images = [shape()[0] for _ in range(30)]
    for cases in (["a", "a"], ["b"]):
        with serve_in_thread([certified], database=database, audit_rate=0.5) as server:
            for case in cases:
                server.client.predict_many(images, case=case)
    by_image = "SELECT count(chance), max(chance) FROM decisions JOIN images ON images.number = image GROUP BY sha256"
    assert set(query(database, by_image)) == {(0, None), (3, 0.5)}


def test_images_are_deleted_after_their_retention_time_and_the_log_says_so(certified, database, caplog):
    with serve_in_thread([certified], database=database, image_retention_days=1e-7) as server:
        decision = server.client.predict(foreign(), case="c").decision_id
        wait_until(lambda: "unseen by anyone: 1 image" in caplog.text)
        assert not server.client.decision(decision).has_image
        assert (server.client.case("c").expired, server.client.reviews().waiting) == (1, 0)


class Clock:
    """Stands in for the module `time`."""

    def __init__(self):
        self.passed = self.jumped = 0

    def time(self):
        return time.time() + self.passed + self.jumped

    def monotonic(self):
        return time.monotonic() + self.passed


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (retention, queue):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def one_waits(tmp_path):
    with closing(open_database(tmp_path / "reviews.db")) as database:
        with database.writing() as connection:
            store(connection, b"image", abstain=True)
        yield database


def is_kept(database, chore):
    chore.enforce()
    with database.reading() as connection:
        return files.is_stored(connection, 1)


def test_a_clock_that_jumps_ahead_and_back_deletes_nothing(one_waits, clock, caplog):
    running = retention.Retention(one_waits, days=90)
    assert is_kept(one_waits, running)
    clock.jumped = 365 * DAY
    assert is_kept(one_waits, running)
    assert is_kept(one_waits, retention.Retention(one_waits, days=90))  # started with the wrong time
    assert (running.is_paused, caplog.record_tuples[0][1], "275.0 days" in caplog.text) == (True, logging.WARNING, True)

    clock.jumped, clock.passed = 0, 89 * DAY
    assert (is_kept(one_waits, running), running.is_paused) == (True, False)
    clock.passed = 90 * DAY + 1
    assert not is_kept(one_waits, running)


def test_a_clock_that_stays_ahead_is_believed_after_a_pause(one_waits, clock):
    running, clock.jumped = retention.Retention(one_waits, days=90), 365 * DAY
    for clock.passed, expected in ((0, True), (5.9 * 3600, True), (6.1 * 3600, False)):
        assert is_kept(one_waits, running) == expected


def test_a_hold_that_was_taken_while_the_clock_was_ahead_lapses(one_waits, clock):
    with one_waits.writing() as connection:
        for clock.jumped, holder in ((365 * DAY, "first"), (0, "second")):
            assert queue.claim(connection, queue.Wanted(), holder, 1, seconds=300).reviews
        assert not queue.claim(connection, queue.Wanted(), "third", 1, seconds=300).reviews
