import contextlib
import json
import math
import subprocess

import httpx
import pytest
import yaml

from support import AMBIGUOUS, CLEAR, ROOT, require_program
from support.servers import free_port, serve_in_thread, wait_until


def test_the_alert_rules():
    promtool = require_program("promtool")
    configs = ["deploy/prometheus/prometheus.yml", "deploy/ray/prometheus.yml"]
    for command in (["check", "config", "--syntax-only", *configs], ["test", "rules", "tests/deploy/alerts.test.yml"]):
        done = subprocess.run([promtool, *command], cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def server(digits, tmp_path):
    with serve_in_thread([digits], database=tmp_path / "reviews.db", inbox=tmp_path / "inbox") as running:
        yield running


def test_every_dashboard_query_returns_data(server, tmp_path):
    config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(ROOT / "deploy/prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}"]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    panels = json.loads((ROOT / "deploy/grafana/dashboards/demur.json").read_text())["panels"]
    shown = [target["expr"] for panel in panels for target in panel["targets"]]
    pending = {query.replace("$__rate_interval", "1m").replace("$model", "digits") for query in shown}
    address = f"127.0.0.1:{free_port()}"

    def has_data(query):
        with contextlib.suppress(httpx.TransportError, ValueError):  # while Prometheus starts
            found = httpx.get(f"http://{address}/api/v1/query", params={"query": query}).json()["data"]["result"]
            return any(math.isfinite(float(series["value"][1])) for series in found)

    def all_answered():
        for content in (CLEAR.read_bytes(), AMBIGUOUS.read_bytes(), b"junk"):
            server.http.post("/predict", content=content)
        pending.difference_update([query for query in pending if has_data(query)])
        return not pending

    flags = [
        f"--config.file={tmp_path}/prometheus.yml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen([require_program("prometheus"), *flags], stderr=subprocess.DEVNULL) as prometheus:
        try:
            with contextlib.suppress(AssertionError):
                wait_until(all_answered)
        finally:
            prometheus.kill()
    assert len(shown) > 10
    assert pending == set()
