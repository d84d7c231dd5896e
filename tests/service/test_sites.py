"""Pages of other sites are kept out. Programs, proxies and containers are not."""

import os
import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from demur.client import Client
from support import CLEAR, ROOT
from support.pages import in_chromium_only
from support.servers import free_port, metric, serve_in_thread

IMAGE = CLEAR.read_bytes()


@pytest.fixture(scope="module")
def keyless(digits, tmp_path_factory):
    """It stores every image."""
    with serve_in_thread([digits], database=tmp_path_factory.mktemp("sites") / "reviews.db", audit_rate=1) as server:
        yield server


@contextmanager
def other_server(respond):
    """`respond` turns a request into (status, headers, body). Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, headers, body = respond(self)
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


LAB, OTHER = "http://lab.example", "http://other.example"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"sec-fetch-mode": "cors"}, 200),  # Node's fetch
        ({"origin": "chrome-extension://tool", "sec-fetch-site": "none"}, 200),
        ({"origin": "https://lab.example", "sec-fetch-site": "same-origin"}, 200),  # behind any proxy with TLS
        ({"origin": LAB, "host": "lab.example"}, 200),
        ({"origin": f"{LAB}:8080", "host": "lab.example"}, 200),  # nginx's $host has no port
        ({"origin": LAB, "host": "Lab.Example:80"}, 200),
        ({"origin": "http://[::1]:8000", "host": "[::1]:8000"}, 200),
        ({"origin": LAB, "x-forwarded-host": "lab.example, inner:8000"}, 200),
        ({"origin": f"{LAB}:8080", "forwarded": 'for=192.0.2.1;host="lab.example:8080";proto=http'}, 200),
        ({"origin": LAB, "x-demur-page": "1"}, 200),
        ({"origin": OTHER, "sec-fetch-site": "cross-site", "authorization": "Bearer key"}, 200),
        ({"origin": OTHER}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"origin": "http://127.0.0.1:1", "sec-fetch-site": "same-site"}, 403),
        ({"origin": f"{LAB}:8080", "host": "lab.example:8000"}, 403),
        ({"origin": f"{LAB}.other.example", "host": "lab.example"}, 403),
        ({"origin": OTHER, "authorization": "Basic dTpw"}, 403),  # which a browser does send by itself
    ],
    ids=str,
)
def test_who_may_write(server, headers, status):
    assert server.http.post("/predict", content=IMAGE, headers=headers).status_code == status
    assert server.http.get("/models", headers=headers).status_code == 200


def test_every_route_that_writes_refuses_another_site(keyless):
    paths = keyless.app.openapi()["paths"] | {"/v2/models/digits/infer": ["post"]}
    writes = [(method, path) for path, methods in paths.items() for method in methods if method != "get"]
    assert len(writes) > 10
    for method, path in writes:
        refusal = keyless.http.request(method, path, headers={"origin": OTHER})
        assert (refusal.status_code, "another site" in refusal.text) == (403, True), path


@in_chromium_only
def test_a_real_page_of_another_origin_changes_nothing(page, keyless):
    before = metric(keyless.http, "demur_predictions_total")
    with other_server(lambda _: (200, [("Content-Type", "text/html")], b"<body>")) as origin:
        page.goto(origin)
        for path in ("/predict", "/reviews/claim?limit=500", "/models/digits/reload"):
            with page.expect_response(keyless.url + path) as reply:
                page.evaluate(
                    "([url, bytes]) => fetch(url, {method: 'POST', mode: 'no-cors', body: new Uint8Array(bytes)})",
                    [keyless.url + path, list(IMAGE)],
                )
            assert reply.value.status == 403

        # With a header that would let it in, the browser asks first, and is told no.
        for headers in ({"X-Demur-Page": "1"}, {"Authorization": "Bearer any"}):
            outcome = page.evaluate(
                """([url, bytes, headers]) => fetch(url, {method: 'POST', headers, body: new Uint8Array(bytes)})
                    .then(() => 'sent', () => 'blocked')""",
                [f"{keyless.url}/predict", list(IMAGE), headers],
            )
            assert outcome == "blocked"

        page.set_content(f"""<form method=post enctype=multipart/form-data action="{keyless.url}/predict">
            <input type=file name=file><button>Send</button></form>""")
        page.set_input_files("input", CLEAR)
        page.click("button")
        expect(page.locator("body")).to_contain_text("another site")
    assert metric(keyless.http, "demur_predictions_total") == before


def test_our_page_works_through_a_proxy_that_replaces_the_host(page, keyless):
    def forward(request):
        """As nginx does by default. Browsers send no Sec-Fetch-Site over plain HTTP, unless to loopback."""
        headers = {name: value for name, value in request.headers.items() if not name.startswith(("Host", "Sec-"))}
        body = request.rfile.read(int(request.headers.get("content-length", 0)))
        upstream = HTTPConnection("127.0.0.1", keyless.port)
        upstream.request(request.command, request.path.removeprefix("/demur"), body, headers | {"Connection": "close"})
        with upstream.getresponse() as reply:
            return reply.status, reply.getheaders(), reply.read()

    with other_server(forward) as proxy:
        page.goto(f"{proxy}/demur/")
        page.click("[data-example='clear.png']")
        expect(page.locator(".result h2")).to_have_text("✓ Answered: 7")


def test_a_keyless_database_answers_only_to_loopback(keyless):
    decision = keyless.client.predict(IMAGE, case="X").decision_id
    for host in ("localhost", "LOCALHOST.:9", "demur.localhost", "127.0.0.1:8000", "127.0.0.2", "[::1]:8000"):
        assert keyless.http.get(f"/decisions/{decision}/image", headers={"host": host}).status_code == 200, host
    for host in ("other.example:8000", "localhost.other.example", "127.0.0.1.other.example", "notlocalhost", "[", ""):
        rebound = {"host": host, "origin": f"http://{host}", "sec-fetch-site": "same-origin"}
        rebound["x-forwarded-host"] = "localhost"  # a page may add that to requests for its own origin
        for method, path in [("GET", f"/decisions/{decision}/image"), ("GET", "/reviews"), ("DELETE", "/cases/X")]:
            refusal = keyless.http.request(method, path, headers=rebound)
            assert (refusal.status_code, "--allowed-hosts" in refusal.json()["detail"]) == (403, True), host
    assert keyless.client.decision(decision).has_image
    for probe in ("/healthz", "/readyz", "/metrics", "/v2/health/ready"):
        assert keyless.http.get(probe, headers={"host": "demur:8000"}).status_code == 200


def test_allowed_hosts_name_this_server_and_the_pages_that_may_write(tiny, tmp_path):
    allowed = "https://Lab.Example:8443/, *.ward.example"
    with serve_in_thread([tiny], database=tmp_path / "reviews.db", allowed_hosts=allowed) as server:
        for host, status in [("lab.example", 200), ("a.ward.example:81", 200), ("ward.example.org", 403)]:
            assert server.http.get("/reviews", headers={"host": host}).status_code == status
            page = {"origin": f"https://{host}", "sec-fetch-site": "cross-site"}
            assert server.http.post("/reviews/claim", headers=page).status_code == status
        assert server.http.get("/reviews").status_code == 200


def test_any_host_is_not_any_page(tiny, tmp_path):
    with serve_in_thread([tiny], database=tmp_path / "reviews.db", allowed_hosts="*") as server:
        assert server.http.get("/reviews", headers={"host": "other.example"}).status_code == 200
        assert server.http.post("/reviews/claim", headers={"origin": OTHER}).status_code == 403


def test_a_container_answers_to_any_name_with_keys_or_with_no_database(server, tiny, tmp_path):
    headers = {"host": "demur.default.svc:8000", "authorization": "Bearer k"}
    assert server.http.post("/predict", content=IMAGE, headers={"host": headers["host"]}).status_code == 200
    with serve_in_thread([tiny], database=tmp_path / "reviews.db", reviewer_keys="first:k") as keyed:
        assert keyed.http.post("/reviews/claim", headers=headers).status_code == 200


@pytest.fixture
def http_proxy(monkeypatch):
    """A hospital's proxy, which cannot reach our loopback. Yields what it was asked for."""
    asked = []
    with other_server(lambda request: asked.append(request.path) or (502, [], b"")) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy)
        yield asked


def test_the_images_health_check_goes_round_a_proxy(keyless, http_proxy):
    [command] = re.findall(r"^HEALTHCHECK .*\\\n +CMD (.*)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"

    def check(port):
        env = os.environ | {"DEMUR_PORT": str(port), "PATH": path}
        return subprocess.run(["sh", "-c", command], env=env, capture_output=True).returncode

    assert (check(keyless.port), check(free_port()), http_proxy) == (0, 1, [])


def test_the_client_sends_no_image_for_loopback_through_a_proxy(keyless, http_proxy):
    for host in ("127.0.0.1", "localhost"):
        with Client(f"http://{host}:{keyless.port}") as client:
            assert client.predict(IMAGE).label == "7"
    assert http_proxy == []
