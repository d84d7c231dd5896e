"""Real servers on free ports."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import uvicorn
from prometheus_client.parser import text_string_to_metric_families

from demur.client import Client
from demur.service import Settings, create_app
from demur.service.http.connections import Connection


def wait_until(condition, seconds=120, pause=0.02):
    """The limit only ends a test that is already failing."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def metric(http, name, **labels):
    samples = [s for family in text_string_to_metric_families(http.get("/metrics").text) for s in family.samples]
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def is_ready(http):
    """The probe and the metric, once they agree."""
    while (is_so := http.get("/readyz").is_success) != metric(http, "demur_database_up"):
        assert http.get("/readyz").is_success != is_so, "the probe and the metric disagree"
    return is_so


@contextmanager
def serve_in_thread(predictors, **settings):
    app = create_app(Settings(**settings), predictors)
    protocol = Connection.closing_after(app.state.settings.upload_timeout_seconds)
    server = uvicorn.Server(uvicorn.Config(app, http=protocol, ws="none", log_config=None, access_log=False))
    with socket.create_server(("127.0.0.1", settings.get("port", 0))) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_until(lambda: server.started or not thread.is_alive())
        assert server.started
        url = f"http://127.0.0.1:{port}"
        try:
            with (
                httpx.Client(base_url=url, timeout=60, limits=httpx.Limits(keepalive_expiry=1)) as http,
                Client(url, retries=0) as client,
            ):
                yield SimpleNamespace(app=app, port=port, url=url, http=http, client=client)
        finally:
            server.should_exit = True
            thread.join(60)


@contextmanager
def serve_in_process(*args, command=(sys.executable, "-m", "demur"), cwd=None, **env):
    with tempfile.TemporaryDirectory() as logs:
        out, err = Path(logs, "out"), Path(logs, "err")
        with out.open("w") as stdout, err.open("w") as stderr:
            process = subprocess.Popen(
                [*command, "serve", *map(str, args)],
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                start_new_session=True,
                env=os.environ | {"DEMUR_PORT": "0", "DEMUR_WORKERS": "1"} | env,
            )

        def port():
            assert process.poll() is None, err.read_text()
            return re.search(r"Ready at http://\S+:(\d+)\n", err.read_text())

        try:
            number = int(wait_until(port, 300)[1])
            url = f"http://127.0.0.1:{number}"
            with httpx.Client(base_url=url, timeout=60) as http:
                yield SimpleNamespace(process=process, port=number, url=url, http=http, out=out, err=err)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


class Held:
    """A real predictor whose inference waits until the test lets it go."""

    def __init__(self, predictor, fault=None):
        self.predictor, self.fault = predictor, fault
        self.go = threading.Event()
        self.batches = []

    def __getattr__(self, name):
        return getattr(self.predictor, name)

    def assess(self, images, **options):
        self.batches.append(len(images))
        assert self.go.wait(60)
        return self.predictor.assess(self.fault(images) if self.fault else images, **options)
