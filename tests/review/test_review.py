import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

from demur.client import AuthenticationError, BusyError, Client, NotFoundError, RequestRefusedError
from support import encode, noise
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
    with pytest.raises(RequestRefusedError, match="no verdict"):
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
    on_disk = b"".join(file.read_bytes() for file in tmp_path.glob("reviews.db*"))
    assert not any(trace in on_disk for trace in (b"Nonymous", images[0][-200:]))


def test_at_the_size_cap_reviewed_images_go_and_waiting_ones_never(serve):
    server = serve(max_stored_image_bytes=int(2.5 * len(foreign())))
    client = server.client
    first, second = (client.predict(foreign()).decision_id for _ in range(2))
    with pytest.raises(BusyError, match="full"):
        client.predict(foreign())
    assert server.http.post("/predict/batch", files={"file": foreign()}).status_code == 503
    client.give_verdict(second, "disc")
    client.predict(foreign())
    assert [client.decision(each).has_image for each in (first, second)] == [True, False]


def test_images_are_deleted_after_their_retention_time(serve):
    client = serve(image_retention_days=1e-7).client
    decision = client.predict(foreign(), case="c").decision_id
    wait_until(lambda: not client.decision(decision).has_image)
    assert (client.case("c").expired, client.reviews().waiting) == (1, 0)


def test_a_cases_counts_do_not_give_an_audited_answer_away(serve):
    server = serve(audit_rate=1, reviewer_keys="first:k1", operator_keys="head:k2")
    with Client(server.url, api_key="k1") as reviewer, Client(server.url, api_key="k2") as operator:
        answer = next(
            each for each in (operator.predict(shape()[0], case=str(n)) for n in range(99)) if not each.abstain
        )
        case = operator.decision(answer.decision_id).case
        assert (reviewer.case(case).counts, reviewer.case(case).waiting) == ({}, 1)
        assert operator.case(case).counts == {answer.label: 1}
