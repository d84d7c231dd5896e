"""A simulated laboratory, for the audit: cases, devices and readers who slip. The statistics are the product's own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

import numpy as np

from demur.schema import Guarantee
from demur.watch.audit import Audit, Terms, to_blame
from demur.watch.chances import BOOSTS, Tiers, Traffic
from demur.watch.readers import Panel, Reading
from demur.watch.tally import Drawn

LABELS = "abcdefgh"  # the model says the first
TERMS = Terms.of(Guarantee(max_error=0.01, confidence=0.95), LABELS)
POOL = ""


class Scores(NamedTuple):
    """Of a model's answers."""

    right: np.ndarray
    wrong: np.ndarray
    tiers: Tiers


class Device(NamedTuple):
    share: float
    error: float


class Day(NamedTuple):
    number: int
    verdicts: int  # so far
    readings: int
    pooled: Audit
    to_take_out: str | None


@dataclass
class Laboratory:
    scores: Scores
    devices: Mapping[str, Device]
    seed: int
    slip: float = 0
    labels: int = len(LABELS)  # a slip gives any other. With two, readers who slip always agree.
    second_readers: bool = True
    case_size: int = 25
    whole_cases_fail: bool = False  # otherwise a case's error rate is exponential around its device's
    images_a_day: int = 1000
    audit_rate: float = 0.02
    recheck_share: float = 0.1
    _traffic: Traffic = field(default_factory=Traffic)

    def days(self, most: int) -> Iterator[Day]:
        """Each day's images are read by its end. `devices` may be changed between days."""
        self._random, self._cases = np.random.default_rng(self.seed), count()
        self._verdicts = self._readings = 0
        audited = [POOL, *self.devices] if len(self.devices) > 1 else [POOL]  # a lone device's audit is the pooled one
        tallies = {name: TERMS.tally([]) for name in audited}
        for number in range(1, most + 1):
            drawn: dict[str, list[Drawn]] = {name: [] for name in (POOL, *self.devices)}
            shares = [device.share for device in self.devices.values()]
            for name in self._random.choice(list(self.devices), self.images_a_day // self.case_size, p=shares):
                self._send_a_case(str(name), drawn)
            tallies = {name: tally + TERMS.tally(drawn[name]) for name, tally in tallies.items()}
            by_device = {name: Audit(TERMS, tally) for name, tally in tallies.items()}
            pooled = by_device.pop(POOL)
            yield Day(number, self._verdicts, self._readings, pooled, to_blame(pooled, by_device))

    def _send_a_case(self, device: str, drawn: dict[str, list[Drawn]]) -> None:
        case, error, tiers = next(self._cases), self.devices[device].error, self.scores.tiers
        its_error = float(self._random.random() < error) if self.whole_cases_fail else self._random.exponential(error)
        for lot in self._random.random(self.case_size).tolist():
            if len(self.devices) > 1:
                self._traffic.note(device)
            rate = self._traffic.rate_for(device, self.audit_rate) if len(self.devices) > 1 else self.audit_rate
            if lot >= BOOSTS[-1] * rate:  # no score could get it drawn
                continue
            is_wrong = self._random.random() < its_error
            scores = self.scores.wrong if is_wrong else self.scores.right
            score = scores[self._random.integers(len(scores))]
            chances = {POOL: tiers.chance(self.audit_rate, score), device: tiers.chance(rate, score)}
            if weights := {name: chance.weight for name, chance in chances.items() if lot < chance.own}:
                panel = self._read(is_wrong)
                for name, weight in weights.items():
                    drawn[name].append(Drawn.as_read(panel, case, LABELS[0], confident=True, weight=weight))

    def _read(self, is_wrong: bool) -> Panel:
        readings: list[Reading] = []

        def read(chance: float | None) -> Panel:
            shift = self._random.integers(1, self.labels) if self._random.random() < self.slip else 0
            label = LABELS[(is_wrong + shift) % self.labels]
            readings.append(Reading(len(readings), 0, str(len(readings)), label, True, False, chance))
            return Panel(tuple(readings))

        panel = read(None)
        if self.second_readers:
            if not panel.is_in_dispute(LABELS[:1]) and self._random.random() < self.recheck_share:
                panel = read(self.recheck_share)
            while panel.is_in_dispute(LABELS[:1]):
                panel = read(1)
        self._verdicts += 1
        self._readings += len(readings)
        return panel

    def until(self, conclusion: str, days: int) -> Day | None:
        return next((day for day in self.days(days) if day.pooled.conclusion == conclusion), None)
