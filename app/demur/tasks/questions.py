"""A task puts one question to each image, or one for each finding. Each has numbered answers, like a classifier.

So one set of statistics serves every task, and an answer is wrong in one way only.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.arrays import Flags, Floats, Indices
from demur.schema import Guarantee

UNKNOWN = -1


def is_wrong(said: Indices, truth: Indices) -> Flags:
    return np.asarray((said != truth) & (truth != UNKNOWN))


class Truth(NamedTuple):
    """What the labels of some images say of a model's answers."""

    answers: Indices  # [images, questions], or UNKNOWN
    dice: Floats  # [images], NaN unless the answer is an outline

    @classmethod
    def of(cls, answers: Indices) -> "Truth":
        return cls(answers, np.full(len(answers), np.nan))


@dataclass(frozen=True)
class Question:
    """One question, with what is promised of its answers."""

    number: int
    classes: tuple[str, ...]  # its answers, as messages name them
    guarantee: Guarantee  # as for a classifier of those
    promises: list[str]  # in words, in the order of `Target.promises`
    finding: str | None = None
    has_a_mix: bool = True  # false where the truth depends on the model, and is no property of the image


def class_mix(truth: Indices, units: Indices, classes: int) -> Floats:
    """The share of each class, with each unit counting equally."""
    _, unit_of_image, unit_sizes = np.unique(units, return_inverse=True, return_counts=True)
    return np.bincount(truth, weights=1 / unit_sizes[unit_of_image], minlength=classes) / len(unit_sizes)
