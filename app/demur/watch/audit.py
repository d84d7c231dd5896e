"""Test a guarantee against people's verdicts on a random sample of the traffic.

The sample is read in the order in which it was drawn, so the order in which verdicts arrive changes nothing.
Only the images with a verdict can show a promise broken. It is shown kept only with all others taken for errors.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from demur.certify.promises import Promise, Target
from demur.certify.questions import shared_confidence
from demur.schema import Guarantee
from demur.schema.watch import AuditReport, Bounds, Conclusion, PromiseReport
from demur.tasks import ClassTask, Task
from demur.watch.sequential import CONFIDENCE, Units, convincing
from demur.watch.tally import Drawn, PromiseTally, Tally
from demur.wording import promised_of_cases

CALM = 0.5  # with more evidence of a recent break, a good past no longer shows the promise kept
SUSPECT = 0.5  # with so much evidence against it, a source takes the blame for a broken pool
ONE_RIGHT_ANSWER = Units([(1, 0, 1)])
MOST_FORECAST = 1_000_000  # verdicts
CALL_LABELS = NEGATIVE, POSITIVE = "negative", "positive"


@dataclass(frozen=True)
class Terms:
    """What is audited."""

    promises: list[Promise]
    words: list[str]  # for each promise
    labels: Sequence[str]  # the answers to a question
    by_patient: bool = False  # each case counts the same, however many images it has
    confidence: float = CONFIDENCE
    findings: Sequence[str] = ()

    @classmethod
    def of(cls, guarantee: Guarantee, labels: Sequence[str]) -> "Terms":
        """For a classifier."""
        return cls.of_a_task(guarantee, ClassTask(tuple(labels)))

    @classmethod
    def of_a_task(cls, guarantee: Guarantee, task: Task) -> "Terms":
        """Any one finding could suspend the model, so they share the risk of a false alarm."""
        questions = task.questions(guarantee)
        promises = [
            replace(promise, question=question.number)
            for question in questions
            for promise in Target.of(question.guarantee, question.classes).promises
        ]
        words = [promise for question in questions for promise in task.audited(question)]
        confidence = shared_confidence(CONFIDENCE, among=len(questions))
        return cls(promises, words, task.answers, guarantee.per_group, confidence, task.findings)

    @classmethod
    def of_a_probation(cls, guarantee: Guarantee, task: Task) -> "Terms":
        """To clear a source is to certify it anew, so that takes the guarantee's own confidence."""
        return replace(cls.of_a_task(guarantee, task), confidence=guarantee.confidence)

    @classmethod
    def of_calls(cls, guarantee: Guarantee) -> "Terms":
        """Here a whole case stands in the place of an image, and its call is its label."""
        rates = {POSITIVE: guarantee.max_missed_cases, NEGATIVE: guarantee.max_false_cases}
        promises = [
            Promise("miss", rate, CALL_LABELS.index(truth)) for truth, rate in rates.items() if rate is not None
        ]
        return cls(promises, promised_of_cases(guarantee), CALL_LABELS)

    def tally(self, drawn: Sequence[Drawn]) -> Tally:
        return Tally.of(
            drawn, self.promises, self.labels, by_patient=self.by_patient, questions=len(self.findings) or 1
        )

    def subject_of(self, promise: Promise) -> str | None:
        """The finding or the class that it is about."""
        if self.findings:
            return self.findings[promise.question]
        return None if promise.label is None else self.labels[promise.label]


@dataclass(frozen=True)
class PromiseTest:
    promise: Promise
    words: str
    tally: PromiseTally
    terms: Terms
    can_be_kept: bool

    @cached_property
    def evidence(self) -> float:
        """That the promise is broken, lately or all along. 1 shows it."""
        all_along = self.tally.as_seen.against_as_low_as(self.promise.rate, self.promise.rate) / self._enough
        return max(self._of_late, all_along)

    @cached_property
    def conclusion(self) -> Conclusion:
        if self.evidence >= 1:
            return "broken"
        is_bounded = all(units.against_as_high_as(self.promise.rate) >= self._enough for units in self._at_worst)
        return (
            "kept" if self.can_be_kept and is_bounded and self._is_calm and self.tally.excess <= 0 else "inconclusive"
        )

    @cached_property
    def bounds(self) -> tuple[float, float]:
        rate, confidence = self.promise.rate, self.terms.confidence
        high = max(units.upper_bound(rate, confidence) for units in self._at_worst)
        return self.tally.as_seen.lower_bound(rate, confidence), high

    def verdicts_to_keep(self, so_far: int) -> int | None:
        """How many more would show it kept, if they were like those so far. None if no number would."""
        if not self.can_be_kept or self.tally.excess > 0:
            return None
        so_far = max(so_far, self.tally.judged, 1)  # one finding may be settled where its whole image is not
        seen = self.tally.as_seen + self.tally.cannot_tell
        like, size = (seen, so_far) if seen.kinds else (ONE_RIGHT_ANSWER, 1)
        already = so_far if seen.kinds else 0

        def would_convince(more: int) -> bool:
            return like.against_as_high_as(self.promise.rate, growth=(already + more) / size) >= self._enough

        needed = bisect_left(range(MOST_FORECAST), True, key=would_convince)
        to_calm_down = 0 if self._is_calm else round(1 / self.promise.rate)  # about so many pass for each error
        return max(needed, to_calm_down) if needed < MOST_FORECAST else None

    @property
    def _of_late(self) -> float:
        return self.tally.cusum.evidence_among(len({promise.question for promise in self.terms.promises}))

    @property
    def _is_calm(self) -> bool:
        return self._of_late < CALM

    @property
    def _enough(self) -> float:
        return convincing(self.terms.confidence)

    @property
    def _at_worst(self) -> list[Units]:
        """By case, a few good slides prove nothing. By image, a large bad one cannot hide among small ones."""
        return [self.tally.at_worst] if self.terms.by_patient else [self.tally.at_worst, self.tally.images_at_worst]


