"""What the review database costs, and how that grows:

    PYTHONPATH=tests python -m benchmarks.review FOLDER_OF_CELLS [--postgresql]

With the flag it starts a PostgreSQL server of its own, and also restores, migrates and backs up there.
"""

import asyncio
import json
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from itertools import count, cycle
from pathlib import Path

import httpx
import psutil
from sqlalchemy import text

from benchmarks.serving import HOST, Connection, Server, Traffic, serve
from benchmarks.timing import hardware, print_table, race, short
from demur import Predictor
from demur.review.opening import connect, migrate
from support.databases import running_postgres

MODEL = "blood-cells"
CLIENTS, TURNS, SECONDS = (8, 32), 15, 2
SIZES, CASE_SIZE = (100_000, 1_000_000), 100
AUDITED_ONE_IN, WAITING_ONE_IN, WRONG_ONE_IN = 10, 100, 5000
PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"
MIGRATE = "import sys; from demur.review.opening import open_database; open_database(sys.argv[1]).close()"
DEMUR = "from demur.cli import main; main()"


def throughput(folder: Path, cells: list[bytes]) -> None:
    """No image is sent twice, since a retry costs less."""
    numbers, feed = count(), cycle(cells)

    async def turn(port: int, clients: int) -> float:
        traffic, end = Traffic(), time.perf_counter() + SECONDS

        async def client() -> None:
            with closing(Connection(port)) as connection:
                while time.perf_counter() < end:
                    number = next(numbers)
                    path = f"/predict?case={number // CASE_SIZE}"
                    assert await traffic.record(connection, path, next(feed) + b"%d" % number) == 200

        await asyncio.gather(*(client() for _ in range(clients)))
        return len(traffic.statuses) / (time.perf_counter() - end + SECONDS)

    rows = []
    with serve("demur", "serve", MODEL) as plain, serve("demur", "serve", MODEL, "--database", folder / "t.db") as kept:
        for clients in CLIENTS:
            pairs = [[asyncio.run(turn(each.port, clients)) for each in (plain, kept)] for _ in range(TURNS)]
            without, with_it = map(statistics.median, zip(*pairs, strict=True))
            rows.append([clients, short(without), short(with_it), f"{statistics.median(b / a for a, b in pairs):.2f}"])
    print_table(f"{MODEL}: requests a second", ["Clients", "No database", "SQLite", "Ratio"], rows)


def write_format_1(path: Path, size: int, cell: bytes) -> None:
    """With one real prediction in every row. The audited ones have their verdicts, and those that wait their images."""
    predictor = Predictor(MODEL)
    prediction, manifest = predictor.predict(cell), predictor.manifest
    values = {
        "model": MODEL,
        "version": manifest.version,
        "labels": json.dumps(manifest.labels),
        "preprocessing": manifest.preprocessing.model_dump_json(),
        "label": prediction.label,
        "other": prediction.classes[1].label,
        "prediction": prediction.model_dump_json(),
        "now": time.time(),
        "cell": cell,
    }
    statements = f"""
        INSERT INTO models VALUES (:model, :version, :labels, :preprocessing);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {size})
        INSERT INTO decisions (id, time, model, version, source, case_id, image, frame, label, prediction,
                               certified, confident, abstained, audited, reviewed, verdict)
        SELECT lower(hex(randomblob(16))), :now, :model, :version, 'default', i / {CASE_SIZE},
               lower(hex(randomblob(32))), 0, :label, :prediction, 1, i % {WAITING_ONE_IN} != 1,
               i % {WAITING_ONE_IN} = 1, i % {AUDITED_ONE_IN} = 0, i % {AUDITED_ONE_IN} = 0,
               CASE WHEN i % {WRONG_ONE_IN} = 0 THEN :other WHEN i % {AUDITED_ONE_IN} = 0 THEN :label END FROM n;
        INSERT INTO verdicts (decision, time, reviewer, label, withdrawn)
        SELECT number, time, 'benchmark', verdict, 0 FROM decisions WHERE reviewed;
        INSERT INTO queue (decision, model, held_until) SELECT number, model, 0 FROM decisions WHERE abstained;
        INSERT INTO images (decision, time, size, content) SELECT decision, :now, length(:cell), :cell FROM queue;
        UPDATE usage SET image_bytes = (SELECT sum(size) FROM images)"""
    with closing(connect(path, for_writing=True)) as database, database.writing(unhurried=True) as connection:
        migrate(connection, "1")
        for statement in statements.split(";"):
            connection.execute(text(statement), values)


