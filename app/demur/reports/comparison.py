"""Two models on the same images."""

from dataclasses import dataclass, replace

import numpy as np

from demur.arrays import Flags, Floats, Indices
from demur.calibration.measuring import Marked, mark_all
from demur.certify.clustered import Counts, difference
from demur.datasets import ImageSet
from demur.datasets.record import Record, Role, roles_of
from demur.errors import DataError
from demur.predictor import Predictor
from demur.reports.figures import Compared, Rate, Side, Triage
from demur.schema import ModelInfo
from demur.spelling import spelt_as
from demur.tasks import Task
from demur.wording import counted, listed


@dataclass(frozen=True)
class Answers:
    """One model's, in the other's spelling where that has the class."""

    model: ModelInfo
    labels: np.ndarray  # [images], in words
    answered: Flags  # [images, questions]
    wrong: Flags  # [images, questions]
    dice: Floats
    each: tuple[Flags, Flags, Indices]  # as `Marked.each_answer` gives them

    @classmethod
    def of(cls, model: ModelInfo, task: Task, marked: Marked, rows: Indices) -> "Answers":
        labels = np.array([task.numbers_in_words(said) for said in marked.found.said[rows]], object)
        answered = marked.found.questions_answered[rows]
        return cls(model, labels, answered, marked.wrong[rows], marked.dice[rows], marked.each_answer(rows))

    @property
    def has_a_mistake(self) -> Flags:
        return np.asarray((self.wrong & self.answered).any(1))

    def in_words(self, place: int) -> str:
        return str(self.labels[place]) if np.isnan(self.dice[place]) else f"Dice {self.dice[place]:.3f}"

    def side(self) -> Side:
        triage, (_, wrong, units) = Triage.of(*self.each), self.each
        return Side(self.model, triage.coverage, triage.error, Rate.by_unit(wrong, units))


@dataclass(frozen=True)
class Comparison:
    rows: Indices  # of the evaluation
    own: Answers
    other: Answers
    figures: Compared

    @property
    def differing(self) -> Indices:
        """Places among `rows`. First come those that one model answered wrongly."""
        places = np.flatnonzero(_differ(self.own, self.other))
        is_harmful = self.own.has_a_mistake | self.other.has_a_mistake
        return places[np.argsort(~is_harmful[places], kind="stable")]


def compare(
    predictor: Predictor, marked: Marked, images: ImageSet, indices: Indices, other: Predictor, *, only_unseen: bool
) -> Comparison:
    """`marked` is what `predictor` made of the images at `indices`. Its guarantee says when any outline is wrong."""
    as_other_sees = _as_seen_by(other, images)
    place_of = {entry: place for place, entry in enumerate(as_other_sees.entries)}
    entries = [images.entries[index] for index in indices]
    places = np.array([place_of.get(entry, -1) for entry in entries])
    is_spent = (places >= 0) & (roles_of(as_other_sees, Record(other.spent))[places] < Role.TEST)
    unfair = {
        f"{other.name} cannot read": places < 0,
        f"helped to make {other.name}": is_spent & only_unseen,
        "are outside the random sample": np.array([not entry.random_sample for entry in entries]),
        "have a blank group id": np.array([entry.group_missing for entry in entries]),
    }
    left_out = [f"{counted(int(flags.sum()), 'image')} that {why}" for why, flags in unfair.items() if flags.any()]
    rows = np.flatnonzero(~np.any(list(unfair.values()), axis=0))
    if not len(rows):
        raise DataError(f"No image is left to compare on, without {listed(left_out)}. Give some that neither has seen.")

    model = predictor.info_for(images.frame)
    own = Answers.of(model, predictor.task, marked, rows)
    its_labels = tuple(spelt_as(label, model.labels) for label in other.info.labels)
    its_task = replace(other.task, labels=its_labels)
    its_marks = mark_all(other, as_other_sees, places[rows], "Comparing", predictor.manifest.min_dice, its_task)
    its_marks = replace(its_marks, units=marked.units[rows])
    theirs = Answers.of(other.info_for(images.frame), its_task, its_marks, np.arange(len(rows)))

    caveats = [f"The comparison leaves out {listed(left_out)}."] if left_out else []
    if is_spent[rows].any():
        caveats.append(f"{other.name} has used some of these images before, so the comparison may flatter it.")
    if lacking := sorted(set(images.strata[indices[rows]]) - {*its_labels, ""}):
        caveats.append(f"{other.name} has no class {listed(lacking)}, so it is wrong on each such image.")
    return Comparison(rows, own, theirs, _figures(own, theirs, caveats))


def _as_seen_by(other: Predictor, images: ImageSet) -> ImageSet:
    preprocessing = other.manifest.preprocessing
    remembered = Record(other.spent).preprocessing(preprocessing)
    if (preprocessing, remembered) == (images.preprocessing, images.recognise_as):
        return images
    return ImageSet(
        images.entries, preprocessing, frame=images.frame, max_pixels=images.max_pixels, recognise_as=remembered
    )


def _differ(own: Answers, other: Answers) -> Flags:
    by_question = (own.answered != other.answered) | (own.wrong != other.wrong)
    return np.asarray((own.labels != other.labels) | by_question.any(1))


def _figures(own: Answers, other: Answers, caveats: list[str]) -> Compared:
    (we_answered, we_erred, units), (they_answered, they_erred, _) = own.each, other.each
    everything = np.ones(len(units), bool)
    return Compared(
        images=len(own.labels),
        units=len(np.unique(units)),
        own=own.side(),
        other=other.side(),
        error_difference=difference(Counts(we_answered, we_erred), Counts(they_answered, they_erred), units),
        coverage_difference=difference(Counts(everything, we_answered), Counts(everything, they_answered), units),
        forced_error_difference=difference(Counts(everything, we_erred), Counts(everything, they_erred), units),
        differing=int(_differ(own, other).sum()),
        caveats=caveats,
    )
