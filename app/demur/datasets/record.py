"""What each image has been, or is meant to be, used for.

The data may declare that. A model also keeps a record of the images that it has spent: hashes, never pixels.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Flags, Indices
from demur.datasets.identity import WORDS, Sketches, similar_pairs
from demur.datasets.image_set import ImageSet
from demur.datasets.labels import Part
from demur.images import Preprocessing

Use = Part | Literal["borrowed"]  # borrowed: a `val` image that certified, for want of others
USES: tuple[Use, ...] = ("train", "val", "borrowed", "calibration", "test")


class Role(IntEnum):
    """From most to least spent."""

    TRAIN = 0
    VAL = 1
    BORROWED = 2  # from val, to certify
    CALIBRATION = 3
    TEST = 4
    NEW = 5


@dataclass(frozen=True)
class Record:
    """The content of a model's `splits` file."""

    arrays: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @property
    def knows_training(self) -> bool:
        """False for an imported model, whose training only its owner knows."""
        return "train" in self.arrays

    @classmethod
    def merged(cls, records: Sequence["Record"]) -> "Record":
        """Of an ensemble: what any member has used is spent."""
        arrays: dict[str, NDArray[Any]] = {}
        for record in records:
            for name, values in record.arrays.items():
                if name == "preprocessing":
                    arrays.setdefault(name, values)
                else:
                    arrays[name] = np.unique(np.concatenate([arrays.get(name, values), values]), axis=0)
        return cls(arrays)

    def preprocessing(self, today: Preprocessing) -> Preprocessing:
        """That under which its hashes were taken."""
        if "preprocessing" in self.arrays:
            return Preprocessing.model_validate_json(self.arrays["preprocessing"].tobytes())
        if not self.arrays:
            return today
        # The first release did not note it. If it is not today's, it most likely was the default.
        return Preprocessing(size=today.size, channels=today.channels, mean=today.mean, std=today.std)

    def holds(self, images: ImageSet, use: Use) -> Flags:
        """For each image, whether it, a copy of it or its patient was put to this use."""
        found = np.asarray(np.isin(images.marks, self.arrays.get(use, [])).any(1))
        if f"{use}.sketches" in self.arrays:
            found[_lookalikes_among(images, self.arrays[f"{use}.sketches"])] = True
        return found

    def adding(self, images: ImageSet, uses: Mapping[Use, Indices]) -> "Record":
        arrays = dict(self.arrays)
        arrays["preprocessing"] = np.frombuffer(images.recognise_as.model_dump_json().encode(), np.uint8)
        for use, indices in uses.items():
            marks, sketches = images.marks[indices].ravel(), images.sketches[indices, 0]
            arrays[use] = np.union1d(arrays.get(use, marks), marks)
            if use != "test":
                known = arrays.get(f"{use}.sketches", sketches)
                arrays[f"{use}.sketches"] = np.unique(np.concatenate([known, sketches]), axis=0)
        return Record(arrays)


def roles_of(images: ImageSet, record: Record) -> Indices:
    """Where two accounts of an image differ, or of its patient or its copies, the more spent role counts."""
    recorded = np.full(len(images), Role.NEW)
    for use in reversed(USES):
        recorded[record.holds(images, use)] = Role[use.upper()]
    declared = np.array([Role[entry.part.upper()] if entry.part else Role.NEW for entry in images.entries])

    role = np.minimum(recorded, declared)
    # Except where Demur itself took the image out of its declared part, which the data cannot know.
    was_borrowed = (recorded == Role.BORROWED) & (declared == Role.VAL)
    overruled = was_borrowed | _held_out_by_demur(declared, recorded, record)
    role[overruled] = recorded[overruled]

    role_of_unit = np.full(images.units.max() + 1, Role.NEW, np.intp)
    np.minimum.at(role_of_unit, images.units, role)
    return role_of_unit[images.units]


def _held_out_by_demur(declared: Indices, recorded: Indices, record: Record) -> Flags:
    """`demur train` cuts the parts that the data lacks out of those that it has. Only it knows which it cut."""
    if not record.knows_training:
        return np.zeros(len(declared), bool)
    cut_from = Role.VAL if Role.VAL in declared else Role.TRAIN
    was_lacking = ~np.isin(recorded, declared) & (recorded != Role.NEW)
    return np.asarray((declared == cut_from) & was_lacking)


def _lookalikes_among(images: ImageSet, remembered: Sketches) -> Indices:
    """The images of which some view resembles a remembered sketch."""
    views = images.sketches.reshape(-1, WORDS)
    earlier, later = np.sort(similar_pairs(np.concatenate([views, remembered])), axis=1).T
    joins_the_two = (earlier < len(views)) & (later >= len(views))
    return np.asarray(earlier[joins_the_two] // images.sketches.shape[1])
