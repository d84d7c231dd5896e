"""What serving takes, in a fresh install without torch: python -m benchmarks.footprint"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from benchmarks.serving import Connection, Server, make_model, photos, serve
from benchmarks.timing import hardware, print_table

ROOT = Path(__file__).parents[1]
STARTS, PHOTOS = 5, 40
IMPORT_TORCH = "import os, torch; print(open('/proc/self/statm').read().split()[1], flush=True); os._exit(0)"


def install(folder: Path) -> Path:
    venv.create(folder, with_pip=True)
    command = [folder / "bin/pip", "install", "--quiet", "--constraint", ROOT / "constraints.txt", ROOT]
    subprocess.run(command, check=True, capture_output=True)
    return folder / "bin/python"


def disk_mb(folder: Path) -> float:
    return sum(file.lstat().st_blocks for file in folder.rglob("*")) * 512 / 1e6


def importing_torch() -> tuple[float, float]:
    """Seconds and MB. `_exit` leaves out torch's slow shutdown, which a start does not pay either."""
    began = time.perf_counter()
    pages = int(subprocess.check_output([sys.executable, "-c", IMPORT_TORCH]))
    return time.perf_counter() - began, pages * 4096 / 1e6


async def send_photos(server: Server, models: list[str]) -> None:
    connection, bodies = Connection(server.port), photos()
    for model in models:
        for number in range(PHOTOS):
            assert await connection.request(f"/models/{model}/predict", bodies[number % len(bodies)]) == 200
    connection.close()


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        python, starts, imports = install(folder / "venv"), [], []
        for _ in range(STARTS):
            imports.append(importing_torch())
            with serve("demur", "serve", "--workers", 1, python=python) as server:
                starts.append((server.start_seconds, server.memory_mb("VmRSS")))
        pets = make_model(folder / "pets", "four-block-cnn", 256)
        with serve("demur", "serve", "digits", "blood-cells", pets, "--workers", 1, python=python) as server:
            asyncio.run(send_photos(server, ["digits", "blood-cells", "pets"]))
            peak = server.memory_mb()
        disk = disk_mb(folder / "venv")

    ready, idle = map(statistics.median, zip(*starts, strict=True))
    torch_seconds, torch_mb = map(statistics.median, zip(*imports, strict=True))
    rows = [
        ["Install on disk", f"{disk:,.0f} MB", ""],
        ["Time to ready, the bundled models", f"{ready:.2f} s", f"{ready / torch_seconds:.2f}"],
        ["Idle memory", f"{idle:.0f} MB", f"{idle / torch_mb:.2f}"],
        [
            f"Peak memory with four-block-cnn too, after {PHOTOS} photos each",
            f"{peak:.0f} MB",
            f"{peak / torch_mb:.2f}",
        ],
    ]
    print_table("Serving without torch, with one worker", ["", "Demur", "/ `import torch` alone"], rows)


if __name__ == "__main__":
    print(hardware())
    main()
