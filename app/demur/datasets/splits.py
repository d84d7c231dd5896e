"""Decide which images train, tune, certify and test, keeping each patient and each picture's copies together."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from demur.arrays import Flags, Indices
from demur.datasets.image_set import ImageSet
from demur.datasets.labels import Part
from demur.datasets.record import Record, Role, roles_of
from demur.errors import DataError
from demur.wording import counted

log = logging.getLogger(__name__)

PARTS: tuple[Part, ...] = get_args(Part)
TUNE_AND_CERTIFY = (1 / 3, 2 / 3)
MIN_TUNING_IMAGES, MIN_TUNING_UNITS = 30, 3
MAX_CERTIFYING_PER_TUNING = 10


def split_for_training(
    images: ImageSet, seed: int, shares: Sequence[float] | None = None, units: Indices | None = None
) -> tuple[dict[Part, Indices], Record]:
    """The data's own parts, with those that it lacks cut out of them. `shares` are for data with no parts."""
    unit_of = images.units if units is None else units

    def divide(indices: Indices, *shares: float) -> list[Indices]:
        return _divide_by_seed(images, indices, shares, seed, unit_of)

    train, val, calibration, test = (np.flatnonzero([entry.part == part for entry in images.entries]) for part in PARTS)
    has_own_parts = len(test) > 0 or len(val) > 0 or len(calibration) > 0
    if shares and has_own_parts:
        raise DataError("--split is for data with no parts of its own. Remove the split column, or the flag.")

    if shares:
        train, val, calibration, test = divide(np.arange(len(images)), *shares)
    else:
        if not has_own_parts:
            train, val, test = divide(np.arange(len(images)), 0.6, 0.2, 0.2)
        elif not len(val):
            held_out = 0.1 if len(calibration) else 0.25
            train, val = divide(train, 1 - held_out, held_out)
        if not len(calibration):
            val, calibration = divide(val, *TUNE_AND_CERTIFY)

    if not len(train) or not len(val):
        raise DataError("Too few images, or too few patients, to keep both a train part and a val part.")
    held_out_units = np.delete(images.units, train)
    if leaked := int(np.isin(held_out_units, images.units[train]).sum()):
        log.warning(
            "%d held-out images share a patient or a picture with train. They will not certify or test.", leaked
        )
    parts: dict[Part, Indices] = {"train": train, "val": val, "calibration": calibration, "test": test}
    return parts, with_parts(Record(), images, parts)


def with_parts(record: Record, images: ImageSet, parts: Mapping[Part, Indices]) -> Record:
    """A test part that the data names itself need not be remembered."""
    has_own_test = any(entry.part == "test" for entry in images.entries)
    return record.adding(images, {part: parts[part] for part in PARTS if part != "test" or not has_own_test})


@dataclass(frozen=True)
class CalibrationSplit:
    tuning: Indices
    certifying: Indices
    borrowed: Indices  # those of the certifying images that came from val


def split_for_calibration(images: ImageSet, record: Record) -> CalibrationSplit:
    """Split in two, as Learn-then-Test requires: nothing certifies that has tuned, and neither side has trained.

    Each image takes the side that its role gives it. A side that comes out short then draws on the other.
    """
    role = roles_of(images, record)
    _warn_of_training_images(images, role)
    is_random = np.array([entry.random_sample for entry in images.entries])
    may_certify = _may_certify(images, role)

    tuning = np.flatnonzero((role == Role.VAL) & is_random)
    certifying = np.flatnonzero(np.isin(role, [Role.CALIBRATION, Role.NEW, Role.BORROWED]) & may_certify)
    from_val = np.flatnonzero(role == Role.BORROWED)

    if not len(certifying):
        certifying = from_val = _borrow_from_val(images, record, (role == Role.VAL) & may_certify)
        tuning = np.setdiff1d(tuning, certifying)
    if _too_few_to_tune(images, tuning, certifying):
        given_up, certifying = _divide_by_content(images, certifying, TUNE_AND_CERTIFY)
        tuning = np.union1d(tuning, given_up)
    if not len(certifying):
        raise DataError(
            "No image here can certify: each was left out above, trained the model, picked its checkpoint or is kept "
            "for testing. Give labelled images that the model has not seen."
        )
    return CalibrationSplit(tuning, certifying, borrowed=np.intersect1d(from_val, certifying))


def _borrow_from_val(images: ImageSet, record: Record, candidates: Flags) -> Indices:
    """The certifying share of those candidates whose unit has never tuned this model."""
    has_tuned = np.isin(images.units, images.units[record.holds(images, "val")])
    _, borrowed = _divide_by_content(images, np.flatnonzero(candidates & ~has_tuned), TUNE_AND_CERTIFY)
    return borrowed


@dataclass(frozen=True)
class EvaluationSplit:
    chosen: Indices
    left_out: dict[str, Indices]  # by the part that they belong to


