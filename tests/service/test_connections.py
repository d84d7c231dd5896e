"""HTTP/1.1 as it comes over the wire: offers of an upgrade, pipelines, and heads that are too large."""

import json
import socket
import subprocess
from contextlib import contextmanager
from http.client import parse_headers
from types import SimpleNamespace

import pytest

from support import CLEAR, require_program
from support.servers import serve_in_thread, wait_until

IMAGE = CLEAR.read_bytes()
OFFER = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABkAAQCAAAAAAIAAAAA\r\n"
LIMIT = 64 * 2**10


def head(headers=b"", url=b"/predict"):
    return b"POST %b HTTP/1.1\r\nHost: 127.0.0.1\r\n%bContent-Length: %d\r\n\r\n" % (url, headers, len(IMAGE))


def post(headers=b"", url=b"/predict"):
    return head(headers, url) + IMAGE


def chunked(headers=b"", trailers=b""):
    start = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\n%bTransfer-Encoding: chunked\r\n\r\n" % headers
    chunks = [b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (IMAGE[:100], IMAGE[100:])]
    return b"".join([start, *chunks, b"0\r\n", trailers, b"\r\n"])


def header_of(size):
    return b"Cookie: %b\r\n" % (b"a" * size)


@contextmanager
def connected(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as wire, wire.makefile("rb") as replies:
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def reply():
            """(status, JSON), or None once the server has closed."""
            if not (status_line := replies.readline()):
                return None
            size = int(parse_headers(replies).get("content-length", 0))
            return int(status_line.split()[1]), json.loads(replies.read(size) or "null")

        yield SimpleNamespace(send=wire.sendall, reply=reply)


def assert_answered(reply):
    status, answer = reply
    assert (status, answer.get("label")) == (200, "7"), answer


@pytest.mark.parametrize(
    "requests",
    [
        [post(OFFER)],
        [chunked(OFFER, trailers=b"Checksum: 0\r\n")],
        [post(OFFER), chunked(OFFER), post(), post(OFFER)],
        [post(b"Connection: keep-alive, upgrade\r\nUpgrade: websocket\r\n")],  # as some proxies add to every request
    ],
    ids=["plain", "chunked", "pipelined", "websocket"],
)
def test_an_offer_of_an_upgrade_is_ignored_and_the_connection_serves_on(server, requests):
    with connected(server) as connection:
        for _ in range(2):
            connection.send(b"".join(requests))
            for _ in requests:
                assert_answered(connection.reply())


def test_an_offer_that_is_split_over_packets(server):
    request, end_of_head = post(OFFER), len(head(OFFER))
    with connected(server) as connection:
        for place in (3, request.index(b"h2c") + 1, end_of_head - 1, end_of_head, end_of_head + 1):
            connection.send(request[:place])
            server.http.get("/healthz")  # so the server has read the first part by itself
            connection.send(request[place:])
            assert_answered(connection.reply())


def test_an_offer_that_waits_for_100_continue(server):
    with connected(server) as connection:
        connection.send(head(OFFER + b"Expect: 100-continue\r\n"))
        assert connection.reply() == (100, None)
        connection.send(IMAGE)
        assert_answered(connection.reply())


def test_an_offer_on_a_connection_that_is_to_close(server):
    with connected(server) as connection:
        connection.send(post(OFFER + b"Connection: close\r\n") + post())
        assert_answered(connection.reply())
        assert connection.reply() is None


@pytest.mark.parametrize("flags", [("--data-binary", f"@{CLEAR}"), ("--form", f"file=@{CLEAR}")], ids=["raw", "form"])
def test_curl_with_http2(server, flags):
    command = [require_program("curl"), "--silent", "--noproxy", "*", "--http2", *flags, f"{server.url}/predict"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["label"] == "7"


TOO_LARGE = {
    "one header": lambda: post(header_of(LIMIT)),
    "one that never ends": lambda: b"GET /healthz HTTP/1.1\r\nCookie: " + b"a" * 8 * 2**20,
    "many empty headers": lambda: post(b"a:\r\n" * 20_000),
    "with an offer": lambda: post(OFFER + header_of(LIMIT)),
    "the URL": lambda: post(url=b"/predict?" + b"a" * LIMIT),
    "a trailer": lambda: chunked(trailers=header_of(LIMIT)),
    "trailers that go on and on": lambda: chunked(trailers=header_of(1000) * 8000),
}


@pytest.mark.parametrize("what", TOO_LARGE)
def test_a_head_that_is_too_large_is_a_431_even_for_a_client_that_sends_it_all_first(server, what):
    with connected(server) as connection:
        connection.send(TOO_LARGE[what]())
        status, problem = connection.reply()
        assert (status, "65,536 bytes" in problem["detail"]) == (431, True)
        wait_until(lambda: server.app.state.core.admission.size == 0)


def test_the_limit_is_for_each_request_and_leaves_room_for_a_large_cookie(server):
    with connected(server) as connection:
        for request in (post(header_of(60_000)), chunked(header_of(60_000), header_of(60_000))) * 2:
            connection.send(request)
            assert_answered(connection.reply())


def test_a_trailer_is_not_taken_for_a_header(server):
    with connected(server) as connection:
        connection.send(chunked(trailers=b"X-Request-ID: late\r\n"))
        assert connection.reply()[1]["request_id"] != "late"


@pytest.mark.parametrize("bad", [b"junk\r\n\r\n", post(header_of(LIMIT))], ids=["junk", "too large"])
def test_a_bad_request_in_a_pipeline_does_not_take_the_answer_before_it(server, bad):
    with connected(server) as connection:
        connection.send(post() + bad)
        assert_answered(connection.reply())
        last = connection.reply()
        assert last is None or last[0] in (400, 431)


def test_a_url_that_is_not_escaped_says_so(server):
    with connected(server) as connection:
        connection.send(post(url="/predict?case=Müller".encode()))
        status, problem = connection.reply()
        assert (status, "Percent-encode" in problem["detail"], "ller" in problem["detail"]) == (400, True, False)


def test_a_json_body_that_stalls_is_a_408(tiny):
    with serve_in_thread([tiny], upload_timeout_seconds=0.5) as server, connected(server) as connection:
        connection.send(b'POST /models/tiny/resume HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99\r\n\r\n{"reason"')
        assert connection.reply()[0] == 408
