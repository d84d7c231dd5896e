"""Demur beside LitServe, on real JPEGs: python -m benchmarks.over_http"""

import asyncio
import signal
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks.serving import Traffic, as_form, closed_loop, make_model, photos, serve
from benchmarks.timing import hardware, print_table, short
from demur.runtime.engine import usable_cores

CLIENTS, ROUNDS, SECONDS = (1, 8, 64), 5, 2
DEMUR = "Demur, T = 50"
REPLICATING = "LitServe, T = 50"  # it gets one turn, and none with 64 clients, which would take minutes


def throughput(folder: Path) -> None:
    commands = {DEMUR: ["demur", "serve", make_model(folder / "four-block", "four-block-cnn", 256)]}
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
            servers[name] = stack.enter_context(serve(*command, ready=ready))
            asyncio.run(closed_loop(servers[name].port, bodies, clients=2, seconds=1))
            servers[name].signal(signal.SIGSTOP)  # an idle server still polls
        for clients in CLIENTS:
            for _ in range(ROUNDS):
                for name, server in servers.items():
                    is_slow = name.startswith(REPLICATING)
                    if not (is_slow and (clients > 8 or turns[name, clients])):
                        server.signal(signal.SIGCONT)
                        turns[name, clients].append(asyncio.run(closed_loop(server.port, bodies, clients, SECONDS)))
                        server.signal(signal.SIGSTOP)
        rows = [
            [name, *(_summary(turns[name, clients]) for clients in CLIENTS), f"{server.memory_mb():,.0f}"]
            for name, server in servers.items()
        ]
    plain = [name for name in commands if "plain" in name]
    ratios = [_rate(turns[DEMUR, n]) / max(_rate(turns[name, n]) for name in plain) for n in CLIENTS]
    rows.append(["Demur / LitServe's best plain pass", *(f"{ratio:.2f}" for ratio in ratios), ""])
    title = "four-block-cnn over HTTP: median requests/s ± half the range (p50 / p99 ms)"
    print_table(title, ["", *(f"{clients} client(s)" for clients in CLIENTS), "Peak MB"], rows)


def _rate(turns: list[Traffic]) -> float:
    return statistics.median(turn.answers_per_second for turn in turns)


def _summary(turns: list[Traffic]) -> str:
    if not turns:
        return ""
    assert all(set(turn.statuses) == {200} for turn in turns)
    rates = [turn.answers_per_second for turn in turns]
    pooled = Traffic(latencies=[latency for turn in turns for latency in turn.latencies])
    spread = f" ± {short((max(rates) - min(rates)) / 2, 2)}" if len(rates) > 1 else ""
    p50, p99 = (short(pooled.latency_ms(percentile), 2) for percentile in (50, 99))
    return f"{short(statistics.median(rates))}{spread} ({p50} / {p99})"


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        throughput(Path(folder))


if __name__ == "__main__":
    print(hardware())
    main()
