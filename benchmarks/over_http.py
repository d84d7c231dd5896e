"""Demur beside LitServe, on real JPEGs: python -m benchmarks.over_http"""

import signal
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import wrk
from benchmarks.serving import Server, as_form, make_model, photos, serve
from benchmarks.timing import hardware, print_table
from demur.processes import usable_cores

CLIENTS, TURNS, SECONDS = (1, 8, 64), 9, 2
DEMUR, PLAIN, REPLICATING = "Demur, T = 50", "LitServe, one plain pass", "LitServe, T = 50"
ONE_WORKER = f"{DEMUR}, 1 worker"
SLOW_SECONDS = 15  # replication gets one such turn, and none with 64 clients, which would take minutes


def take_turn(server: Server, bodies: list[bytes], clients: int, seconds: int) -> wrk.Turn:
    """Between turns a server is stopped, since an idle one still polls."""
    server.signal(signal.SIGCONT)
    turn = wrk.load(server.port, bodies, clients, seconds)
    server.signal(signal.SIGSTOP)
    return turn


def throughput(folder: Path) -> None:
    model = make_model(folder / "four-block", "four-block-cnn", 256)
    starts = {DEMUR: serve("demur", "serve", model), ONE_WORKER: serve("demur", "serve", model, "--workers", 1)}
    for title, mode in ((REPLICATING, "replicate"), (PLAIN, "single")):
        for workers in sorted({1, usable_cores()}):
            command = "benchmarks.litserve_server", mode, "--workers", workers
            starts[f"{title}, {workers} worker(s)"] = serve(*command, ready="/health")
    slow = [name for name in starts if name.startswith(REPLICATING)]
    plain = [name for name in starts if name.startswith(PLAIN)]

    bodies, turns = [as_form(photo) for photo in photos()], defaultdict(list)
    with ExitStack() as stack:
        servers = {}
        for name, start in starts.items():
            servers[name] = stack.enter_context(start)
            take_turn(servers[name], bodies, clients=2, seconds=1)
        for clients in CLIENTS:
            for name in [DEMUR, ONE_WORKER, *plain] * TURNS:
                turns[name, clients].append(take_turn(servers[name], bodies, clients, SECONDS))
            for name in slow if clients <= 8 else []:
                turns[name, clients].append(take_turn(servers[name], bodies, clients, SLOW_SECONDS))
        peaks = {name: server.memory_mb() for name, server in servers.items()}

    rows = []
    for name, peak in peaks.items():
        summaries = [wrk.summary(turns[name, clients]) if turns[name, clients] else "" for clients in CLIENTS]
        rows.append([name, *summaries, f"{peak:,.0f}"])
    ratios = []
    for clients in CLIENTS:
        best_plain = max(wrk.median_rate(turns[name, clients]) for name in plain)
        ratios.append(f"{wrk.median_rate(turns[DEMUR, clients]) / best_plain:.2f}")
    rows.append(["Demur / LitServe's best plain pass", *ratios, ""])
    title = "four-block-cnn over HTTP: median requests/s ± half the range (p50 / p99 ms)"
    print_table(title, ["", *(f"{clients} client(s)" for clients in CLIENTS), "Peak MB"], rows)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        throughput(Path(folder))


if __name__ == "__main__":
    print(hardware())
    main()
