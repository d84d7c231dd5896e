"""The figures of a report, and the statistics behind them: rates with their intervals, and calibration error."""

import warnings
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Literal

import numpy as np
from scipy.stats import DegenerateDataWarning, binomtest, bootstrap

from demur.arrays import Flags, Floats, Indices
from demur.certify import clustered
from demur.certify.clustered import Estimate
from demur.certify.outcome import Outcome
from demur.certify.ranking import area_under_risk_coverage
from demur.schema import ModelInfo

CONFIDENCE = 0.95
RELIABILITY_BINS = 15
RESAMPLES = 400

SubgroupOutcome = Outcome | Literal["too few"]


@dataclass(frozen=True)
class Rate:
    """`count` of `total`, with its exact (Clopper-Pearson) interval."""

    count: int
    total: int
    value: float | None
    low: float
    high: float

    @classmethod
    def of(cls, flags: Flags) -> "Rate":
        count, total = int(flags.sum()), len(flags)
        if not total:
            return cls(0, 0, None, 0.0, 1.0)
        return cls(count, total, count / total, *_exact_interval(count, total))

    @classmethod
    def by_unit(cls, flags: Flags, units: Indices) -> "Rate":
        """With a wider interval where some images share a patient."""
        if len(np.unique(units)) == len(units):
            return cls.of(flags)
        estimate = clustered.rate(clustered.Counts(np.ones_like(flags), flags), units)
        return replace(cls.of(flags), low=estimate.low, high=estimate.high)


@lru_cache(maxsize=1024)  # each takes two searches for a root, and many classes have the same counts
def _exact_interval(count: int, total: int) -> tuple[float, float]:
    interval = binomtest(count, total).proportion_ci(CONFIDENCE)
    return float(interval.low), float(interval.high)


@dataclass(frozen=True)
class Bin:
    probability: float  # the mean that the model stated
    accuracy: Rate


@dataclass(frozen=True)
class Triage:
    coverage: Rate  # answered, of all images
    error: Rate  # wrong, of the answered
    missed: Rate  # answered wrongly, of all images

    @classmethod
    def of(cls, answered: Flags, wrong: Flags, units: Indices) -> "Triage":
        error = Rate.by_unit(wrong[answered], units[answered])
        return cls(Rate.by_unit(answered, units), error, Rate.by_unit(wrong & answered, units))


@dataclass(frozen=True)
class Ranking:
    aurc: float
    error_auroc: float | None


@dataclass(frozen=True)
class Accuracy:
    dropout_off: Rate
    per_sample: float | None  # not measured for a mask
    monte_carlo_mean: Rate


@dataclass(frozen=True)
class MixUp:
    true_label: str
    label: str
    count: int
    answered: int


@dataclass(frozen=True)
class FindingFigures:
    """Each on the images for which the finding is known."""

    present: Rate  # which is also the error rate of saying "always absent"
    coverage: Rate
    error: Rate
    missed: Rate  # answered as absent, of the images with it
    found: Rate  # answered as present, of the images with it
    false: Rate  # wrong, of the answers that it is present
    auroc: float | None  # of its probability
    unknown: int
    operating_point: float
    why_uncertified: str | None


@dataclass(frozen=True)
class OutlineFigures:
    min_dice: float
    mean_dice: float
    median_dice: float
    mean_dice_answered: float | None
    mean_dice_dropout_off: float
    mean_expected_dice: float
    rank_correlations: dict[str, float | None]  # of each score with the Dice


@dataclass(frozen=True)
class UnderChange:
    coverage: Rate
    error: Rate


@dataclass(frozen=True)
class ByCase:
    cases: int
    sensitivity: Rate  # called positive, of the positive cases
    specificity: Rate  # called negative, of the others
    mean_looks: float
    most_looks: int
    read_in_full: int  # as the certificate does not cover them
    missed: list[str]


