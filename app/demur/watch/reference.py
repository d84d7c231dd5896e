"""How the certifying images looked, as quantiles of each sign. No single image can be told from it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from demur.arrays import Array, Arrays, Floats, Indices, under, with_prefix
from demur.tasks.questions import class_mix
from demur.watch.signs import SIGNS

QUANTILES = 200
MIN_UNITS = 15  # a label with fewer is compared with all the images
ALL_LABELS = 0
OF_SOURCES = "sources"

# The quantiles that lie two standard deviations below the middle of a normal sample, at it, and two above.
LOW, MIDDLE, HIGH = 4, QUANTILES // 2, QUANTILES - 5
FURTHEST = 6  # standard deviations
CLEAN_CASES_WITHIN = 0.9985  # the allowance, for one sign and direction
LEAST_ALLOWANCE = 2  # or the scatter of a long case's own images would add up


@dataclass(frozen=True)
class Reference:
    """An image is compared with those that got the same label, so that another mix of labels is not drift."""

    quantiles: Array  # [groups, signs, QUANTILES]
    units: Floats  # [groups]: how many independent cases each rests on
    group_of_label: NDArray[np.int64]
    label_mix: Floats
    # [signs]: how far a case's mean deviation typically is from 0. If that was not measured, as far as an image's.
    case_spread: Floats = field(default_factory=lambda: np.ones(len(SIGNS)))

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
        reference = cls(
            np.ascontiguousarray(quantiles, np.float32),
            np.array([effective_units(members) for members in groups]),
            group_of_label,
            class_mix(predicted, units, labels),
        )
        deviations = np.array([reference.deviations(*image) for image in zip(signs, predicted, strict=True)])
        case_means = np.array([np.bincount(unit, weights * of_one_sign) for of_one_sign in deviations.T])
        return replace(reference, case_spread=np.sqrt(np.square(case_means).mean(1)))

    @property
    def scores(self) -> Array:
        """The quantiles of the uncertainty score."""
        return np.asarray(self.quantiles[ALL_LABELS, SIGNS.index("uncertainty")])

    @cached_property
    def case_allowance(self) -> Floats:
        """[signs]: the mean deviation that a new clean case stays within. It is Student's prediction limit."""
        cases = max(2, self.units[ALL_LABELS])
        spreads = stdtrit(cases - 1, CLEAN_CASES_WITHIN) * np.sqrt(1 + 1 / cases)
        return np.asarray(np.maximum(spreads * self.case_spread, LEAST_ALLOWANCE))

    def deviations(self, signs: Array, label: int) -> Array:
        """How far each sign is from its median, in standard deviations. Each side has its own, as signs are skewed."""
        low, middle, high = self.quantiles[self.group_of_label[label]].T[[LOW, MIDDLE, HIGH]]
        two_deviations = np.where(signs > middle, high - middle, middle - low)
        # Some signs never vary, as in grey images.
        deviations = 2 * (signs - middle) / np.maximum(two_deviations, 1e-12)
        return np.asarray(deviations.clip(-FURTHEST, FURTHEST))

    def rank(self, signs: Array, label: int) -> tuple[Floats, float]:
        """[2, signs]: the shares of the reference below and above each sign. And how many cases they rest on."""
        group = self.group_of_label[label]
        quantiles, values = self.quantiles[group], signs[:, None]
        counts = np.array([(quantiles < values).sum(1), (quantiles > values).sum(1)])
        return counts / QUANTILES, float(self.units[group])


def as_arrays(pooled: Reference, by_source: Mapping[str, Reference]) -> Arrays:
    """For a model folder."""
    arrays = asdict(pooled)
    for source, reference in by_source.items():
        arrays |= with_prefix(f"{OF_SOURCES}/{source}", asdict(reference))
    return arrays


def from_arrays(arrays: Arrays) -> tuple[Reference, dict[str, Reference]]:
    of_sources = under(OF_SOURCES, arrays)
    by_source: dict[str, Arrays] = {}
    for key, values in of_sources.items():
        source, _, name = key.rpartition("/")  # a source's name may hold a slash
        by_source.setdefault(source, {})[name] = values
    pooled = Reference(**{name: values for name, values in arrays.items() if "/" not in name})
    return pooled, {source: Reference(**its_arrays) for source, its_arrays in by_source.items()}
