"""Closing a case and confirming its call, through a real server."""

import asyncio
import base64
import shutil
import time

import numpy as np
import pytest
from PIL import ImageEnhance

from demur import Predictor
from demur.client import AsyncClient, BusyError, Client, ImageRejectedError, NotFoundError, RequestRefusedError
from demur.review import calls
from demur.serving.oversight import event_for
from support import draw_shape, encode, run_cli
from support.databases import query
from support.laboratory import an_answer
from support.servers import metric, serve_in_thread, wait_until
from support.slides import SIZE, send_slide
from support.traffic import foreign, shape

KEYS = {"reviewer_keys": "first:r", "operator_keys": "head:o"}


@pytest.fixture
def lab(caller, database):
    with serve_in_thread([caller], database=database, audit_rate=0) as server:
        yield server


@pytest.fixture
def client(lab):
    return lab.client


def waiting(client, case, **options):
    return [review.decision_id for review in client.reviews(case=case, limit=500, **options).reviews]


def read(client, case, *labels):
    """Give these verdicts, each to the first image that waits."""
    for label in labels:
        client.give_verdict(waiting(client, case)[0], label)
    return client.case(case)


def changes(report):
    return [(entry.change, entry.state, entry.call) for entry in report.history]


def stored(client, case):
    return [image.has_image for image in client.case(case, images=True).image_list]


def test_one_confirmed_image_makes_it_positive(lab, client, caller):
    case = "2026/07 #3/close"
    *_, one, other = send_slide(client, case, discs=2, source="north")
    opened = client.case(case)
    assert (opened.closed, opened.call, opened.abstain, opened.reasons) == (False, None, True, ["open"])
    assert all(stored(client, case))

    closed = client.close_case(case)
    assert (closed.state, closed.closed, closed.call, closed.looks_waiting) == ("waiting", True, None, 3)
    assert (closed.guarantee, closed.versions, closed.sources) == (
        caller.info.guarantee,
        [caller.info.version],
        ["north"],
    )
    listed = client.case(case, images=True).image_list
    assert [image.suspicion for image in listed] == sorted((image.suspicion for image in listed), reverse=True)
    assert waiting(client, case)[:3] == [image.decision_id for image in listed[:3]]
    assert set(waiting(client, case)[:2]) == {one, other}
    assert client.claim(case=case).reviews[0].decision_id == listed[0].decision_id
    wait_until(lambda: metric(lab.http, "demur_cases_waiting") == 1)
    assert metric(lab.http, "demur_oldest_waiting_case_seconds") > 0

    done = read(client, case, "disc")
    assert (done.call, done.abstain, done.reasons, done.looks, done.readers) == (
        "positive",
        False,
        [],
        1,
        ["anonymous"],
    )
    assert changes(done) == [("opened", "open", None), ("closed", "waiting", None), ("settled", "done", "positive")]
    assert client.reviews().waiting == done.waiting
    assert client.close_case(case) == done
    wait_until(lambda: metric(lab.http, "demur_case_calls_total", call="positive") == 1)
    assert (metric(lab.http, "demur_case_looks_sum"), metric(lab.http, "demur_cases_waiting")) == (1, 0)
    assert "2026" not in "".join(
        line.split()[0] for line in lab.http.get("/metrics").text.splitlines() if "case" in line
    )


def test_a_quiet_case_is_negative_at_once_and_keeps_only_what_may_be_needed(client, database):
    send_slide(client, "a")
    closed = client.close_case("a")
    assert (closed.call, closed.abstain, closed.looks, closed.readers) == ("negative", False, 0, [])
    listed = client.case("a", images=True).image_list
    assert [image.has_image for image in listed] == [place < 3 or image.waiting for place, image in enumerate(listed)]
    sizes = query(database, "SELECT size, needed FROM files")
    assert sum(needed for _, needed in sizes) == closed.waiting
    [counted] = query(database, "SELECT stored_bytes, needed_bytes FROM state")
    assert tuple(counted) == (sum(size for size, _ in sizes), sum(size for size, needed in sizes if needed))


