"""Decide which cases train, tune, certify and test, and remember it with the model."""

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from demur.datasets.cases import Part
from demur.datasets.image_set import ImageSet, Indices
from demur.errors import DataError

log = logging.getLogger(__name__)

Record = Mapping[str, NDArray[np.int64]]  # part -> hashes of the images and groups that a model spent on it

PARTS: tuple[Part, ...] = ("train", "val", "calibration", "test")  # from most to least spent
TUNE_AND_CERTIFY = (1 / 3, 2 / 3)
MIN_TUNING_CASES = 30


def divide(images: ImageSet, indices: Indices, shares: Sequence[float], seed: int) -> list[Indices]:
    """Split at random, in these shares of each label, without breaking up a group or duplicates."""
    members = defaultdict(list)
    for index in indices.tolist():
        members[images.units[index]].append(index)
    units = list(members.values())
    order = np.random.default_rng(seed).permutation(len(units))
    # Large units go first, so that small ones can even out what they leave.
    shuffled = sorted((units[position] for position in order), key=len, reverse=True)

    sides: list[list[int]] = [[] for _ in shares]
    totals = Counter(images.labels[indices])
    placed: list[Counter[str]] = [Counter() for _ in shares]
    for unit in shuffled:
        labels = Counter(images.labels[unit])
        fullness = [
            sum(count * (held[label] + count / 2) / (share * totals[label]) for label, count in labels.items())
            for held, share in zip(placed, shares, strict=True)
        ]
        side = fullness.index(min(fullness))
        sides[side] += unit
        placed[side] += labels
    return [np.array(sorted(side), np.intp) for side in sides]


def split_for_training(images: ImageSet, seed: int) -> tuple[dict[Part, Indices], Record]:
    """The data's own parts, completed by 60/20/20. A third of the middle is `val`, the rest `calibration`."""
    parts = {part: _given(images, part) for part in PARTS}
    own_test = len(parts["test"]) > 0
    if not any(len(parts[part]) for part in PARTS[1:]):
        parts["train"], parts["val"], parts["test"] = divide(images, np.arange(len(images)), (0.6, 0.2, 0.2), seed)
    elif not len(parts["val"]):
        held_out = 0.1 if len(parts["calibration"]) else 0.25
        parts["train"], parts["val"] = divide(images, parts["train"], (1 - held_out, held_out), seed)
    if not len(parts["calibration"]):
        parts["val"], parts["calibration"] = divide(images, parts["val"], TUNE_AND_CERTIFY, seed)
    if not len(parts["train"]) or not len(parts["val"]):
        raise DataError("Too few images, or too few groups, to keep both a train part and a val part.")
    if leaked := int(np.isin(np.delete(images.units, parts["train"]), images.units[parts["train"]]).sum()):
        log.warning("%d held-out images share a group or a picture with train. They will not certify or test.", leaked)
    remembered = PARTS[:-1] if own_test else PARTS
    return parts, {part: np.unique(images.marks[parts[part]]) for part in remembered}


def roles(images: ImageSet, record: Record) -> NDArray[np.str_]:
    """Each case's part: by the model's record, else by the data, else "". A unit takes its most spent part."""
    rank = np.array([PARTS.index(case.part) if case.part else len(PARTS) for case in images.cases])
    for part in reversed(PARTS):
        rank[_recorded(images, record, part)] = PARTS.index(part)
    lowest = np.full(images.units.max() + 1, len(PARTS))
    np.minimum.at(lowest, images.units, rank)
    return np.array([*PARTS, ""])[lowest[images.units]]


def split_for_calibration(images: ImageSet, record: Record, seed: int) -> tuple[Indices, Indices]:
    """(tuning, certifying). Neither holds a training image, and nothing certifies that has tuned."""
    role = roles(images, record)
    tuning, certifying = np.flatnonzero(role == "val"), np.flatnonzero(np.isin(role, ["calibration", ""]))
    if trained := sum(case.part != "train" for case, part in zip(images.cases, role, strict=True) if part == "train"):
        log.warning("Leaving out %d images that the model trained on, or that share a group with one.", trained)
    if not len(certifying):
        tuned_units = images.units[_recorded(images, record, "val")]
        fresh = tuning[~np.isin(images.units[tuning], tuned_units)]
        _, certifying = divide(images, fresh, TUNE_AND_CERTIFY, seed)
        tuning = np.setdiff1d(tuning, certifying)
        if len(certifying):
            log.warning(
                "Certifying with a share of val. If val picked this checkpoint, the guarantee is too hopeful: "
                "give a calibration part that had no say in training."
            )
    elif len(tuning) < max(MIN_TUNING_CASES, len(certifying) / 10):
        more, certifying = divide(images, certifying, TUNE_AND_CERTIFY, seed)
        tuning = np.union1d(tuning, more)
    if not len(certifying):
        raise DataError(
            "No image here can certify: each trained the model, picked its checkpoint or is kept for testing. "
            "Give labelled images that the model has not seen."
        )
    return tuning, certifying


def split_for_evaluation(images: ImageSet, record: Record, wanted: Part | None) -> tuple[Indices, str | None]:
    """The cases to evaluate on and, if the model has used them before, a caveat that says so."""
    role = roles(images, record)
    if wanted is None and not np.isin(role, ["test", ""]).any():
        wanted = next((part for part in PARTS[2:0:-1] if part in role), None)
    chosen = np.flatnonzero(np.isin(role, ["test", ""]) if wanted in (None, "test") else role == wanted)
    if not len(chosen):
        raise DataError(
            f"No image here belongs to the {wanted or 'test'} part: all are {', '.join(np.unique(role)) or 'new'}. "
            "Give images that the model has not seen, or pick a part with --split."
        )
    if wanted in (None, "test"):
        return chosen, None
    return (chosen, f"These images are the {wanted} part, not a test part, so the figures may flatter the model.")


def one_per_unit(images: ImageSet, indices: Indices, seed: int) -> Indices:
    """Independent cases, as the binomial test needs: one at random from each group or set of duplicates."""
    shuffled = np.random.default_rng(seed).permutation(indices)
    return np.sort(shuffled[np.unique(images.units[shuffled], return_index=True)[1]])


def _recorded(images: ImageSet, record: Record, part: Part) -> NDArray[np.bool_]:
    return np.asarray(np.isin(images.marks, record.get(part, [])).any(1))


def _given(images: ImageSet, part: Part) -> Indices:
    return np.flatnonzero([case.part == part for case in images.cases])
