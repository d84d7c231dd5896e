"""Learn-then-Test (Angelopoulos et al. 2021): choose a threshold whose error rates are certified.

Each threshold of a grid is a hypothesis, "it breaks the target", which tests on independent units may
reject. The family-wise error is at most 1 - confidence, so any rejected threshold can be picked
afterwards. Nothing here assumes that risk grows with the threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Flags, Floats
from demur.certify.evidence import Evidence, gather
from demur.certify.promises import Outcomes, Target

GRID_POINTS = 200
STARTS = 3  # the most sequences that share the level


@dataclass(frozen=True)
class Plan:
    """Fixed from the tuning images, before any certifying image is looked at."""

    thresholds: Floats  # ascending, which is the order of testing
    starts: tuple[int, ...]  # the thresholds, by index, at which a sequence of tests begins


def certify(tuning: Outcomes, certifying: Outcomes, target: Target) -> float | None:
    """The certified threshold that answers most, or None."""
    plan = make_plan(tuning, certifying.unit_count, target)
    passed = certified(certifying, plan, target) & met_as_counted(certifying, plan.thresholds, target)
    return float(plan.thresholds[passed][-1]) if passed.any() else None


def uncertified_threshold(tuning: Outcomes, others: Outcomes, target: Target) -> float | None:
    """The threshold that answers most and merely looks good on the other images."""
    thresholds = _grid(tuning)
    passed = met_as_counted(others, thresholds, target) & others.answered(thresholds).any(1)
    return float(thresholds[passed][-1]) if passed.any() else None


def forecast_coverage(tuning: Outcomes, growth: float, target: Target) -> float:
    """The share of images that a certificate should answer, from `growth` times as many units as these."""
    if not len(tuning):
        return 0
    thresholds = _grid(tuning)
    p_values = np.max([evidence.scaled(growth).p_kept() for evidence in gather(tuning, thresholds, target)], axis=0)
    should_pass = thresholds[p_values <= (1 - target.confidence) / STARTS]
    return float(tuning.answered(should_pass[-1:]).mean()) if len(should_pass) else 0


def make_plan(tuning: Outcomes, certifying_units: int, target: Target) -> Plan:
    """Start where the tuning images forecast the strongest evidence, and at stricter thresholds in reserve.

    The forecast affects only the power of the test. Any plan is valid that has not seen the certifying images.
    """
    thresholds, level = _grid(tuning), 1 - target.confidence
    growth = certifying_units / tuning.unit_count
    forecast = [evidence.scaled(growth) for evidence in gather(tuning, thresholds, target)]
    doubt = total_doubt(forecast)
    best = int(np.flatnonzero(doubt == doubt.min())[-1])  # of equals, the one that answers most

    # Evidence by patient varies little between thresholds, and is too scarce to share out unless it is ample.
    if target.every_image and doubt[best] > level / STARTS**2:
        return Plan(thresholds, starts=(best,))

    # A start is wasted where too few images would be answered to pass, even without an error.
    of_the_error_rate = forecast[0]
    could_pass = of_the_error_rate.flawless().p_kept() <= level / STARTS
    strictest = min(np.flatnonzero(could_pass[:best]).tolist(), default=best)
    return Plan(thresholds, starts=_evenly_spaced(after=strictest, up_to=best))


def total_doubt(evidence: Sequence[Evidence]) -> Floats:
    """At each threshold, the sum of the promises' p-values.

    Unlike their maximum, it is smallest where every promise has room, even if one is the weakest throughout.
    """
    return np.asarray(np.sum([each.p_kept() for each in evidence], axis=0))


def _evenly_spaced(after: int, up_to: int) -> tuple[int, ...]:
    places = np.linspace(after, up_to, STARTS + 1)[1:]
    return tuple(sorted({round(place) for place in places}))


def certified(certifying: Outcomes, plan: Plan, target: Target) -> Flags:
    """Which thresholds pass.

    One breaks the target if it breaks any promise, so its p-value is the largest of theirs: the
    intersection-union test of Berger (1982).
    """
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
    """The thresholds that answer evenly spaced shares of the tuning images."""
    coverages = np.arange(1, GRID_POINTS + 1) / GRID_POINTS
    return np.unique(np.quantile(tuning.scores, coverages, method="inverted_cdf").clip(0))
