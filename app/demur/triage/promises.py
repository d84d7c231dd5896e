"""The rates that a guarantee promises, and the cases that bear on each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from demur.schema import Guarantee
from demur.triage.policy import Flags, Floats, Policy

Numbers = NDArray[np.intp]

LARGE_GROUP = 1.5  # images, on average


@dataclass(frozen=True)
class Outcomes:
    """What the model did on labelled cases. They come in an order that has nothing to do with it."""

    scores: Floats
    familiar: Flags
    predicted: Numbers
    truth: Numbers
    units: Numbers  # cases that share a number are not independent

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def wrong(self) -> Flags:
        return np.asarray(self.predicted != self.truth)

    @property
    def unit_count(self) -> int:
        return len(np.unique(self.units))

    def among(self, chosen: Flags | Numbers) -> "Outcomes":
        return Outcomes(**{name: values[chosen] for name, values in vars(self).items()})

    def answered(self, thresholds: Floats) -> Flags:
        """[thresholds, cases], by the rule that serves."""
        return np.stack([~Policy(threshold=value).uncertain(self.scores) for value in thresholds]) & self.familiar


@dataclass(frozen=True)
class Promise:
    """At most `rate` of certain cases are answered wrongly."""

    kind: Literal["error", "miss", "false"]
    rate: float
    label: int | None = None

    def trials(self, answered: Flags, predicted: Numbers, truth: Numbers) -> Flags:
        """Which cases those are: all answers, all cases of the label, or all answers that say it."""
        if self.kind == "miss":
            return np.broadcast_to(truth == self.label, answered.shape)
        return answered & (predicted == self.label) if self.kind == "false" else answered


@dataclass(frozen=True)
class Target:
    max_error: float
    confidence: float
    max_miss: Mapping[int, float] = field(default_factory=dict)  # by class number
    max_false: Mapping[int, float] = field(default_factory=dict)
    mix: Floats | None = None  # of the classes, where it is not the cases' own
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
    """Where nearly every patient has one image, the exact test on one of each is the stronger."""
    return len(outcomes) >= LARGE_GROUP * outcomes.unit_count


def class_mix(truth: Numbers, units: Numbers, classes: int) -> Floats:
    """The share of each class, with each unit counting equally."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    return np.bincount(truth, 1 / sizes[unit], classes) / len(sizes)
