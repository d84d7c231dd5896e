"""Two models on the same images."""

from dataclasses import dataclass

import numpy as np

from demur.arrays import Flags, Indices
from demur.calibration.measuring import assess_all
from demur.certify.clustered import Counts, difference
from demur.datasets import ImageSet
from demur.datasets.record import Record, Role, roles_of
from demur.errors import DataError
from demur.predictor import Predictor
from demur.reports.figures import Compared, Rate, Side
from demur.schema import ModelInfo
from demur.spelling import spelt_as
from demur.triage.assessment import Assessment
from demur.wording import counted, listed


@dataclass(frozen=True)
class Answers:
    """One model's, in the other's spelling where that has the class."""

    model: ModelInfo
    labels: np.ndarray
    answered: Flags
    wrong: Flags

    def side(self, units: Indices) -> Side:
        error = Rate.by_unit(self.wrong[self.answered], units[self.answered])
        return Side(self.model, Rate.by_unit(self.answered, units), error, Rate.by_unit(self.wrong, units))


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
        is_harmful = (self.own.wrong & self.own.answered) | (self.other.wrong & self.other.answered)
        return places[np.argsort(~is_harmful[places], kind="stable")]


def compare(
    model: ModelInfo, found: Assessment, images: ImageSet, indices: Indices, other: Predictor, *, only_unseen: bool
) -> Comparison:
    """`found` is what `model` made of the images at `indices`."""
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

    truth, units = images.labels[indices[rows]], images.units[indices[rows]]
    own = _answers(model, model.labels, found.mean[rows].argmax(1), found.answered[rows], truth)
    assessed = assess_all(other, as_other_sees, places[rows], "Comparing")
    its_labels = [spelt_as(label, model.labels) for label in other.info.labels]
    theirs = _answers(other.info_for(images.frame), its_labels, assessed.mean.argmax(1), assessed.answered, truth)

    caveats = [f"The comparison leaves out {listed(left_out)}."] if left_out else []
    if is_spent[rows].any():
        caveats.append(f"{other.name} has used some of these images before, so the comparison may flatter it.")
    if lacking := sorted(set(truth) - set(its_labels)):
        caveats.append(f"{other.name} has no class {listed(lacking)}, so it is wrong on each such image.")
    return Comparison(rows, own, theirs, _figures(own, theirs, units, caveats))


def _as_seen_by(other: Predictor, images: ImageSet) -> ImageSet:
    preprocessing = other.manifest.preprocessing
    remembered = Record(other.spent).preprocessing(preprocessing)
    if (preprocessing, remembered) == (images.preprocessing, images.recognise_as):
        return images
    return ImageSet(
        images.entries, preprocessing, frame=images.frame, max_pixels=images.max_pixels, recognise_as=remembered
    )


def _answers(model: ModelInfo, labels: list[str], predicted: Indices, answered: Flags, truth: np.ndarray) -> Answers:
    said = np.array(labels, object)[predicted]
    return Answers(model, said, answered, said != truth)


def _differ(own: Answers, other: Answers) -> Flags:
    return np.asarray((own.labels != other.labels) | (own.answered != other.answered))


def _figures(own: Answers, other: Answers, units: Indices, caveats: list[str]) -> Compared:
    everything = np.ones(len(units), bool)
    return Compared(
        images=len(units),
        units=len(np.unique(units)),
        own=own.side(units),
        other=other.side(units),
        error_difference=difference(Counts(own.answered, own.wrong), Counts(other.answered, other.wrong), units),
        coverage_difference=difference(Counts(everything, own.answered), Counts(everything, other.answered), units),
        forced_error_difference=difference(Counts(everything, own.wrong), Counts(everything, other.wrong), units),
        differing=int(_differ(own, other).sum()),
        caveats=caveats,
    )
