import io
import tempfile

import numpy as np
import pytest
from PIL import Image

from support import AMBIGUOUS, CLEAR, encode, noise
from support.servers import metric, serve_in_thread

IMAGE = CLEAR.read_bytes()
SECRET = b"Patient: A. Nonymous"


def assert_problem(response, status, words):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert response.json()["status"] == status
    assert response.json()["request_id"] == response.headers["x-request-id"]
    assert words in response.json()["detail"]
    assert SECRET not in response.content


def test_the_contract(server):
    answer = server.http.post("/predict", files={"file": IMAGE}).json()
    assert set(answer) == {
        *("label", "probability", "variance", "abstain", "reasons", "uncertainty", "familiarity", "classes"),
        *("task", "samples", "guarantee", "model", "watch", "decision_id", "request_id"),
    }
    assert (answer["label"], answer["abstain"], answer["reasons"], answer["samples"]) == ("7", False, [], 50)
    assert set(answer["guarantee"]) == {"max_error", "confidence"}
    probabilities = [entry["probability"] for entry in answer["classes"]]
    assert probabilities == sorted(probabilities, reverse=True)
    assert (len(probabilities), sum(probabilities)) == (10, pytest.approx(1))


def test_draws_line_up_with_classes(server):
    answer = server.http.post("/predict?include=samples&top_k=3", content=AMBIGUOUS.read_bytes()).json()
    draws = np.array(answer["draws"])
    assert (answer["abstain"], answer["reasons"], draws.shape) == (True, ["uncertain"], (50, 3))
    assert draws.mean(0) == pytest.approx([entry["probability"] for entry in answer["classes"]])
    assert draws.var(0) == pytest.approx([entry["variance"] for entry in answer["classes"]])


@pytest.mark.parametrize("kind", ["image/jpeg", "application/x-www-form-urlencoded", "application/json", "text/plain"])
def test_a_raw_body_of_any_declared_type(server, kind):
    assert server.http.post("/predict", content=IMAGE, headers={"content-type": kind}).json()["label"] == "7"


def test_several_models(server):
    assert [model["name"] for model in server.http.get("/models").json()["models"]] == ["digits", "tiny"]
    assert server.http.post("/models/tiny/predict", content=IMAGE).json()["model"]["name"] == "tiny"
    [item] = server.http.post("/models/tiny/predict/batch", files={"file": IMAGE}).json()["results"]
    assert item["prediction"]["model"]["name"] == "tiny"
    assert [server.http.get(probe).json() for probe in ("/healthz", "/readyz")] == [{"status": "ok"}] * 2


def test_in_a_batch_a_bad_file_fails_alone(server):
    files = [("file", ("a.png", AMBIGUOUS.read_bytes())), ("file", ("b.png", SECRET)), ("file", ("c.png", IMAGE))]
    first, bad, last = server.http.post("/predict/batch", files=files).json()["results"]
    alone = server.http.post("/predict", content=AMBIGUOUS.read_bytes()).json()
    assert first["prediction"]["probability"] == pytest.approx(alone["probability"], abs=1e-5)
    assert (bad["index"], bad["filename"], bad["prediction"], bad["error"]["status"]) == (1, "b.png", None, 415)
    assert last["prediction"]["label"] == "7"


def test_frames(server):
    pages = encode(Image.open(AMBIGUOUS), "TIFF", save_all=True, append_images=[Image.open(CLEAR)])
    assert_problem(server.http.post("/predict", content=pages), 422, "2 frames")
    assert server.http.post("/predict?frame=1", content=pages).json()["label"] == "7"


MULTIPART = {"content-type": "multipart/form-data; boundary=x"}