def test_denials_to_the_depth_make_it_negative_and_a_doubtful_image_does_not_hold_it_up(client, caller):
    def suspicion(image):
        return caller.suspicions(caller.assess([caller.read(image)]))[0]

    send_slide(client, "a", discs=3)
    doubtful = client.predict(min((foreign() for _ in range(10)), key=suspicion), case="a")  # some rank with the discs
    assert doubtful.abstain
    client.close_case("a")
    in_pages, after = [], 0
    while after is not None:
        page = client.reviews(case="a", limit=1, after=after)
        in_pages, after = [*in_pages, page.reviews[0].decision_id], page.next
    assert in_pages == waiting(client, "a")
    assert doubtful.decision_id in in_pages[3:]

    assert read(client, "a", "square", "square").call is None
    done = read(client, "a", "square")
    assert (done.call, done.looks, done.guarantee) == ("negative", 3, caller.info.guarantee)
    client.give_verdict(doubtful.decision_id, "disc")
    assert changes(client.case("a"))[-1] == ("amended", "done", "positive")


def test_cannot_tell_is_never_a_denial(client):
    send_slide(client, "a", discs=1)
    client.close_case("a")
    first = waiting(client, "a")[0]
    stuck = read(client, "a", None, "square", "square")
    assert (stuck.call, stuck.abstain, stuck.reasons) == (None, True, ["cannot_tell"])
    client.give_verdict(first, "square")
    assert client.case("a").call == "negative"


def test_a_corrected_verdict_amends_the_case(client):
    [*_, disc] = send_slide(client, "a", discs=1)
    client.close_case("a")
    client.give_verdict(disc, "disc")
    client.give_verdict(disc, "disc")
    client.withdraw_verdict(disc)
    assert waiting(client, "a")[0] == disc
    read(client, "a", "disc")
    client.give_verdict(disc, "square")
    assert changes(read(client, "a", "square", "square"))[2:] == [
        ("settled", "done", "positive"),
        ("amended", "waiting", None),
        ("settled", "done", "positive"),
        ("amended", "waiting", None),
        ("settled", "done", "negative"),
    ]


def test_a_retry_changes_nothing_and_a_late_image_reopens_it(client, database):
    images = [shape("square")[0] for _ in range(SIZE)]
    for image in images + images[:3]:
        client.predict(image, case="a")
    done, kept = client.close_case("a"), stored(client, "a")
    for image in images:
        client.predict(image, case="a")
    assert (done.images, client.case("a"), stored(client, "a")) == (SIZE, done, kept)

    late = client.predict(shape("disc")[0], case="a")
    reopened = client.case("a")
    assert (reopened.closed, reopened.call, changes(reopened)[-2:]) == (
        False,
        None,
        [("closed", "done", "negative"), ("reopened", "open", None)],
    )
    assert query(database, "SELECT DISTINCT needed FROM files") == [(True,)]
    assert client.close_case("a").looks_waiting == 3
    assert waiting(client, "a")[0] == late.decision_id
    assert read(client, "a", "square", "square", "square").call == "negative"


def test_unreadable_files_are_counted_once_and_many_bar_a_negative_call(lab, client):
    send_slide(client, "a")
    for _ in range(2):
        with pytest.raises(ImageRejectedError):
            client.predict(b"torn", case="a", source="north")
    done = client.close_case("a")
    assert (done.images, done.unreadable, done.call) == (SIZE, 1, "negative")
    assert (done.unreadable_images[0].source, "not an image" in done.unreadable_images[0].reason) == ("north", True)

    for _ in range(2):
        lab.http.post("/predict?case=a", content=b"")
    lab.http.post("/predict/batch", data={"case": "a"}, files=[("file", ("x.png", shape()[0][:-30]))])
    assert (client.case("a").state, client.case("a").unreadable) == ("open", 4)
    closed = client.close_case("a")
    assert (closed.guarantee, closed.reasons) == (None, ["waiting", "unreadable", "images_gone"])

    assert lab.http.post(f"/predict?case=b&frame={10**30}", content=b"torn").status_code == 415
    nothing = client.close_case("b")
    assert (nothing.images, nothing.call, nothing.reasons) == (0, None, ["too_few_images", "unreadable"])


def test_a_frame_that_was_picked_after_all_is_not_unreadable(lab, client):
    assert lab.http.post("/predict", files={"file": ("x.png", shape()[0])}, data={"case": "a", "frame": 7}).is_success
    assert (client.case("a").images, client.case("a").unreadable) == (1, 0)


