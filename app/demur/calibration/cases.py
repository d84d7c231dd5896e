"""Certify the call on cases: each group of the labelled images is one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from demur.arrays import Indices
from demur.certify.advice import best_rate, least_units, shows_kept, units_needed
from demur.certify.cases import LabelledCase, choose_rule, count_cases, evidence_on_cases, independent
from demur.certify.evidence import Tally
from demur.datasets import ImageSet
from demur.datasets.splits import CalibrationSplit
from demur.errors import CertificationError
from demur.schema import CertifiedCases, Guarantee
from demur.triage.assessment import Assessment
from demur.triage.cases import CaseRule
from demur.wording import counted, stated

# In the order of `evidence_on_cases`: the cases that each promise is about, and its flag.
PROMISES = (("positive case", "--max-missed-cases"), ("negative case", "--max-false-cases"))


@dataclass(frozen=True)
class CaseTrial:
    """One rule, and what it did on the certifying cases."""

    guarantee: Guarantee
    rule: CaseRule
    counts: CertifiedCases

    @classmethod
    def of(cls, guarantee: Guarantee, tuning: list[LabelledCase], certifying: list[LabelledCase]) -> "CaseTrial":
        rule = choose_rule(tuning, guarantee, len(independent(certifying, positive=True)))
        if rule.clear:  # this can only make it hold less often
            largest = max((len(case.has_label) for case in certifying if not case.is_positive), default=0)
            rule = rule.model_copy(update={"clear": rule.clear.model_copy(update={"largest_case": largest})})
        return cls(guarantee, rule, count_cases(rule, certifying))

    def shortfalls(self) -> Iterator[str]:
        """None, if the call is certified."""
        confidence = self.guarantee.confidence
        for (noun, flag), evidence in zip(PROMISES, evidence_on_cases(self.guarantee, self.counts), strict=False):
            if not shows_kept(evidence, confidence):
                yield f"Cannot certify {flag} {evidence.rate:g}. {_what_it_takes(evidence, noun, confidence)}"


def cases_among(images: ImageSet, indices: Indices) -> dict[str, Indices]:
    """For each group, the places in `indices` of its images. A picture that comes twice counts once."""
    places: dict[str, dict[int, int]] = defaultdict(dict)
    for place, index in enumerate(indices):
        if group := images.entries[index].group:
            places[group].setdefault(images.fingerprints[index], place)
    return {group: np.array(list(by_picture.values())) for group, by_picture in places.items()}


def labelled_cases(
    images: ImageSet, indices: Indices, found: Assessment, label: str, column: int
) -> list[LabelledCase]:
    """In the order of `cases_among`. `column` is the label's in the assessment."""
    mean, variance = found.mean[:, column], found.variance[:, column]
    has_label, units = images.labels[indices] == label, images.units[indices]
    return [
        LabelledCase(mean[places], variance[places], has_label[places], int(units[places[0]]))
        for places in cases_among(images, indices).values()
    ]


def why_there_are_no_cases(images: ImageSet, indices: Indices) -> str | None:
    if not images.has_groups(indices):
        return "These images name no cases. Give a table with a group column, such as the slide or the patient."
    if images.sample_gaps or not all(entry.random_sample for entry in images.entries):
        return "These images are a sample of their cases, as an export of verdicts is. Give every image of each case."
    return None


def check_cases(images: ImageSet, split: CalibrationSplit, guarantee: Guarantee) -> None:
    """What can be refused before the model has run."""
    if obstacle := why_there_are_no_cases(images, split.certifying):
        raise CertificationError(f"{obstacle} Or certify no call on cases, with --case-call none.")

    def positive_and_negative(indices: Indices) -> tuple[int, int]:
        units: dict[bool, set[int]] = {True: set(), False: set()}
        for places in cases_among(images, indices).values():
            members = indices[places]
            units[guarantee.case_call in images.labels[members]].add(images.units[members[0]])
        return len(units[True]), len(units[False])

    rates = guarantee.max_missed_cases, guarantee.max_false_cases
    for (noun, flag), rate, cases in zip(PROMISES, rates, positive_and_negative(split.certifying), strict=True):
        if rate is not None and cases < (least := least_units(rate, guarantee.confidence)):
            reachable = best_rate(cases, guarantee.confidence, every_image=False)
            raise CertificationError(
                f"Too few cases: {flag} {rate:g} takes at least {counted(least, noun)} to certify with, beside those "
                f"for tuning, and there are {cases:,}. Add {least - cases:,} or more."
                + (f" These could reach {stated(reachable)} at best." if reachable else "")
            )
    positive_to_tune_on, _ = positive_and_negative(split.tuning)
    if not positive_to_tune_on:
        raise CertificationError(f"No tuning case holds an image of {guarantee.case_call!r}. Add some to val.")


def _what_it_takes(evidence: Tally, noun: str, confidence: float) -> str:
    cases, wrong = int(evidence.trials[0]), int(evidence.failures[0])
    seen = f"{wrong:,} of {counted(cases, noun)} got the wrong call."
    needed = units_needed(evidence, cases, partial(shows_kept, confidence=confidence))
    if needed is None:
        return f"{seen} At that rate, more cases will not help: the model must improve."
    return f"{seen} At that rate it takes about {counted(needed, noun)}, which is {needed - cases:,} more."
