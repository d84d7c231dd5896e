"""What a shadow costs the live model's callers: python -m benchmarks.shadow"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import httpx
import numpy as np
from PIL import Image

from benchmarks.serving import HOST, Connection, Traffic, closed_loop, encode, serve
from benchmarks.timing import hardware, print_table, short
from demur.bundle import load_bundle, save_bundle

TURNS, SECONDS, CONNECTIONS, SIDE = 21, 8, 64, 360


def cell_sized_photos() -> list[bytes]:
    chance = np.random.default_rng(0)
    patches = (Image.fromarray(chance.integers(0, 256, (24, 24, 3), np.uint8)) for _ in range(200))
    return [encode(each.resize((SIDE, SIDE), Image.Resampling.BICUBIC), "JPEG", quality=80) for each in patches]


async def arriving_at_random(port: int, bodies: Sequence[bytes], rate: float, seed: int) -> Traffic:
    """On a schedule, however the server fares. Each turn has the same one for both servers."""
    traffic, idle, chance = Traffic(), [Connection(port) for _ in range(CONNECTIONS)], np.random.default_rng(seed)

    async def send(body: bytes) -> None:
        connection = idle.pop() if idle else Connection(port)
        await traffic.record(connection, "/predict", body)
        idle.append(connection)

    due = began = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        for number in count():
            due += chance.exponential(1 / rate)
            if due > began + SECONDS:
                break
            await asyncio.sleep(max(0, due - time.perf_counter()))
            tasks.create_task(send(bodies[number % len(bodies)]))
    for connection in idle:
        connection.close()
    assert set(traffic.statuses) <= {200, 0} and traffic.statuses.count(0) < 5  # 0 is a keep-alive that had just ended
    return traffic


def shadow_counts(port: int) -> np.ndarray:
    """Once it has caught up."""
    time.sleep(3)
    report = httpx.get(f"http://{HOST}:{port}/models/blood-cells/shadow").json()
    return np.array([report["images"], report["skipped"]])


def main() -> None:
    print(hardware())
    bodies = cell_sized_photos()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        save_bundle(load_bundle("blood-cells").with_overrides(seed=1), folder / "shadow")  # as costly as the live one
        command = ["demur", "serve", "blood-cells", "--database"]
        alone = stack.enter_context(serve(*command, folder / "a.db"))
        shadowed = stack.enter_context(serve(*command, folder / "b.db", "--shadow", f"blood-cells={folder / 'shadow'}"))
        capacities = [
            asyncio.run(closed_loop(each.port, bodies, 16, SECONDS)).answers_per_second for each in (alone, shadowed)
        ]
        flat_out = shadow_counts(shadowed.port)

        p50s, p99s = [], []
        for turn in range(TURNS):
            pair = {}
            for server in (alone, shadowed)[:: 1 if turn % 2 else -1]:
                pair[server.port] = asyncio.run(arriving_at_random(server.port, bodies, capacities[0] / 2, turn))
                at_half = shadow_counts(shadowed.port) - flat_out
            p50s.append([pair[each.port].latency_ms(50) for each in (alone, shadowed)])
            p99s.append([pair[each.port].latency_ms(99) for each in (alone, shadowed)])

    def row(title: str, turns: list[list[float]]) -> list[str]:
        ratios = [with_it / without for without, with_it in turns]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        return [title, *(short(value) for value in np.median(turns, axis=0)), spread]

    rows = [
        row("Answers a second, flat out", [capacities]),
        row("p50 at half load, ms", p50s),
        row("p99 at half load, ms", p99s),
    ]
    print_table(f"Medians of {TURNS} turns", ["", "Alone", "With a shadow", "Ratio"], rows)
    print(f"Skipped: {flat_out[1] / flat_out.sum():.0%} flat out, and {at_half[1] / at_half.sum():.0%} at half load.")


if __name__ == "__main__":
    main()
