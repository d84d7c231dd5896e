"""Test a guarantee against people's verdicts on a random sample of the traffic.

The sample is read in the order in which it was drawn, so the order in which verdicts arrive changes nothing.
An image with no verdict, or with "cannot tell", never counts in the model's favour: the test for a broken
promise passes over it, and the upper bound takes it for an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.arrays import Flags, Floats, Indices
from demur.certify.promises import Promise, Target
from demur.schema import Guarantee
from demur.schema.watch import AuditReport, Bounds, Conclusion, PromiseReport
from demur.watch.sequential import CONFIDENCE, bounds, evidence_of_a_break
from demur.wording import promised

COURSE_POINTS = 30
UNSETTLING = 0.5  # so much evidence of a recent break, and a good past no longer shows the promise kept
UNKNOWN = -1


@dataclass(frozen=True)
class Drawn:
    """One image of the sample."""

    source: str
    case: str | None
    label: str
    confident: bool
    reviewed: bool
    verdict: str | None


@dataclass(frozen=True)
class _Sample:
    """The drawn images as arrays, with their classes by number."""

    answered: Flags
    predicted: Indices
    truth: Indices  # or UNKNOWN
    units: Indices  # numbered as they first appear

    @classmethod
    def of(cls, drawn: Sequence[Drawn], labels: Sequence[str], *, by_case: bool) -> "_Sample":
        class_number: dict[str | None, int] = {label: number for number, label in enumerate(labels)}
        owners = [each.case if by_case and each.case else place for place, each in enumerate(drawn)]
        unit_number = {owner: number for number, owner in enumerate(dict.fromkeys(owners))}
        return cls(
            answered=np.array([each.confident for each in drawn], bool),
            predicted=np.array([class_number[each.label] for each in drawn], np.intp),
            truth=np.array([class_number.get(each.verdict, UNKNOWN) for each in drawn], np.intp),
            units=np.array([unit_number[owner] for owner in owners], np.intp),
        )


class _Votes(NamedTuple):
    """For each unit, in the order drawn, the shares of its one vote that are trials and that are failures."""

    trials: Floats
    failures: Floats

    @classmethod
    def of(cls, trials: Flags, failures: Flags, units: Indices, voters: Flags) -> "_Votes":
        voters_in_unit = np.bincount(units, weights=voters).clip(min=1)
        return cls(
            trials=np.bincount(units, weights=trials) / voters_in_unit,
            failures=np.bincount(units, weights=failures) / voters_in_unit,
        )

    def totals_after(self, units: int) -> tuple[float, float]:
        return float(self.trials[:units].sum()), float(self.failures[:units].sum())


def audit(sample: Sequence[Drawn], guarantee: Guarantee, labels: Sequence[str], rate: float) -> AuditReport:
    arrays = _Sample.of(sample, labels, by_case=guarantee.per_group)
    names_its_units = not guarantee.per_group or all(each.case for each in sample)  # or all might be one patient
    promises = zip(Target.of(guarantee, labels).promises, promised(guarantee), strict=True)
    reports = [_test(promise, words, arrays, labels, can_be_kept=names_its_units) for promise, words in promises]
    reviewed, labelled = sum(each.reviewed for each in sample), int((arrays.truth != UNKNOWN).sum())
    return AuditReport(
        rate=rate,
        drawn=len(sample),
        verdicts=labelled,
        cannot_tell=reviewed - labelled,
        unreviewed=len(sample) - reviewed,
        confidence=CONFIDENCE,
        conclusion=_overall({report.conclusion for report in reports}),
        promises=reports,
    )


def _overall(conclusions: set[Conclusion]) -> Conclusion:
    if "broken" in conclusions:
        return "broken"
    return "kept" if conclusions == {"kept"} else "inconclusive"


def _test(promise: Promise, words: str, sample: _Sample, labels: Sequence[str], *, can_be_kept: bool) -> PromiseReport:
    """Count twice, as for any missing data: on the images with a verdict, and with the worst for the others.

    The first count can show the promise broken. Only the second can show it kept.
    """
    has_verdict = sample.truth != UNKNOWN
    trials = promise.trials(sample.answered, sample.predicted, sample.truth) & has_verdict
    failures = trials & sample.answered & (sample.predicted != sample.truth)
    unresolved = ~has_verdict & _could_fail(promise, sample)

    # A unit's images share its vote. For a miss rate, only those do that are, or could be, of the class.
    voters = trials | unresolved if promise.kind == "miss" else np.ones(len(trials), bool)
    as_seen = _Votes.of(trials, failures, sample.units, voters & has_verdict)
    at_worst = _Votes.of(trials | unresolved, failures | unresolved, sample.units, voters)

    course = _course(as_seen, at_worst, promise.rate)
    evidence, latest = evidence_of_a_break(as_seen.trials, as_seen.failures, promise.rate), course[-1]
    conclusion: Conclusion = "inconclusive"
    if evidence >= 1 or latest.low > promise.rate:
        conclusion = "broken"
    elif can_be_kept and latest.high <= promise.rate and evidence < UNSETTLING:
        conclusion = "kept"
    return PromiseReport(
        promise=words,
        kind=promise.kind,
        label=None if promise.label is None else labels[promise.label],
        limit=promise.rate,
        judged=int(trials.sum()),
        errors=int(failures.sum()),
        unresolved=int(unresolved.sum()),
        low=latest.low,
        high=latest.high,
        evidence=evidence,
        conclusion=conclusion,
        course=course,
    )


def _course(as_seen: _Votes, at_worst: _Votes, rate: float) -> list[Bounds]:
    """The bounds on the rate as the sample grew, from no unit to all of them."""
    course = []
    for units in np.unique(np.linspace(0, len(as_seen.trials), COURSE_POINTS, dtype=int)).tolist():
        low, _ = bounds(*as_seen.totals_after(units), rate)
        _, high = bounds(*at_worst.totals_after(units), rate)
        course.append(Bounds(drawn=units, low=low, high=high))
    return course


def _could_fail(promise: Promise, sample: _Sample) -> Flags:
    """Whether some true label would make the image a failure."""
    if promise.kind == "error":
        return sample.answered
    says_it = sample.predicted == promise.label
    return np.asarray(sample.answered & (says_it if promise.kind == "false" else ~says_it))
