import hashlib
import hmac
import json
import re
import time
from base64 import b64decode, b64encode

import httpx

from demur.schema.outbox import Result
from support import ROOT
from support.hospital import SECRET, drained, waiting
from support.laboratory import an_answer, waiting_for
from support.servers import serve_in_thread, wait_until
from support.slides import SIZE, send_slide
from support.traffic import foreign


def test_messages_are_signed_as_the_standard_says(certified, sqlite, hook, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:9")
    monkeypatch.setenv("NO_PROXY", "")
    newer, began = b64encode(bytes(range(32))).decode(), int(time.time())
    with serve_in_thread(
        [certified], database=sqlite, **hook.settings | {"webhook_secret": f"{SECRET},{newer}"}
    ) as server:
        monkeypatch.undo()
        with httpx.Client(trust_env=False) as http:
            answer = http.post(f"{server.url}/predict?case=Zoë", content=foreign()).json()
        [request] = wait_until(lambda: hook.requests)
    id, timestamp = request.headers["webhook-id"], request.headers["webhook-timestamp"]
    signed = f"{id}.{timestamp}.".encode() + request.body
    digests = [hmac.digest(b64decode(key.removeprefix("whsec_")), signed, hashlib.sha256) for key in (SECRET, newer)]
    assert request.headers["webhook-signature"].split(" ") == [f"v1,{b64encode(each).decode()}" for each in digests]
    assert (began <= int(timestamp) <= time.time(), "." in id, request.path) == (True, False, "/t0ken")

    message = json.loads(request.body)
    del answer["request_id"]
    assert (message["id"], message["data"]["case"], message["data"]["prediction"]) == (id, "Zoë", answer)
    [shown] = re.findall(r"```json\n(.*?)```", (ROOT / "docs/hospital.md").read_text(), re.DOTALL)
    shown = json.loads(shown.replace(", …", ""))
    assert (shown.keys(), shown["type"], shown["data"].keys() - {"file"}) == (
        message.keys(),
        message["type"],
        message["data"].keys(),
    )


def test_a_case_is_told_in_order_and_each_message_says_how_things_stood_then(caller, database, hook):
    hook.answer = lambda message: 503
    with serve_in_thread([caller], database=database, audit_rate=0, **hook.settings) as server:
        send_slide(server.client, "S", discs=2)
        server.client.close_case("S")
        look = waiting_for(server.client, case="S")[0]
        server.client.give_verdict(look, "disc", comment="Ask Nonymous")
        done = server.client.case("S")
        server.client.withdraw_verdict(look)
        send_slide(server.client, "S", size=1)
        hook.answer = lambda message: 200
        server.http.post("/outbox/send")
        drained(server)
    results = [Result.model_validate(each) for each in hook.taken]
    assert [each.type for each in results] == [
        *["decision.made"] * SIZE,
        *("case.waiting", "verdict.given", "case.done", "verdict.withdrawn", "case.waiting"),
        *("decision.made", "case.reopened"),
    ]
    verdict, call = results[SIZE + 1].data, results[SIZE + 2].data
    assert (verdict.decision_id, verdict.verdict.label, call, call.call) == (look, "disc", done, "positive")
    assert "Nonymous" not in repr(hook.taken)
    assert len({each.id for each in results}) == len(results)


def test_a_withdrawn_guarantee_and_its_return(certified, sqlite, hook):
    with serve_in_thread([certified], database=sqlite, **hook.settings) as server:
        wait_until(lambda: server.client.predict(foreign(), source="north").watch.status == "drifted")
        server.client.reset("shapes", "north", reason="Cleaned")
        server.client.reload("shapes")
        drained(server)
    events = [(each["type"], each["data"]["source"]) for each in hook.taken if each["type"] != "decision.made"]
    assert events == [("guarantee.withdrawn", "north"), ("guarantee.restored", "north")]


def test_it_carries_no_mask(heads, sqlite, hook):
    with serve_in_thread([heads], database=sqlite, **hook.settings) as server:
        assert server.client.predict(foreign()).mask.png
        mask = wait_until(lambda: hook.taken)[0]["data"]["prediction"]["mask"]
    assert (mask["png"], mask["variance_png"], list(mask["areas"])) == (None, None, ["head"])


def test_it_follows_no_redirect_and_a_retry_is_the_same_message(certified, sqlite, hook):
    hook.answer = lambda message: 307
    with serve_in_thread([certified], database=sqlite, **hook.settings) as server:
        an_answer(certified, server.client)
        assert "Redirects are not followed" in wait_until(lambda: waiting(server, "webhook")["error"])
        hook.answer = lambda message: 200
        drained(server)
    assert len(hook.requests) > 1
    assert len({(each.path, each.headers["webhook-id"], each.body) for each in hook.requests}) == 1
