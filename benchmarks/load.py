"""Overload, huge images, a long run and SIGTERM, on a real server: python -m benchmarks.load"""

import asyncio
import io
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx
import numpy as np
import pydicom
from PIL import Image

from benchmarks.serving import (
    HOST,
    Connection,
    Server,
    Traffic,
    as_form,
    closed_loop,
    encode,
    make_model,
    photos,
    serve,
)
from benchmarks.timing import hardware, memory_mb
from demur.service import Settings

OVERLOAD, OVERLOAD_SECONDS, MAX_CONNECTIONS = 10, 15, 900
SOAK_REQUESTS = 20_000
ACCEPTED = re.compile(r'^demur_(?:queue_depth|requests_total\{route="/predict".*\}) (.*)', re.MULTILINE)


async def overload(server: Server) -> str:
    """Requests arrive on a fixed schedule, however the server fares."""
    bodies = photos()
    capacity = (await closed_loop(server.port, bodies, clients=8, seconds=4)).answers_per_second
    traffic, probes, idle = Traffic(), Traffic(), asyncio.LifoQueue[Connection]()
    for _ in range(MAX_CONNECTIONS):
        idle.put_nowait(Connection(server.port))

    async def send(body: bytes) -> None:
        connection = await idle.get()
        if connection.streams and connection.streams[0].at_eof():
            connection.close()  # the server has ended its keep-alive
        await traffic.record(connection, "/predict", body)
        idle.put_nowait(connection)

    async def probe() -> None:
        with closing(Connection(server.port)) as connection:
            while time.perf_counter() < began + OVERLOAD_SECONDS:
                await probes.record(connection, "/healthz")
                await asyncio.sleep(0.02)

    began = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(probe())
        for number in range(int(OVERLOAD * capacity * OVERLOAD_SECONDS)):
            if (wait := began + number / (OVERLOAD * capacity) - time.perf_counter()) > 0:
                await asyncio.sleep(wait)
            tasks.create_task(send(bodies[number % len(bodies)]))
        offered = (number + 1) / (time.perf_counter() - began)
    return (
        f"capacity {capacity:.0f}/s, offered {offered:.0f}/s, statuses {dict(Counter(traffic.statuses))}; "
        f"/healthz {dict(Counter(probes.statuses))}, p99 {probes.latency_ms(99):.0f} ms"
    )


def largest_images() -> list[bytes]:
    """100 megapixels of each costly kind, padded to the largest body."""
    ramp = np.add.outer(np.arange(10_000, dtype=np.uint16), np.arange(10_000, dtype=np.uint16)) * np.uint16(3)
    grey, sideways, dicom = Image.fromarray((ramp >> 8).astype(np.uint8)), Image.Exif(), io.BytesIO()
    sideways[0x0112] = 6
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(ramp, "MONOCHROME2", 16)
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(dicom, enforce_file_format=True)
    files = [
        encode(Image.merge("RGBA", [grey] * 4), "PNG", compress_level=1, exif=sideways),
        encode(Image.fromarray(ramp), "PNG", compress_level=1),
        encode(grey.convert("RGB"), "JPEG", progressive=True),
        dicom.getvalue(),
    ]
    return [file.ljust(Settings().max_body_bytes - 200, b"\0") for file in files]


async def huge_images(server: Server) -> str:
    bodies = largest_images()
    bodies += [as_form(body) for body in bodies]
    clients, with_children = asyncio.create_task(closed_loop(server.port, bodies, clients=32, seconds=60, pause=1)), 0.0
    while not clients.done():
        with_children = max(with_children, server.memory_mb("VmRSS"))
        await asyncio.sleep(0.02)
    return (
        f"statuses {dict(Counter(clients.result().statuses))}; peak {memory_mb('VmHWM', server.process.pid):,.0f} MB, "
        f"and {with_children:,.0f} MB with the decoders (sampled every 20 ms)"
    )


async def long_run(server: Server) -> str:
    bodies, readings = [*photos(), *map(as_form, photos()), b"no image", photos()[0][:5000]], []
    for _ in range(11):
        await closed_loop(server.port, bodies, clients=8, seconds=120, requests=SOAK_REQUESTS // 10)
        readings.append(server.memory_mb("VmRSS"))
    return (
        f"{readings[0]:.0f} MB when warm, {readings[-1]:.0f} MB after; varied by {np.ptp(readings) / readings[0]:.1%}"
    )


async def terminate(server: Server) -> str:
    """The signal comes once the server's own metrics show that it has accepted all 64 requests."""
    slow = encode(Image.open(io.BytesIO(photos()[0])).resize((2000, 1500)), "PNG", compress_level=1)
    requests = [asyncio.create_task(Connection(server.port).request("/predict", slow)) for _ in range(64)]
    async with asyncio.timeout(30), httpx.AsyncClient(base_url=f"http://{HOST}:{server.port}") as http:
        while sum(map(float, ACCEPTED.findall((await http.get("/metrics")).text))) < len(requests):
            await asyncio.sleep(0.02)
    unanswered = sum(not request.done() for request in requests)
    server.process.send_signal(signal.SIGTERM)
    statuses = Counter(await asyncio.gather(*requests))
    return f"{unanswered} in hand at the signal; statuses {dict(statuses)}; exit code {server.process.wait(60)}"


def main() -> None:
    print(hardware())
    with tempfile.TemporaryDirectory() as folder:
        command = ["demur", "serve", make_model(Path(folder), "four-block-cnn", 256)]
        for trial in (overload, huge_images, long_run, terminate):
            if trial.__name__ in sys.argv[1:] or not sys.argv[1:]:
                with serve(*command) as server:
                    print(f"{trial.__name__}: {asyncio.run(trial(server))}", flush=True)


if __name__ == "__main__":
    main()
