"""How strongly labelled images speak for a promise, or against it, at each threshold.

Both kinds of evidence take one number from each independent unit, such as a patient. Both give p-values
that are valid at any sample size, however a unit's images depend on each other.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.stats import binom

from demur.arrays import Flags, Floats, Indices
from demur.certify.promises import Outcomes, Promise, Target

# Shares of the largest safe bet. Small ones win where the rate is close, large ones where errors are rare.
STAKES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 0.999)


@dataclass(frozen=True)
class Tally:
    """One image of each unit, for the exact binomial test."""

    rate: float
    trials: Floats  # [thresholds]
    failures: Floats

    def p_kept(self) -> Floats:
        """The chance of so few failures if the true rate were as high as `rate`."""
        return np.asarray(binom.cdf(self.failures, self.trials, self.rate), np.float64)

    def p_broken(self) -> Floats:
        """The chance of so many if it were no higher."""
        return np.asarray(binom.sf(self.failures - 1, self.trials, self.rate), np.float64)

    def scaled(self, growth: float) -> "Tally":
        """What that many times the units would be expected to show."""
        return replace(self, trials=np.rint(self.trials * growth), failures=np.rint(self.failures * growth))

    def flawless(self) -> "Tally":
        return replace(self, failures=np.zeros_like(self.failures))


@dataclass(frozen=True)
class Wagers:
    """Each unit's share of trials and failures, from 0 to 1, for a test by betting (Waudby-Smith and Ramdas 2024).

    A unit's excess is its failures less `rate` times its trials. If the promise is broken, the excess is not
    negative on average, so a gambler who bets against it cannot expect to gain. By Markov's inequality, the
    chance of multiplying one's wealth by W is then at most 1 / W.
    """

    rate: float
    unit_trials: Floats  # [thresholds, units]
    unit_failures: Floats
    growth: float = 1  # in a forecast, how many times each unit counts

    @property
    def trials(self) -> Floats:
        return np.asarray(self.unit_trials.sum(1) * self.growth)

    @property
    def failures(self) -> Floats:
        return np.asarray(self.unit_failures.sum(1) * self.growth)

    def p_kept(self) -> Floats:
        largest_excess = 1 - self.rate  # of a unit whose every image fails
        return self._p_value(-self._excess() / largest_excess, STAKES)

    def p_broken(self) -> Floats:
        # A failure pays 1 / rate times the stake here, so far smaller stakes are the useful ones.
        stakes = np.geomspace(self.rate / 4, STAKES[-2], len(STAKES)).tolist()
        return self._p_value(self._excess() / self.rate, tuple(stakes))

    def scaled(self, growth: float) -> "Wagers":
        return replace(self, growth=self.growth * growth)

    def flawless(self) -> "Wagers":
        return replace(self, unit_failures=np.zeros_like(self.unit_failures))

    def _excess(self) -> Floats:
        return self.unit_failures - self.rate * self.unit_trials

    def _p_value(self, gains: Floats, stakes: tuple[float, ...]) -> Floats:
        """No gain is below -1. The gambler divides their wealth equally between the stakes."""
        log_wealths = [self.growth * np.log1p(stake * gains).sum(1) for stake in stakes]  # [stakes, thresholds]
        log_mean_wealth = np.logaddexp.reduce(log_wealths) - np.log(len(stakes))
        return np.asarray(np.exp(-log_mean_wealth.clip(min=0)))


Evidence = Tally | Wagers


def gather(outcomes: Outcomes, thresholds: Floats, target: Target) -> list[Evidence]:
    """The evidence on each of the target's promises."""
    answered = outcomes.answered(thresholds)
    return [_evidence(outcomes, answered, promise, target) for promise in target.promises]


def _evidence(outcomes: Outcomes, answered: Flags, promise: Promise, target: Target) -> Evidence:
    trials = promise.trials(answered, outcomes.predicted, outcomes.truth)  # [thresholds, images]
    trials = trials & (answered | ~outcomes.unlabelled)  # or one that abstains would thin out the misses
    failures = trials & answered & outcomes.wrong

    # A miss rate is within one class, so no mix of classes changes it.
    if target.mix is not None and promise.kind != "miss":
        return _wagers(promise.rate, trials, failures, outcomes.units, _importance_weights(target.mix, outcomes))

    is_relevant = outcomes.truth == promise.label if promise.kind == "miss" else np.ones(len(outcomes), bool)
    if target.every_image:
        return _wagers(promise.rate, trials, failures, outcomes.units, is_relevant.astype(float))
    representatives = _first_of_each_unit(outcomes.units, among=is_relevant)
    return Tally(promise.rate, trials[:, representatives].sum(1), failures[:, representatives].sum(1))


def _first_of_each_unit(units: Indices, among: Flags) -> Indices:
    candidates = np.flatnonzero(among)
    _, firsts = np.unique(units[candidates], return_index=True)
    return candidates[firsts]


def _importance_weights(mix: Floats, outcomes: Outcomes) -> Floats:
    """For each image a weight, at most 1, that turns the sample's mix of classes into `mix`: post-stratification.

    Each unit speaks only for the class of its first image. That keeps the classes' samples independent of
    each other, and then the bet stays fair although its odds were set from their sizes.
    """
    _, first_images, unit_of_image = np.unique(outcomes.units, return_index=True, return_inverse=True)
    class_of_unit = outcomes.truth[first_images]
    units_of_class = np.bincount(class_of_unit, minlength=len(mix))
    if (mix[units_of_class == 0] > 0).any():
        return np.zeros(len(outcomes))  # nothing is known of a class that the mix holds

    weight_of_class = mix / units_of_class.clip(min=1)
    weight_of_class /= weight_of_class.max()
    speaks_for_its_unit = outcomes.truth == class_of_unit[unit_of_image]
    return np.where(speaks_for_its_unit, weight_of_class[outcomes.truth], 0)


def _wagers(rate: float, trials: Flags, failures: Flags, units: Indices, weights: Floats) -> Wagers:
    """Average each unit over those of its images that have any weight."""
    counted = np.flatnonzero(weights)
    _, unit_of_image, unit_sizes = np.unique(units[counted], return_inverse=True, return_counts=True)
    shares = weights[counted] / unit_sizes[unit_of_image]
    averaging = csr_array((shares, (unit_of_image, counted)), shape=(len(unit_sizes), len(units)))  # [units, images]
    return Wagers(rate, (averaging @ trials.T).T, (averaging @ failures.T).T)
