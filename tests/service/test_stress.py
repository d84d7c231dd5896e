"""No answer without its record, and no client that stops the rest."""

import gc
import json
import os
import socket
import subprocess
import sys
import threading
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import httpx
import psutil
import pytest

from demur import Predictor
from demur.decision import Upload
from demur.errors import ImageError, ImageTooLargeError, ModelError
from demur.images import Preprocessing, read_image
from demur.images.decoding import Job
from demur.images.isolation import Decoders
from demur.serving import lanes
from support import encode, make_model, noise, run_cli
from support.costly import deflated_dicom, gif_of_many_frames, png_that_repeats
from support.servers import metric, serve_in_process, serve_in_thread, wait_until

IMAGE = encode(noise(16, 16, 3))
QUICKLY = (
    "from demur.service import server; from demur.serving import core; "
    "core.STUCK_SECONDS = 2; server.HEALTH_PERIOD_SECONDS = 1; import demur.__main__"
)


@pytest.mark.parametrize("sink", ["full", "closed", "blocked"])
def test_no_answer_leaves_without_its_line_in_the_decision_log_and_the_process_exits(tiny_model, sink):
    reading, writing = os.pipe()
    command = [sys.executable, "-c", QUICKLY, "serve", tiny_model, "--port", "0"]
    with ExitStack() as stack:
        decision_log = stack.enter_context(os.fdopen(reading))
        stdout = stack.enter_context(os.fdopen(writing, "w"))
        if sink == "full":
            stdout = stack.enter_context(Path("/dev/full").open("w"))
        settings = os.environ | {"DEMUR_REQUEST_TIMEOUT_SECONDS": "3"}
        process = stack.enter_context(subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, env=settings))
        stack.callback(process.kill)
        url = next(line for line in process.stderr if b"Ready at" in line).split()[-1].decode()
        stdout.close()
        if sink == "closed":
            decision_log.close()

        answered, http = [], stack.enter_context(httpx.Client(base_url=url, timeout=60))
        while (response := http.post("/predict", content=IMAGE)).status_code == 200:
            answered.append(response.json()["decision_id"])
            assert len(answered) < 5000
        assert response.status_code == (504 if sink == "blocked" else 503)
        assert process.wait(60) == 1
        assert b"cannot be recorded" in process.stderr.read()
        assert answered == ([json.loads(line)["decision_id"] for line in decision_log] if sink == "blocked" else [])


def test_connections_that_never_finish_their_headers_are_closed(tiny_model):
    with serve_in_process(tiny_model, DEMUR_UPLOAD_TIMEOUT_SECONDS="1") as server:
        for sent in (b"", b"POST /predict HTTP/1.1\r\nHo", b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\nGET /hea"):
            with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
                connection.sendall(sent)
                with closing(connection.makefile("rb")) as replies:
                    assert replies.read().count(b"200 OK") == sent.count(b"healthz")


def test_slow_uploads_hold_only_what_they_have_sent(tiny):
    with serve_in_thread([tiny], max_queue=2) as server, ExitStack() as stack:
        for _ in range(8):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 60000000\r\n\r\n" + bytes(100))
        wait_until(lambda: metric(server.http, "demur_queued_bytes") == 800)
        assert server.http.post("/predict", content=IMAGE).status_code == 200


def test_large_images_hold_up_neither_small_nor_ordinary_ones(tiny, monkeypatch):
    go, read_large = threading.Event(), lanes.read_large
    monkeypatch.setattr(lanes, "read_large", lambda *job: go.wait(60) and read_large(*job))
    large, ordinary = encode(noise(1, 1).repeat(4100, 0).repeat(4100, 1)), encode(noise(16, 16, 3), "TIFF")
    with serve_in_thread([tiny], max_queue=8, max_batch_files=2) as server, ThreadPoolExecutor(6) as pool:
        waiting = [pool.submit(server.http.post, "/predict", content=large) for _ in range(6)]
        wait_until(lambda: server.app.state.core.lanes.large.room == 0)
        statuses = [server.http.post("/predict", content=image).status_code for image in (large, IMAGE, ordinary)]
        go.set()
        assert statuses == [503, 200, 200]
        assert [request.result().status_code for request in waiting] == [200] * 6


def test_ordinary_files_are_decoded_at_the_workers_own_priority(tiny_model):
    with serve_in_process(tiny_model, "--workers", 2) as server:
        assert server.http.post("/predict", content=encode(noise(16, 16, 3), "TIFF")).status_code == 200
        children = psutil.Process(server.process.pid).children()
        assert len(children) == 3  # the workers, and the decoder
        assert len({child.nice() for child in children}) == 1


def test_a_decoder_that_only_waits_for_a_core_is_not_ended():
    decoders, job = Decoders(niceness=0), Job(encode(noise(16, 16, 3), "TIFF"), Preprocessing(size=8), None, 1000)
    others = set(psutil.Process().children())
    expected = decoders.decode(job, seconds=60)
    [child] = set(psutil.Process().children()) - others

    child.suspend()
    threading.Timer(1, child.resume).start()
    assert (decoders.decode(job, seconds=60, cpu_seconds=0.5).pixels == expected.pixels).all()
    assert child.is_running()

    endless = Job(gif_of_many_frames(50_000), Preprocessing(size=8), 49_999, 10**8)
    with pytest.raises(ImageTooLargeError, match="time allowed"):
        decoders.decode(endless, seconds=600, cpu_seconds=0.1)


def test_a_decode_ends_with_its_request(tiny):
    with serve_in_thread([tiny], request_timeout_seconds=3) as server:
        assert server.http.post("/predict?frame=49999", content=gif_of_many_frames(50_000)).status_code in (413, 504)
        lane = server.app.state.core.lanes.large
        assert lane.pool.submit(str, "free").result(60) == "free"


def test_a_decoder_ends_with_a_server_that_is_killed(tiny_model):
    gif = gif_of_many_frames(50_000)
    with serve_in_process(tiny_model) as server, socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /predict?frame=49999 HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(gif), gif))
        children = psutil.Process(server.process.pid).children
        [child] = wait_until(lambda: [each for each in children() if each.nice() == 14 and each.cpu_times().user > 1])
    assert psutil.wait_procs([child], 60)[1] == []


