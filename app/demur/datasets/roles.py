"""What each case has been, or is meant to be, used for. The model's record and the data both have a say."""

from enum import IntEnum

import numpy as np

from demur.datasets.identity import Indices
from demur.datasets.image_set import ImageSet
from demur.datasets.record import Record, Use


class Role(IntEnum):
    """From most to least spent."""

    TRAIN = 0
    VAL = 1
    BORROWED = 2  # from val, to certify
    CALIBRATION = 3
    TEST = 4
    NEW = 5


USES: tuple[Use, ...] = ("train", "val", "borrowed", "calibration", "test")


def roles_of(images: ImageSet, record: Record) -> Indices:
    """Where two accounts of a case differ, or of its patient or its copies, the more spent role counts."""
    recorded = np.full(len(images), Role.NEW)
    for use in reversed(USES):
        recorded[record.holds(images, use)] = Role[use.upper()]
    declared = np.array([Role[case.part.upper()] if case.part else Role.NEW for case in images.cases])

    role = np.minimum(recorded, declared)
    overruled = _held_out_by_demur(declared, recorded, record) | (recorded == Role.BORROWED) & (declared == Role.VAL)
    role[overruled] = recorded[overruled]

    role_of_unit = np.full(images.units.max() + 1, Role.NEW, np.intp)
    np.minimum.at(role_of_unit, images.units, role)
    return role_of_unit[images.units]


def _held_out_by_demur(declared: Indices, recorded: Indices, record: Record) -> np.typing.NDArray[np.bool_]:
    """`demur train` cuts the parts that the data lacks out of those that it has. Only it knows which it cut."""
    if not record.knows_training:
        return np.zeros(len(declared), bool)
    cut_from = Role.VAL if Role.VAL in declared else Role.TRAIN
    was_lacking = ~np.isin(recorded, declared) & (recorded != Role.NEW)
    return np.asarray((declared == cut_from) & was_lacking)
