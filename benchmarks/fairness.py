"""Small requests beside clients that misbehave: python -m benchmarks.fairness [MINUTES]

With MINUTES, all those clients run at once for that long, and the record and the memory are checked.
"""

import asyncio
import contextlib
import io
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image

from benchmarks.serving import HOST, Connection, Server, Traffic, closed_loop, encode, photos, serve
from benchmarks.timing import hardware, print_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.costly import deflated_dicom, gif_of_many_frames, png_that_repeats

SECONDS, SMALL_CLIENTS = 8, 8

Client = Callable[[int, Traffic], Awaitable[None]]


async def trickle(opening: bytes, port: int, _: Traffic) -> None:
    while True:
        reader, writer = await asyncio.open_connection(HOST, port)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.write(opening)
            while not reader.at_eof() and not writer.is_closing():
                writer.write(b"x")
                await asyncio.sleep(1)


async def repeat(path: str, body: bytes, port: int, traffic: Traffic) -> None:
    with contextlib.closing(Connection(port)) as connection:
        while True:
            if await traffic.record(connection, path, body) != 200:
                await asyncio.sleep(1)


def clinical_files() -> tuple[bytes, bytes]:
    """A 12-megapixel photo, and a radiograph of 3000 x 3000 in 12 bits."""
    grain = np.random.default_rng(0).integers(0, 8, (3000, 4000, 1), np.uint8)
    pixels = np.asarray(Image.open(io.BytesIO(photos()[0])).resize((4000, 3000))) | grain
    radiograph, file = pydicom.Dataset(), io.BytesIO()
    radiograph.SOPClassUID, radiograph.SOPInstanceUID = pydicom.uid.ComputedRadiographyImageStorage, "1.2.3"
    radiograph.set_pixel_data(pixels[:, :3000, 1].astype(np.uint16) * 16, "MONOCHROME2", 12)
    radiograph.save_as(file, enforce_file_format=True)
    return encode(Image.fromarray(pixels), "JPEG", quality=90), file.getvalue()


def nuisances() -> dict[str, list[Client]]:
    large = encode(Image.linear_gradient("L").resize((8000, 6000)).convert("RGB"), "PNG", compress_level=1)
    upload = b"POST /predict HTTP/1.1\r\nHost: x\r\nContent-Length: 60000000\r\n\r\n"
    return {
        "4 of a 12-megapixel photo or a 9-megapixel DICOM": [
            partial(repeat, "/predict", file) for file in clinical_files() * 2
        ],
        "200 slow uploads": [partial(trickle, upload)] * 200,
        "200 unfinished headers": [partial(trickle, b"POST /predict HTTP/1.1\r\nX: ")] * 200,
        "20 senders of 48 megapixels": [partial(repeat, "/predict", large)] * 20,
        "4 of a GIF's 5,000th frame": [partial(repeat, "/predict?frame=4999", gif_of_many_frames())] * 4,
        "4 of a DICOM that inflates to 3 GB": [partial(repeat, "/predict", deflated_dicom())] * 4,
        "4 of a PNG with repeated chunks": [partial(repeat, "/predict", png_that_repeats(b"zTXt"))] * 4,
    }


async def beside(server: Server, clients: list[Client], seconds: float) -> tuple[Traffic, Traffic, list[float]]:
    """The small requests, the others, and the memory of the server and its children ten times a second."""
    others, memory = Traffic(), []
    tasks = [asyncio.ensure_future(client(server.port, others)) for client in clients]
    small = asyncio.create_task(closed_loop(server.port, photos(), SMALL_CLIENTS, seconds))
    while not small.done():
        with contextlib.suppress(OSError, IndexError, StopIteration):  # a child has just ended
            memory.append(server.memory_mb("VmRSS"))
        await asyncio.sleep(0.1)
    for task in tasks:
        task.cancel()
    return small.result(), others, memory


def one_by_one() -> None:
    rows = []
    for name, clients in nuisances().items():
        with serve("demur", "serve", "blood-cells") as server:
            alone = asyncio.run(beside(server, [], SECONDS / 2))[0].latency_ms(99)
            small, others, memory = asyncio.run(beside(server, clients, SECONDS))
        p99 = small.latency_ms(99)
        figures = f"{alone:.0f}", f"{p99:.0f}", f"{p99 / alone:.1f}", f"{max(memory):,.0f}"
        rows.append([name, *figures, dict(Counter(small.statuses)), dict(Counter(others.statuses))])
    header = ["Beside", "Before", "With", "Ratio", "Peak MB", "Their statuses", "The others'"]
    print_table("p99 of small requests, in ms", header, rows)


def all_at_once(minutes: float) -> None:
    clients = [client for kind in nuisances().values() for client in kind]
    with tempfile.TemporaryFile() as log, serve("demur", "serve", "blood-cells", stdout=log) as server:
        small, others, memory = asyncio.run(beside(server, clients, 60 * minutes))
        log.seek(0)
        lines = len(log.readlines())
    print(f"Small: {dict(Counter(small.statuses))}. Others: {dict(Counter(others.statuses))}.")
    print(f"{lines:,} lines in the decision log for {(small.statuses + others.statuses).count(200):,} answers.")
    fifths = np.array_split(np.array(memory), 5)
    print("MB in each fifth, lowest to highest:", ", ".join(f"{part.min():.0f} to {part.max():.0f}" for part in fifths))


if __name__ == "__main__":
    print(hardware())
    all_at_once(float(sys.argv[1])) if sys.argv[1:] else one_by_one()
