"""How well serving fills a machine: python -m benchmarks.throughput FOLDER_OF_CELLS

It needs wrk, taskset, the repository's history, and the right to trace a process, which py-spy uses.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks import wrk
from benchmarks.serving import Server, serve
from benchmarks.timing import hardware, print_table, short

RELEASE, BARE = "6c3a555", "A bare route"
CELLS, CONNECTIONS, TURNS, SECONDS = 500, 32, 21, 2
SAMPLES_A_SECOND, SAMPLED_TURNS = 100, 11
CELL_SERVER = ("demur", "serve", "blood-cells")


def unpack_release(folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", RELEASE])
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive, check=True)
    return folder / "app"


def rates(servers: dict[str, Server], cells: list[bytes]) -> dict[str, list[float]]:
    """In each turn. Prints them too. The servers take turns, after one to warm up."""
    turns: dict[str, list[wrk.Turn]] = {name: [] for name in servers}
    for _ in range(1 + TURNS):
        for name, server in servers.items():
            turns[name].append(wrk.load(server.port, cells, CONNECTIONS, SECONDS))

    rows = [[name, wrk.summary(turns[name][1:]), short(server.memory_mb())] for name, server in servers.items()]
    print_table(f"blood-cells, {CONNECTIONS} connections", ["", "Images a second (p50 / p99 ms)", "Peak MB"], rows)
    return {name: [turn.rate for turn in turns[name][1:]] for name in servers}


def ratio(figures: Sequence[float], against: Sequence[float]) -> str:
    """Turn by turn, since a shared machine's speed drifts. The median, with its quartiles."""
    ratios = [figure / other for figure, other in zip(figures, against, strict=True)]
    low, median, high = statistics.quantiles(ratios)
    return f"{median:.2f} ({low:.2f} to {high:.2f})"


def lock_ms(server: Server, cells: list[bytes]) -> tuple[float, float]:
    """For each request, how long Python's lock is held: in the server's own process, and in all of its processes."""
    with tempfile.NamedTemporaryFile("r") as stacks, ExitStack() as stack:
        spy = [Path(sys.executable).with_name("py-spy"), "record", "--pid", server.process.pid, "--gil"]
        spy += ["--subprocesses", "--nonblocking", "--rate", SAMPLES_A_SECOND, "--duration", SECONDS + 2]
        spy += ["--format", "raw", "--output", stacks.name]
        sampling = stack.enter_context(subprocess.Popen([str(part) for part in spy], stdout=subprocess.DEVNULL))
        time.sleep(1)  # an idle server holds no lock, so only the load is counted
        answers = wrk.load(server.port, cells, CONNECTIONS, SECONDS).answers
        assert sampling.wait() == 0

        samples: Counter[str] = Counter()
        for line in stacks:
            frames, _, count = line.rpartition(" ")
            is_in_a_child = ";process " in frames
            samples["children" if is_in_a_child else "server"] += int(count)
    ms_per_sample = 1000 / SAMPLES_A_SECOND / answers
    return samples["server"] * ms_per_sample, samples.total() * ms_per_sample


def compare_locks(servers: dict[str, Server], cells: list[bytes]) -> None:
    in_server: dict[str, list[float]] = {name: [] for name in servers}
    in_all: dict[str, list[float]] = {name: [] for name in servers}
    for _ in range(SAMPLED_TURNS):
        for name, server in servers.items():
            own, with_workers = lock_ms(server, cells)
            in_server[name].append(own)
            in_all[name].append(with_workers)

    bare = in_server[BARE]
    rows = [
        [name, f"{statistics.median(own):.2f}", ratio(own, bare), ratio(in_all[name], bare)]
        for name, own in in_server.items()
    ]
    columns = ["", "Ms in the server's process", "Against the bare route", "The same, with its workers"]
    print_table("Time under Python's lock for a request", columns, rows)


def main(cells: list[bytes]) -> None:
    *_, one_core, another = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        starts = {
            RELEASE: serve(*CELL_SERVER, PYTHONPATH=str(unpack_release(Path(folder)))),
            "Default flags": serve(*CELL_SERVER),
            "One worker": serve(*CELL_SERVER, "--workers", 1),
            "One worker on one core": serve(*CELL_SERVER, "--workers", 1, cores=[one_core]),
            "Two workers on two cores": serve(*CELL_SERVER, "--workers", 2, cores=[one_core, another]),
            BARE: serve("benchmarks.bare_server"),
        }
        servers = {name: stack.enter_context(start) for name, start in starts.items()}
        rate = rates(servers, cells)
        print(f"\nDefault flags / {RELEASE}:", ratio(rate["Default flags"], rate[RELEASE]))
        print("Two workers / one:", ratio(rate["Two workers on two cores"], rate["One worker on one core"]))
        compare_locks({name: servers[name] for name in ("Default flags", BARE, "One worker", RELEASE)}, cells)


if __name__ == "__main__":
    print(hardware())
    files = random.Random(0).sample(sorted(Path(sys.argv[1]).rglob("*.jpg")), CELLS)
    main([file.read_bytes() for file in files])
