import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from support import encode, noise
from support.servers import Held, metric, serve_in_thread, wait_until

IMAGE, BLACK = encode(noise(16, 16, 3)), encode(np.zeros((16, 16, 3), np.uint8))


@contextmanager
def held_server(predictor, fault=None, **settings):
    held = Held(predictor, fault)
    with serve_in_thread([held], **settings) as server, ThreadPoolExecutor(8) as pool:
        server.held = held
        server.send = lambda image=IMAGE: pool.submit(server.http.post, "/predict", content=image)
        server.depth = lambda: metric(server.http, "demur_queue_depth")
        server.queued = lambda: len(server.app.state.core.workers.queue.waiting)
        try:
            yield server
        finally:
            held.go.set()


def occupy_workers(server):
    """One request in the hands of each thread that runs the model."""
    running = []
    for _ in server.app.state.core.workers.queue.runners:
        running.append(server.send())
        wait_until(lambda: len(server.held.batches) == len(running))
    return running


@contextmanager
def raw_request(server, length, body=b"", headers=""):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(
            f"POST /predict HTTP/1.1\r\nHost: x\r\n{headers}Content-Length: {length}\r\n\r\n".encode() + body
        )
        yield connection


def test_waiting_requests_share_a_batch_while_probes_answer(tiny):
    with held_server(tiny) as server:
        running = occupy_workers(server)
        waiting = [server.send() for _ in range(4)]
        wait_until(lambda: server.queued() == 4)
        assert server.http.get("/healthz").status_code == 200
        server.held.go.set()
        probabilities = [request.result().json()["probability"] for request in running + waiting]
        assert server.held.batches == [1] * len(running) + [4]
        assert probabilities == pytest.approx([tiny.predict(IMAGE).probability] * len(probabilities), abs=1e-5)


@pytest.mark.parametrize(
    "limit", [{"max_queue": 2}, {"max_queued_bytes": 2 * len(IMAGE) + 9, "max_body_bytes": len(IMAGE)}]
)
def test_a_full_queue_refuses_before_the_body_is_sent(tiny, limit):
    with held_server(tiny, **limit) as server:
        accepted = [server.send(), server.send()]
        wait_until(lambda: server.depth() == 2)
        with raw_request(server, len(IMAGE)) as connection:
            reply = connection.recv(9999).lower()
        assert reply.startswith(b"http/1.1 503")
        assert b"retry-after: 1" in reply
        assert server.http.post("/predict", content=iter([IMAGE])).status_code == 503
        server.held.go.set()
        assert [request.result().status_code for request in accepted] == [200, 200]
        assert server.depth() == metric(server.http, "demur_queued_bytes") == 0


def test_a_batch_takes_a_place_for_each_image(tiny):
    with held_server(tiny, max_queue=3) as server:
        server.send()
        wait_until(lambda: server.depth() == 1)
        assert server.http.post("/predict/batch", files=[("file", IMAGE)] * 3).status_code == 503
        assert server.depth() == 1


def test_a_request_past_its_deadline_gets_504(tiny):
    with held_server(tiny, request_timeout_seconds=0.5) as server:
        assert server.send().result().json()["status"] == 504
        assert server.depth() == 0


def test_a_stalled_upload_times_out(tiny):
    with held_server(tiny, upload_timeout_seconds=0.2) as server, raw_request(server, 999, b"start") as connection:
        assert connection.recv(9999).startswith(b"HTTP/1.1 408")
        assert server.depth() == metric(server.http, "demur_queued_bytes") == 0


def test_work_for_a_client_that_left_is_dropped(tiny):
    with held_server(tiny) as server:
        running = occupy_workers(server)
        with raw_request(server, len(IMAGE), IMAGE), raw_request(server, len(IMAGE), IMAGE[:9]):
            wait_until(lambda: server.queued() == 1 and metric(server.http, "demur_queued_bytes") % len(IMAGE) == 9)
        wait_until(lambda: metric(server.http, "demur_requests_total", status="499") == 2)
        server.held.go.set()
        assert all(request.result().status_code == 200 for request in [*running, server.send()])
        assert sum(server.held.batches) == len(running) + 1
        assert server.depth() == metric(server.http, "demur_queued_bytes") == 0


def nan_for_black(images):
    return [image if image.any() else image * np.nan for image in images]


def raise_for_black(images):
    if not all(image.any() for image in images):
        raise RuntimeError("internal detail")
    return images


@pytest.mark.parametrize("fault", [nan_for_black, raise_for_black])
def test_a_failure_spares_its_batch_mates(digits, fault):
    with held_server(digits, fault) as server:
        occupy_workers(server)
        good, bad = server.send(), server.send(BLACK)
        wait_until(lambda: server.queued() == 2)
        server.held.go.set()
        assert (good.result().status_code, bad.result().json()["status"]) == (200, 500)
        assert 2 in server.held.batches
        assert "internal detail" not in bad.result().text
        assert server.send().result().status_code == server.http.get("/healthz").status_code == 200


def test_a_dead_worker_fails_the_health_check(tiny):
    def die(images):
        raise SystemExit

    with held_server(tiny, die) as server:
        server.held.go.set()
        assert [server.send().result().status_code for _ in range(2)] == [500, 500]
        assert server.http.get("/healthz").status_code == server.http.get("/readyz").status_code == 503


def test_api_keys_are_checked_before_the_body_is_read(tiny):
    with serve_in_thread([tiny], api_keys="first, second") as server:
        for header in (
            "",
            "Authorization: Bearer wrong\r\n",
            "Authorization: Basic first\r\n",
            "Authorization: Bearer é\r\n",
        ):
            with raw_request(server, 999, headers=header) as connection:
                assert connection.recv(9999).startswith(b"HTTP/1.1 401")
        assert (
            server.http.post("/predict", content=IMAGE, headers={"authorization": "Bearer second"}).status_code == 200
        )
        assert server.http.get("/models").headers["www-authenticate"] == "Bearer"
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200] * 3
        assert server.http.get("/openapi.json").json()["paths"]["/predict"]["post"]["security"]
