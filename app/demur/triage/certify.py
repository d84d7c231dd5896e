"""Learn-then-Test (Angelopoulos et al. 2021): choose a threshold whose error rate is certified.

Each threshold of a grid is a hypothesis, "it breaks the target", which exact binomial tests on
independent cases may reject. The family-wise error is at most 1 - confidence, so any rejected
threshold can be picked afterwards. Nothing here assumes that risk grows with the threshold.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binom

from demur.triage.policy import Flags, Floats, Policy

Counts = NDArray[np.int64]

GRID_POINTS = 200
STARTS = 3


@dataclass(frozen=True)
class Outcomes:
    """What the model did on labelled cases."""

    scores: Floats
    familiar: Flags
    wrong: Flags
    truth: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.scores)

    def among(self, chosen: Flags) -> "Outcomes":
        return Outcomes(self.scores[chosen], self.familiar[chosen], self.wrong[chosen], self.truth[chosen])

    def answered(self, thresholds: Floats) -> Flags:
        """[thresholds, cases], by the rule that serves."""
        return np.stack([~Policy(threshold=value).uncertain(self.scores) for value in thresholds]) & self.familiar


@dataclass(frozen=True)
class Target:
    max_error: float
    confidence: float
    max_miss: Mapping[int, float] = field(default_factory=dict)  # by class number


@dataclass(frozen=True)
class Promise:
    """One rate that must hold, and its evidence at each threshold: `failures` among `trials`."""

    rate: float
    trials: Counts
    failures: Counts

    def p_values(self) -> Floats:
        """The chance of so few failures if the true rate were as high as `rate`."""
        return np.asarray(binom.cdf(self.failures, self.trials, self.rate), np.float64)


@dataclass(frozen=True)
class Plan:
    """Fixed from the tuning cases, before any certifying case is looked at."""

    thresholds: Floats  # ascending, which is the order of testing
    starts: tuple[int, ...]


def promises(outcomes: Outcomes, thresholds: Floats, target: Target) -> list[Promise]:
    """The error among answered cases, then the misses among all cases of each guarded class."""
    answered = outcomes.answered(thresholds)
    errors = answered & outcomes.wrong
    found = [Promise(target.max_error, answered.sum(1), errors.sum(1))]
    for number, rate in target.max_miss.items():
        members = outcomes.truth == number
        found.append(Promise(rate, np.full(len(thresholds), members.sum()), errors[:, members].sum(1)))
    return found


def make_plan(tuning: Outcomes, certifying_cases: int, target: Target) -> Plan:
    """Start where the tuning cases predict the strongest evidence, and at stricter thresholds in reserve.

    No start is so strict that too few cases would be answered to pass even without an error.
    """
    coverages = np.arange(1, GRID_POINTS + 1) / GRID_POINTS
    thresholds = np.unique(np.quantile(tuning.scores, coverages, method="inverted_cdf").clip(0))
    growth = certifying_cases / len(tuning)
    expected = [
        Promise(seen.rate, (seen.trials * growth).astype(int), np.rint(seen.failures * growth).astype(int))
        for seen in promises(tuning, thresholds, target)
    ]
    # The sum is smallest where every promise has room, even if one of them is the weakest throughout.
    weakness = np.sum([promise.p_values() for promise in expected], axis=0)
    best = len(weakness) - 1 - int(weakness[::-1].argmin())
    flawless = replace(expected[0], failures=np.zeros_like(expected[0].failures)).p_values()
    large_enough = np.flatnonzero(flawless[: best + 1] <= (1 - target.confidence) / STARTS)
    first = large_enough[0] if len(large_enough) else best
    return Plan(thresholds, tuple(np.unique(np.linspace(first, best, STARTS + 1)[1:].round().astype(int)).tolist()))


def fixed_sequences(p_values: Floats, starts: tuple[int, ...], level: float) -> Flags:
    """Which hypotheses are rejected, with a family-wise error of at most `level`.

    Each start gets an equal share of the level. A sequence runs until its first failure, and one that
    reaches the next start adds its share to it: the fallback procedure of Wiens (2003).
    """
    rejected, available = np.zeros(len(p_values), bool), 0.0
    for index, p_value in enumerate(p_values):
        if index in starts:
            available += level / len(starts)
        rejected[index] = available > 0 and p_value <= available
        if not rejected[index]:
            available = 0.0
    return rejected


def certify(tuning: Outcomes, certifying: Outcomes, target: Target, every: Outcomes | None = None) -> float | None:
    """The certified threshold that answers most, or None.

    Where `certifying` is one case of each group, the rates must also be met, as counted, by `every` case.
    """
    plan = make_plan(tuning, len(certifying), target)
    # A threshold breaks the target if it breaks any promise, so the largest p-value is the valid one.
    p_values = np.max([promise.p_values() for promise in promises(certifying, plan.thresholds, target)], axis=0)
    passed = fixed_sequences(p_values, plan.starts, 1 - target.confidence)
    for promise in promises(every, plan.thresholds, target) if every else []:
        passed &= promise.failures <= promise.rate * promise.trials
    return float(plan.thresholds[passed][-1]) if passed.any() else None
