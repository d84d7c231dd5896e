"""How strongly labelled cases speak for a promise, or against it, at each threshold.

Both kinds of evidence take one number from each independent unit, such as a patient. Both give p-values
that are valid at any sample size, however a unit's images depend on each other.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp
from scipy.stats import binom

from demur.triage.policy import Flags, Floats
from demur.triage.promises import Numbers, Outcomes, Promise, Target

# Shares of the largest safe bet. Small ones win where the rate is close, large ones where errors are rare.
STAKES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99, 0.999)


@dataclass(frozen=True)
class Tally:
    """One case of each unit, for the exact binomial test."""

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
    growth: float = 1

    @property
    def trials(self) -> Floats:
        return np.asarray(self.unit_trials.sum(1) * self.growth)

    @property
    def failures(self) -> Floats:
        return np.asarray(self.unit_failures.sum(1) * self.growth)

    def p_kept(self) -> Floats:
        return self._p_value(-self._excess() / (1 - self.rate), STAKES)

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
        log_wealths = [self.growth * np.log1p(stake * gains).sum(1) for stake in stakes]
        return np.asarray(np.exp(-(logsumexp(log_wealths, axis=0) - np.log(len(stakes))).clip(0)))


Evidence = Tally | Wagers


def gather(outcomes: Outcomes, thresholds: Floats, target: Target) -> list[Evidence]:
    """The evidence on each of the target's promises."""
    answered = outcomes.answered(thresholds)
    return [_evidence(outcomes, answered, promise, target) for promise in target.promises]


def _evidence(outcomes: Outcomes, answered: Flags, promise: Promise, target: Target) -> Evidence:
    trials = promise.trials(answered, outcomes.predicted, outcomes.truth)
    failures = trials & answered & outcomes.wrong
    if promise.kind == "miss":  # which no mix of classes changes
        weights = (outcomes.truth == promise.label).astype(float)
    elif target.mix is None:
        weights = np.ones(len(outcomes))
    else:
        return _wagers(promise.rate, trials, failures, outcomes.units, _weights_at(target.mix, outcomes))
    if target.every_image:
        return _wagers(promise.rate, trials, failures, outcomes.units, weights)
    counted = np.flatnonzero(weights)
    firsts = counted[np.unique(outcomes.units[counted], return_index=True)[1]]
    return Tally(promise.rate, trials[:, firsts].sum(1), failures[:, firsts].sum(1))


def _weights_at(mix: Floats, outcomes: Outcomes) -> Floats:
    """Weights, at most 1, that turn the cases' mix of classes into another.

    Each unit speaks only for the class of its first image. That keeps the classes' samples independent of
    each other, and then the bet stays fair although its odds were set from their sizes.
    """
    _, firsts, unit = np.unique(outcomes.units, return_index=True, return_inverse=True)
    spoken_for = outcomes.truth[firsts]
    sizes = np.bincount(spoken_for, minlength=len(mix))
    if (mix[sizes == 0] > 0).any():
        return np.zeros(len(outcomes))  # nothing is known of a class that the mix holds
    by_class = mix / sizes.clip(1)
    return np.where(outcomes.truth == spoken_for[unit], by_class[outcomes.truth] / by_class.max(), 0)


def _wagers(rate: float, trials: Flags, failures: Flags, units: Numbers, weights: Floats) -> Wagers:
    """Average each unit over those of its cases that have any weight."""
    counted = np.flatnonzero(weights)
    _, unit, sizes = np.unique(units[counted], return_inverse=True, return_counts=True)
    averaging = csr_array((weights[counted] / sizes[unit], (counted, unit)), shape=(len(units), len(sizes)))
    return Wagers(rate, np.asarray(trials @ averaging), np.asarray(failures @ averaging))
