"""Several workers look like one server."""

import asyncio
import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from demur import Predictor
from demur.decision import Upload
from demur.runtime.options import SamplerOptions
from demur.serving import core
from demur.serving.settings import Settings
from support import WITHOUT_TORCH, edit, encode, noise
from support.servers import Held, metric, serve_in_process, serve_in_thread, wait_until
from support.traffic import shape


def send_at_once(server, images, path="/predict"):
    with ThreadPoolExecutor(8) as pool:
        return [reply.json() for reply in pool.map(lambda image: server.http.post(path, content=image), images)]


def shapes(count):
    return [shape()[0] for _ in range(count)]


def workers_of(server):
    return [psutil.Process(worker.pid) for worker in server.app.state.core.workers.processes]


@pytest.fixture(scope="module")
def two_workers(certified):
    with serve_in_thread([certified], workers=2) as server:
        yield server


def test_one_log_and_one_set_of_metrics_and_no_worker_outlives_the_server(certified_model, certified):
    images = [*shapes(60), encode(noise(16, 16, 3), "TIFF")]
    with serve_in_process(certified_model, "--workers", 2, command=WITHOUT_TORCH) as server:
        children = psutil.Process(server.process.pid).children()
        sent_before = [child.io_counters().write_chars for child in children]
        answers = send_at_once(server, images)
        assert all(child.io_counters().write_chars > sent for child, sent in zip(children, sent_before, strict=True))
        assert metric(server.http, "demur_workers") == len(children) == 2
        assert metric(server.http, "demur_predictions_total") == len(images)
        workers_memory = sum(child.memory_info().rss for child in children)
        assert metric(server.http, "demur_worker_resident_memory_bytes") == pytest.approx(workers_memory, rel=0.05)
        workers_cpu = sum(child.cpu_times().user + child.cpu_times().system for child in children)
        assert metric(server.http, "demur_worker_cpu_seconds_total") == pytest.approx(workers_cpu, abs=0.1)
        assert metric(server.http, "demur_stage_seconds_count", stage="decode") == len(images)
        assert metric(server.http, "demur_batch_size_sum") == len(images)
        lines = [json.loads(line) for line in server.out.read_text().splitlines()]
    assert psutil.wait_procs(children, 60)[1] == []

    assert sorted(line["decision_id"] for line in lines) == sorted(answer["decision_id"] for answer in answers)
    alone = [prediction.probability for prediction in certified.predict_many(images)]
    assert [answer["probability"] for answer in answers] == pytest.approx(alone, abs=1e-5)
    assert all(answer["guarantee"] for answer in answers)


def test_drift_is_found_after_as_many_images_as_with_one_worker(certified, two_workers):
    darker = [shape(darker=True)[0] for _ in range(100)]

    def images_until_drift(server):
        """Two at a time, so that both workers have one."""
        for sent in range(2, len(darker), 2):
            answers = server.client.predict_many(darker[sent - 2 : sent], source="dim")
            if any(answer.watch.status == "drifted" for answer in answers):
                return sent
        raise AssertionError("no drift")

    with serve_in_thread([certified]) as one_worker:
        assert abs(images_until_drift(two_workers) - images_until_drift(one_worker)) <= 2  # a pair has no order


def test_a_bad_file_fails_alone_and_keeps_its_message(two_workers):
    good = shape()[0]
    results = two_workers.http.post("/predict/batch", files=[("file", good), ("file", good[:-30])]).json()["results"]
    assert results[0]["prediction"]
    assert (results[1]["error"]["status"], "truncated" in results[1]["error"]["detail"]) == (422, True)


def test_an_idle_worker_that_is_killed_is_replaced(two_workers):
    restarts, [killed, other] = metric(two_workers.http, "demur_worker_restarts_total"), workers_of(two_workers)
    killed.kill()
    wait_until(lambda: metric(two_workers.http, "demur_worker_restarts_total") == restarts + 1)
    assert all(answer["guarantee"] for answer in send_at_once(two_workers, shapes(16)))
    assert other in workers_of(two_workers)
    assert two_workers.http.get("/healthz").status_code == 200


