"""Load a server with Debian's `wrk`, which leaves nearly all of the cores to the server."""

import asyncio
import json
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.serving import HOST, closed_loop, content_type
from benchmarks.timing import short

# It builds every request before the clock starts, and sends them in turn.
SCRIPT = """
local requests, sent = {}, 0

function init(paths)
  for number, path in ipairs(paths) do
    local file = io.open(path, "rb")
    requests[number] = wrk.format("POST", nil, nil, file:read("*a"))
    file:close()
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(run, latency)
  local failed = run.errors.connect + run.errors.read + run.errors.write + run.errors.status + run.errors.timeout
  print(string.format("[%d, %d, %f, %f, %f]", failed, run.requests, run.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
"""


@dataclass(frozen=True)
class Turn:
    answers: int
    seconds: float
    p50_ms: float
    p99_ms: float

    @property
    def rate(self) -> float:
        return self.answers / self.seconds


def median_rate(turns: Sequence[Turn]) -> float:
    return statistics.median(turn.rate for turn in turns)


def summary(turns: Sequence[Turn]) -> str:
    """Median requests a second ± half their range (p50 / p99 ms)."""
    rates = [turn.rate for turn in turns]
    spread = f" ± {short((max(rates) - min(rates)) / 2, 2)}" if len(turns) > 1 else ""
    p50 = statistics.median(turn.p50_ms for turn in turns)
    p99 = statistics.median(turn.p99_ms for turn in turns)
    return f"{short(median_rate(turns))}{spread} ({short(p50, 2)} / {short(p99, 2)})"


def load(port: int, bodies: Sequence[bytes], connections: int, seconds: int) -> Turn:
    """Every request must succeed."""
    with tempfile.TemporaryDirectory() as folder:
        script, files = Path(folder, "post.lua"), [Path(folder, str(number)) for number in range(len(bodies))]
        script.write_text(SCRIPT)
        for file, body in zip(files, bodies, strict=True):
            file.write_bytes(body)
        options = ["--threads", 1, "--connections", connections, "--duration", seconds, "--timeout", 60]
        options += ["--script", script, "--header", f"Content-Type: {content_type(bodies[0])}"]
        command = ["wrk", *options, f"http://{HOST}:{port}/predict", "--", *files]
        report = subprocess.check_output([str(part) for part in command], text=True)
    # wrk leaves requests behind. This one waits behind them, so that they spoil no later turn.
    assert asyncio.run(closed_loop(port, bodies, clients=1, seconds=0)).statuses == [200]
    failed, *figures = json.loads(report.splitlines()[-1])
    assert not failed, report
    return Turn(*figures)
