import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

from demur.client import AuthenticationError, Client, NotFoundError, RequestRefusedError
from support import encode, noise
from support.databases import query
from support.records import plain
from support.servers import metric, serve_in_thread, wait_until
from support.traffic import OTHER, foreign, shape

CASE = "2026/07 <i>Nonymous</i> ?#%"


@pytest.fixture
def serve(certified, database):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            serve_in_thread([certified], **{"database": database, "audit_rate": 0} | settings)
        )


def answered(client, **options):
    while (answer := client.predict(shape()[0], **options)).abstain:
        client.give_verdict(answer.decision_id, None)
    return answer


def test_what_abstains_waits_with_its_image_and_what_is_answered_has_none(serve):
    server, picture = serve(), noise(30, 20, 3)
    client = server.client
    sure, unsure = answered(client), client.predict(encode(picture, "TIFF"), source="scope", case=CASE, request_id="r")
    assert client.decision(sure.decision_id).prediction == sure.model_copy(update={"request_id": None})
    with pytest.raises(NotFoundError, match="no image"):
        client.image(sure.decision_id)

    [review] = client.reviews().reviews
    assert (review.decision_id, review.source, review.case) == (unsure.decision_id, "scope", CASE)
    reply = server.http.get(f"/decisions/{unsure.decision_id}/image")
    assert (reply.headers["content-type"], reply.headers["cache-control"]) == ("image/png", "no-store")
    assert np.array_equal(Image.open(io.BytesIO(reply.content)), picture)
    wait_until(lambda: metric(server.http, "demur_reviews_waiting") == 1)
    assert metric(server.http, "demur_oldest_review_seconds") > 0
    assert "Nonymous" not in server.http.get("/metrics").text


def test_the_queue_comes_in_pages_oldest_first(serve):
    client = serve().client
    sent = [client.predict(foreign(), case="ab"[number % 2]).decision_id for number in range(5)]
    first = client.reviews(limit=3)
    rest = client.reviews(limit=3, after=first.next)
    assert [review.decision_id for review in first.reviews + rest.reviews] == sent
    assert (first.waiting, rest.next) == (5, None)
    assert [review.decision_id for review in client.reviews(case="b", model="shapes").reviews] == sent[1::2]
    assert client.reviews(model="other").reviews == []


def test_two_reviewers_never_get_one_image_even_on_two_replicas(serve):
    clients = [serve().client, serve().client]
    sent = [clients[0].predict(foreign()).decision_id for _ in range(24)]
    with ThreadPoolExecutor(8) as pool:
        pages = list(pool.map(lambda number: clients[number % 2].claim(limit=3, holder=str(number)), range(8)))
    assert sorted(review.decision_id for page in pages for review in page.reviews) == sorted(sent)
    assert clients[0].claim(limit=3, holder="5").reviews == pages[5].reviews
    assert clients[0].claim(holder="late").reviews == []


def test_an_abandoned_image_returns_to_the_queue(serve):
    client = serve(review_hold_seconds=0.2).client
    client.predict(foreign())
    abandoned = client.claim(holder="gone").reviews
    assert wait_until(lambda: client.claim(holder="next").reviews) == abandoned


def test_keys_and_the_history_of_a_verdict(serve):
    server = serve(api_keys="lab", reviewer_keys="first:k1, second:clé", operator_keys="head:k3")
    with Client(server.url, api_key="lab") as lab, Client(server.url, api_key="k1") as reviewer:
        decision = lab.predict(foreign(), case="c").decision_id
        for forbidden in (lab.reviews, lambda: lab.image(decision), lambda: lab.give_verdict(decision, "disc")):
            with pytest.raises(AuthenticationError, match="DEMUR_REVIEWER_KEYS"):
                forbidden()
        for forbidden in (lambda: server.client.decision(decision), lambda: reviewer.erase_case("c")):
            with pytest.raises(AuthenticationError):
                forbidden()

        assert reviewer.decision(decision).prediction is None
        assert reviewer.give_verdict(decision, "disc").prediction.abstain
        reviewer.give_verdict(decision, "disc")  # a retry
        assert reviewer.withdraw_verdict(decision).waiting
        reviewer.give_verdict(decision, None)
        headers = {b"authorization": "Bearer clé".encode()}
        server.http.put(f"/decisions/{decision}/verdict", json={"label": "square"}, headers=headers)
        record = lab.decision(decision)
    assert [(each.reviewer, each.label, each.withdrawn) for each in record.verdicts] == [
        ("first", "disc", False),
        ("first", None, True),
        ("first", None, False),
        ("second", "square", False),
    ]
    assert (record.verdict, record.waiting) == (record.verdicts[-1], False)


def test_bad_requests_name_their_fault(serve):
    server = serve()
    decision = server.client.predict(foreign()).decision_id
    with pytest.raises(NotFoundError, match="no decision 'nope'"):
        server.client.give_verdict("nope", "disc")
    with pytest.raises(RequestRefusedError, match="no label 'oval'"):
        server.client.give_verdict(decision, "oval")
    with pytest.raises(RequestRefusedError, match="no reading of yours"):
        server.client.withdraw_verdict(decision)
    assert server.http.put(f"/decisions/{decision}/verdict", json={}).json()["detail"] == "label: Field required."
    assert "JSON" in server.http.put(f"/decisions/{decision}/verdict", content=b"disc").json()["detail"]
    assert server.client.decision(decision).waiting


