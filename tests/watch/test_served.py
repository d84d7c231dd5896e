import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from demur import Predictor
from demur.bundle import BUNDLED, load_bundle, save_bundle
from demur.client import AuthenticationError, Client, RequestRefusedError
from release import FIRST
from support import edit, run_cli
from support.servers import metric, serve_in_thread
from support.traffic import shape

HOSTILE = '<b>"scope" 2\\'


def drift(client, source=HOSTILE):
    for _ in range(100):
        answer = client.predict(shape(darker=True)[0], source=source)
        if answer.watch.status != "ok":
            return answer
    raise AssertionError("no drift in 100 images")


def test_a_drifted_source_loses_its_guarantee_alone_until_it_is_reset(certified):
    with serve_in_thread([certified]) as server:
        client = server.client
        assert all(client.predict(shape()[0], source=HOSTILE).guarantee for _ in range(60))
        answer = drift(client)
        assert (answer.watch.status, answer.guarantee, "drifted" in answer.reasons) == ("drifted", None, False)
        assert client.predict(shape()[0], source=HOSTILE).guarantee is None
        assert client.predict(shape()[0]).guarantee == certified.info.guarantee
        assert metric(server.http, "demur_source_drifted", source=HOSTILE) == 1
        assert {each.source: each.status for each in client.watch("shapes").sources} == {
            HOSTILE: "drifted",
            "default": "ok",
        }

        client.reload("shapes")
        assert client.predict(shape()[0], source=HOSTILE).guarantee is None
        with pytest.raises(RequestRefusedError, match="has not drifted"):
            client.reset("shapes", "default", reason="A mistake")
        report = client.reset("shapes", HOSTILE, reason="New lamp")
        assert (report.status, report.events[-1].reason) == ("ok", "New lamp")
        assert client.predict(shape()[0], source=HOSTILE).guarantee


def test_on_drift_abstain(certified):
    with serve_in_thread([certified], on_drift="abstain") as server:
        drift(server.client)
        answer = server.client.predict(shape()[0], source=HOSTILE)
    assert (answer.abstain, answer.reasons[-1], answer.guarantee) == (True, "drifted", None)


def test_the_released_client_reads_a_drifted_answer(certified, tmp_path):
    (tmp_path / "a.png").write_bytes(shape()[0])
    with serve_in_thread([certified]) as server:
        drift(server.client, source=None)
        program = f"from demur.client import *; print(Client({server.url!r}).predict('{tmp_path}/a.png').guarantee)"
        assert subprocess.check_output([sys.executable, "-c", program], cwd=FIRST / "client", text=True) == "None\n"


@pytest.mark.parametrize("name", BUNDLED)
def test_the_bundled_models_are_watched(name):
    assert Predictor(name).reference


def test_an_older_folder_serves_unwatched_until_it_gets_a_reference(shapes, tmp_path):
    old = shutil.copytree(FIRST / "shapes", tmp_path / "shapes")
    with serve_in_thread([Predictor(old)]) as server:
        before = server.client.predict(shape()[0])
        assert (before.watch, before.guarantee.max_error, server.client.watch("shapes").status) == (None, 0.1, None)
        assert run_cli("calibrate", old, shapes, "--watch-only").code == 0
        assert server.client.reload("shapes").version == before.model.version
        assert server.client.predict(shape()[0]).watch.status == "ok"


@pytest.mark.parametrize(
    ("name", "value"), [("source", "s" * 65), ("case", "c" * 129), ("case", "a\nb"), ("source", "\0")]
)
def test_a_bad_source_or_case_is_named_and_not_echoed(server, name, value):
    problem = server.http.post("/predict", params={name: value}, content=shape()[0]).json()
    assert (problem["status"], problem["detail"].startswith(f"{name}: "), value in problem["detail"]) == (
        422,
        True,
        False,
    )


def test_a_reload_drops_no_request_and_a_bad_folder_is_refused(certified_model, tmp_path):
    folder = shutil.copytree(certified_model, tmp_path / "shapes")
    good, image = load_bundle(folder), shape()[0]
    with serve_in_thread([Predictor(folder)]) as server, ThreadPoolExecutor(4) as pool:
        old = server.client.predict(image).model.version
        answers = [pool.submit(server.client.predict, image) for _ in range(200)]
        save_bundle(good.with_manifest(samples=20, certificate=None), folder)
        new = server.client.reload("shapes").version
        assert {answer.result().model.version for answer in answers} <= {old, new}
        assert metric(server.http, "demur_model_info") == metric(server.http, "demur_model_info", version=new) == 1

        save_bundle(good, folder)
        server.client.reload("shapes")
        edit(folder, lambda fields: fields["certificate"]["guarantee"].update(max_error=1e-6))
        with pytest.raises(RequestRefusedError, match="does not hold"):
            server.client.reload("shapes")
        next(folder.glob("weights-*")).write_bytes(b"cut")
        with pytest.raises(RequestRefusedError, match=f"damaged.*{old} serves on"):
            server.client.reload("shapes")
        assert server.client.predict(image).guarantee == good.manifest.certificate.guarantee


def test_a_key_for_predicting_changes_nothing(certified):
    with serve_in_thread([certified], api_keys="lab") as server, Client(server.url, api_key="lab") as client:
        assert client.watch("shapes").status == "ok"
        with pytest.raises(AuthenticationError, match="DEMUR_OPERATOR_KEYS"):
            client.reload("shapes")


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "application/json"])
def test_a_reload_takes_any_body_as_it_did_when_released(certified, content_type):
    unusable = [b"now", b"[1]", b"\xff\xfe\xfd", b"{reason: x}", b'{"reason": 5}', b'{"reason": "two\\nlines"}']
    with serve_in_thread([certified]) as server:
        for body in [b"", b"{}", *unusable]:
            response = server.http.post("/models/shapes/reload", content=body, headers={"Content-Type": content_type})
            assert response.status_code == 200, body
            assert ("body was ignored" in response.headers.get("warning", "")) == (body in unusable)
