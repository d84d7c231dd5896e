"""`make test-ray` runs this, in namespaces that hold only loopback and end every process with it."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import psutil
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from demur.client import Client
from support import AMBIGUOUS, ROOT, require_program, servers
from support.traffic import shape

REQUESTS = 60
wait_until = partial(servers.wait_until, seconds=240, pause=2)  # Ray's workers are niced, and polling starves them


def ask(_=None):
    return httpx.post("http://127.0.0.1:8000/predict", content=AMBIGUOUS.read_bytes(), timeout=60)


def exported(name, **labels):
    """One value for each replica."""
    token = {"Authorization": f"Bearer {(Path.home() / '.ray/auth_token').read_text().strip()}"}
    text = httpx.get("http://127.0.0.1:8080/metrics", headers=token, timeout=60).raise_for_status().text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    return [s.value for s in samples if s.name == f"ray_{name}" and labels.items() <= s.labels.items()]


def replicas():
    return [p for p in psutil.process_iter(["cmdline"]) if "ServeReplica:demur" in " ".join(p.info["cmdline"] or [])]


@pytest.fixture(scope="module")
def calls(tmp_path_factory, certified_model, postgres):
    """Starts the cluster, and gives the file in which its connections are traced."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this with `make test-ray`"
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    os.environ["HOME"] = str(tmp_path_factory.mktemp("home"))
    traced = tmp_path_factory.mktemp("ray") / "calls"
    trace = [require_program("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", traced]
    cluster = subprocess.Popen([*trace, ROOT / "deploy/ray/start.sh", "--block", "--num-cpus", "2"])
    wait_until(lambda: cluster.poll() is not None or servers.is_listening(8265))
    assert cluster.poll() is None
    config = yaml.safe_load((ROOT / "deploy/ray/serve.yaml").read_text())
    config["applications"][0]["runtime_env"]["env_vars"] |= {
        "DEMUR_MODELS": f"digits,{certified_model}",
        "DEMUR_DATABASE": postgres.new_database(),
        "DEMUR_REVIEWER_KEYS": "reviewer:key",
        "DEMUR_AUDIT_RATE": "1",
    }
    traced.with_name("serve.yaml").write_text(yaml.safe_dump(config))
    wait_until(lambda: subprocess.run(["serve", "deploy", traced.with_name("serve.yaml")]).returncode == 0)
    wait_until(lambda: len(exported("demur_model_info", model="digits")) == 2)
    wait_until(lambda: "RUNNING: 2" in subprocess.run(["serve", "status"], capture_output=True, text=True).stdout)
    yield traced
    cluster.kill()
    cluster.wait()


def test_two_replicas_agree_and_their_metrics_add_up(calls, digits):
    with ThreadPoolExecutor(8) as pool:
        answers = [response.json() for response in pool.map(ask, range(REQUESTS))]
    expected = digits.predict(AMBIGUOUS)
    assert [answer["probability"] for answer in answers] == pytest.approx([expected.probability] * REQUESTS, abs=1e-5)
    assert {answer["model"]["version"] for answer in answers} == {expected.model.version}

    wait_until(lambda: sum(exported("demur_predictions_total", model="digits")) == REQUESTS)
    shares = exported("demur_predictions_total", model="digits", label=expected.label)
    assert len(shares) == 2
    assert min(shares) > 0


def test_a_suspension_holds_on_both_replicas(calls):
    with Client("http://127.0.0.1:8000", api_key="key") as client, ThreadPoolExecutor(8) as pool:

        def predict(_=None):
            return client.predict(shape("disc")[0], model="shapes")

        for _ in range(30):
            client.give_verdict(predict().decision_id, "square")
        wait_until(lambda: predict().watch.status == "suspended")
        assert all("suspended" in answer.reasons for answer in pool.map(predict, range(REQUESTS)))
    assert wait_until(lambda: sum(map(bool, exported("demur_abstentions_total", reason="suspended"))) == 2)


def test_the_metrics_that_the_alerts_need_are_exported(calls):
    assert len(exported("demur_replica_seen_seconds")) == 2
    assert exported("serve_num_http_requests_total", application="demur", status_code="200")


def test_service_continues_when_a_replica_is_killed(calls):
    victim, _ = replicas()
    os.kill(victim.pid, signal.SIGKILL)
    assert [ask().status_code for _ in range(REQUESTS)] == [200] * REQUESTS
    assert wait_until(lambda: len(set(replicas()) - {victim}) == 2)


def test_the_cluster_tried_to_reach_no_one(calls):
    attempts = [line for line in calls.read_text().splitlines() if "AF_INET" in line]
    assert attempts
    assert [line for line in attempts if "127.0.0.1" not in line and '"::1"' not in line] == []
