"""Intervals for a rate, and for the difference between two models' rates, where a patient's images go together.

Each draw gives every unit a random weight: the Bayesian bootstrap (Rubin 1981). Alone, that would be sure of a rate
of 0 where no error was seen. So each bound adds one unit that is as large as any, and as bad for that bound as can be
(Gaffke 2005). For one rate on single images, this is the Clopper-Pearson interval.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.arrays import Flags, Floats, Indices

CONFIDENCE, DRAWS = 0.95, 4000
DRAWS_AT_ONCE = 250


class Counts(NamedTuple):
    """For each image, whether it counts towards a rate, and whether it is then one of those that the rate is of."""

    trials: Flags
    hits: Flags


@dataclass(frozen=True)
class Estimate:
    value: float | None  # None where there is nothing to divide by
    low: float
    high: float


def rate(counts: Counts, units: Indices, weights: Floats | None = None) -> Estimate:
    """`weights` are in inverse proportion to each image's chance of being in the sample."""
    totals = _by_unit([counts.trials, counts.hits & counts.trials], units, weights)
    trials, hits = totals.sum(0)
    if not trials:
        return Estimate(None, 0, 1)
    largest = totals[:, 0].max()
    low = _quantile(totals, [largest, 0], (1 - CONFIDENCE) / 2)
    high = _quantile(totals, [largest, largest], (1 + CONFIDENCE) / 2)
    return Estimate(float(hits / trials), low, high)


def difference(first: Counts, second: Counts, units: Indices, weights: Floats | None = None) -> Estimate:
    """The first rate less the second, on the same images. What the two agree on adds little doubt."""
    columns = [first.trials, first.hits & first.trials, second.trials, second.hits & second.trials]
    totals = _by_unit(columns, units, weights)
    sums = totals.sum(0)
    if not (sums[0] and sums[2]):
        return Estimate(None, -1, 1)
    largest = totals.max()
    low = _quantile(totals, [largest, 0, largest, largest], (1 - CONFIDENCE) / 2)
    high = _quantile(totals, [largest, largest, largest, 0], (1 + CONFIDENCE) / 2)
    return Estimate(float(_statistic(sums[None])[0]), low, high)


def _by_unit(columns: list[Flags], units: Indices, weights: Floats | None) -> Floats:
    """[units, columns]"""
    _, unit_of_image = np.unique(units, return_inverse=True)
    each = np.ones(len(units)) if weights is None else weights
    return np.stack([np.bincount(unit_of_image, each * column) for column in columns], axis=1)


def _quantile(totals: Floats, added_unit: list[float], share: float) -> float:
    # Units that are alike are drawn together: the sum of n exponential weights has a gamma distribution.
    kinds, how_many = np.unique(np.vstack([totals, added_unit]), axis=0, return_counts=True)
    chance = np.random.default_rng(0)
    sums = [chance.gamma(how_many, size=(DRAWS_AT_ONCE, len(kinds))) @ kinds for _ in range(DRAWS // DRAWS_AT_ONCE)]
    return float(np.quantile(_statistic(np.vstack(sums)), share))


def _statistic(sums: Floats) -> Floats:
    """From rows of trials and hits, for one model or for two."""
    rates = sums[:, 1::2] / sums[:, 0::2]
    return np.asarray(rates[:, 0] if rates.shape[1] == 1 else rates[:, 0] - rates[:, 1])
