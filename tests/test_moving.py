"""docs/moving.md, command by command, on the cells of another laboratory."""

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from demur import Predictor
from demur.client import Client
from support import ROOT, require_program
from support.servers import serve_in_process, wait_until

WEEKS = {
    "week1": slice(0, 20),
    "week2": slice(20, 60),
    "week3": slice(60, 80),
    "week4": slice(80, 100),
}  # of each class


def lay_out(cells, folder):
    """Returns each file's label, by its hash."""
    labels, chance = {}, np.random.default_rng(0)
    for kind in sorted(cells.iterdir()):
        files = chance.permutation(sorted(kind.iterdir()))
        for week, share in WEEKS.items():
            (folder / week).mkdir(exist_ok=True)
            for file in files[share]:
                sha256 = hashlib.sha256(file.read_bytes()).hexdigest()
                (folder / week / f"{sha256}.jpg").symlink_to(file)
                labels[sha256] = kind.name
    return labels


def once_it_has_seen(images, client):
    """On a busy machine, a shadow gets almost no time."""
    wait_until(lambda: client.shadow("blood-cells").images == images, seconds=600, pause=0.5)
    return client.shadow("blood-cells")


def label_what_waits(server, client, labels):
    logged = {
        line["decision_id"]: line["image_sha256"] for line in map(json.loads, server.out.read_text().splitlines())
    }
    for review in client.reviews(limit=500).reviews:
        client.give_verdict(review.decision_id, labels[logged[review.decision_id]])


def test_the_manual_takes_blood_cells_to_another_laboratory(shared, tmp_path):
    require_program("curl")
    labels = lay_out(shared / "other-laboratory", tmp_path)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/moving.md").read_text(), re.DOTALL)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    said, standings, shadows = [], [], []

    with ExitStack() as running:
        for block in map(textwrap.dedent, blocks):
            if block.startswith("demur serve"):
                running.close()
                server = running.enter_context(serve_in_process(*shlex.split(block)[2:], cwd=tmp_path))
                client = running.enter_context(Client(server.url))
                continue
            command = ["bash", "-e", "-c", block.replace(":8000", f":{server.port}")]
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            said.append(done.stdout + done.stderr)
            if "/predict" in block:
                label_what_waits(server, client, labels)
            if "week4" in block:
                shadows.append(once_it_has_seen(100, client))
            if re.search("week1|week4|/promote", block):
                answer = client.predict(next((tmp_path / "week1").iterdir()), source="north")
                standings.append((answer.model.version, answer.watch.status, answer.guarantee is not None))

    old, new = Predictor("blood-cells").info.version, Predictor(tmp_path / "north-cells").info.version
    assert standings == [
        (old, "drifted", False),
        (old, "suspended", False),
        (new, "ok", True),
        (old, "suspended", False),
    ]
    assert "Images: 100 train" in "".join(said) and "Leaving out 100 images that the model trained on" in "".join(said)
    compared = json.loads((tmp_path / "report/metrics.json").read_text())["comparison"]
    assert (compared["images"], compared["own"]["forced_error"]["count"] <= 6) == (100, True)
    assert compared["forced_error_difference"]["high"] < 0 < compared["coverage_difference"]["low"]
    [shadow] = shadows
    assert (shadow.verdicts, shadow.skipped, shadow.forced_error_difference.high < 0) == (100, 0, True)
