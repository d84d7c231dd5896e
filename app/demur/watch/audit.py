"""Test a guarantee against people's verdicts on a random sample of the traffic.

The sample is read in the order in which it was drawn, so the order in which verdicts arrive changes nothing.
An image with no verdict, or with "cannot tell", never counts in the model's favour: the test for a broken
promise passes over it, and the upper bound takes it for an error.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from demur.schema import Guarantee
from demur.schema.watch import AuditReport, Bounds, Conclusion, PromiseReport
from demur.triage.policy import Flags, Floats
from demur.triage.promises import Numbers, Promise, Target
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
    answered: Flags
    predicted: Numbers
    truth: Numbers  # or UNKNOWN
    units: Numbers  # numbered as they first appear


def audit(sample: Sequence[Drawn], guarantee: Guarantee, labels: Sequence[str], rate: float) -> AuditReport:
    number: dict[str | None, int] = {label: index for index, label in enumerate(labels)}
    numbers: dict[str | int, int] = {}
    owners = [each.case if guarantee.per_group and each.case else place for place, each in enumerate(sample)]
    units = [numbers.setdefault(owner, len(numbers)) for owner in owners]
    names_its_units = not guarantee.per_group or all(each.case for each in sample)  # or all might be one patient
    arrays = _Sample(
        answered=np.array([each.confident for each in sample], bool),
        predicted=np.array([number[each.label] for each in sample], np.intp),
        truth=np.array([number.get(each.verdict, UNKNOWN) for each in sample], np.intp),
        units=np.array(units, np.intp),
    )
    promises = zip(Target.of(guarantee, labels).promises, promised(guarantee), strict=True)
    reports = [_test(promise, words, arrays, labels, can_be_kept=names_its_units) for promise, words in promises]
    conclusions = {report.conclusion for report in reports}
    reviewed, labelled = sum(each.reviewed for each in sample), int((arrays.truth != UNKNOWN).sum())
    return AuditReport(
        rate=rate,
        drawn=len(sample),
        verdicts=labelled,
        cannot_tell=reviewed - labelled,
        unreviewed=len(sample) - reviewed,
        confidence=CONFIDENCE,
        conclusion="broken" if "broken" in conclusions else "kept" if conclusions == {"kept"} else "inconclusive",
        promises=reports,
    )


def _test(promise: Promise, words: str, sample: _Sample, labels: Sequence[str], *, can_be_kept: bool) -> PromiseReport:
    is_known = sample.truth != UNKNOWN
    trials = promise.trials(sample.answered, sample.predicted, sample.truth) & is_known
    failures = trials & sample.answered & (sample.predicted != sample.truth)
    unresolved = ~is_known & _could_fail(promise, sample)

    def by_unit(flags: Flags, among: Flags) -> Floats:
        """A unit has one vote, which its images `among` share. Misses are shared by those of the class."""
        among = among & (trials | unresolved) if promise.kind == "miss" else among
        return np.asarray(np.bincount(sample.units, flags) / np.bincount(sample.units, among).clip(1))

    everyone = np.ones(len(trials), bool)
    as_seen = by_unit(trials, is_known), by_unit(failures, is_known)
    at_worst = by_unit(trials | unresolved, everyone), by_unit(failures | unresolved, everyone)

    def bounds_after(units: int) -> Bounds:
        low, _ = bounds(as_seen[0][:units].sum(), as_seen[1][:units].sum(), promise.rate)
        _, high = bounds(at_worst[0][:units].sum(), at_worst[1][:units].sum(), promise.rate)
        return Bounds(drawn=units, low=low, high=high)

    course = [bounds_after(units) for units in np.unique(np.linspace(0, len(as_seen[0]), COURSE_POINTS, dtype=int))]
    evidence, now = evidence_of_a_break(*as_seen, promise.rate), course[-1]
    conclusion: Conclusion = "inconclusive"
    if evidence >= 1 or now.low > promise.rate:
        conclusion = "broken"
    elif can_be_kept and now.high <= promise.rate and evidence < UNSETTLING:
        conclusion = "kept"
    return PromiseReport(
        promise=words,
        kind=promise.kind,
        label=None if promise.label is None else labels[promise.label],
        limit=promise.rate,
        judged=int(trials.sum()),
        errors=int(failures.sum()),
        unresolved=int(unresolved.sum()),
        low=now.low,
        high=now.high,
        evidence=evidence,
        conclusion=conclusion,
        course=course,
    )


def _could_fail(promise: Promise, sample: _Sample) -> Flags:
    """Whether some true label would make the image a failure."""
    if promise.kind == "error":
        return sample.answered
    says_it = sample.predicted == promise.label
    return np.asarray(sample.answered & (says_it if promise.kind == "false" else ~says_it))
