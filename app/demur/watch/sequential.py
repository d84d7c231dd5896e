"""Tests of an error rate that stay valid however often they are looked at: by betting (Waudby-Smith and Ramdas 2024).

Each independent unit, such as a case, brings a weight of trials and a weight of failures. Its excess is its failures
less the rate times its trials. At the true rate that is 0 on average, so a gambler who bets on its sign cannot expect
to gain, and by Ville's inequality multiplies their wealth by W with a chance of at most 1 / W.

A unit is one bet. So its errors add up, where those of separate units would multiply.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from demur.arrays import Floats

CONFIDENCE = 0.99  # of each bound
RUN_LENGTH = 25_000  # the fewest units that pass, on average, before a kept promise raises the alarm
STEP = 1.002  # the bounds are rounded outwards, to the promised rate times a power of this
LEAST_RATE = 1e-6


def convincing(confidence: float) -> float:
    """The log wealth that rules a rate out."""
    return -math.log(1 - confidence)


def _column(*values: float) -> Floats:
    """One row for each gambler."""
    return np.array(values)[:, None]


# These gamblers bet that errors are rarer than a rate: their stake for each trial, the most of their wealth that they
# risk on one unit, and their shares of the wealth at the start.
STAKES, MOST_RISKED = _column(0.15, 0.4, 0.72, 0.97), _column(0.4, 0.8, 0.99, 0.995)
SHARES = np.array([0.02, 0.08, 0.45, 0.45])

# These bet that the odds of an error are so many times worse than promised: from the start, or lately.
STEADY_ODDS_RATIOS, STEADY_SHARES = _column(1.5, 2, 4, 10), np.array([0.15, 0.45, 0.3, 0.1])
SUDDEN_ODDS_RATIOS = _column(2, 4, 10, 30)
MOST_RISKED_ON_ERRORS = 0.75
ALARM = math.log(RUN_LENGTH * len(SUDDEN_ODDS_RATIOS))  # Bonferroni's, since any of them could raise it


@dataclass(frozen=True)
class Units:
    """A histogram of units, as (trials, failures, how many). Two add up."""

    kinds: list[tuple[float, float, int]]

    @classmethod
    def of(cls, trials: Floats, failures: Floats) -> "Units":
        pairs = np.column_stack([trials, failures])[trials > 0].round(4)
        return cls._from(Counter(map(tuple, pairs.tolist())))

    def __add__(self, other: "Units") -> "Units":
        counts: Counter[tuple[float, float]] = Counter()
        for trials, failures, count in self.kinds + other.kinds:
            counts[trials, failures] += count
        return self._from(counts)

    def against_as_high_as(self, rate: float, growth: float = 1) -> float:
        """The evidence that the true rate is lower, as a log wealth. In a forecast, each unit counts `growth` times."""
        trials, failures, counts = self._columns
        stakes = np.minimum(STAKES, MOST_RISKED / trials)
        log_wealths = growth * np.log1p(stakes * (rate * trials - failures)) @ counts
        return float(np.logaddexp.reduce(log_wealths + np.log(SHARES)))

    def against_as_low_as(self, rate: float, promised: float) -> float:
        """The evidence that it is higher. The stakes suit the promised rate, so the bound is tightest there."""
        trials, failures, counts = self._columns
        log_wealths = _log_gains_on_errors(STEADY_ODDS_RATIOS, trials, failures, rate, promised) @ counts
        return float(np.logaddexp.reduce(log_wealths + np.log(STEADY_SHARES)))

    def upper_bound(self, promised: float, confidence: float = CONFIDENCE) -> float:
        """The lowest rate that is ruled out as too high."""
        enough = convincing(confidence)
        return _first(_powers(promised), promised, lambda rate: self.against_as_high_as(rate) >= enough) or 1

    def lower_bound(self, promised: float, confidence: float = CONFIDENCE) -> float:
        """The highest rate that is ruled out as too low."""
        enough, downwards = convincing(confidence), _powers(promised)[::-1]
        return _first(downwards, promised, lambda rate: self.against_as_low_as(rate, promised) >= enough) or 0

    @classmethod
    def _from(cls, counts: Counter[tuple[float, float]]) -> "Units":
        return cls([(trials, failures, count) for (trials, failures), count in sorted(counts.items())])

    @cached_property
    def _columns(self) -> Floats:
        return np.array(self.kinds, np.float64).reshape(-1, 3).T


@dataclass(frozen=True)
class Cusum:
    """What CUSUM (Page 1954) needs to know of a stretch of units. Two add up to the stretch that they make.

    Each field holds, for each gambler, a height of their log wealth, which starts at 0.
    """

    end: list[float]
    lowest: list[float]
    highest: list[float]
    rise: list[float]  # the greatest, from any point to a later one

    @classmethod
    def of(cls, trials: Floats, failures: Floats, rate: float) -> "Cusum":
        has_trials = trials > 0
        log_gains = _log_gains_on_errors(SUDDEN_ODDS_RATIOS, trials[has_trials], failures[has_trials], rate, rate)
        path = np.cumsum(np.hstack([np.zeros_like(SUDDEN_ODDS_RATIOS), log_gains]), axis=1)
        rises = path - np.minimum.accumulate(path, axis=1)
        return cls(path[:, -1].tolist(), path.min(1).tolist(), path.max(1).tolist(), rises.max(1).tolist())

    def __add__(self, later: "Cusum") -> "Cusum":
        end = np.array(self.end)
        later_highest = end + later.highest
        rise_across = later_highest - self.lowest
        return Cusum(
            end=(end + later.end).tolist(),
            lowest=np.minimum(self.lowest, end + later.lowest).tolist(),
            highest=np.maximum(self.highest, later_highest).tolist(),
            rise=np.max([self.rise, later.rise, rise_across], axis=0).tolist(),
        )

    @property
    def evidence(self) -> float:
        """How far the latest units speak against the rate. It fades, unless it has once reached 1: the alarm."""
        return self.evidence_among(1)

    def evidence_among(self, questions: int) -> float:
        """Where any of so many could raise the alarm, it takes that many times the wealth."""
        alarm = ALARM + math.log(questions)
        at_its_peak, at_the_end = max(self.rise), max(np.subtract(self.end, self.lowest))
        return float(at_its_peak if at_its_peak >= alarm else at_the_end) / alarm


def _log_gains_on_errors(odds_ratios: Floats, trials: Floats, failures: Floats, rate: float, promised: float) -> Floats:
    """[gamblers, units]. For a single image at the promised rate, these are log likelihood ratios."""
    best_stakes = (odds_ratios - 1) / (1 + promised * (odds_ratios - 1))
    stakes = np.minimum(best_stakes, MOST_RISKED_ON_ERRORS / (rate * trials))
    return np.asarray(np.log1p(stakes * (failures - rate * trials)))


def _powers(promised: float) -> range:
    return range(math.floor(math.log(LEAST_RATE / promised, STEP)), math.ceil(math.log(1 / promised, STEP)))


def _first(powers: range, promised: float, is_ruled_out: Callable[[float], bool]) -> float | None:
    """By bisection, since all that follow it are ruled out too."""
    place = bisect_left(powers, True, key=lambda power: is_ruled_out(promised * STEP**power))
    return promised * STEP ** powers[place] if place < len(powers) else None