@dataclass(frozen=True)
class Subgroup:
    column: str
    name: str
    units: int
    coverage: Rate
    error: Rate
    outcome: SubgroupOutcome
    broken: list[str]  # the promises
    obstacles: list[str]  # why no number of such images could show it kept
    least_needed: int | None = None  # answered units with none wrong, where a promise has `too few`


@dataclass(frozen=True)
class Side:
    model: ModelInfo
    coverage: Rate
    error: Rate
    forced_error: Rate  # if it answered everything


@dataclass(frozen=True)
class Compared:
    """Each difference is the evaluated model's rate less the other's."""

    images: int
    units: int
    own: Side
    other: Side
    error_difference: Estimate
    coverage_difference: Estimate
    forced_error_difference: Estimate
    differing: int  # in the label, or in whether to answer
    caveats: list[str]


@dataclass(frozen=True)
class Figures:
    """The content of metrics.json, whose keys keep their released spelling."""

    outcome: Outcome
    more_needed: int | None  # independent units, to settle an inconclusive outcome
    independent_cases: int
    unit: str  # what one of them is
    model: ModelInfo
    cases: int  # images
    left_out: dict[str, int]  # by the part that they belong to
    unreadable: int
    caveats: list[str]
    accuracy: Accuracy
    overall: Triage  # for findings, over all that are known
    classes: dict[str, Triage]  # this, the confusions and the mix-ups are empty for other tasks
    abstained: dict[str, Rate]
    confusion: list[list[int]]  # [true][likeliest], over all images. Empty where there are too many classes.
    confusion_answered: list[list[int]]
    mix_ups: list[MixUp]  # the commonest first
    calibration_error: float | None  # not measured for a mask
    reliability: list[Bin]
    scores: dict[str, Ranking]
    aurc_minus_single_pass: tuple[float, float]  # an interval, for the model's own score
    changes: dict[str, UnderChange]
    by_case: ByCase | None = None
    subgroups: list[Subgroup] = field(default_factory=list)
    comparison: Compared | None = None
    data_hash: str = ""  # of the images and their labels, in any order
    images_answered: Rate | None = None  # in full
    findings: dict[str, FindingFigures] = field(default_factory=dict)
    outlines: OutlineFigures | None = None
    least_needed: int | None = None  # independent units that can show the guarantee kept, if none is answered wrongly


def reliability(probability: Floats, right: Flags, units: Indices) -> list[Bin]:
    """Equal-width bins of the top class's probability. Empty ones are left out."""
    number = np.minimum((probability * RELIABILITY_BINS).astype(int), RELIABILITY_BINS - 1)
    members = [number == each for each in np.unique(number)]
    return [Bin(float(probability[its].mean()), Rate.by_unit(right[its], units[its])) for its in members]


def expected_calibration_error(bins: list[Bin]) -> float | None:
    if not bins:
        return None
    gaps = sum(abs(each.accuracy.count - each.probability * each.accuracy.total) for each in bins)
    return gaps / sum(each.accuracy.total for each in bins)


def aurc_difference(
    first: tuple[Floats, Flags], second: tuple[Floats, Flags], units: Indices | None = None
) -> tuple[float, float]:
    """A paired bootstrap interval for one (scores, wrong)'s AURC minus another's.

    Where an image or a patient has several answers, `units` says whose each is, and they are drawn together.
    """
    owners = np.arange(len(first[0])) if units is None else np.unique(units, return_inverse=True)[1]

    def difference(drawn: Indices) -> float:
        rows = np.repeat(np.arange(len(owners)), np.bincount(drawn, minlength=len(drawn))[owners])
        areas = [area_under_risk_coverage(scores[rows], wrong[rows]) for scores, wrong in (first, second)]
        return areas[0] - areas[1]

    rows = np.unique(owners)
    if len(rows) < 2:
        return -1.0, 1.0  # one unit shows nothing
    with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):  # where nothing is wrong
        found = bootstrap(
            (rows,), difference, n_resamples=RESAMPLES, batch=1, confidence_level=CONFIDENCE, method="percentile", rng=0
        )
    return float(found.confidence_interval.low), float(found.confidence_interval.high)