def test_files_that_expand_are_refused():
    with pytest.raises(ImageTooLargeError, match="expands"):
        read_image(deflated_dicom(), Preprocessing(size=8), max_pixels=1000)
    with pytest.raises(ImageError, match="repeats its colour profile"):
        read_image(png_that_repeats(b"iCCP"), Preprocessing(size=8))


def test_an_error_that_sticks_fails_the_health_check(tiny_model):
    class Broken:
        name = "onnx"

        def __call__(self, *_):
            raise RuntimeError("CUDA error: an illegal memory access was encountered")

    predictor = Predictor(tiny_model)
    with serve_in_thread([predictor]) as server:
        predictor.sampler.engine = Broken()
        assert server.http.post("/predict", content=IMAGE).status_code == 500
        assert wait_until(lambda: server.http.get("/healthz").status_code == 503)


def test_many_classes_run_in_small_batches_or_are_refused(tmp_path):
    model = make_model(tmp_path / "wide", [str(number) for number in range(3000)])
    with pytest.raises(ModelError, match="Use at most 6,666"):
        Predictor(model, samples=10_000)
    predictor = Predictor(model, samples=1000)
    assert predictor.batch_size_limit == 1
    with serve_in_thread([predictor]) as server:
        assert "Lower top_k" in server.http.post("/predict?include=samples&top_k=3000", content=IMAGE).text

    for number in range(4):
        (tmp_path / f"data/{number}").mkdir(parents=True)
        (tmp_path / f"data/{number}/a.png").write_bytes(encode(noise(16, 16, 3, seed=number)))
    assert run_cli("evaluate", model, tmp_path / "data", "--out", tmp_path, "--changed-images", 0).code == 0
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert (figures["confusion"], sum(each["count"] for each in figures["mix_ups"])) == ([], 4)
    assert (tmp_path / "report.html").stat().st_size < 500_000


def test_a_refused_upload_is_freed_without_the_garbage_collector(tiny):
    """Which may come a hundred large bodies later."""
    files = [b"no image", IMAGE[:-30]]  # one for a decoder's process, and one for a worker
    tensor = {"name": "image", "datatype": "BYTES", "shape": [2], "data": [b64encode(file).decode() for file in files]}

    def uploads_in_memory():
        return [each for each in gc.get_objects() if type(each) is Upload and each.content in files]

    with serve_in_thread([tiny]) as server:
        gc.disable()
        try:
            assert [server.http.post("/predict", content=file).status_code for file in files] == [415, 422]
            assert server.http.post("/predict/batch", files=[("file", file) for file in files]).status_code == 200
            assert server.http.post("/v2/models/tiny/infer", json={"inputs": [tensor]}).status_code in (415, 422)
            wait_until(lambda: not uploads_in_memory())
        finally:
            gc.enable()
