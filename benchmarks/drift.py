"""What the drift watch catches, what it lets pass and what it costs: python -m benchmarks.drift DATA

DATA holds blood-cells/, malaria/ and pneumonia.npz. `--malaria` and `--xray` name models calibrated on those.
"""

import argparse
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import print_table
from demur import Predictor
from demur.datasets import Case, ImageSet, read_cases
from demur.datasets.record import Record, Role, roles_of
from demur.images import changes
from demur.watch.drift import DriftWatch
from demur.watch.signs import colour_signs, signs_of

STREAMS, CHANGED_CELLS = 50, 300
CHANGES = {
    **{f"Saturation {factor}": changes.saturation(factor) for factor in (0.15, 0.3, 0.5, 2, 3)},
    **{f"Cast {warmth:+}": changes.cast(warmth) for warmth in (-0.15, 0.06, 0.15)},
    **{f"Contrast {factor}": changes.contrast(factor) for factor in (0.8, 0.6)},
    **{f"Blur {share:.1%}": changes.blur(share) for share in (0.005, 0.01, 0.02)},
    **{f"Noise {deviation:.0%}": changes.noise(deviation) for deviation in (0.05, 0.15, 0.3)},
    **{f"JPEG quality {quality}": changes.jpeg(quality) for quality in (20, 10, 7, 4)},
}


@dataclass(frozen=True)
class Seen:
    signs: np.ndarray
    label: int
    answered: bool
    wrong: bool


def look(predictor: Predictor, case: Case, change: changes.Change | None = None) -> Seen:
    pixels = predictor.read(change(Image.open(case.source).convert("RGB")) if change else case.source)
    found = predictor.assess([pixels])
    label = int(found.mean[0].argmax())
    signs = signs_of(colour_signs([pixels]), found, predictor.info.score)[0]
    return Seen(signs, label, bool(found.answered[0]), predictor.info.labels[label] != case.label)


def alarm_after(predictor: Predictor, stream: list[Seen], *, as_cases: bool = False) -> float:
    """Every image counts as new, so that drawing one twice is no retry."""
    watch = DriftWatch(predictor.reference, max_sources=1)
    for number, seen in enumerate(stream, start=1):
        if watch.observe("source", str(number) if as_cases else None, number, seen.signs, seen.label):
            return number
    return np.inf


def draw(pool: list[Seen], count: int, seed: int) -> list[Seen]:
    return [pool[index] for index in np.random.default_rng(seed).integers(len(pool), size=count)]


def row(
    name: str, predictor: Predictor, pool: list[Seen], length: int, streams: int = STREAMS, **how: bool
) -> list[str]:
    alarms = [alarm_after(predictor, draw(pool, length, seed), **how) for seed in range(streams)]
    answers = [seen.wrong for seen in pool if seen.answered]
    shown = [
        f"{value:.0f}" if np.isfinite(value) else f"none in {length:,}"
        for value in (statistics.median(alarms), min(alarms), max(alarms))
    ]
    return [name, f"{len(answers) / len(pool):.0%}", f"{sum(answers)} of {len(answers)}", *shown]


def cells(data: Path, part: str) -> list[list[str]]:
    predictor, cases = Predictor("blood-cells"), read_cases(data / "blood-cells" / part)
    clean = [look(predictor, case) for case in cases]
    some = [cases[index] for index in np.random.default_rng(0).permutation(len(cases))[:CHANGED_CELLS]]
    in_order = alarm_after(predictor, clean)
    return [
        row("Clean cells, shuffled", predictor, clean, 100_000, streams=3),
        [
            "Clean cells, sorted by class",
            "",
            "",
            f"{in_order}" if np.isfinite(in_order) else f"none in {len(clean):,}",
            "",
            "",
        ],
        *(
            row(name, predictor, [look(predictor, case, change) for case in some], 1000, streams=20)
            for name, change in CHANGES.items()
        ),
    ]


def slides(data: Path, model: Path) -> list[list[str]]:
    """Only the first image of a case counts, so a stream of cases is one random image of each slide."""
    predictor = Predictor(model)
    images = ImageSet(read_cases(data / "malaria/labels.csv"), predictor.manifest.preprocessing)
    unseen = [images.cases[index] for index in np.flatnonzero(roles_of(images, Record(predictor.spent)) == Role.TEST)]
    clean, pale = ([look(predictor, case, change) for case in unseen] for change in (None, changes.saturation(0.5)))
    return [
        row("Clean malaria slides, as cases", predictor, clean, 1000, as_cases=True),
        row("The same at saturation 0.5", predictor, pale, 1000, as_cases=True),
    ]


def xrays(data: Path, model: Path) -> list[list[str]]:
    predictor = Predictor(model)
    shifted = [
        look(predictor, case)
        for case in read_cases(data / "pneumonia.npz", predictor.info.labels)
        if case.part == "test"
    ]
    return [row("X-rays of the shifted test part", predictor, shifted, 2000)]


def cost(data: Path) -> str:
    """Beside decoding and classifying a cell on one thread, with no HTTP."""
    predictor, spent = Predictor("blood-cells"), np.zeros(2)
    watch = DriftWatch(predictor.reference, max_sources=1)
    for case in read_cases(data / "blood-cells/val"):
        began = time.perf_counter()
        found = predictor.assess([pixels := predictor.read(case.source)])
        predictor.describe(found, 0)
        answered = time.perf_counter()
        watch.observe(
            "source",
            None,
            case.name,
            signs_of(colour_signs([pixels]), found, predictor.info.score)[0],
            found.mean[0].argmax(),
        )
        spent += answered - began, time.perf_counter() - answered
    return f"The watch adds {spent[1] / spent[0]:.1%} to decoding and classifying a cell."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=["val", "test"], default="test")
    parser.add_argument("--malaria", type=Path)
    parser.add_argument("--xray", type=Path)
    given = parser.parse_args()
    rows = cells(given.data, given.part)
    rows += slides(given.data, given.malaria) if given.malaria else []
    rows += xrays(given.data, given.xray) if given.xray else []
    print_table("Images, or cases, until the alarm", ["", "Answered", "Wrong", "Median", "Least", "Most"], rows)
    print(cost(given.data))