def test_no_request_or_decision_is_lost_with_a_busy_worker(certified, database):
    with (
        serve_in_thread([certified], workers=2, max_queue=4, database=database) as server,
        ThreadPoolExecutor(4) as pool,
    ):
        acknowledged = [server.client.predict(image) for image in shapes(4)]
        doomed, other = workers_of(server)
        for worker in (doomed, other):
            worker.send_signal(signal.SIGSTOP)
        in_hand = [pool.submit(server.client.predict, image) for image in shapes(4)]
        wait_until(lambda: metric(server.http, "demur_queue_depth") == 4)
        assert server.http.post("/predict", content=shape()[0]).status_code == 503  # one limit for both
        doomed.kill()
        other.send_signal(signal.SIGCONT)

        acknowledged += [request.result() for request in in_hand]
        assert [server.client.decision(answer.decision_id).prediction.label for answer in acknowledged] == [
            answer.label for answer in acknowledged
        ]
        assert metric(server.http, "demur_predictions_total") == 8
        assert metric(server.http, "demur_worker_restarts_total") == 1


def test_a_worker_that_hangs_is_replaced(tiny, monkeypatch):
    monkeypatch.setattr(core, "STUCK_SECONDS", 0)
    with serve_in_thread([tiny], workers=2, request_timeout_seconds=5) as server:
        hung = workers_of(server)[-1]  # the first to be given work
        hung.send_signal(signal.SIGSTOP)
        assert server.http.post("/predict", content=shape()[0]).status_code == 504
        wait_until(lambda: metric(server.http, "demur_worker_restarts_total") == 1)
        wait_until(lambda: server.http.post("/predict", content=shape()[0]).status_code == 200)  # once it has started


def test_a_reload_reaches_all_and_only_a_reload_reads_the_folder(certified_model, tmp_path):
    folder = shutil.copytree(certified_model, tmp_path / "shapes")
    with serve_in_thread([Predictor(folder)], workers=2) as server:

        def samples_used():
            return {answer["samples"] for answer in send_at_once(server, shapes(24))}

        edit(folder, lambda fields: fields.update(samples=7, certificate=None, seal=None))
        workers_of(server)[-1].kill()
        assert samples_used() == {50}
        server.client.reload("shapes")
        assert samples_used() == {7}


def test_a_version_that_one_worker_cannot_load_is_refused_and_the_old_one_serves_on(certified_model, tmp_path):
    folder = shutil.copytree(certified_model, tmp_path / "shapes")
    with serve_in_thread([Predictor(folder)], workers=2) as server, ThreadPoolExecutor(1) as pool:
        edit(folder, lambda fields: fields.update(samples=7, certificate=None, seal=None))
        doomed, _ = workers_of(server)
        doomed.send_signal(signal.SIGSTOP)
        reloading = pool.submit(server.http.post, "/models/shapes/reload")
        wait_until(lambda: server.app.state.core.workers.processes[0]._busy_since)
        doomed.kill()  # as the kernel does, when a second copy does not fit

        refusal = reloading.result()
        assert (refusal.status_code, "A worker could not load" in refusal.text) == (409, True)
        assert {answer["samples"] for answer in send_at_once(server, shapes(24))} == {50}
        assert server.http.get("/healthz").status_code == 200


def test_a_replaced_version_finishes_its_requests_and_then_leaves_the_workers(certified_model):
    async def reload_during_a_request(serving):
        request = asyncio.create_task(serving.submit(Upload(encode(noise(16, 16, 3), "TIFF"))))
        await asyncio.sleep(0)  # it has picked its model, and waits for a decoder
        serving.registry.reload(certified_model.name)
        assert [len(process._numbers) for process in serving.workers.processes] == [2, 2]
        return await request

    with closing(core.Core(Settings(models=[str(certified_model)], workers=2, device="cpu"))) as serving:
        assert asyncio.run(reload_during_a_request(serving)).prediction.guarantee
        wait_until(lambda: [len(process._numbers) for process in serving.workers.processes] == [1, 1])


def test_a_model_in_torch_is_one_copy_with_one_batch_for_all_workers(tiny_model):
    """As any model on a GPU is."""
    held = Held(Predictor(tiny_model, options=SamplerOptions(engine="replicate")))
    with serve_in_thread([held], workers=2) as server, ThreadPoolExecutor(7) as pool:
        first = pool.submit(server.client.predict, shape()[0])
        wait_until(lambda: held.batches)
        images = shapes(6)
        others = [pool.submit(server.client.predict, image) for image in images]
        wait_until(lambda: len(server.app.state.core.workers.torch_queue.waiting) == 6)
        held.go.set()
        assert first.result().label
        alone = [held.predictor.predict(image).probability for image in images]
        assert [request.result().probability for request in others] == pytest.approx(alone, abs=1e-5)
        assert held.batches == [1, 6]
        assert not any("torch" in mapped.path for worker in workers_of(server) for mapped in worker.memory_maps())