@pytest.mark.parametrize(
    ("path", "sent", "status", "words"),
    [
        ("/predict", {"content": SECRET}, 415, "not an image"),
        ("/predict", {"content": IMAGE[:300]}, 422, "truncated"),
        ("/predict", {}, 422, "no image"),
        ("/predict", {"files": {"picture": IMAGE}}, 422, "`file`"),
        ("/predict", {"files": {"file": (None, SECRET)}}, 422, "`file`"),
        ("/predict", {"files": {"file": (None, SECRET * 1000)}}, 400, "`file`"),
        ("/predict", {"files": [("file", IMAGE), ("file", IMAGE)]}, 400, "takes one image"),
        ("/predict", {"content": SECRET, "headers": MULTIPART}, 400, "multipart"),
        ("/predict?top_k=0", {"content": IMAGE}, 422, "top_k"),
        ("/predict?include=all", {"content": IMAGE}, 422, "include"),
        ("/models/none/predict", {"content": IMAGE}, 404, "digits, tiny"),
        ("/nowhere", {}, 404, "/docs"),
        ("/models", {}, 405, "method"),
    ],
)
def test_errors_are_problems_that_echo_nothing(server, path, sent, status, words):
    assert_problem(server.http.post(path, **sent), status, words)


def test_limits(tiny):
    limits = {"max_body_bytes": 20_000, "max_batch_files": 2}
    with serve_in_thread([tiny], **limits) as server:
        post = server.http.post
        assert_problem(post("/predict", content=bytes(20_001)), 413, "DEMUR_MAX_BODY_BYTES")
        assert_problem(post("/predict", content=iter([bytes(9_000)] * 3)), 413, "DEMUR_MAX_BODY_BYTES")
        assert_problem(post("/predict", files={"file": bytes(20_001)}), 413, "DEMUR_MAX_BODY_BYTES")
        assert_problem(post("/predict/batch", files=[("file", IMAGE)] * 3), 400, "DEMUR_MAX_BATCH_FILES")
        assert_problem(post("/predict", content=encode(Image.new("1", (10_001, 10_000)))), 413, "DEMUR_MAX_PIXELS")
        assert post("/predict", content=iter([IMAGE[:99], IMAGE[99:]])).status_code == 200


def test_large_uploads_never_touch_the_disk(server, monkeypatch):
    spooled = []
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: spooled.append(1) or io.BytesIO())
    assert server.http.post("/predict", files={"file": encode(noise(1000, 1000, 3), "BMP")}).status_code == 200
    assert not spooled


def test_request_ids(server):
    def returned(offered):
        response = server.http.post("/predict", content=IMAGE, headers={"x-request-id": offered})
        assert response.json()["request_id"] == response.headers["x-request-id"]
        return response.headers["x-request-id"]

    assert returned('case "17"') == 'case "17"'
    assert len(returned("x" * 999)) == len(returned(b"caf\xe9")) == 32


def test_metrics(digits, tiny):
    with serve_in_thread([digits, tiny]) as server:
        for image in (IMAGE, AMBIGUOUS.read_bytes(), b"junk"):
            server.http.post("/predict", content=image)
        label = server.http.post("/models/tiny/predict", content=IMAGE).json()["label"]
        server.http.get("/a-patients-name")
        for name, labels, expected in [
            ("requests_total", {"route": "/predict", "status": "200"}, 2),
            ("requests_total", {"route": "/predict", "status": "415"}, 1),
            ("requests_total", {"route": "/models/{name}/predict"}, 1),
            ("stage_seconds_count", {"stage": "decode"}, 4),
            ("stage_seconds_count", {"stage": "queue"}, 3),
            ("stage_seconds_count", {"stage": "inference"}, 3),
            ("batch_size_sum", {}, 3),
            ("queue_depth", {}, 0),
            ("predictions_total", {"model": "digits", "label": "7"}, 1),
            ("predictions_total", {"model": "tiny", "label": label}, 1),
            ("abstentions_total", {"model": "digits", "reason": "uncertain"}, 1),
            ("uncertainty_score_count", {"model": "digits"}, 2),
            ("model_info", {"model": "digits", "certified": "true", "version": digits.info.version}, 1),
            ("model_info", {"model": "tiny", "certified": "false"}, 1),
            ("expected_review_ratio", {}, 1 - digits.certificate.answered / digits.certificate.cases),
        ]:
            assert metric(server.http, f"demur_{name}", **labels) == expected, name
        assert "patient" not in server.http.get("/metrics").text
