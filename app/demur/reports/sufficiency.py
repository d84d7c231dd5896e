"""Whether there are enough images to tell, and how many it takes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from demur.arrays import Indices
from demur.certify.advice import least_units
from demur.certify.outcome import Examination
from demur.certify.promises import are_large_groups
from demur.datasets import ImageSet
from demur.datasets.splits import evidence_among
from demur.schema import Guarantee
from demur.tasks import Task
from demur.tasks.questions import Question
from demur.wording import counted, stated

# A model with no guarantee has no rate to test, so a loose one says how little its images can show.
LOOSE_GUARANTEE = Guarantee(max_error=0.05, confidence=0.95)


@dataclass(frozen=True)
class Sufficiency:
    units: int  # the independent patients or images that may test a promise
    least: int  # those that it takes, if all are answered and none is wrong
    noun: str

    @classmethod
    def of(cls, guarantee: Guarantee | None, task: Task, images: ImageSet, indices: Indices) -> "Sufficiency":
        evidence, has_groups = indices[evidence_among(images, indices)], images.has_groups(indices)
        units = len(np.unique(images.units[evidence]))
        noun = "patient" if has_groups else "image"
        if guarantee is None:
            return cls(units, least_units(LOOSE_GUARANTEE.max_error, LOOSE_GUARANTEE.confidence), noun)
        if guarantee.per_group and not has_groups:
            units, noun = 0, "patient"
        every_image = units > 0 and has_groups and are_large_groups(len(evidence), units)
        return cls(units, _least_to_keep(task.questions(guarantee), every_image=every_image), noun)

    @property
    def falls_short(self) -> bool:
        """Even a model that never errs could not pass."""
        return self.units < self.least

    def is_too_few_for(self, examination: Examination) -> bool:
        if examination.outcome == "inconclusive":
            return self.falls_short or not examination.obstacles
        return examination.outcome == "uncertified" and self.falls_short

    def in_words(self, examination: Examination) -> Iterator[str]:
        """How many there are, and how many it takes, where they are too few for `examination`."""
        if examination.outcome == "uncertified":
            yield (
                f"There are too few {self.noun}s to tell its error rate closely: {self.units:,}. Even with no wrong "
                f"answer, it takes {self.least:,} to show a rate of at most {stated(LOOSE_GUARANTEE.max_error)}."
            )
            return
        yield f"The evidence is {counted(self.units, 'distinct image' if self.noun == 'image' else self.noun)}."
        more, at_least = examination.more_needed, f"To pass takes at least {self.least:,}, even with no wrong answer."
        if examination.obstacles:
            yield at_least
        elif more and examination.trend == "kept":
            yield f"At the rates seen so far, it takes about {self.units + more:,} to pass, which is {more:,} more."
        elif more and examination.trend == "unknown":
            yield f"There are no answers yet on which to test a promise, so to pass takes at least {more:,} more."
        else:
            yield (
                f"At the rates seen so far it would not pass: about {more:,} more would show a promise broken."
                if more
                else "A rate seen so far is so close to its limit that more may never settle it."
            )
            if self.falls_short:
                yield at_least


def _least_to_keep(questions: Sequence[Question], *, every_image: bool) -> int:
    """The fewest units that can show every promise kept. The strictest one decides."""
    needs = []
    for guarantee in (question.guarantee for question in questions):
        strictest = min([guarantee.max_error, *guarantee.max_miss.values(), *guarantee.max_false.values()])
        of_cases = filter(None, [guarantee.max_missed_cases, guarantee.max_false_cases])
        needs.append(least_units(strictest, guarantee.confidence, every_image=every_image))
        needs += [least_units(rate, guarantee.confidence) for rate in of_cases]
    return max(needs)
