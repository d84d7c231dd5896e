"""Choose the rule that calls a case, and test it. Each case is one trial, however many images it has.

Tuning cases fix one rule, which does not depend on the threshold for images. A certificate needs both to pass, so
it is false no more often than one of them is: the intersection-union test again, and no confidence is shared out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from demur.arrays import Flags, Floats
from demur.certify.advice import shows_kept
from demur.certify.evidence import Tally
from demur.schema import CertifiedCases, Guarantee
from demur.triage.cases import SUSPICION_SCORES, CaseRule, ClearPositive, SuspicionScore, suspicion_of

THRESHOLDS = (0.999, 0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.001, 0)
DEPTHS = (3, 5, 8)  # one false alarm must not be enough to hide a positive image
GREATER_DEPTHS = (12, 20, 50)  # only where none of those will do
POSITIVE_IMAGES = (1, 2, 4, 8)  # in the hardest case that a rule is chosen for
CLEAR_THRESHOLDS = (0.99, 0.9, 0.5)


@dataclass(frozen=True)
class LabelledCase:
    """For each of its images: the moments of the label's probability, and whether it truly has the label."""

    mean: Floats
    variance: Floats
    has_label: Flags
    unit: int  # cases that share a picture are not independent

    @property
    def is_positive(self) -> bool:
        return bool(self.has_label.any())

    def ranked(self, score: SuspicionScore) -> "Ranked":
        suspicions = suspicion_of(score, self.mean, self.variance)
        order = np.argsort(-suspicions, kind="stable")
        return Ranked(suspicions[order], self.has_label[order])


@dataclass(frozen=True)
class Ranked:
    """A case's images, the most suspicious first."""

    suspicions: Floats
    has_label: Flags

    @cached_property
    def of_negative_images(self) -> Floats:
        return self.suspicions[~self.has_label]

    def is_missed(self, rule: CaseRule) -> bool:
        """By a reader who is right. A clear case gets no credit, since a verdict can make it unclear."""
        return not self.has_label[: rule.most_looks(self.suspicions[: rule.depth])].any()

    def share_missed_alone(self, rule: CaseRule) -> float:
        """Of its positive images, those that would be missed if they were its only one."""
        false_alarms_above = np.cumsum(~self.has_label)[self.has_label]
        highest = np.maximum(self.suspicions[self.has_label], self.of_negative_images.max(initial=0))
        is_found = (false_alarms_above < rule.depth) & (highest >= rule.threshold)
        return 1 - float(is_found.mean())


@dataclass(frozen=True)
class Forecast:
    """What the tuning cases say of one rule."""

    rule: CaseRule
    missed: int
    missed_alone: Floats  # [positive cases]
    looks: float  # at a negative case, on average

    @classmethod
    def of(cls, rule: CaseRule, cases: Sequence[Ranked]) -> "Forecast":
        positive = [case for case in cases if case.has_label.any()]
        return cls(
            rule,
            missed=sum(case.is_missed(rule) for case in positive),
            missed_alone=np.array([case.share_missed_alone(rule) for case in positive]),
            looks=float(np.mean([rule.most_looks(case.of_negative_images[: rule.depth]) for case in cases])),
        )

    def miss_rate_with(self, positive_images: int) -> float:
        """If each case had only so many, drawn from its own."""
        return float(np.mean(self.missed_alone**positive_images))

    def should_pass(self, rate: float, confidence: float, certifying: int) -> bool:
        """On so many positive cases, even if it misses two standard errors more of them."""
        tuning = len(self.missed_alone)
        misses = self.missed + 2 * math.sqrt(self.missed)
        return shows_kept(_tally(rate, tuning, misses).scaled(certifying / tuning), confidence)


def choose_rule(tuning: Sequence[LabelledCase], guarantee: Guarantee, certifying_positives: int) -> CaseRule:
    """The rule that takes the fewest looks, of those that should also keep the promise on harder cases than these.

    A few tuning cases cannot show a rare miss, but their images can. So each positive image is tried as the only
    one in its case, and each case without its positive images stands for a negative one.
    """
    label, rate = guarantee.case_call, guarantee.max_missed_cases
    assert label is not None and rate is not None
    ranked = {score: [case.ranked(score) for case in tuning] for score in SUSPICION_SCORES}
    forecasts = [
        Forecast.of(CaseRule(label=label, score=score, threshold=threshold, depth=depth), ranked[score])
        for score, threshold, depth in product(SUSPICION_SCORES, THRESHOLDS, DEPTHS + GREATER_DEPTHS)
    ]
    likely = [each for each in forecasts if each.should_pass(rate, guarantee.confidence, certifying_positives)]
    rule = _cheapest(likely, rate) or min(forecasts, key=lambda each: (each.missed, each.miss_rate_with(1))).rule
    if guarantee.max_false_cases is None:
        return rule
    return rule.model_copy(update={"clear": _clear_positive(ranked[rule.score], guarantee.max_false_cases)})


def _cheapest(forecasts: Sequence[Forecast], rate: float) -> CaseRule | None:
    for depths, positive_images in product((DEPTHS, GREATER_DEPTHS), POSITIVE_IMAGES):
        safe = [
            each for each in forecasts if each.rule.depth in depths and each.miss_rate_with(positive_images) <= rate
        ]
        if safe:
            return min(safe, key=lambda each: (each.looks, each.miss_rate_with(1))).rule
    return None


def _clear_positive(tuning: Sequence[Ranked], rate: float) -> ClearPositive:
    """Of those that ask for clearly more suspicious images than negative cases have, the one that clears most."""
    candidates = []
    for threshold in CLEAR_THRESHOLDS:
        false_alarms = [(case.of_negative_images >= threshold).sum() for case in tuning]
        seldom_passed = int(np.quantile(false_alarms, 1 - rate / 4, method="higher"))
        candidates.append(ClearPositive(images=seldom_passed + 2, threshold=threshold))
    return max(candidates, key=lambda clear: sum(clear.holds_for(case.suspicions) for case in tuning))


def independent(cases: Sequence[LabelledCase], *, positive: bool) -> list[LabelledCase]:
    """The positive or the negative cases, one of each unit."""
    return list({case.unit: case for case in cases if case.is_positive == positive}.values())


def count_cases(rule: CaseRule, cases: Sequence[LabelledCase]) -> CertifiedCases:
    positive, negative = independent(cases, positive=True), independent(cases, positive=False)
    sizes = [len(case.has_label) for case in positive + negative]
    return CertifiedCases(
        positive=len(positive),
        missed=sum(case.ranked(rule.score).is_missed(rule) for case in positive),
        negative=len(negative),
        false=sum(bool(rule.clear and rule.clear.holds_for(case.ranked(rule.score).suspicions)) for case in negative),
        fewest_images=min(sizes, default=0),
        most_images=max(sizes, default=0),
        fewest_positive_images=min((int(case.has_label.sum()) for case in positive), default=0),
    )


def evidence_on_cases(guarantee: Guarantee, counts: CertifiedCases) -> list[Tally]:
    """In the order of `wording.promised_of_cases`."""
    trials = [
        (guarantee.max_missed_cases, counts.positive, counts.missed),
        (guarantee.max_false_cases, counts.negative, counts.false),
    ]
    return [_tally(rate, cases, failures) for rate, cases, failures in trials if rate is not None]


def _tally(rate: float, cases: int, failures: float) -> Tally:
    return Tally(rate, np.array([cases], float), np.array([failures], float))
