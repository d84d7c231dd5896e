"""The hospital's doors at scale: PYTHONPATH=tests python -m benchmarks.hospital [throughput] [crashes] [inbox]

It needs DCMTK and curl, whose programs are the clients.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset

from benchmarks.timing import hardware, print_table, short
from support.databases import query
from support.dicom import as_a_file, instance, read, said
from support.hospital import Pacs, dcmtk, drained, storescu
from support.servers import free_port, serve_in_process

MODEL, SENDERS, TURNS, IMAGES_IN_A_STUDY = "blood-cells", 4, 5, 10
# What it is like: (side, type, channels, files in a turn)
KINDS = {
    "Radiograph, 2048 px, 16 bits": (2048, np.uint16, 1, 60),
    "Slice, 512 px, 16 bits": (512, np.uint16, 1, 400),
    "Cell, 360 px, colour": (360, np.uint8, 3, 400),
    "Thumbnail, 64 px": (64, np.uint8, 1, 800),
}
INSTANCES, KILLS, AWAY_SECONDS = 1000, 5, 20
FINISHED_FILES, WATCHED_SECONDS = 100_000, 10


def picture(side: int, kind: type, channels: int, chance: np.random.Generator) -> NDArray[np.generic]:
    coarse = (Image.fromarray(chance.random((24, 24), np.float32)) for _ in range(channels))
    planes = [np.asarray(each.resize((side, side), Image.Resampling.BILINEAR)) for each in coarse]
    return (np.dstack(planes).squeeze() * np.iinfo(kind).max).astype(kind)


@contextmanager
def serving(*flags: object) -> Iterator[SimpleNamespace]:
    with serve_in_process(MODEL, *flags, DEMUR_WORKERS="") as server:
        taking = re.search(r"Taking DICOM as \S+ on port (\d+)", server.err.read_text())
        server.dicom = taking and taking[1]
        yield server


# Throughput


def write_studies(folder: Path, kind: str, turn: int) -> dict[Path, str]:
    """Each file, with its study."""
    side, sample, channels, count = KINDS[kind]
    chance, files, first = np.random.default_rng(turn), {}, None
    for number in range(count):
        dataset = instance(picture(side, sample, channels, chance), like=first if number % IMAGES_IN_A_STUDY else None)
        first = dataset
        (folder / f"{number}.dcm").write_bytes(as_a_file(dataset))
        files[folder / f"{number}.dcm"] = dataset.StudyInstanceUID
    return files


def by_http(server: SimpleNamespace, files: dict[Path, str]) -> list[str]:
    """One connection, on which each request waits for the last, as on an association."""
    requests = [
        ["--next", "--fail", "-o", "/dev/null", "-H", "Expect:", "-X", "POST", "-T", str(file), "--url", url]
        for file, study in files.items()
        for url in [f"{server.url}/predict?source=SCANNER&case={study}"]
    ]
    return ["curl", "--silent", "--fail-early", *[word for request in requests for word in request][1:]]


def by_dicom(server: SimpleNamespace, files: dict[Path, str]) -> list[str]:
    return [dcmtk("storescu"), "-R", "-aet", "SCANNER", "-aec", "DEMUR", "127.0.0.1", server.dicom, *map(str, files)]


def images_a_second(server: SimpleNamespace, files: dict[Path, str], door: Callable[..., list[str]]) -> float:
    shares = [dict(list(files.items())[sender::SENDERS]) for sender in range(SENDERS)]
    before, began = server.out.read_text().count("\n"), time.perf_counter()
    for sender in [subprocess.Popen(door(server, share)) for share in shares]:
        assert sender.wait() == 0
    seconds = time.perf_counter() - began
    assert server.out.read_text().count("\n") - before == len(files)
    return len(files) / seconds


def throughput(folder: Path) -> None:
    pacs, rows = Pacs(folder / "pacs"), []
    with ExitStack() as stack:
        peer = subprocess.Popen([dcmtk("storescp"), "--ignore", str(pacs.port)])
        stack.callback(peer.kill)
        http = stack.enter_context(serving("--database", folder / "a.db"))
        dicom = stack.enter_context(serving("--database", folder / "b.db", "--dicom-port", 0))
        flags = "--database", folder / "c.db", "--dicom-port", 0, "--dicom-peer", pacs.address
        reporting = stack.enter_context(serving(*flags))
        for kind in KINDS:
            turns = []
            for turn in range(1 + TURNS):  # the first warms up
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    files = write_studies(Path(scratch), kind, turn)
                    os.sync()  # or the first to run would wait for these files to be written
                    rates = [images_a_second(http, files, by_http), images_a_second(dicom, files, by_dicom)]
                    began = time.perf_counter()
                    rates.append(images_a_second(reporting, files, by_dicom))
                    drained(reporting)
                    turns.append([*rates, len(files) / (time.perf_counter() - began)])
            measured = np.array(turns[1:])
            rates, ratios = np.median(measured, axis=0), np.median(measured / measured[:, :1], axis=0)
            others = [f"{short(rate)} ({ratio:.0%})" for rate, ratio in zip(rates[1:], ratios[1:], strict=True)]
            rows.append([kind, short(rates[0]), *others])
    heads = ["", "HTTP", "DICOM", "DICOM, while reporting", "Until the last report"]
    print_table(f"Images a second from {SENDERS} senders, as medians of {TURNS} turns", heads, rows)


# Crashes


def crashes(folder: Path) -> None:
    chance = np.random.default_rng(0)
    sent = [instance(picture(64, np.uint8, 3, chance)) for _ in range(INSTANCES)]
    pacs, port, acknowledged = Pacs(folder / "pacs").start(), free_port(), []
    flags = "--database", folder / "r.db", "--dicom-port", port, "--dicom-peer", pacs.address

    def send_until_acknowledged(datasets: Sequence[Dataset]) -> None:
        for start in range(0, len(datasets), IMAGES_IN_A_STUDY):
            some = datasets[start : start + IMAGES_IN_A_STUDY]
            while storescu(port, *some) != ["Success"] * len(some):  # all again, as a PACS does
                time.sleep(0.5)
            acknowledged.extend(some)
            time.sleep(1)

    with ThreadPoolExecutor(SENDERS) as pool, ExitStack() as stack:
        stack.callback(pacs.stop)
        senders = [pool.submit(send_until_acknowledged, sent[sender::SENDERS]) for sender in range(SENDERS)]
        for kill in range(KILLS):
            with serving(*flags):  # which ends with SIGKILL
                time.sleep(random.Random(kill).uniform(3, 5))
            print(f"Killed with {len(acknowledged)} acknowledged, and {len(pacs.files())} reports at the peer.")
            if kill == 1:
                pacs.stop()
        with serving(*flags) as server:
            time.sleep(AWAY_SECONDS)
            pacs.start()
            for sender in senders:
                sender.result()
            drained(server)

    reports = {report.SOPInstanceUID: report for report in map(read, pacs.files())}
    patients = Counter(
        (*said(report, "Source image"), report.PatientID, report.PatientName) for report in reports.values()
    )
    on_their_own = sum(patients[each.SOPInstanceUID, each.PatientID, each.PatientName] == 1 for each in acknowledged)
    [(decisions,)] = query(folder / "r.db", "SELECT count(*) FROM decisions")
    figures = [len(acknowledged), decisions, len(reports), on_their_own, len(pacs.files()) - len(reports)]
    heads = ["Acknowledged", "Decisions", "Distinct reports", "On their own patient", "Delivered again"]
    print_table(f"Killed {KILLS} times, with the peer away for a while", heads, [[f"{each:,}" for each in figures]])


# The inbox


def inbox(folder: Path) -> None:
    (folder / "full/done").mkdir(parents=True)
    for number in range(FINISHED_FILES):
        case = folder / f"full/done/case-{number // IMAGES_IN_A_STUDY}"
        case.mkdir(exist_ok=True)
        for suffix in (".png", ".png.json"):
            (case / f"{number}{suffix}").touch()
    with ExitStack() as stack:
        flags = [("--database", folder / f"{name}.db", "--inbox", folder / name) for name in ("empty", "full")]
        processes = [psutil.Process(stack.enter_context(serving(*each)).process.pid) for each in flags]
        turns = []
        for _ in range(TURNS):
            before = np.array([sum(process.cpu_times()[:2]) for process in processes])
            time.sleep(WATCHED_SECONDS)
            turns.append(100 * (np.array([sum(each.cpu_times()[:2]) for each in processes]) - before) / WATCHED_SECONDS)
        memory = [process.memory_info().rss / 1e6 for process in processes]
    rows = [
        [title, short(empty), short(full), f"{full / empty:.2f}"]
        for title, (empty, full) in {"Per cent of a core": np.mean(turns, axis=0), "Memory, MB": memory}.items()
    ]
    print_table("An idle server", ["", "Empty inbox", f"{FINISHED_FILES:,} finished files", "Ratio"], rows)


if __name__ == "__main__":
    print(hardware())
    for part in (throughput, crashes, inbox):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as name:
                part(Path(name))