@pytest.mark.parametrize(("size", "reason", "call"), [(3, "too_few_images", None), (25, "too_many_images", "negative")])
def test_a_case_of_another_size_is_read_in_full_with_no_guarantee(caller, client, size, reason, call):
    for _ in range(size):  # one unfamiliar image among three would be a further reason
        an_answer(caller, client, "square", case="a")
    closed = client.close_case("a")
    assert (closed.call, closed.guarantee, closed.reasons, closed.looks_waiting) == (
        None,
        None,
        ["waiting", reason],
        size,
    )
    done = read(client, "a", *["square"] * size)
    assert (done.state, done.call, done.abstain, done.guarantee) == ("done", call, True, None)


def test_an_odd_case_is_read_in_full(client):
    rng = np.random.default_rng(0)
    for _ in range(SIZE):
        client.predict(encode(ImageEnhance.Brightness(draw_shape("square", rng)).enhance(0.9)), case="a")
    closed = client.close_case("a")
    assert (closed.call, closed.guarantee, closed.reasons[:2]) == (None, None, ["waiting", "drifted"])
    assert (closed.watch.cause, len(waiting(client, "a")), closed.shares["disc"].high) == ("odd_case", SIZE, 1)
    client.erase_case("a")
    send_slide(client, "a")
    assert client.close_case("a").guarantee


@pytest.mark.parametrize("kind", ["drifted", "suspended"])
def test_an_alarm_reaches_the_cases_that_are_not_yet_done(lab, client, caller, kind):
    images = [shape("square")[0] for _ in range(SIZE - 1)] + [shape("disc")[0]]
    for image in images:
        client.predict(image, case="waiting")
    for case in ("done", "open"):
        send_slide(client, case)
    done, _ = client.close_case("done"), client.close_case("waiting")
    lab.app.state.core.oversight.record(event_for(caller.info, kind, source="default"))

    assert client.case("done") == done
    for report in (client.case("open"), client.case("waiting"), client.close_case("open")):
        assert (report.call, report.guarantee, report.watch.status, report.reasons[1]) == (None, None, kind, kind)
    stuck = read(client, "waiting", *["square"] * len(waiting(client, "waiting")))
    assert (stuck.call, stuck.reasons) == (None, [kind, "images_gone"])
    for image in images:
        client.predict(image, case="waiting")
    client.close_case("waiting")
    assert read(client, "waiting", *["square"] * len(waiting(client, "waiting"))).call == "negative"


@pytest.mark.parametrize(("source", "is_covered"), [("default", False), ("(others)", False), ("north", True)])
def test_a_reset_gives_no_case_from_before_it_its_guarantee_back(lab, client, caller, source, is_covered):
    send_slide(client, "a")
    lab.app.state.core.oversight.record(event_for(caller.info, "drifted", source=source))
    client.reset("slides", source, reason="A new lamp")
    assert bool(client.close_case("a").guarantee) == is_covered
    send_slide(client, "a", size=1)
    assert bool(client.close_case("a").guarantee) == is_covered
    send_slide(client, "b")
    assert client.close_case("b").guarantee


def test_too_many_unfamiliar_images_make_no_case_negative(client):
    send_slide(client, "a")
    assert all("unfamiliar" in client.predict(foreign(), case="a").reasons for _ in range(4))
    closed = client.close_case("a")
    assert (closed.call, closed.guarantee, closed.reasons) == (None, None, ["waiting", "unfamiliar"])


def test_a_sound_file_that_got_no_decision_bars_the_call_until_it_comes_again(lab, client):
    send_slide(client, "a", size=2 * SIZE - 1)
    disc = shape("disc")[0]
    files = [base64.b64encode(content).decode() for content in (disc, b"torn")]
    body = {
        "inputs": [{"name": "image", "datatype": "BYTES", "shape": [2], "data": files}],
        "parameters": {"case": "a"},
    }
    assert lab.http.post("/v2/models/slides/infer", json=body).status_code == 415
    closed = client.close_case("a")
    assert (closed.call, closed.guarantee, closed.reasons, closed.unreadable) == (
        None,
        None,
        ["waiting", "incomplete"],
        2,
    )
    client.predict(disc, case="a")
    closed = client.close_case("a")
    assert (closed.reasons, closed.unreadable, closed.looks_waiting) == (["waiting"], 1, 3)


