"""With what chance an image is drawn for the audit. The images that tell most are drawn most often.

Each then counts in inverse proportion to its chance, so the test stays fair wherever the errors lie: active inference
(Zrnic and Candès 2024).
"""

from collections import Counter, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from demur.arrays import Array

# Of the answers that certified the model, the least sure twentieth is drawn 3 times as often as most, and the next
# tenth twice as often. Steeper tiers lower the others' chance, and with it what a gambler may stake.
TIER_STARTS, BOOSTS = (0.85, 0.95), np.array([1, 2, 3])
TRAFFIC_WINDOW = 10_000
WHILE_DRIFTED, MOST_FOR_A_SMALL_SOURCE = 5, 25  # times the audit's rate


class Chance(NamedTuple):
    own: float
    floor: float  # that of the surest answers

    @property
    def weight(self) -> float:
        """At most 1."""
        return self.floor / self.own


@dataclass(frozen=True)
class Tiers:
    """By default there is one, and every image has the same chance."""

    edges: tuple[float, ...] = ()  # scores
    mean_boost: float = 1

    @classmethod
    def of(cls, scores: Array, threshold: float) -> "Tiers":
        """From the uncertainty scores of the certifying images, or their quantiles."""
        answered = scores[scores <= threshold]
        if not len(answered):
            return cls()
        edges = np.quantile(answered, TIER_STARTS)
        return cls(tuple(edges.tolist()), float(BOOSTS[np.searchsorted(edges, answered)].mean()))

    def chance(self, rate: float, score: float | None) -> Chance:
        """On average it is `rate`. An image that the model abstained on has no `score`, and just that chance."""
        floor = rate / self.mean_boost
        if floor * BOOSTS[-1] > 1:  # no chance can be that high
            return Chance(rate, rate)
        if score is None:
            return Chance(rate, floor)
        tier = sum(score > edge for edge in self.edges)
        return Chance(floor * int(BOOSTS[tier]), floor)


class Traffic:
    """The sources of a model's latest images. A small one is to get as many draws as one of average size."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._latest: deque[str] = deque()
        self._boosts: dict[str, float] = {}
        self._allowance = 0.0  # each image adds 1 and boosts spend it, so they at most double the draws

    def note(self, source: str) -> None:
        self._latest.append(source)
        self.counts[source] += 1
        if len(self._latest) > TRAFFIC_WINDOW:
            self._forget(self._latest.popleft())

        average = len(self._latest) / len(self.counts)
        wanted = min(max(1, average / self.counts[source]), MOST_FOR_A_SMALL_SOURCE)
        self._allowance = min(self._allowance + 1, TRAFFIC_WINDOW)
        spent = min(wanted - 1, self._allowance)
        self._allowance -= spent
        self._boosts[source] = 1 + spent

    def rate_for(self, source: str, rate: float, *, is_drifted: bool = False) -> float:
        return min(1, rate * max(self._boosts.get(source, 1), WHILE_DRIFTED if is_drifted else 1))

    def _forget(self, source: str) -> None:
        self.counts[source] -= 1
        if not self.counts[source]:
            del self.counts[source], self._boosts[source]
