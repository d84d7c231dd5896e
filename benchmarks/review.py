"""What the review database costs, and how it grows: python -m benchmarks.review FOLDER_OF_CELLS"""

import asyncio
import secrets
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from sqlalchemy import select

from benchmarks.serving import closed_loop, serve
from benchmarks.timing import hardware, print_table, race, short
from demur import Predictor
from demur.review import cases, decisions, queue, tables
from demur.review.database import Database

CLIENTS, TURNS, SECONDS = 8, 9, 2
SIZES, CASE_SIZE, WAITING_SHARE = (100_000, 1_000_000), 100, 20


def throughput(folder: Path, cells: list[bytes]) -> None:
    flags = {"No database": [], "SQLite": ["--database", folder / "served.db"]}
    rates: dict[str, list[float]] = {name: [] for name in flags}
    with ExitStack() as stack:
        servers = {name: stack.enter_context(serve("demur", "serve", "blood-cells", *flags[name])) for name in flags}
        for _ in range(TURNS):
            for name, server in servers.items():
                traffic = asyncio.run(closed_loop(server.port, cells, CLIENTS, SECONDS))
                assert set(traffic.statuses) == {200}
                rates[name].append(traffic.answers_per_second)
    plain, stored = map(statistics.median, rates.values())
    print_table(
        f"blood-cells, {CLIENTS} clients: requests a second",
        [*flags, "Ratio"],
        [[short(plain), short(stored), f"{stored / plain:.2f}"]],
    )


def filled(path: Path, size: int, cell: bytes) -> Database:
    """With one real prediction in every row. One decision in 20 waits, without its image."""
    database, predictor = Database(str(path)), Predictor("blood-cells")
    prediction = predictor.predict(cell)
    flags = dict.fromkeys(("abstained", "audited", "reviewed"), False) | dict.fromkeys(("confident", "certified"), True)
    fields = {"time": time.time(), "source": "default", "frame": 0, "label": prediction.label, **flags}
    fields |= {"model": "blood-cells", "version": predictor.info.version, "prediction": prediction.model_dump_json()}
    with database.writing() as connection:
        decisions.note_model(connection, predictor.name, predictor.manifest)
        for start in range(0, size, 10_000):
            rows = [
                fields
                | {"id": secrets.token_hex(16), "image": secrets.token_hex(), "case_id": str(number // CASE_SIZE)}
                for number in range(start, start + 10_000)
            ]
            connection.execute(decisions.INSERT, rows)
        number = tables.decisions.c.number
        waiting = select(number, tables.decisions.c.model, 0).where(number % WAITING_SHARE == 0)
        connection.execute(tables.queue.insert().from_select(["decision", "model", "held_until"], waiting))
    database.scrub()
    return database


def growth(folder: Path, cell: bytes) -> None:
    queries = {
        "A page of the queue": lambda connection, case: queue.page(connection, queue.Wanted("blood-cells"), 0, 50),
        "The queue of one case": lambda connection, case: queue.page(
            connection, queue.Wanted("blood-cells", case), 0, 50
        ),
        "A claim": lambda connection, case: queue.claim(connection, queue.Wanted(), case, 3, seconds=0.001),
        "A case": lambda connection, case: cases.report(connection, case, None),
    }

    def ask(database: Database, query: str, case: str) -> None:
        with database.writing() as connection:
            queries[query](connection, case)

    with ExitStack() as stack:
        databases = {
            f"{size:,}": stack.enter_context(closing(filled(folder / f"{size}.db", size, cell))) for size in SIZES
        }
        rows = []
        for query in queries:
            methods = {size: partial(ask, database, query) for size, database in databases.items()}
            small, large = race(methods, [str(case) for case in range(0, 1000, 7)], rounds=5).values()
            rows.append([query, small, large, f"{large.ms / small.ms:.2f}"])
    print_table("Milliseconds on SQLite, by the number of decisions", ["", *databases, "Ratio"], rows)


if __name__ == "__main__":
    print(hardware())
    images = [file.read_bytes() for file in sorted(Path(sys.argv[1]).rglob("*.jpg"), key=lambda file: hash(file.name))]
    with tempfile.TemporaryDirectory() as temporary:
        throughput(Path(temporary), images)
        growth(Path(temporary), images[0])