def test_so_does_one_that_the_cap_refused(caller, tmp_path):
    images = [shape("square")[0] for _ in range(SIZE)]
    settings = {"database": tmp_path / "r.db", "audit_rate": 0, "max_stored_image_bytes": sum(map(len, images))}
    with serve_in_thread([caller], **settings) as server:
        *_, last = server.client.predict_many([*images, shape("disc")[0]], case="a", concurrency=1)
        assert isinstance(last, BusyError)
        assert server.client.close_case("a").reasons == ["waiting", "incomplete"]


def test_a_stale_key_press_replaces_no_verdict(lab, client):
    [*_, disc] = send_slide(client, "a", discs=1)
    client.close_case("a")
    assert [review.look for review in client.reviews(case="a").reviews][:3] == [True] * 3
    assert not any(review.look for review in client.reviews().reviews)
    client.give_verdict(disc, "disc")
    stale = lab.http.put(f"/decisions/{disc}/verdict?replace=false", json={"label": "square"})
    assert (stale.status_code, client.case("a").call) == (409, "positive")
    client.give_verdict(disc, "disc", comment="A ring form")
    assert changes(client.case("a"))[-1] == ("settled", "done", "positive")


def test_a_clear_case_is_positive_with_no_look_until_a_reader_denies_it(model, slides, tmp_path):
    flags = ("--max-error", 0.1, "--case-call", "disc", "--max-missed-cases", 0.1, "--max-false-cases", 0.15)
    assert run_cli("calibrate", model, slides, *flags).code == 0
    predictor = Predictor(model)
    with serve_in_thread([predictor], database=tmp_path / "r.db", audit_rate=0) as server:
        client = server.client
        discs = send_slide(client, "a", discs=5)[-5:]
        closed = client.close_case("a")
        assert (closed.call, closed.abstain, closed.looks, closed.readers) == ("positive", False, 0, [])
        for disc in discs:
            client.give_verdict(disc, "square")
        denied = client.case("a")
        assert (denied.call, denied.history[2].change) == ("negative", "amended")


def test_no_case_waits_for_images_that_have_expired(lab, client):
    send_slide(client, "a", discs=1)
    client.close_case("a")
    with lab.app.state.core.oversight.database.writing() as connection:
        calls.expire(connection, stored_before=time.time())
    assert (client.case("a").state, client.case("a").reasons) == ("done", ["images_gone"])


def test_the_cap_never_takes_an_image_of_an_open_case(caller, tmp_path):
    cap = int(len(shape()[0]) * 2.2 * SIZE)
    with serve_in_thread([caller], database=tmp_path / "r.db", audit_rate=0, max_stored_image_bytes=cap) as server:
        send_slide(server.client, "open")
        for case in "abcdefg":
            send_slide(server.client, case, size=7)
            server.client.close_case(case)
        assert all(stored(server.client, "open"))
        assert not all(stored(server.client, "a")[:3])


def test_a_reload_in_the_midst_of_a_case(caller_model, slides, tmp_path):
    model = shutil.copytree(caller_model, tmp_path / "slides")
    with serve_in_thread([Predictor(model)], database=tmp_path / "r.db", audit_rate=0) as server:
        client, old = server.client, server.client.models()[0]
        send_slide(client, "whole")
        send_slide(client, "split", size=6)
        client.predict(retried := shape("square")[0], case="done")
        send_slide(client, "done")
        done = client.close_case("done")
        assert run_cli("calibrate", model, slides, "--max-error", 0.1, "--max-missed-cases", 0.2).code == 0
        new = client.reload("slides")
        send_slide(client, "split", size=6)
        client.predict(retried, case="done")
        assert client.case("done") == done
        whole, split = client.close_case("whole"), client.close_case("split")
        assert (whole.call, whole.guarantee, whole.versions) == ("negative", old.guarantee, [old.version])
        assert (split.call, split.guarantee, split.reasons[-1]) == (None, None, "mixed_versions")
        assert split.versions == sorted([old.version, new.version])


