"""Run a model over labelled images, by the code that serves."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from demur.arrays import Array, Flags, Floats, Indices
from demur.certify.promises import Outcomes
from demur.datasets import ImageSet, LabelledImage
from demur.errors import DataError, ImageError, InferenceError
from demur.predictor import BATCH_SIZE, Predictor
from demur.progress import track
from demur.schema import Score
from demur.tasks import Task
from demur.tasks.questions import UNKNOWN, Question, Truth, is_wrong
from demur.triage.assessment import Assessment
from demur.watch.signs import colour_signs, signs_of

MAX_PROBABILITIES = 100_000_000  # images times classes, at up to 48 bytes each


@dataclass(frozen=True)
class Marked:
    """What a model made of labelled images, beside what their labels say."""

    found: Assessment
    truth: Indices  # [images, questions]
    dice: Floats  # [images], of an outline
    units: Indices
    unlabelled: Flags | None = None  # [images, questions], where the truth is a guess at the worst

    @classmethod
    def join(cls, batches: Sequence[tuple[Assessment, Truth]], units: Indices) -> "Marked":
        assessments, truths = zip(*batches, strict=True)
        answers, dice = map(np.concatenate, zip(*truths, strict=True))
        return cls(Assessment.join(assessments), answers, dice, units)

    @cached_property
    def known(self) -> Flags:
        return np.asarray(self.truth != UNKNOWN)

    @cached_property
    def wrong(self) -> Flags:
        return is_wrong(self.found.said, self.truth)

    def each_answer(self, rows: Indices | slice = slice(None)) -> tuple[Flags, Flags, Indices]:
        """For each known question of those rows: whether it was answered, whether it is wrong, and its unit."""
        known = self.known[rows]
        units = np.broadcast_to(self.units[rows, None], known.shape)
        return self.found.questions_answered[rows][known], self.wrong[rows][known], units[known]

    def at_worst(self, images: Sequence[LabelledImage]) -> "Marked":
        """A finding of which a reviewer could not tell may be just the model's mistake, so it is taken for one."""
        is_exported = np.array([image.is_exported for image in images])
        untold = ~self.known & is_exported[:, None]
        return replace(self, truth=np.where(untold, 1 - self.found.said, self.truth), unlabelled=untold)

    def outcomes(self, question: int, score: Score, rows: Indices | None = None) -> Outcomes:
        """On those of the rows for which the question's truth is known. By default, on all of them."""
        found, rows = self.found, np.arange(len(self.truth)) if rows is None else rows
        rows = rows[self.known[rows, question]]
        scores, said = found.question_scores[score][rows, question], found.said[rows, question]
        outcomes = Outcomes(scores, ~found.unfamiliar[rows], said, self.truth[rows, question], self.units[rows])
        return outcomes if self.unlabelled is None else replace(outcomes, unlabelled=self.unlabelled[rows, question])


def in_batches(indices: Indices, predictor: Predictor) -> list[Indices]:
    size = min(BATCH_SIZE, predictor.batch_size_limit)
    return [indices[start : start + size] for start in range(0, len(indices), size)]


def assess_in_batches(
    predictor: Predictor, images: ImageSet, indices: Indices, description: str
) -> Iterator[tuple[Indices, Assessment]]:
    if len(indices) > (most := MAX_PROBABILITIES // len(predictor.manifest.labels)):
        raise DataError(f"With this many classes, {len(indices):,} images take too much memory. Give at most {most:,}.")
    for batch in track(in_batches(indices, predictor), description):
        assessment = predictor.assess(images.pixels(batch))
        if not assessment.sound.all():
            name = images.entries[batch[assessment.sound.argmin()]].name
            raise InferenceError(f"The network returns NaN for {name!r}.")
        yield batch, assessment


def assess_all(predictor: Predictor, images: ImageSet, indices: Indices, description: str) -> Assessment:
    return Assessment.join(part for _, part in assess_in_batches(predictor, images, indices, description))


def mark_all(
    predictor: Predictor,
    images: ImageSet,
    indices: Indices,
    description: str,
    min_dice: float | None,
    task: Task | None = None,
) -> Marked:
    """`task` stands in for the model's own, to respell its labels."""
    task = task or predictor.task
    batches = [
        (found.lightened(), task.truth(images.at(batch), found, min_dice))
        for batch, found in assess_in_batches(predictor, images, indices, description)
    ]
    return Marked.join(batches, images.units[indices])


def signs_for(images: ImageSet, indices: Indices, found: Assessment, score: Score) -> Array:
    colours = np.concatenate([colour_signs(images.pixels([index])) for index in indices])
    return signs_of(colours, found, score)


def assess_gaps(predictor: Predictor, images: ImageSet) -> list[Assessment | None]:
    """For each image of the random sample that got no label. None where its file is missing."""
    gaps: list[Assessment | None] = [None] * images.sample_gaps
    for place, file in enumerate(images.entries[0].unlabelled[: len(gaps)]):
        with suppress(ImageError):
            gaps[place] = predictor.assess([images.read(file, images.preprocessing)]).lightened()
    return gaps


def with_gaps(outcomes: Outcomes, gaps: Sequence[Assessment | None], question: Question, score: Score) -> Outcomes:
    """Add those images, each as wrong. They may be just the model's mistakes. A missing one counts as a sure answer."""
    count, labels, guarantee = len(gaps), question.classes, question.guarantee
    scores, familiar, predicted = np.zeros(count), np.ones(count, bool), np.zeros(count, np.intp)
    for place, found in enumerate(gaps):
        if found:
            scores[place] = found.question_scores[score][0, question.number]
            familiar[place], predicted[place] = not found.unfamiliar[0], found.said[0, question.number]
    # The worst true label is one whose misses are promised to be rare, and else one that counts most.
    by_harm = sorted(labels, key=lambda label: (guarantee.max_miss.get(label, 1), -guarantee.mix.get(label, 0)))
    worst, next_worst = (labels.index(label) for label in by_harm[:2])
    truth = np.where(predicted == worst, next_worst, worst)
    units = outcomes.units.max(initial=0) + 1 + np.arange(count)
    added = Outcomes(scores, familiar, predicted, truth, units, unlabelled=np.ones(count, bool))
    return outcomes + added.among(familiar)