class Audit:
    def __init__(self, terms: Terms, tally: Tally) -> None:
        self.terms, self.tally = terms, tally
        names_its_patients = not terms.by_patient or tally.with_a_case == tally.drawn  # or all might be of one
        self.tests = [
            PromiseTest(promise, words, its_tally, terms, can_be_kept=names_its_patients)
            for promise, words, its_tally in zip(terms.promises, terms.words, tally.promises, strict=True)
        ]
        self.conclusion = overall(test.conclusion for test in self.tests)
        self.weakest = max(self.tests, key=lambda test: test.evidence)

    @property
    def finding(self) -> str:
        """On the promise that is most in doubt."""
        test = self.weakest
        return f"It promised that {test.words}. By then the audit had found {test.tally.errors} in {test.tally.judged}."

    @cached_property
    def verdicts_needed(self) -> int | None:
        """Further ones, to show every promise kept."""
        if self.conclusion != "inconclusive":
            return None
        needs = [test.verdicts_to_keep(self.tally.reviewed) for test in self.tests]
        if None in needs:
            return None
        outstanding = self.tally.drawn - self.tally.reviewed  # these count as errors until they come
        return max(1, outstanding, *filter(None, needs))

    def report(self, rate: float, earlier: Sequence["Audit"] = ()) -> AuditReport:
        """`rate` is the share that is drawn. `earlier` audits follow the sample as it grew."""
        tally, course = self.tally, [*earlier, self]
        return AuditReport(
            rate=rate,
            drawn=tally.drawn,
            verdicts=tally.labelled,
            cannot_tell=tally.reviewed - tally.labelled,
            unreviewed=tally.drawn - tally.reviewed,
            unsettled=tally.unsettled,
            confidence=self.terms.confidence,
            conclusion=self.conclusion,
            verdicts_needed=self.verdicts_needed,
            promises=[
                self._report_on(test, [audit._bounds_of(number) for audit in course])
                for number, test in enumerate(self.tests)
            ],
        )

    def _bounds_of(self, promise: int) -> Bounds:
        low, high = self.tests[promise].bounds
        return Bounds(drawn=self.tally.cases if self.terms.by_patient else self.tally.drawn, low=low, high=high)

    def _report_on(self, test: PromiseTest, course: list[Bounds]) -> PromiseReport:
        promise, tally = test.promise, test.tally
        return PromiseReport(
            promise=test.words,
            kind=promise.kind,
            label=self.terms.subject_of(promise),
            limit=promise.rate,
            judged=tally.judged,
            errors=tally.errors,
            unresolved=tally.unresolved,
            low=course[-1].low,
            high=course[-1].high,
            evidence=test.evidence,
            conclusion=test.conclusion,
            course=course,
        )


def overall(conclusions: Iterable[Conclusion]) -> Conclusion:
    found = set(conclusions)
    if "broken" in found:
        return "broken"
    return "kept" if found == {"kept"} else "inconclusive"


def to_blame(pooled: Audit, by_source: dict[str, Audit]) -> str | None:
    """The source that is to lose its guarantee, if any.

    Where the pooled audit is broken, some source is. Others' errors may have tipped it just before that one's own.
    """
    evidence = {source: audit.weakest.evidence for source, audit in by_source.items()}
    enough = SUSPECT if pooled.conclusion == "broken" else 1
    worst = max(evidence, key=lambda source: evidence[source], default=None)
    return worst if worst is not None and evidence[worst] >= enough else None
