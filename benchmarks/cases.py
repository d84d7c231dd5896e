"""The call on cases, through a real server: PYTHONPATH=tests python -m benchmarks.cases DATA MODEL

DATA holds malaria/, blood-cells/ and other-laboratory/. MODEL was trained and calibrated on the malaria table, as
docs/cases.md has it. The labels stand in for the reader.
"""

import argparse
import statistics
import tempfile
import time
from io import BytesIO
from itertools import count, cycle
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import hardware, print_table, short
from demur import Predictor
from demur.calibration.cases import cases_among
from demur.client import Client
from demur.datasets import ImageSet, LabelledImage, read_cases
from demur.datasets.record import Record
from demur.datasets.splits import split_for_evaluation
from demur.images.changes import contrast
from demur.schema.review import CaseReport
from support.servers import serve_in_process

SLIDES, CELLS_ON_A_SLIDE = 20, 100
SIZES, TURNS = (1000, 10_000), 5


def unseen_patients(data: Path, model: Path) -> dict[str, list[LabelledImage]]:
    predictor = Predictor(model)
    images = ImageSet(read_cases(data / "malaria/labels.csv"), predictor.manifest.preprocessing)
    unseen = split_for_evaluation(images, Record(predictor.spent), "test").chosen
    groups = cases_among(images, unseen)
    return {group: [images.entries[index] for index in unseen[places]] for group, places in groups.items()}


def decide(client: Client, case: str, cells: list[LabelledImage]) -> tuple[CaseReport, int]:
    """With the number of looks that it took."""
    truth = {client.predict(cell.source, case=case).decision_id: cell.label for cell in cells}
    report, looks = client.close_case(case), 0
    while report.state == "waiting":
        decision = client.reviews(case=case).reviews[0].decision_id
        client.give_verdict(decision, truth[decision])
        report, looks = client.case(case), looks + 1
    return report, looks


def patients(client: Client, cases: dict[str, list[LabelledImage]]) -> None:
    results = {case: decide(client, case, cells) for case, cells in cases.items()}
    rows = []
    for name, is_positive in (("Positive", True), ("Healthy", False)):
        chosen = [
            (report, looks)
            for case, (report, looks) in results.items()
            if any(cell.label == report.call_label for cell in cases[case]) == is_positive
        ]
        called_positive = sum(report.call == "positive" for report, _ in chosen)
        called_negative = sum(report.call == "negative" for report, _ in chosen)
        odd = sum(bool(report.watch and report.watch.cause) for report, _ in chosen)
        rows.append([name, len(chosen), called_positive, called_negative, odd, sum(looks for _, looks in chosen)])
    print_table("Test patients", ["", "Cases", "Called positive", "Called negative", "Odd", "Looks"], rows)
    print(f"Looks for each case: {statistics.mean(looks for _, looks in results.values()):.2f}")


def washed_out(file: Path) -> bytes:
    content = BytesIO()
    contrast(0.6)(Image.open(file).convert("RGB")).save(content, "JPEG", quality=95)
    return content.getvalue()


def odd_slides(client: Client, data: Path) -> None:
    """Each slide comes from a source of its own, so that no earlier one has raised the alarm."""
    own, other = (sorted(data.glob(f"{folder}/*/*")) for folder in ("blood-cells/test", "other-laboratory"))
    kinds = {
        "Clean": (own, Path.read_bytes),
        "Another laboratory": (other, Path.read_bytes),
        "Contrast 0.6": (own, washed_out),
    }
    rng, rows = np.random.default_rng(0), []
    for kind, (files, read) in kinds.items():
        guaranteed, odd = [], 0
        for number in range(SLIDES):
            name, cells = f"{kind} {number}", rng.permutation(files)[:CELLS_ON_A_SLIDE]
            answers = [client.predict(read(cell), model="blood-cells", source=name, case=name) for cell in cells]
            guaranteed.append(sum(bool(answer.guarantee) and not answer.abstain for answer in answers))
            odd += answers[-1].guarantee is None
        rows.append([kind, odd, statistics.median(guaranteed), max(guaranteed)])
    title = f"blood-cells: {SLIDES} slides of {CELLS_ON_A_SLIDE} cells"
    print_table(title, ["", "Odd", "Guaranteed answers, median", "Most"], rows)


def closing(client: Client, cells: list[LabelledImage]) -> None:
    """Cases this large are beyond the certificate, so each close queues every image."""
    contents, numbers = cycle([Path(cell.source).read_bytes() for cell in cells]), count()
    seconds: dict[int, list[float]] = {size: [] for size in SIZES}
    for turn in range(TURNS):
        for size in SIZES:
            case = f"{size} {turn}"
            client.predict_many((next(contents) + b"%d" % next(numbers) for _ in range(size)), case=case, source=case)
            began = time.perf_counter()
            assert client.close_case(case).images == size
            seconds[size].append(time.perf_counter() - began)
    small, large = (statistics.median(seconds[size]) for size in SIZES)
    print_table("Seconds to close a case", [*SIZES, "Ratio"], [[short(small), short(large), f"{large / small:.1f}"]])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    given = parser.parse_args()
    print(hardware())
    unseen = unseen_patients(given.data, given.model)
    with (
        tempfile.TemporaryDirectory() as folder,
        serve_in_process(given.model, "blood-cells", "--database", f"{folder}/reviews.db") as server,
        Client(server.url) as client,
    ):
        patients(client, unseen)
        odd_slides(client, given.data)
        closing(client, next(iter(unseen.values())))
