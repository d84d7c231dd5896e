"""The rates that a guarantee promises, and the labelled images that bear on each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from demur.arrays import Flags, Floats, Indices
from demur.schema import Guarantee
from demur.tasks.questions import is_wrong

LARGE_GROUP = 1.5  # images, on average


@dataclass(frozen=True)
class Outcomes:
    """What the model did with one question on labelled images. They come in an order that has nothing to do with it."""

    scores: Floats
    familiar: Flags
    predicted: Indices
    truth: Indices
    units: Indices  # images that share a number, as those of one patient do, are not independent
    unlabelled: Flags = field(default_factory=lambda: np.zeros(0, bool))  # so their truth is a guess at the worst

    def __post_init__(self) -> None:
        if not len(self.unlabelled):
            object.__setattr__(self, "unlabelled", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.scores)

    def __add__(self, more: "Outcomes") -> "Outcomes":
        return Outcomes(**{name: np.concatenate([values, getattr(more, name)]) for name, values in vars(self).items()})

    @property
    def wrong(self) -> Flags:
        return is_wrong(self.predicted, self.truth)

    @property
    def unit_count(self) -> int:
        return len(np.unique(self.units))

    def among(self, chosen: Flags | Indices) -> "Outcomes":
        return Outcomes(**{name: values[chosen] for name, values in vars(self).items()})

    def answered(self, thresholds: Floats) -> Flags:
        """[thresholds, images]: the rule of `Policy`, at all thresholds at once. A test holds the two together."""
        return np.asarray((self.scores <= thresholds[:, None]) & self.familiar)


@dataclass(frozen=True)
class Promise:
    """At most `rate` of certain images are answered wrongly."""

    kind: Literal["error", "miss", "false"]
    rate: float
    label: int | None = None
    question: int = 0

    def trials(self, answered: Flags, predicted: Indices, truth: Indices) -> Flags:
        """Which images those are: all answers, all images of the label, or all answers that say it."""
        if self.kind == "miss":
            return np.broadcast_to(truth == self.label, answered.shape)
        if self.kind == "false":
            return np.asarray(answered & (predicted == self.label))
        return answered


@dataclass(frozen=True)
class Target:
    """A guarantee that is to be tested, with its classes by number."""

    max_error: float
    confidence: float
    max_miss: Mapping[int, float] = field(default_factory=dict)  # by class number
    max_false: Mapping[int, float] = field(default_factory=dict)
    mix: Floats | None = None  # of the classes, where it is not the images' own
    every_image: bool = False  # of a unit counts. Otherwise one stands for it.

    @classmethod
    def of(cls, guarantee: Guarantee, labels: Sequence[str]) -> "Target":
        def numbered(rates: Mapping[str, float]) -> dict[int, float]:
            return {labels.index(label): rate for label, rate in rates.items()}

        mix = np.array([guarantee.mix[label] for label in labels]) if guarantee.prevalence else None
        misses, falses = numbered(guarantee.max_miss), numbered(guarantee.max_false)
        return cls(guarantee.max_error, guarantee.confidence, misses, falses, mix)

    @property
    def promises(self) -> list[Promise]:
        return [
            Promise("error", self.max_error),
            *(Promise("miss", rate, label) for label, rate in self.max_miss.items()),
            *(Promise("false", rate, label) for label, rate in self.max_false.items()),
        ]


def has_large_groups(outcomes: Outcomes) -> bool:
    return are_large_groups(len(outcomes), outcomes.unit_count)


def are_large_groups(images: int, groups: int) -> bool:
    """Where nearly every patient has one image, the exact test on one of each is the stronger."""
    return images >= LARGE_GROUP * groups
