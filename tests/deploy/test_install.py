import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from demur.service import Settings
from demur.service.server import DRAIN_MARGIN_SECONDS
from support import ROOT, WITHOUT_TORCH, require_program
from support.servers import serve_in_process


def test_the_readmes_first_screen():
    first_screen = (ROOT / "README.md").read_text().partition("\n## ")[0]
    commands = re.findall(r"^curl .*", first_screen, re.MULTILINE)
    shown = [
        json.loads(block.replace(", …", "")) for block in re.findall(r"```json\n(.*?)```", first_screen, re.DOTALL)
    ]
    require_program("curl")
    with serve_in_process(command=WITHOUT_TORCH) as server:
        requests = [shlex.split(command.replace(":8000", f":{server.port}")) for command in commands]
        answers = [json.loads(subprocess.check_output(request, cwd=ROOT)) for request in requests]
        assert [model["name"] for model in server.http.get("/models").json()["models"]] == [
            "digits",
            "blood-cells",
            "fetal-head",
        ]

    assert [answer["abstain"] for answer in answers] == [False, True]
    for answer, excerpt in zip(answers, shown, strict=True):
        for field, value in excerpt.items():
            assert answer[field] == (pytest.approx(value, rel=0.05) if isinstance(value, float) else value)


def test_the_librarys_documented_examples_run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)
    assert len(blocks) >= 3
    done = subprocess.run([sys.executable, "-c", "\n".join(blocks)], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("additions", [(), ("gpu",), ("review",), ("review", "orthanc")])
def test_compose_is_valid_and_hardened(additions, monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "secret")
    monkeypatch.setenv("ORTHANC_PASSWORD", "secret")
    files = ["docker-compose.yml", *(f"docker-compose.{addition}.yml" for addition in additions)]
    command = [require_program("docker-compose"), *(f"--file={file}" for file in files), "config", "--format", "json"]
    services = json.loads(subprocess.check_output(command, cwd=ROOT))["services"]
    added = {"review": "postgres", "orthanc": "orthanc", "gpu": "demur"}
    assert set(services) == {"demur", "prometheus", "grafana", *(added[addition] for addition in additions)}
    given = {name.removeprefix("DEMUR_").lower(): value for name, value in services["demur"]["environment"].items()}
    settings = Settings(host="0.0.0.0", **{name: given[name] for name in given.keys() & Settings.model_fields})
    assert settings.destinations == (["dicom"] if "orthanc" in additions else [])
    for service in services.values():
        assert (service["read_only"], service["cap_drop"], service["restart"]) == (True, ["ALL"], "unless-stopped")
        assert int(service["mem_limit"]) > 0
        assert {port["host_ip"] for port in service.get("ports", [])} <= {"127.0.0.1"}
    drain = Settings().request_timeout_seconds + DRAIN_MARGIN_SECONDS
    assert int(services["demur"]["stop_grace_period"].removesuffix("s")) > drain
