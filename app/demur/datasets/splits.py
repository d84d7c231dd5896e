"""Decide which cases train, tune, certify and test."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from demur.datasets.cases import Part
from demur.datasets.dividing import divide_by_content, divide_by_seed
from demur.datasets.identity import Indices
from demur.datasets.image_set import ImageSet
from demur.datasets.record import Record
from demur.datasets.roles import Role, roles_of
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
        return divide_by_seed(images, indices, shares, seed, unit_of)

    train, val, calibration, test = (np.flatnonzero([case.part == part for case in images.cases]) for part in PARTS)
    has_own_test, has_own_parts = len(test) > 0, len(val) + len(calibration) + len(test) > 0
    if shares and has_own_parts:
        raise DataError("--split is for data with no parts of its own. Remove the split column, or the flag.")
    if shares:
        train, val, calibration, test = divide(np.arange(len(images)), *shares)
    elif not has_own_parts:
        train, val, test = divide(np.arange(len(images)), 0.6, 0.2, 0.2)
    elif not len(val):
        held_out = 0.1 if len(calibration) else 0.25
        train, val = divide(train, 1 - held_out, held_out)
    if not shares and not len(calibration):
        val, calibration = divide(val, *TUNE_AND_CERTIFY)

    if not len(train) or not len(val):
        raise DataError("Too few images, or too few patients, to keep both a train part and a val part.")
    if leaked := int(np.isin(np.delete(images.units, train), images.units[train]).sum()):
        log.warning(
            "%d held-out images share a patient or a picture with train. They will not certify or test.", leaked
        )
    record = Record().adding(images, {"train": train, "val": val, "calibration": calibration})
    if not has_own_test:
        record = record.adding(images, {"test": test})
    return {"train": train, "val": val, "calibration": calibration, "test": test}, record


@dataclass(frozen=True)
class CalibrationSplit:
    tuning: Indices
    certifying: Indices
    borrowed: Indices  # those of the certifying cases that came from val


def split_for_calibration(images: ImageSet, record: Record) -> CalibrationSplit:
    """Neither side holds a training image, and nothing certifies that has tuned."""
    role = roles_of(images, record)
    _warn_of_training_images(images, role)
    eligible = _may_certify(images, role)
    is_free = np.isin(role, [Role.CALIBRATION, Role.NEW])
    is_random = np.array([case.random_sample for case in images.cases])
    tuning = np.flatnonzero((role == Role.VAL) & is_random)
    certifying = np.flatnonzero(is_free & eligible)
    borrowed = np.flatnonzero((role == Role.BORROWED) & eligible)

    if not len(certifying) and not len(borrowed):
        has_tuned = np.isin(images.units, images.units[record.holds(images, "val")])
        spare = np.flatnonzero((role == Role.VAL) & ~has_tuned & eligible)
        _, borrowed = divide_by_content(images, spare, TUNE_AND_CERTIFY)
        tuning = np.setdiff1d(tuning, borrowed)
    certifying = np.union1d(certifying, borrowed)
    if _too_few_to_tune(images, tuning, certifying):
        more, certifying = divide_by_content(images, certifying, TUNE_AND_CERTIFY)
        tuning = np.union1d(tuning, more)
    if not len(certifying):
        raise DataError(
            "No image here can certify: each trained the model, picked its checkpoint, is kept for testing or was "
            "left out above. Give labelled images that the model has not seen."
        )
    return CalibrationSplit(tuning, certifying, np.intersect1d(borrowed, certifying))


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


def _may_certify(images: ImageSet, role: Indices) -> np.typing.NDArray[np.bool_]:
    unattributed = np.array([case.group_missing for case in images.cases])
    handpicked = np.array([not case.random_sample for case in images.cases])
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
    undeclared = np.array([case.part != "train" for case in images.cases])
    if count := int((undeclared & (role == Role.TRAIN)).sum()):
        log.warning("Leaving out %d images that the model trained on, or that share a patient with one.", count)
