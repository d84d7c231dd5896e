"""The Open Inference Protocol, through Triton's own client."""

import base64
import json
from contextlib import closing

import numpy as np
import pytest
import tritonclient.http as triton

from support import AMBIGUOUS, CLEAR
from support.servers import metric, serve_in_thread

FILES = [CLEAR.read_bytes(), AMBIGUOUS.read_bytes()]


def connect(server):
    return closing(triton.InferenceServerClient(f"127.0.0.1:{server.port}"))


def tensor(files, *, binary=True):
    data = np.array(files if binary else [base64.b64encode(file) for file in files], object)
    return [triton.InferInput("image", [len(files)], "BYTES").set_data_from_numpy(data, binary_data=binary)]


def test_health_and_metadata(server, digits):
    with connect(server) as client:
        assert client.is_server_live()
        assert client.is_server_ready()
        assert [client.is_model_ready("digits", version) for version in ("", digits.info.version, "1")] == [1, 1, 0]
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        assert client.get_model_metadata("digits")["inputs"][0]["datatype"] == "BYTES"
        with pytest.raises(triton.InferenceServerException, match="digits"):
            client.get_model_metadata("absent")


@pytest.mark.parametrize("binary", [True, False])
def test_it_answers_as_predict_does(server, digits, binary):
    names = ("label", "probability", "variance", "abstain", "guarantee")
    outputs = None if binary else [triton.InferRequestedOutput(name, binary_data=False) for name in names]
    with connect(server) as client:
        result = client.infer("digits", tensor(FILES, binary=binary), outputs=outputs, request_id="r1")
    label, probability, variance, abstain, guarantee = (result.as_numpy(name).tolist() for name in names)
    expected = [digits.predict(file) for file in FILES]
    assert label == [each.label.encode() if binary else each.label for each in expected]
    assert probability == pytest.approx([each.probability for each in expected], abs=1e-5)
    assert variance == pytest.approx([each.variance for each in expected], abs=1e-5)
    assert abstain == [False, True]
    assert json.loads(guarantee[0])["max_error"] == digits.info.guarantee.max_error
    assert result.get_response()["id"] == "r1"


def test_keys_limits_and_the_record_apply(digits, tmp_path):
    settings = {"api_keys": "key", "database": tmp_path / "reviews.db", "max_batch_files": 2}
    with serve_in_thread([digits], **settings) as server, connect(server) as client:
        key = {"Authorization": "Bearer key"}
        for files, headers, status in [(FILES, {}, 401), (FILES * 2, key, 422), ([FILES[0], b"text"], key, 415)]:
            with pytest.raises(triton.InferenceServerException) as refusal:
                client.infer("digits", tensor(files), headers=dict(headers))  # it adds to them
            assert refusal.value.status() == str(status)
        assert metric(server.http, "demur_predictions_total") == 0

        client.infer("digits", tensor(FILES), headers=dict(key), parameters={"source": "north", "case": "slide"})
        assert "north" in server.http.get("/models/digits/watch", headers=key).text
        assert server.http.get("/cases/slide", headers=key).status_code == 200


HEAD = {"inputs": [{"name": "image", "datatype": "BYTES", "shape": [1]}]}


@pytest.mark.parametrize(
    ("head", "tail", "cause"),
    [
        (HEAD, b"\xff\0\0\0short", "does not match"),
        (HEAD, b"", "holds 0"),
        (HEAD | {"outputs": [{"name": "logits"}]}, b"\4\0\0\0file", "no output 'logits'"),
        ({"inputs": [HEAD["inputs"][0] | {"datatype": "FP32"}]}, b"", "BYTES"),
        ([], b"", "dictionary"),
    ],
)
def test_a_malformed_request_says_why(server, head, tail, cause):
    text = json.dumps(head).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    response = server.http.post("/v2/models/digits/infer", content=text + tail, headers=headers)
    assert (response.status_code, cause in response.json()["error"]) == (422, True), response.text


@pytest.mark.parametrize("length", ["-1", "ten", "9" * 5000])
def test_a_header_length_that_is_no_length_says_so(server, length):
    headers = {"Inference-Header-Content-Length": length}
    response = server.http.post("/v2/models/digits/infer", json=HEAD, headers=headers)
    assert (response.status_code, "must be a number of bytes" in response.json()["error"]) == (422, True)
