"""Requests as other clients, monitors, proxies and platforms make them."""

import base64
import re
from urllib.parse import urljoin

import pytest

from demur.service import Settings
from support import CLEAR
from support.servers import serve_in_thread

ENCODED = base64.b64encode(CLEAR.read_bytes()).decode()


@pytest.mark.parametrize(
    "body",
    [
        {"image": ENCODED},
        {"image": f"data:image/png;base64,{ENCODED}", "note": "ignored"},
        {"instances": [{"data": {"b64": base64.encodebytes(CLEAR.read_bytes()).decode()}}]},
        {"file": base64.urlsafe_b64encode(CLEAR.read_bytes()).decode().rstrip("=")},
    ],
    ids=range(4),
)
def test_base64_in_json(server, body):
    assert server.http.post("/predict", json=body).json()["label"] == "7"


def test_json_has_the_limits_of_an_upload(digits):
    with serve_in_thread([digits], max_batch_files=2, max_body_bytes=4 * len(ENCODED)) as server:
        for path, body, status, words in [
            ("/predict/batch", {"images": [ENCODED] * 3}, 400, "DEMUR_MAX_BATCH_FILES"),
            ("/predict", {"images": [ENCODED] * 2}, 400, "one image"),
            ("/predict", {"image": ENCODED * 5}, 413, "DEMUR_MAX_BODY_BYTES"),
            ("/predict", {"image": "Nonymous!"}, 422, "not valid base64"),
            ("/predict", {"picture": ENCODED}, 422, '{"image": "BASE64"}'),
            ("/predict", {"instances": [0] * 2001}, 422, "too many values"),
        ]:
            problem = server.http.post(path, json=body).json()
            assert (problem["status"], words in problem["detail"]) == (status, True)
        results = server.http.post("/predict/batch", json={"images": [ENCODED, "dGV4dA=="]}).json()["results"]
    assert (results[0]["prediction"]["label"], results[1]["error"]["status"]) == ("7", 415)


def test_head_on_the_health_routes(server):
    assert [server.http.head(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_every_page_behind_a_prefix(digits, tmp_path):
    with serve_in_thread([digits], root_path="lab/demur/", database=tmp_path / "reviews.db") as server:
        for prefix in ("", "/lab/demur"):  # a proxy may strip it or not
            assert server.http.post(f"{prefix}/predict", content=CLEAR.read_bytes()).json()["label"] == "7"
            assert server.http.get(f"{prefix}/reviews").status_code == 200
        for page in ("/lab/demur/", "/lab/demur/review", "/lab/demur/status", "/lab/demur/docs"):
            links = re.findall(r"""(?:src="|href="|url: ')(?!data:|https:)([^"']+)""", server.http.get(page).text)
            targets = {urljoin(page, link) for link in links}
            assert targets
            assert all(target.startswith("/lab/demur/") and server.http.get(target).is_success for target in targets)
        assert server.http.get("/openapi.json").json()["servers"] == [{"url": "/lab/demur"}]


@pytest.mark.parametrize(("prefix", "spec"), [("/demur/", "/demur/openapi.json"), ("//elsewhere", "/openapi.json")])
def test_a_prefix_that_the_proxy_announces(server, prefix, spec):
    assert f"url: '{spec}'" in server.http.get("/docs", headers={"x-forwarded-prefix": prefix}).text


def test_the_variables_that_kubernetes_injects(monkeypatch):
    for name, value in {"PORT": "tcp://127.0.0.1:80", "PORT_80_TCP_PORT": "80", "SERVICE_HOST": "127.0.0.9"}.items():
        monkeypatch.setenv(f"DEMUR_{name}", value)
    assert (Settings().host, Settings().port) == ("127.0.0.1", 8000)