def test_without_a_database_the_routes_say_so(server):
    with pytest.raises(NotFoundError, match="--database"):
        server.client.reviews()


def test_a_case_is_counted_with_its_verdicts_and_can_be_erased(serve, database, tmp_path):
    client, images = serve().client, [foreign() for _ in range(3)]
    sure = next(image for image, _ in iter(lambda: shape("disc"), None) if not client.predict(image).abstain)
    overruled = next(image for image, _ in iter(lambda: shape("disc"), None) if not client.predict(image).abstain)
    ids = [client.predict(image, case=CASE).decision_id for image in (*images, overruled, sure, sure, images[0])]
    for decision, label in ((ids[0], "square"), (ids[1], None), (ids[3], OTHER["disc"])):
        client.give_verdict(decision, label)
    report = client.case(CASE)
    assert (report.images, report.counts, report.cannot_tell, report.waiting) == (5, {"square": 2, "disc": 1}, 1, 1)

    assert client.erase_case(CASE).model_dump() == {"decisions": 7, "images": 3}
    record = client.decision(ids[0])
    assert (record.case, record.has_image, record.verdict.label) == (None, False, "square")
    assert ids[2] not in [review.decision_id for review in client.reviews().reviews]
    with pytest.raises(NotFoundError):
        client.case(CASE)
    if not database.startswith("postgresql"):
        on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("reviews.db*"))
        assert on_disk and not any(trace in on_disk for trace in (b"Nonymous", images[0][-200:]))


def test_an_image_that_is_sent_again_waits_once_and_each_id_finds_its_verdict(serve, database):
    client, image = serve().client, foreign()
    first, second, other_case = (client.predict(image, case=case).decision_id for case in "aab")
    assert [review.decision_id for review in client.reviews().reviews] == [first, other_case]
    assert query(database, "SELECT count(*) FROM contents") == [(2,)]
    assert (client.decision(second).waiting, client.image(second)) == (True, client.image(first))

    client.give_verdict(second, "disc")
    third = client.predict(image, case="a").decision_id
    assert [client.decision(each).verdict.label for each in (first, second, third)] == ["disc"] * 3
    assert [review.decision_id for review in client.reviews().reviews] == [other_case]
    client.withdraw_verdict(first)
    assert (client.decision(third).waiting, client.reviews(case="a").waiting) == (True, 1)


def test_retries_that_reach_two_replicas_at_once_wait_once(serve):
    clients, image = [serve().client, serve().client], foreign()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: clients[number % 2].predict(image, case=str(number // 8)), range(24)))
    assert sorted(review.case for review in clients[0].reviews().reviews) == ["0", "1", "2"]


def test_one_verdict_judges_every_model_that_has_the_same_labels(certified, tiny, database):
    with serve_in_thread([certified, plain(), tiny], database=database, audit_rate=1) as server:
        client, (image, label) = server.client, shape()
        ours, theirs, unrelated = (client.predict(image, model=name, case="a") for name in ("shapes", "plain", "tiny"))
        assert [review.model for review in client.reviews().reviews] == ["shapes", "tiny"]
        assert [review.decision_id for review in client.reviews(model="plain", case="a").reviews] == [ours.decision_id]
        client.give_verdict(ours.decision_id, label)
        assert client.decision(theirs.decision_id).verdict.label == label
        assert [client.watch(name).audit.verdicts for name in ("shapes", "plain")] == [1, 1]
        assert (client.decision(unrelated.decision_id).verdict, client.reviews().waiting) == (None, 1)
    assert query(database, "SELECT count(*) FROM contents") == [(1,)]


def test_a_reading_keeps_its_comment_and_whether_it_was_blind(serve, database):
    server, comment = serve(reviewer_keys="first:k1, second:k2", operator_keys="head:k3"), "<b>Smudged</b>,\n細胞"
    with Client(server.url, api_key="k1") as first, Client(server.url, api_key="k2") as second:
        decision = first.predict(foreign(), case="c").decision_id
        assert first.give_verdict(decision, "disc", comment=comment).verdict.comment == comment
        first.withdraw_verdict(decision)
        first.give_verdict(decision, "square")
        first.withdraw_verdict(decision)
        second.give_verdict(decision, "disc")
        assert query(database, "SELECT reader, blind FROM readings WHERE NOT withdrawn ORDER BY number") == [
            ("first", True),
            ("first", False),
            ("second", False),  # anyone could look the model's opinion up while the verdict stood
        ]
        for wrong in ("\0", "a" * 2001):
            with pytest.raises(RequestRefusedError, match="comment"):
                first.give_verdict(decision, "disc", comment=wrong)

        server.http.delete("/cases/c", headers={"Authorization": "Bearer k3"}).raise_for_status()
        assert {each.comment for each in first.decision(decision).verdicts} == {None}
        with pytest.raises(RequestRefusedError, match="erased"):
            first.give_verdict(decision, "disc", comment=comment)


def test_a_cases_counts_do_not_give_an_audited_answer_away(serve):
    server = serve(audit_rate=1, reviewer_keys="first:k1", operator_keys="head:k2")
    with Client(server.url, api_key="k1") as reviewer, Client(server.url, api_key="k2") as operator:
        answer = next(
            each for each in (operator.predict(shape()[0], case=str(n)) for n in range(99)) if not each.abstain
        )
        case = operator.decision(answer.decision_id).case
        assert (reviewer.case(case).counts, reviewer.case(case).waiting) == ({}, 1)
        assert operator.case(case).counts == {answer.label: 1}
