"""Learn-then-Test (Angelopoulos et al. 2021): choose a threshold whose error rates are certified.

Each threshold of a grid is a hypothesis, "it breaks the target", which tests on independent cases may
reject. The family-wise error is at most 1 - confidence, so any rejected threshold can be picked
afterwards. Nothing here assumes that risk grows with the threshold.
"""

from dataclasses import dataclass, replace

import numpy as np

from demur.triage.evidence import gather
from demur.triage.policy import Flags, Floats
from demur.triage.promises import Outcomes, Target

GRID_POINTS = 200
STARTS = 3


@dataclass(frozen=True)
class Plan:
    """Fixed from the tuning cases, before any certifying case is looked at."""

    thresholds: Floats  # ascending, which is the order of testing
    starts: tuple[int, ...]


def certify(tuning: Outcomes, certifying: Outcomes, target: Target) -> float | None:
    """The certified threshold that answers most, or None."""
    plan = make_plan(tuning, certifying.unit_count, target)
    passed = certified(certifying, plan, target) & met_as_counted(certifying, plan.thresholds, target)
    return float(plan.thresholds[passed][-1]) if passed.any() else None


def uncertified_threshold(tuning: Outcomes, others: Outcomes, target: Target) -> float | None:
    """The threshold that answers most and merely looks good on the other cases."""
    thresholds = _grid(tuning)
    passed = met_as_counted(others, thresholds, target) & others.answered(thresholds).any(1)
    return float(thresholds[passed][-1]) if passed.any() else None


def make_plan(tuning: Outcomes, certifying_units: int, target: Target) -> Plan:
    """Start where the tuning cases predict the strongest evidence, and at stricter thresholds in reserve.

    No start is so strict that too few cases would be answered to pass even without an error.
    """
    thresholds = _grid(tuning)
    expected = [seen.scaled(certifying_units / tuning.unit_count) for seen in gather(tuning, thresholds, target)]
    # The sum is smallest where every promise has room, even if one of them is the weakest throughout.
    weakness = np.sum([evidence.p_kept() for evidence in expected], axis=0)
    best = len(weakness) - 1 - int(weakness[::-1].argmin())
    large_enough = np.flatnonzero(expected[0].flawless().p_kept()[: best + 1] <= (1 - target.confidence) / STARTS)
    # Evidence by patient varies little between thresholds, and is too scarce to share out unless it is ample.
    can_spare = not target.every_image or weakness[best] <= (1 - target.confidence) / STARTS**2
    first = large_enough[0] if len(large_enough) and can_spare else best
    return Plan(thresholds, tuple(np.unique(np.linspace(first, best, STARTS + 1)[1:].round().astype(int)).tolist()))


def certified(certifying: Outcomes, plan: Plan, target: Target) -> Flags:
    # A threshold breaks the target if it breaks any promise, so the largest p-value is the valid one.
    p_values = np.max([evidence.p_kept() for evidence in gather(certifying, plan.thresholds, target)], axis=0)
    return fixed_sequences(p_values, plan.starts, 1 - target.confidence)


def met_as_counted(outcomes: Outcomes, thresholds: Floats, target: Target) -> Flags:
    """Whether the rates hold image by image. By patient, a few with many wrong images could hide."""
    each_alone = replace(outcomes, units=np.arange(len(outcomes)))
    found = gather(each_alone, thresholds, replace(target, every_image=False))
    return np.asarray(np.all([seen.failures <= seen.rate * seen.trials for seen in found], axis=0))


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


def _grid(tuning: Outcomes) -> Floats:
    coverages = np.arange(1, GRID_POINTS + 1) / GRID_POINTS
    return np.unique(np.quantile(tuning.scores, coverages, method="inverted_cdf").clip(0))
