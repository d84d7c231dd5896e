"""Tests of an error rate that stay valid however often they are looked at.

Both take counts of trials and failures. Those may be fractions, as when a case's images share one vote:
by Jensen's inequality, a likelihood ratio of averages is at most the average likelihood ratio.
"""

import math
from bisect import bisect_left

import numpy as np

from demur.triage.policy import Floats

CONFIDENCE = 0.99
RUN_LENGTH = 25_000  # the fewest verdicts that pass, on average, before a kept promise raises the alarm
ODDS_RATIOS = np.array([[2.0], [4.0], [10.0], [30.0]])  # how much worse than promised each gambler expects it to be
STEPS = 1_000_000


def evidence_of_a_break(trials: Floats, failures: Floats, rate: float) -> float:
    """The most that any stretch of the sequence speaks against `rate`, by CUSUM. 1 raises the alarm."""
    gains = failures * np.log(ODDS_RATIOS) - trials * np.log1p(rate * (ODDS_RATIOS - 1))
    wealth = np.cumsum(np.pad(gains, ((0, 0), (1, 0))), axis=1)
    best_stretch = (wealth - np.minimum.accumulate(wealth, axis=1)).max()
    return float(best_stretch) / math.log(RUN_LENGTH * len(ODDS_RATIOS))


def bounds(trials: float, failures: float, rate: float) -> tuple[float, float]:
    """A confidence sequence for the failure rate: Robbins's beta mixture, tuned to be tightest near `rate`."""
    if not trials:
        return 0, 1
    prior = max(1, 1 / (2 * rate))
    log_mixture = _log_beta(1 + failures, prior + trials - failures) - _log_beta(1, prior)

    def is_plausible(step: int) -> bool:
        share = step / STEPS
        log_likelihood = failures * math.log(share) + (trials - failures) * math.log1p(-share)
        return log_mixture - log_likelihood < -math.log(1 - CONFIDENCE)

    seen = min(max(1, round(STEPS * failures / trials)), STEPS - 1)
    first = bisect_left(range(STEPS), True, 1, seen, key=is_plausible)
    beyond = bisect_left(range(STEPS), True, seen, STEPS, key=lambda step: not is_plausible(step))
    return (first - 1) / STEPS, beyond / STEPS


def _log_beta(first: float, second: float) -> float:
    return math.lgamma(first) + math.lgamma(second) - math.lgamma(first + second)