def split_for_evaluation(images: ImageSet, record: Record, wanted: Part | None) -> EvaluationSplit:
    """By default the test part with any new images, or else the least spent part short of train."""
    role = roles_of(images, record)
    members: dict[Part, Indices] = {
        "test": np.flatnonzero(role >= Role.TEST),
        "calibration": np.flatnonzero(np.isin(role, [Role.BORROWED, Role.CALIBRATION])),
        "val": np.flatnonzero(role == Role.VAL),
        "train": np.flatnonzero(role == Role.TRAIN),
    }
    present = {part: indices for part, indices in members.items() if len(indices)}
    part = wanted or next((part for part in present if part != "train"), "test")
    if part not in present:
        raise DataError(
            f"No image here belongs to the {part} part: all are {', '.join(present)}. "
            "Give images that the model has not seen, or pick a part with --split."
        )
    left_out = {str(other): indices for other, indices in present.items() if other != part}
    return EvaluationSplit(present[part], left_out)


def _may_certify(images: ImageSet, role: Indices) -> Flags:
    unattributed = np.array([entry.group_missing for entry in images.entries])
    handpicked = np.array([not entry.random_sample for entry in images.entries])
    is_candidate = (role != Role.TRAIN) & (role != Role.TEST)
    if count := int((unattributed & is_candidate).sum()):
        log.warning(
            "%s with a blank group id will not certify, since any patient may be behind them. "
            "Fill the ids in, or remove the column if each image is of another patient.",
            counted(count, "image"),
        )
    if count := int((handpicked & is_candidate).sum()):
        log.warning("%s outside the random sample will neither tune nor certify.", counted(count, "image"))
    return np.asarray(~unattributed & ~handpicked)


def _too_few_to_tune(images: ImageSet, tuning: Indices, certifying: Indices) -> bool:
    too_few_images = len(tuning) < max(MIN_TUNING_IMAGES, len(certifying) / MAX_CERTIFYING_PER_TUNING)
    return too_few_images or len(np.unique(images.units[tuning])) < MIN_TUNING_UNITS


def _warn_of_training_images(images: ImageSet, role: Indices) -> None:
    undeclared = np.array([entry.part != "train" for entry in images.entries])
    if count := int((undeclared & (role == Role.TRAIN)).sum()):
        log.warning("Leaving out %d images that the model trained on, or that share a patient with one.", count)


def _divide_by_seed(
    images: ImageSet, indices: Indices, shares: Sequence[float], seed: int, unit_of: Indices
) -> list[Indices]:
    units = _by_unit(indices, unit_of)
    order = np.random.default_rng(seed).permutation(len(units))
    return _deal(images, [units[position] for position in order], shares)


def _divide_by_content(images: ImageSet, indices: Indices, shares: Sequence[float]) -> list[Indices]:
    """As good as random, but with no seed to try again: renaming or reordering the files changes nothing."""
    return _deal(images, _by_unit(in_hash_order(images, indices), images.units), shares)


def in_hash_order(images: ImageSet, indices: Indices) -> Indices:
    return indices[np.argsort(images.fingerprints[indices], kind="stable")]


def evidence_among(images: ImageSet, indices: Indices) -> Indices:
    """The places in `indices` that may test a promise. In hash order, since one image may stand for its patient."""
    entries = [images.entries[index] for index in indices]
    places = np.flatnonzero([entry.random_sample and not entry.group_missing for entry in entries])
    return places[np.argsort(images.fingerprints[indices[places]])]


def _by_unit(indices: Indices, unit_of: Indices) -> list[list[int]]:
    members = defaultdict(list)
    for index in indices.tolist():
        members[unit_of[index]].append(index)
    return list(members.values())


def _deal(images: ImageSet, units: list[list[int]], shares: Sequence[float]) -> list[Indices]:
    """Stratify greedily: each unit goes to the side that is furthest from its share of the unit's labels."""
    totals = Counter(images.strata[index] for unit in units for index in unit)
    sides: list[list[int]] = [[] for _ in shares]
    placed: list[Counter[str]] = [Counter() for _ in shares]

    def fullness(side: int, labels: Counter[str]) -> float:
        """How much of its due the side would hold, halfway through taking these labels."""
        return sum(
            count * (placed[side][label] + count / 2) / (shares[side] * totals[label])
            for label, count in labels.items()
        )

    open_sides = [side for side, share in enumerate(shares) if share > 0]
    # Large units go first, so that small ones can even out what they leave.
    for unit in sorted(units, key=len, reverse=True):
        labels = Counter(images.strata[unit])
        _, emptiest = min((fullness(side, labels), side) for side in open_sides)
        sides[emptiest] += unit
        placed[emptiest] += labels
    return [np.array(sorted(side), np.intp) for side in sides]