def test_a_model_with_no_call_closes_with_its_shares(certified, caller, database):
    with serve_in_thread([certified, caller], database=database, audit_rate=0) as server:
        client = server.client
        send_slide(client, "a", discs=4)
        client.predict(foreign(), case="a")
        closed = client.close_case("a")
        assert (closed.state, closed.call, closed.reasons) == ("waiting", None, ["waiting", "no_certified_call"])
        assert (sum(stored(client, "a")), closed.guarantee) == (closed.waiting, certified.info.guarantee)
        done = read(client, "a", *["disc"] * closed.waiting)
        assert (done.state, done.call, done.shares["disc"].share) == ("done", None, done.counts["disc"] / (SIZE + 1))
        before, after = closed.shares["disc"], done.shares["disc"]
        assert after.high - after.low < before.high - before.low

        send_slide(client, "a", discs=1, model="slides")
        with pytest.raises(RequestRefusedError, match="several models"):
            client.close_case("a")
        assert client.close_case("a", model="slides").state == "waiting"
        assert [(each.model, each.state) for each in client.cases().cases] == [
            ("shapes", "done"),
            ("slides", "waiting"),
        ]


def test_a_reviewer_learns_no_label_of_an_image_that_waits_or_still_may(caller, database):
    with serve_in_thread([caller], database=database, audit_rate=0.5, **KEYS) as server:
        sent = send_slide(server.client, "a", discs=2, size=20)
        with Client(server.url, api_key="r") as reviewer, Client(server.url, api_key="o") as head:
            for report in (reviewer.case("a", images=True), reviewer.close_case("a"), reviewer.case("a", images=True)):
                assert (report.counts, report.shares["disc"].low, report.shares["disc"].high) == ({}, 0, 1)
                assert {(image.label, image.suspicion) for image in report.image_list or []} <= {(None, None)}
            done = read(reviewer, "a", "disc")
            still = waiting(reviewer, "a")
            assert (done.call, done.readers, sum(done.counts.values())) == ("positive", ["first"], 20 - len(still))
            listed = [image.decision_id for image in reviewer.case("a", images=True).image_list]
            assert listed[-len(still) :] == still == [each for each in sent if each in still]
            assert all(image.label for image in head.case("a", images=True).image_list)


def test_looks_are_no_evidence_for_the_audit_whose_draws_go_on(caller, database):
    with serve_in_thread([caller], database=database, audit_rate=1) as server:
        client = server.client
        send_slide(client, "a", discs=2)
        client.close_case("a")
        read(client, "a", "square", "disc")
        audit = client.watch("slides").audit
        assert (audit.drawn, audit.verdicts, len(waiting(client, "a"))) == (SIZE, 0, SIZE - 2)
        read(client, "a", *["square"] * (SIZE - 2))
        assert client.watch("slides").audit.verdicts == SIZE - 2

        send_slide(client, "small", size=3)
        client.close_case("small")
        assert read(client, "small", *["square"] * 3).state == "done"
        assert client.watch("slides").audit.verdicts == SIZE + 1


def test_the_worklist(caller, database):
    with serve_in_thread([caller], database=database, audit_rate=0, case_overdue_seconds=0.001) as server:
        client = server.client
        for case, discs in (("b", 1), ("a", 0), ("c", 1), ("open", 0), ("erased", 1)):
            send_slide(client, case, discs, size=7)
        for case in ("c", "a", "erased", "b"):
            client.close_case(case)
        client.erase_case("erased")

        def listed(**query):
            return [each["case"] for each in server.http.get("/cases", params=query).json()["cases"]]

        assert [listed(state=state) for state in ("waiting", "done", "open")] == [["b", "c"], ["a"], ["open"]]
        assert (listed(newest_first=True), listed(model="other")) == (["open", "c", "a", "b"], [])
        assert listed(after=client.cases(limit=3).next) == ["open"]
        assert [each.case for each in client.cases().cases if each.overdue] == ["open"]
        assert server.http.get("/cases?state=lost").status_code == 422
        wait_until(lambda: [metric(server.http, f"demur_cases_{kind}") for kind in ("overdue", "waiting")] == [1, 2])

        async def asynchronously():
            async with AsyncClient(server.url) as other:
                return await other.close_case("open"), await other.cases(state="open")

        closed, still_open = asyncio.run(asynchronously())
        assert (closed.call, still_open.cases) == ("negative", [])


def test_closing_what_is_not_there(client, server):
    with pytest.raises(NotFoundError, match="no such case"):
        client.close_case("a")
    for ask in (lambda: server.client.close_case("a"), server.client.cases):
        with pytest.raises(NotFoundError, match="Start it with --database"):
            ask()
