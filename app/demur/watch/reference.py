"""How the certifying images looked, as quantiles of each sign. No single image can be told from it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Array, Floats, Indices
from demur.certify.promises import class_mix

QUANTILES = 200
MIN_UNITS = 15  # a label with fewer is compared with all the images
ALL_LABELS = 0


@dataclass(frozen=True)
class Reference:
    """An image is compared with those that got the same label, so that another mix of labels is not drift."""

    quantiles: Array  # [groups, signs, QUANTILES]
    units: Floats  # [groups]: how many independent cases each rests on
    group_of_label: NDArray[np.int64]
    label_mix: Floats

    @classmethod
    def of(cls, signs: Array, predicted: Indices, units: Indices, labels: int) -> "Reference":
        """From [images, signs]. Each unit, such as a patient, weighs the same."""
        _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
        weights, levels = 1 / sizes[unit], (np.arange(QUANTILES) + 0.5) / QUANTILES

        def effective_units(members: NDArray[np.bool_]) -> float:
            by_unit = np.bincount(unit[members], weights[members])
            return float(by_unit.sum() ** 2 / np.square(by_unit).sum())

        groups, group_of_label = [np.ones(len(signs), bool)], np.full(labels, ALL_LABELS, np.int64)
        for label in np.unique(predicted):
            if effective_units(predicted == label) >= MIN_UNITS:
                group_of_label[label] = len(groups)
                groups.append(predicted == label)
        quantiles = [
            np.quantile(signs[members], levels, axis=0, weights=weights[members], method="inverted_cdf").T
            for members in groups
        ]
        return cls(
            np.ascontiguousarray(quantiles, np.float32),
            np.array([effective_units(members) for members in groups]),
            group_of_label,
            class_mix(predicted, units, labels),
        )

    def rank(self, signs: Array, label: int) -> tuple[Floats, float]:
        """[2, signs]: the shares of the reference below and above each sign. And how many cases they rest on."""
        group = self.group_of_label[label]
        quantiles, values = self.quantiles[group], signs[:, None]
        counts = np.array([(quantiles < values).sum(1), (quantiles > values).sum(1)])
        return counts / QUANTILES, float(self.units[group])
