import asyncio
import io
import runpy
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from demur import client
from demur.client import AsyncClient, Client, Prediction
from support import AMBIGUOUS, CLEAR, ROOT, encode
from support.servers import Held, free_port, metric, serve_in_thread, wait_until


@pytest.fixture(params=["sync", "async"])
def call(request):
    """call(url, method, ...) on either client."""

    def run(url, method, *args, settings=None, **options):
        async def run_async():
            async with AsyncClient(url, **settings or {}) as made:
                return await getattr(made, method)(*args, **options)

        if request.param == "async":
            return asyncio.run(run_async())
        with Client(url, **settings or {}) as made:
            return getattr(made, method)(*args, **options)

    return run


def test_paths_bytes_and_pil_images(server, call):
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = Image.open(io.BytesIO(encode(Image.open(CLEAR).rotate(90), "JPEG", exif=exif)))
    for image in (
        CLEAR,
        str(CLEAR),
        CLEAR.read_bytes(),
        Image.open(CLEAR),
        Image.open(CLEAR).convert("CMYK"),
        sideways,
    ):
        assert call(server.url, "predict", image).label == "7"


def test_options(server, call):
    found = call(server.url, "predict", CLEAR, model="tiny", top_k=2, draws=True, request_id="r1")
    assert (found.model.name, len(found.classes), len(found.draws), found.request_id) == ("tiny", 2, 50, "r1")
    assert [model.name for model in call(server.url, "models")] == ["digits", "tiny"]


def test_errors_are_typed(server, tiny, call):
    with pytest.raises(client.ImageRejectedError, match="not an image") as caught:
        call(server.url, "predict", b"text")
    assert caught.value.problem.status == 415
    with pytest.raises(client.UnknownModelError):
        call(server.url, "predict", CLEAR, model="none")
    with pytest.raises(client.ConnectionFailedError):
        call(f"http://127.0.0.1:{free_port()}", "predict", CLEAR)
    with serve_in_thread([tiny], api_keys="key") as locked:
        with pytest.raises(client.AuthenticationError):
            call(locked.url, "predict", CLEAR)
        assert call(locked.url, "predict", CLEAR, settings={"api_key": "key"}).samples == 50


def test_many_keep_their_order_within_the_concurrency(digits, call):
    with serve_in_thread([digits], max_queue=2) as server:
        images = [CLEAR, "missing.png", AMBIGUOUS] * 6
        results = call(server.url, "predict_many", images, concurrency=2, settings={"retries": 0})
    assert [type(result) for result in results] == [Prediction, client.ImageRejectedError, Prediction] * 6
    assert [result.abstain for result in results if isinstance(result, Prediction)] == [False, True] * 6


def test_a_full_queue_is_retried(tiny, call):
    held = Held(tiny)
    with serve_in_thread([held], max_queue=1) as server, ThreadPoolExecutor() as pool:
        pool.submit(call, server.url, "predict", CLEAR)
        wait_until(lambda: held.batches)
        with pytest.raises(client.BusyError):
            call(server.url, "predict", CLEAR, settings={"retries": 0})
        patient = pool.submit(call, server.url, "predict", CLEAR)
        wait_until(lambda: metric(server.http, "demur_requests_total", status="503") >= 2)
        held.go.set()
        assert isinstance(patient.result(), Prediction)


def test_the_triage_example(server, tmp_path):
    inbox, outbox = tmp_path / "in", tmp_path / "out"
    inbox.mkdir()
    for file in (CLEAR, AMBIGUOUS, ROOT / "LICENSE"):
        shutil.copy(file, inbox)
    runpy.run_path(ROOT / "examples/triage.py")["triage"](inbox, outbox, server.url)
    sorted_into = {path.relative_to(outbox).as_posix() for path in outbox.rglob("*") if path.is_file()}
    assert sorted_into == {"answered/7/clear.png", "review/ambiguous.png", "review/LICENSE"}
