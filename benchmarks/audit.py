"""The audit of a 1% promise in a simulated laboratory, with real scores: python -m benchmarks.audit DATA"""

import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.laboratory import Day, Device, Laboratory, Scores
from benchmarks.timing import print_table
from demur import Predictor
from demur.serving.drawing import tiers_for
from demur.watch.chances import Tiers

RUNS, YEAR, GOOD = 400, 365, 0.005


def real_scores(data: Path, parts: Sequence[str]) -> Scores:
    predictor, files = (
        Predictor("blood-cells"),
        [file for part in parts for file in sorted(data.glob(f"blood-cells/{part}/*/*"))],
    )
    answers = [
        (each, file) for each, file in zip(predictor.predict_many(files), files, strict=True) if not each.abstain
    ]
    scores = np.array([answer.uncertainty.value for answer, _ in answers])
    is_wrong = np.array([answer.label != file.parent.name for answer, file in answers])
    return Scores(scores[~is_wrong], scores[is_wrong], tiers_for(predictor))


def first_day(scores: Scores, error: float, conclusion: str, options: dict, seed: int) -> tuple[float, float]:
    """The verdicts and readings until that conclusion, if it comes within a year."""
    day = Laboratory(scores, {"main": Device(1, error)}, seed, **options).until(conclusion, YEAR)
    return (day.verdicts, day.readings) if day else (np.inf, np.inf)


def after_a_change(laboratory: Laboratory, device: str, error: float, clean_days: int) -> Iterator[tuple[Day, Day]]:
    """The last clean day, with each later one."""
    for day in laboratory.days(clean_days + YEAR):
        if day.number == clean_days:
            before = day
            laboratory.devices = {**laboratory.devices, device: laboratory.devices[device]._replace(error=error)}
        elif day.number > clean_days:
            yield before, day


def sudden_failure(scores: Scores, seed: int) -> float:
    days = after_a_change(Laboratory(scores, {"main": Device(1, GOOD)}, seed, slip=0.05), "main", 0.1, 100)
    return next(day.verdicts - before.verdicts for before, day in days if day.pooled.conclusion == "broken")


def small_source(scores: Scores, seed: int) -> tuple[float, float, bool]:
    """The days until it is out, the verdicts as a multiple of the audit's rate, and whether no other went first."""
    laboratory = Laboratory(scores, {"main": Device(0.95, GOOD), "small": Device(0.05, GOOD)}, seed, slip=0.03)
    for before, day in after_a_change(laboratory, "small", 0.1, 60):
        if day.to_take_out or day.pooled.conclusion == "broken":
            plain = day.number * laboratory.images_a_day * laboratory.audit_rate
            return day.number - before.number, day.verdicts / plain, day.to_take_out == "small"
    return np.inf, 0, False


def rows(data: Path, pool: ProcessPoolExecutor) -> Iterator[list[str]]:
    scores, of_all_parts = real_scores(data, ["test"]), real_scores(data, ["val", "calibration", "test"])

    def runs(experiment, *arguments) -> np.ndarray:
        return np.array(list(pool.map(partial(experiment, *arguments), range(RUNS), chunksize=20)))

    def how_often(*arguments) -> str:
        return f"{np.isfinite(runs(first_day, *arguments)[:, 0]).sum()} of {RUNS}"

    def median(*arguments) -> str:
        verdicts, readings = np.median(runs(first_day, *arguments), axis=0)
        return f"{verdicts:,.0f} ({readings:,.0f} readings)" if np.isfinite(verdicts) else "Over a year"

    even, slipping = scores._replace(tiers=Tiers()), {"slip": 0.03}
    yield ["Good models suspended in a year, readers slip 3%", how_often(scores, GOOD, "broken", slipping)]
    yield ["  with two labels", how_often(scores, GOOD, "broken", slipping | {"labels": 2})]
    yield ["  with one reader", how_often(scores, GOOD, "broken", slipping | {"second_readers": False})]
    for subject, error, conclusion in (("kept, at 0.5%", GOOD, "kept"), ("2% is caught", 0.02, "broken")):
        yield [f"Verdicts until {subject}", median(scores, error, conclusion, {})]
        yield ["  with the scores of all held-out cells", median(of_all_parts, error, conclusion, {})]
        yield ["  with even chances", median(even, error, conclusion, {})]
        yield ["  readers slip 3%", median(scores, error, conclusion, slipping)]
        yield ["  and two labels", median(scores, error, conclusion, slipping | {"labels": 2})]
        yield ["  cases of 5", median(scores, error, conclusion, {"case_size": 5})]
        yield ["  cases of 100", median(scores, error, conclusion, {"case_size": 100})]

    caught = runs(sudden_failure, scores)
    yield [
        "Verdicts until a sudden 10% is caught, readers slip 5%",
        f"{np.median(caught):.0f}; most {caught.max():.0f}",
    ]
    days, load, was_the_one = runs(small_source, scores).T
    in_time = int(((days <= 30) & (was_the_one == 1)).sum())
    yield [
        "A source of 5% turns 10% wrong: out within 30 days",
        f"{in_time} of {RUNS}; median {np.median(days):.0f} days",
    ]
    yield ["  verdicts in all, against the audit's rate", f"{np.median(load):.2f}; most {load.max():.2f}"]

    hidden = scores._replace(wrong=np.sort(scores.right)[: len(scores.right) // 2])
    whole_cases = {"whole_cases_fail": True, "case_size": 100}
    yield ["Kept is shown in a year at a true 1.01%", how_often(scores, 0.0101, "kept", {})]
    yield ["  errors among the surest answers", how_often(hidden, 0.0101, "kept", {})]
    yield ["  and whole cases of 100 fail", how_often(hidden, 0.0101, "kept", whole_cases)]
    yield ["  among the surest, readers slip 3%", how_often(hidden, 0.0101, "kept", slipping)]


if __name__ == "__main__":
    with ProcessPoolExecutor() as processes:
        print_table("The audit", ["", "Result"], rows(Path(sys.argv[1]), processes))
