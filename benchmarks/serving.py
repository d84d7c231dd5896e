"""Start servers on loopback, and send them requests with a client light enough to share their cores."""

import asyncio
import contextlib
import io
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import IO

import httpx
import numpy as np
import psutil
import skimage.data
from PIL import Image

from benchmarks.timing import memory_mb
from demur.bundle import Architecture, Bundle, Manifest, save_bundle
from demur.bundle.engines import compiled
from demur.images import Preprocessing

HOST = "127.0.0.1"


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int
    start_seconds: float

    @property
    def family(self) -> list[psutil.Process]:
        parent = psutil.Process(self.process.pid)
        return [parent, *parent.children(recursive=True)]

    def memory_mb(self, kind: str = "VmHWM") -> float:
        """Summed over the server's processes."""
        return sum(memory_mb(kind, member.pid) for member in self.family)

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)


@contextlib.contextmanager
def serve(
    *module_and_arguments: object,
    ready: str = "/readyz",
    python: object = sys.executable,
    stdout: IO[bytes] | None = None,
    cores: Collection[int] = (),
    **settings: str,
) -> Iterator[Server]:
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [str(python), "-m", *map(str, module_and_arguments), "--port", str(port)]
    if cores:
        command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    quiet = {"stdout": stdout or subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with httpx.Client(base_url=f"http://{HOST}:{port}") as http:
        began = time.perf_counter()
        server = Server(subprocess.Popen(command, env=os.environ | settings, start_new_session=True, **quiet), port, 0)
        try:
            while not server.start_seconds:
                if server.process.poll() is not None or time.perf_counter() > began + 300:
                    raise RuntimeError(f"{' '.join(command)} did not start")
                time.sleep(0.02)
                with contextlib.suppress(httpx.TransportError):
                    server.start_seconds = http.get(ready).is_success * (time.perf_counter() - began)
            yield server
        finally:
            server.signal(signal.SIGKILL)
            server.process.wait()


def make_model(folder: Path, architecture: str, size: int, dropout: float | None = None) -> Path:
    manifest = Manifest(
        architecture=Architecture(name=architecture, dropout=dropout),
        labels=("a", "b"),
        preprocessing=Preprocessing(size=size),
    )
    save_bundle(compiled(Bundle(folder.name, manifest).with_weights(manifest.new_network())), folder)
    return folder


def encode(picture: Image.Image, kind: str, **options: object) -> bytes:
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def photos() -> list[bytes]:
    """JPEGs of about 0.2 megapixels, from scikit-image's photographs."""
    originals = (skimage.data.chelsea(), skimage.data.astronaut(), skimage.data.coffee(), skimage.data.rocket())
    return [encode(Image.fromarray(pixels), "JPEG", quality=90) for pixels in originals]


def as_form(image: bytes) -> bytes:
    return b'--demur\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n--demur--\r\n' % image


def content_type(body: bytes) -> str:
    return "multipart/form-data; boundary=demur" if body.startswith(b"--demur") else "image/*"


class Connection:
    """HTTP/1.1 with keep-alive, and no more."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def request(self, path: str, body: bytes | None = None) -> int:
        """The status, or 0 if the connection failed."""
        try:
            reader, writer = self.streams = self.streams or await asyncio.open_connection(HOST, self.port)
            method, content = ("GET", b"") if body is None else ("POST", body)
            headers = f"Host: {HOST}\r\nContent-Type: {content_type(content)}\r\nContent-Length: {len(content)}"
            writer.write(f"{method} {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
            for start in range(0, len(content), 2**20):
                writer.write(content[start : start + 2**20])
                await writer.drain()
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"(?i)content-length: (\d+)", head)[0]))
        except (OSError, asyncio.IncompleteReadError):
            self.close()
            return 0
        return int(head[9:12])

    def close(self) -> None:
        if self.streams:
            self.streams[1].close()
        self.streams = None


@dataclass
class Traffic:
    statuses: list[int] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0

    @property
    def answers_per_second(self) -> float:
        return self.statuses.count(200) / self.seconds

    def latency_ms(self, percentile: float) -> float:
        return 1000 * float(np.percentile(self.latencies, percentile))

    async def record(self, connection: Connection, path: str, body: bytes | None = None) -> int:
        began = time.perf_counter()
        status = await connection.request(path, body)
        self.latencies.append(time.perf_counter() - began)
        self.statuses.append(status)
        return status


async def closed_loop(
    port: int, bodies: Sequence[bytes], clients: int, seconds: float, requests: int = 10**6, pause: float = 0
) -> Traffic:
    """Each client sends again once answered, until the time or the requests run out or the server is gone."""
    traffic, feed, left, began = Traffic(), cycle(bodies), iter(range(requests)), time.perf_counter()

    async def client() -> None:
        with contextlib.closing(Connection(port)) as connection:
            for _ in left:
                if (
                    not await traffic.record(connection, "/predict", next(feed))
                    or time.perf_counter() > began + seconds
                ):
                    return
                if pause:
                    await asyncio.sleep(pause)

    await asyncio.gather(*(client() for _ in range(clients)))
    traffic.seconds = time.perf_counter() - began
    return traffic
