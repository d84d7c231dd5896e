import hashlib
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import PngImagePlugin

from demur.service import Settings
from support import AMBIGUOUS, ROOT, encode, noise, require_program
from support.servers import is_listening, metric, serve_in_process, serve_in_thread, wait_until


def test_the_decision_log_and_a_restart(digits, tiny_model):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Patient", "Nonymous")
    private = encode(noise(9, 9, 3), pnginfo=metadata)
    with serve_in_process(DEMUR_MODELS=f"digits,{tiny_model.parent}") as server:
        answer = server.http.post("/predict", content=AMBIGUOUS.read_bytes(), headers={"x-request-id": "a1"}).json()
        for content in (private, private[:-40], b"Nonymous"):
            server.http.post("/models/tiny/predict?who=Nonymous", files={"file": ("Nonymous.png", content)})
        first, second = map(json.loads, server.out.read_text().splitlines())
        assert "Nonymous" not in server.out.read_text() + server.err.read_text()
        assert "warning" not in server.err.read_text()

    assert answer["probability"] == pytest.approx(digits.predict(AMBIGUOUS).probability, abs=1e-5)
    assert second["model"] == "tiny"
    assert first.items() >= {
        "request_id": "a1",
        "image_sha256": hashlib.sha256(AMBIGUOUS.read_bytes()).hexdigest(),
        "model_version": answer["model"]["version"],
        "label": answer["label"],
        "value": answer["uncertainty"]["value"],
        "threshold": answer["uncertainty"]["threshold"],
        "reasons": ["uncertain"],
    }.items()  # fmt: skip


def test_sigterm_finishes_an_accepted_request(tiny_model):
    image = AMBIGUOUS.read_bytes()

    with serve_in_process(tiny_model) as server, socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(f"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: {len(image)}\r\n\r\n".encode())
        connection.sendall(image[:1])
        wait_until(lambda: metric(server.http, "demur_queued_bytes") == 1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not is_listening(server.port))
        connection.sendall(image[1:])
        assert connection.recv(9999).startswith(b"HTTP/1.1 200")
        assert server.process.wait(60) == 0


def test_a_first_start_connects_nowhere(tmp_path):
    """In a network namespace of its own, with every connect and send traced."""
    isolate = [require_program("unshare"), "--net", "--map-root-user"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("needs permission to make a network namespace")
    trace = [require_program("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect,bind", "-o", tmp_path / "calls"]
    command = [*isolate, *trace, sys.executable, "-m", "demur"]
    settings = {"DEMUR_CACHE_DIR": str(tmp_path), "DEMUR_HOST": "0.0.0.0"}
    with serve_in_process("digits", command=command, **settings) as server:
        assert "no API keys" in server.err.read_text()
    calls = (tmp_path / "calls").read_text().splitlines()
    assert any("bind(" in call and "AF_INET" in call for call in calls)
    assert not [call for call in calls if "connect(" in call and "AF_INET" in call]


def test_schemathesis_finds_no_server_error(certified, tmp_path):
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    program = Path(sys.executable).with_name("schemathesis")
    with serve_in_thread([certified], database=tmp_path / "reviews.db") as server:
        options = ["--checks", checks, "--seed", "0", "--max-examples", "10"]
        command = [program, "run", f"{server.url}/openapi.json", *options]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stdout


def test_every_setting_is_documented():
    page = (ROOT / "docs/operations.md").read_text()
    assert [name for name in Settings.model_fields if f"`DEMUR_{name.upper()}`" not in page] == []


def test_the_process_exits_when_its_worker_is_dead(tiny_model):
    sabotage = "from demur.serving import workers; workers.work = lambda *_: exit(); import demur.__main__"
    with serve_in_process(tiny_model, command=(sys.executable, "-c", sabotage)) as server:
        assert server.http.post("/predict", content=AMBIGUOUS.read_bytes()).status_code == 500
        assert server.process.wait(120) == 1
