"""Demur beside LitServe, on real JPEGs: python -m benchmarks.over_http"""

import asyncio
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.serving import Traffic, as_form, closed_loop, make_model, photos, serve
from benchmarks.timing import hardware, print_table, short
from demur.sampling.onnx_runtime import usable_cores

CLIENTS, ROUNDS, SECONDS = (1, 8, 64), 3, 3
ONE_WAVE_SECONDS = 10  # a turn that overruns by this much is not repeated


def throughput(folder: Path) -> None:
    commands = {"Demur, T = 50": ["demur", "serve", make_model(folder / "four-block", "four-block-cnn", 256)]}
    for mode, title in (("replicate", "T = 50"), ("single", "one plain pass")):
        for workers in {1, usable_cores()}:
            commands[f"LitServe, {title}, {workers} worker(s)"] = [
                "benchmarks.litserve_server",
                mode,
                "--workers",
                workers,
            ]
    bodies, turns = [as_form(photo) for photo in photos()], defaultdict(list)
    with ExitStack() as stack:
        servers = {}
        for name, command in commands.items():
            ready = "/readyz" if command[0] == "demur" else "/health"
            if command[0] == "demur":
                with serve(*command):  # fills the cache, so that the compiler's memory is not counted
                    pass
            servers[name] = stack.enter_context(serve(*command, ready=ready))
            asyncio.run(closed_loop(servers[name].port, bodies, clients=2, seconds=1))
            servers[name].signal(signal.SIGSTOP)  # an idle server still polls
        for clients in CLIENTS:
            for _ in range(ROUNDS):
                for name, server in servers.items():
                    if not any(turn.seconds > SECONDS + ONE_WAVE_SECONDS for turn in turns[name, clients]):
                        server.signal(signal.SIGCONT)
                        turns[name, clients].append(asyncio.run(closed_loop(server.port, bodies, clients, SECONDS)))
                        server.signal(signal.SIGSTOP)
        rows = [
            [name, *(_summary(turns[name, clients]) for clients in CLIENTS), f"{server.memory_mb():,.0f}"]
            for name, server in servers.items()
        ]
    title = "four-block-cnn over HTTP: median requests/s ± half the range (p50 / p99 ms)"
    print_table(title, ["", *(f"{clients} client(s)" for clients in CLIENTS), "Peak MB"], rows)


def start_times(folder: Path) -> None:
    command = ["demur", "serve", make_model(folder / "resnet18", "timm:resnet18", 224, dropout=0.2)]
    imports, starts = [], []
    for _ in range(1 + ROUNDS):
        began = time.perf_counter()
        # _exit leaves out torch's slow shutdown, which a start does not pay either.
        subprocess.run([sys.executable, "-c", "import os, torch; os._exit(0)"], check=True)
        imports.append(time.perf_counter() - began)
        with serve(*command, DEMUR_CACHE_DIR=str(folder / "cache")) as server:
            starts.append(server.start_seconds)
    seconds = [statistics.median(imports[1:]), starts[0], statistics.median(starts[1:])]
    header = ["Importing torch", "First start", "Later starts"]
    print_table("Seconds until resnet18 is ready", header, [[f"{value:.1f}" for value in seconds]])


def _summary(turns: list[Traffic]) -> str:
    assert all(set(turn.statuses) == {200} for turn in turns)
    rates = [turn.answers_per_second for turn in turns]
    pooled = Traffic(latencies=[latency for turn in turns for latency in turn.latencies])
    spread = f" ± {short((max(rates) - min(rates)) / 2, 2)}" if len(rates) > 1 else ""
    p50, p99 = (short(pooled.latency_ms(percentile), 2) for percentile in (50, 99))
    return f"{short(statistics.median(rates))}{spread} ({p50} / {p99})"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        throughput(Path(folder))
        start_times(Path(folder))


if __name__ == "__main__":
    print(hardware())
    main()
