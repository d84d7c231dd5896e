"""Rates with their intervals, and calibration error."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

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
    rng, cases = np.random.default_rng(0), len(first[0])
    differences = [
        area_under_risk_coverage(first[0][rows], first[1][rows])
        - area_under_risk_coverage(second[0][rows], second[1][rows])
        for rows in (rng.integers(cases, size=cases) for _ in range(RESAMPLES))
    ]
    low, high = np.quantile(differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)