def measured(program: str, *arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes, in a process of its own."""
    began = time.perf_counter()
    command = [sys.executable, "-c", f"{PEAK}; {program}", *map(str, arguments)]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - began, int(printed.split()[-1]) * 1024 / 1e6


def bulk_steps(file: Path, postgresql: str | None) -> Iterator[tuple[str, tuple[float, float]]]:
    """It leaves `file` migrated."""
    old, new, restored = (file.with_suffix(suffix) for suffix in (".old", ".new", ".restored"))
    if postgresql:
        measured(DEMUR, "backup", file, "--out", old)
        yield "Restore into PostgreSQL", measured(DEMUR, "restore", old, postgresql)
        yield "Migrate PostgreSQL", measured(MIGRATE, postgresql)
        old.unlink()
        yield "Back up PostgreSQL", measured(DEMUR, "backup", postgresql, "--out", old)
        old.unlink()
    yield "Migrate SQLite", measured(MIGRATE, file)
    yield "Back up SQLite", measured(DEMUR, "backup", file, "--out", new)
    yield "Restore into SQLite", measured(DEMUR, "restore", new, restored)
    new.unlink()
    restored.unlink()


def bulk(files: list[Path], *, with_postgresql: bool) -> None:
    with running_postgres() if with_postgresql else nullcontext() as server:
        small, large = (dict(bulk_steps(file, server and server.new_database())) for file in files)
    rows = [[step, *_both(small[step][0], large[step][0]), *_both(small[step][1], large[step][1])] for step in small]
    sizes = [f"{size:,}" for size in SIZES]
    print_table("Seconds, then peak megabytes, by decisions", ["", *sizes, "Ratio", *sizes, "Ratio"], rows)


def requests_to(server: Server, file: Path, http: httpx.Client) -> dict[str, Callable[[str], object]]:
    def ask(method: str, path: str, **options: object) -> dict:
        return http.request(method, f"http://{HOST}:{server.port}{path}", **options).raise_for_status().json()

    with closing(connect(file, for_writing=False)) as database, database.reading() as connection:
        drawn = connection.execute(text("SELECT id, label FROM decisions WHERE audited LIMIT 1")).one()

    def poll_after_a_verdict(_: str) -> None:
        ask("PUT", f"/decisions/{drawn.id}/verdict", json={"label": drawn.label, "comment": secrets.token_hex()})
        ask("GET", f"/models/{MODEL}/watch")

    return {
        "A poll of `/watch`": lambda _: ask("GET", f"/models/{MODEL}/watch"),
        "A verdict on the oldest draw, then a poll": poll_after_a_verdict,
        "A page of the queue": lambda _: ask("GET", f"/reviews?model={MODEL}"),
        "A claim in one case": lambda case: ask("POST", f"/reviews/claim?case={case}"),
        "A case": lambda case: ask("GET", f"/cases/{case}"),
    }


def growth(files: list[Path]) -> None:
    def serving(file: Path) -> AbstractContextManager[Server]:
        return serve("demur", "serve", "--database", file, MODEL, "--workers", 1)

    def start_ms(file: Path) -> float:
        with serving(file) as server:
            return 1000 * server.start_seconds

    first, *later = ([start_ms(file) for file in files] for _ in range(6))
    rows = [["The first start, which adds up the audit", *_both(*first)]]
    rows.append(["A later start", *_both(*map(statistics.median, zip(*later, strict=True)))])
    with ExitStack() as stack:
        http, servers = stack.enter_context(httpx.Client()), [stack.enter_context(serving(file)) for file in files]
        small, large = (requests_to(server, file, http) for server, file in zip(servers, files, strict=True))
        for name in small:
            timings = race({"small": small[name], "large": large[name]}, range(1, 1000, 7), rounds=9, memory=False)
            rows.append([name, *_both(timings["small"].ms, timings["large"].ms)])
        idle = psutil.Process(servers[1].process.pid)
        before = idle.io_counters().write_chars
        time.sleep(20)
        written = idle.io_counters().write_chars - before
    print_table("Milliseconds on SQLite, by decisions", ["", *(f"{size:,}" for size in SIZES), "Ratio"], rows)
    print(f"\nIdle for 20 s, the server wrote {written} bytes.")


def _both(small: float, large: float) -> list[str]:
    return [short(small), short(large), f"{large / small:.2f}"]


if __name__ == "__main__":
    print(hardware())
    images = [file.read_bytes() for file in sorted(Path(sys.argv[1]).rglob("*.jpg"), key=lambda file: hash(file.name))]
    with tempfile.TemporaryDirectory() as temporary:
        throughput(Path(temporary), images)
        databases = [Path(temporary, f"{size}.db") for size in SIZES]
        for size, path in zip(SIZES, databases, strict=True):
            write_format_1(path, size, images[0])
        bulk(databases, with_postgresql="--postgresql" in sys.argv)
        growth(databases)
