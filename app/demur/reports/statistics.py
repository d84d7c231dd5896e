"""Rates with their intervals, and calibration error."""

import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import DegenerateDataWarning, binomtest, bootstrap

from demur.triage.policy import Flags, Floats
from demur.triage.ranking import area_under_risk_coverage

CONFIDENCE = 0.95
RELIABILITY_BINS = 15
RESAMPLES = 400


@dataclass(frozen=True)
class Rate:
    """`count` of `total`, with its exact (Clopper-Pearson) interval."""

    count: int
    total: int
    value: float | None
    low: float
    high: float

    @classmethod
    def of(cls, flags: Flags) -> "Rate":
        count, total = int(flags.sum()), len(flags)
        if not total:
            return cls(0, 0, None, 0.0, 1.0)
        interval = binomtest(count, total).proportion_ci(CONFIDENCE)
        return cls(count, total, count / total, float(interval.low), float(interval.high))


@dataclass(frozen=True)
class Bin:
    probability: float  # the mean that the model stated
    accuracy: Rate


def reliability(probability: Floats, right: Flags) -> list[Bin]:
    """Equal-width bins of the top class's probability. Empty ones are left out."""
    number = np.minimum((probability * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
    return [Bin(float(probability[number == n].mean()), Rate.of(right[number == n])) for n in np.unique(number)]


def expected_calibration_error(bins: list[Bin]) -> float:
    gaps = sum(abs(each.accuracy.count - each.probability * each.accuracy.total) for each in bins)
    return gaps / sum(each.accuracy.total for each in bins)


def aurc_difference(first: tuple[Floats, Flags], second: tuple[Floats, Flags]) -> tuple[float, float]:
    """A paired bootstrap interval for one (scores, wrong)'s AURC minus another's."""

    def difference(rows: NDArray[np.intp]) -> float:
        areas = [area_under_risk_coverage(scores[rows], wrong[rows]) for scores, wrong in (first, second)]
        return areas[0] - areas[1]

    rows = np.arange(len(first[0]))
    if len(rows) < 2:
        return -1.0, 1.0  # one case shows nothing
    with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):  # where nothing is wrong
        found = bootstrap(
            (rows,), difference, n_resamples=RESAMPLES, batch=1, confidence_level=CONFIDENCE, method="percentile", rng=0
        )
    return float(found.confidence_interval.low), float(found.confidence_interval.high)
