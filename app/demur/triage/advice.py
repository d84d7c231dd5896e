"""When nothing can be certified, say what could be."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import binom

from demur.triage.certify import Outcomes, Promise, Target, certify, make_plan, promises

ROUND_RATES = [step * scale for scale in (1e-3, 1e-2, 1e-1) for step in (1, 1.5, 2, 2.5, 3, 4, 5, 7.5)][:-1]
MAX_CASES = 1_000_000


def least_cases(rate: float, confidence: float) -> int:
    """The fewest trials that certify `rate`, when none of them fails."""
    return math.ceil(math.log(1 - confidence) / math.log(1 - rate))


def explain_failure(tuning: Outcomes, certifying: Outcomes, target: Target, labels: Sequence[str]) -> str:
    if certify(tuning, certifying, target) is not None:
        return (
            "One image of each group meets the target, but all the images together do not: "
            "the groups with many images are answered wrongly too often."
        )
    evidence = promises(certifying, make_plan(tuning, len(certifying), target).thresholds, target)
    best = int(np.sum([promise.p_values() for promise in evidence], axis=0).argmin())
    subjects = ["answered cases", *(f"cases of {labels[number]!r}" for number in target.max_miss)]
    lines = [
        f"Cannot certify that with {target.confidence * 100:g}% confidence on {len(certifying)} independent cases."
    ]
    for promise, subject in zip(evidence, subjects, strict=True):
        lines.append(_shortfall(promise, best, subject, len(certifying), target.confidence))
    return "\n".join([*lines, _reachable(tuning, certifying, target, labels)])


def _shortfall(promise: Promise, at: int, subject: str, cases: int, confidence: float) -> str:
    trials, failures = int(promise.trials[at]), int(promise.failures[at])
    seen = (
        f"At best, {failures} of {trials} {subject} were wrong. {promise.rate * 100:g}% takes at least "
        f"{least_cases(promise.rate, confidence)} with no error."
    )
    if not trials:
        return seen
    sizes = np.unique(np.geomspace(trials, MAX_CASES, 50_000).astype(int))
    enough = sizes[binom.cdf(np.ceil(sizes * failures / trials), sizes, promise.rate) <= 1 - confidence]
    if not len(enough):
        return f"{seen} At this error rate, more cases will not help: the model must improve."
    more = math.ceil((enough[0] - trials) * cases / trials)
    if not more:
        return f"{seen} That is enough only if it is the one threshold tried."
    return f"{seen} At this error rate, about {more} more certifying cases are needed."


def _reachable(tuning: Outcomes, certifying: Outcomes, target: Target, labels: Sequence[str]) -> str:
    """Raise all rates below a common floor, until the test passes."""
    for floor in ROUND_RATES:
        misses = {number: max(rate, floor) for number, rate in target.max_miss.items()}
        for error in dict.fromkeys([target.max_error, max(target.max_error, floor)]):
            if certify(tuning, certifying, replace(target, max_error=error, max_miss=misses)) is not None:
                flags = "".join(f" --max-miss {labels[number]}={rate:g}" for number, rate in misses.items())
                return f"These cases reach --max-error {error:g}{flags}."
    return "These cases reach no target below 50% error."
