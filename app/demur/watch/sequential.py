"""Tests of an error rate that stay valid however often they are looked at.

Both take counts of trials and failures. Those may be fractions, as when a case's images share one vote:
by Jensen's inequality, a likelihood ratio of averages is at most the average likelihood ratio.

The server runs these, so of SciPy they take only `special`: its root finders would add another 24 MB.
"""

import math
from bisect import bisect_left
from dataclasses import dataclass

import numpy as np
from scipy.special import betaln

from demur.arrays import Floats

CONFIDENCE = 0.99
RUN_LENGTH = 25_000  # the fewest verdicts that pass, on average, before a kept promise raises the alarm
ODDS_RATIOS = np.array([[2.0], [4.0], [10.0], [30.0]])  # how much worse than promised each gambler expects it to be
STEPS = 1_000_000  # the bounds are rounded outwards to this many parts of 1


@dataclass(frozen=True)
class Cusum:
    """What CUSUM (Page 1954) needs to know of a stretch of units. Two add up to the stretch that they make.

    Each field holds, for each odds ratio, a height of the log likelihood ratio, which starts at 0.
    """

    end: list[float]
    lowest: list[float]
    highest: list[float]
    rise: list[float]  # the greatest, from any point to a later one

    @classmethod
    def of(cls, trials: Floats, failures: Floats, rate: float) -> "Cusum":
        # [odds ratios, units]: how much likelier each unit is if the odds of a failure are that many times higher.
        log_ratios = failures * np.log(ODDS_RATIOS) - trials * np.log1p(rate * (ODDS_RATIOS - 1))
        path = np.cumsum(np.hstack([np.zeros_like(ODDS_RATIOS), log_ratios]), axis=1)
        rises = path - np.minimum.accumulate(path, axis=1)
        return cls(path[:, -1].tolist(), path.min(1).tolist(), path.max(1).tolist(), rises.max(1).tolist())

    def __add__(self, later: "Cusum") -> "Cusum":
        end = np.array(self.end)
        later_highest = end + later.highest
        rise_across = later_highest - self.lowest
        return Cusum(
            end=(end + later.end).tolist(),
            lowest=np.minimum(self.lowest, end + later.lowest).tolist(),
            highest=np.maximum(self.highest, later_highest).tolist(),
            rise=np.max([self.rise, later.rise, rise_across], axis=0).tolist(),
        )

    @property
    def evidence(self) -> float:
        """The most that any part of the stretch speaks against the rate. 1 raises the alarm."""
        return max(self.rise) / math.log(RUN_LENGTH * len(ODDS_RATIOS))


def bounds(trials: float, failures: float, rate: float) -> tuple[float, float]:
    """A confidence sequence for the failure rate, by the method of mixtures (Robbins 1970).

    A rate is ruled out once a beta mixture of all rates explains the counts 1 / (1 - CONFIDENCE) times better.
    The mixture leans towards `rate`, so that the bounds are tightest there.
    """
    if not trials:
        return 0, 1
    prior_successes = max(1, 1 / (2 * rate))
    log_mixture = float(betaln(1 + failures, prior_successes + trials - failures) - betaln(1, prior_successes))
    log_limit = -math.log(1 - CONFIDENCE)

    def is_plausible(step: int) -> bool:
        candidate = step / STEPS
        log_likelihood = failures * math.log(candidate) + (trials - failures) * math.log1p(-candidate)
        return log_mixture - log_likelihood < log_limit

    # The plausible rates are one interval around the likeliest, so each end is found by bisection.
    likeliest = min(max(1, round(STEPS * failures / trials)), STEPS - 1)
    first_inside = bisect_left(range(STEPS), True, lo=1, hi=likeliest, key=is_plausible)
    first_beyond = bisect_left(range(STEPS), True, lo=likeliest, hi=STEPS, key=lambda step: not is_plausible(step))
    return (first_inside - 1) / STEPS, first_beyond / STEPS
