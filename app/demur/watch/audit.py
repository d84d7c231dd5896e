"""Test a guarantee against people's verdicts on a random sample of the traffic.

The sample is read in the order in which it was drawn, so the order in which verdicts arrive changes nothing.
Only the images with a verdict can show a promise broken. It is shown kept only with all others taken for errors.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from demur.certify.promises import Promise, Target
from demur.schema import Guarantee
from demur.schema.watch import AuditReport, Bounds, Conclusion, PromiseReport
from demur.watch.sequential import CONFIDENCE, bounds
from demur.watch.tally import Drawn, PromiseTally, Tally
from demur.wording import promised

COURSE_POINTS = 30
UNSETTLING = 0.5  # so much evidence of a recent break, and a good past no longer shows the promise kept


@dataclass(frozen=True)
class Terms:
    """What is audited. Its units are images, or cases where the guarantee is by patient."""

    guarantee: Guarantee
    labels: Sequence[str]

    @property
    def by_case(self) -> bool:
        return self.guarantee.per_group

    @cached_property
    def promises(self) -> list[Promise]:
        return Target.of(self.guarantee, self.labels).promises

    def tally(self, drawn: Sequence[Drawn]) -> Tally:
        return Tally.of(drawn, self.promises, self.labels, by_case=self.by_case)


class Audit(NamedTuple):
    report: AuditReport
    tally: Tally


def audit(terms: Terms, units: int, tally_of_first: Callable[[int], Tally], rate: float) -> Audit:
    """`rate` is the share of the traffic that is drawn."""
    sizes = np.unique(np.linspace(0, units, COURSE_POINTS, dtype=int)).tolist()
    course = {size: tally_of_first(size) for size in sizes}
    whole = course[units]
    names_its_units = not terms.by_case or whole.with_a_case == whole.drawn  # or all might be one patient

    reports = []
    for number, (promise, words) in enumerate(zip(terms.promises, promised(terms.guarantee), strict=True)):
        its_course = {size: tally.promises[number] for size, tally in course.items()}
        reports.append(_test(promise, words, its_course, terms.labels, can_be_kept=names_its_units))
    report = AuditReport(
        rate=rate,
        drawn=whole.drawn,
        verdicts=whole.labelled,
        cannot_tell=whole.reviewed - whole.labelled,
        unreviewed=whole.drawn - whole.reviewed,
        confidence=CONFIDENCE,
        conclusion=_overall({report.conclusion for report in reports}),
        promises=reports,
    )
    return Audit(report, whole)


def _overall(conclusions: set[Conclusion]) -> Conclusion:
    if "broken" in conclusions:
        return "broken"
    return "kept" if conclusions == {"kept"} else "inconclusive"


def _test(
    promise: Promise, words: str, tallies: dict[int, PromiseTally], labels: Sequence[str], *, can_be_kept: bool
) -> PromiseReport:
    """`tallies` follow the sample as it grew, from no unit to all of them."""
    course = [_bounds(units, tally, promise.rate) for units, tally in tallies.items()]
    latest = course[-1]
    whole = tallies[latest.drawn]
    evidence = whole.cusum.evidence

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
        judged=whole.judged,
        errors=whole.errors,
        unresolved=whole.unresolved,
        low=latest.low,
        high=latest.high,
        evidence=evidence,
        conclusion=conclusion,
        course=course,
    )


def _bounds(units: int, tally: PromiseTally, rate: float) -> Bounds:
    low, _ = bounds(tally.as_seen.trials, tally.as_seen.failures, rate)
    _, high = bounds(tally.at_worst.trials, tally.at_worst.failures, rate)
    return Bounds(drawn=units, low=low, high=high)
