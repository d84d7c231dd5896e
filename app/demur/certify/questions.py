"""Certify each of a task's questions by itself, so that one which fails does not block the rest."""

from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Flags
from demur.certify.advice import least_units
from demur.certify.promises import Outcomes, Target
from demur.certify.thresholds import certify, uncertified_threshold
from demur.tasks.questions import Question
from demur.wording import counted

NOT_SHOWN = "The images that tested it did not show its promise kept."


def target_for(question: Question, among: int) -> Target:
    """Each question picks its own threshold, so any may be the one that passes by luck. They share the risk equally.

    That is Bonferroni's correction. Those that end with no certificate keep their share.
    """
    target = Target.of(question.guarantee, question.classes)
    return replace(target, confidence=shared_confidence(target.confidence, among))


def shared_confidence(confidence: float, among: int) -> float:
    """That of each of so many tests, for all to hold together."""
    return confidence if among == 1 else 1 - (1 - confidence) / among


@dataclass(frozen=True)
class QuestionTrial:
    question: Question
    target: Target
    tuning: Outcomes
    certifying: Outcomes
    at_worst: Outcomes  # those, and the images of their sample that got no label
    threshold: float | None = None
    too_few: str | None = None  # why it was not even tested

    def run(self, *, least_positives: int, noun: str, promises_nothing: bool = False) -> "QuestionTrial":
        if too_few := self._lack_of_examples(least_positives, noun):
            return replace(self, too_few=too_few)
        choose_threshold = uncertified_threshold if promises_nothing else certify
        return replace(self, threshold=choose_threshold(self.tuning, self.at_worst, self.target))

    @property
    def answered(self) -> Flags:
        if self.threshold is None:
            return np.zeros(len(self.certifying), bool)
        return np.asarray(self.certifying.answered(np.array([self.threshold]))[0])

    @property
    def errors(self) -> int:
        return int((self.answered & self.certifying.wrong).sum())

    @property
    def result(self) -> float | str:
        """Its threshold, or why it has none."""
        return (self.too_few or NOT_SHOWN) if self.threshold is None else self.threshold

    def _lack_of_examples(self, least: int, noun: str) -> str | None:
        """With hardly any, a finding passes by never being found, or by always being."""
        if not least:
            return None
        if not len(self.tuning):
            return "No tuning image was labelled for it."
        to_show_few_misses = [least_units(rate, self.target.confidence) for rate in self.target.max_miss.values()]
        positives, negatives = (self.certifying.among(self.certifying.truth == truth).unit_count for truth in (1, 0))
        if positives < (needed := max([least, *to_show_few_misses])):
            return (
                f"Too few positives: it was present in {counted(positives, noun)}, and certifying it takes {needed:,}."
            )
        if negatives < least:
            return (
                f"Too few negatives: it was absent in {counted(negatives, noun)}, and certifying it takes {least:,}. "
                "If a blank means absent, pass --blank absent to train and to calibrate."
            )
        return None
