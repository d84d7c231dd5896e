"""An e-detector for drift (Shin, Ramdas and Rinaldo 2023).

While nothing changes, an image's rank among the reference is uniform. Many gamblers each bet that one sign
ranks high, or low, or in the outer 5%. None can expect to gain, and each starts afresh on falling behind,
as in CUSUM. So a false alarm takes at least `run_length` observations on average, however often one looks.
"""

import math
from functools import lru_cache

import numpy as np

from demur.triage.policy import Floats
from demur.watch.reference import QUANTILES
from demur.watch.signs import SIGNS

STAKES = np.array([0.125, 0.25, 0.5, 0.85]).reshape(-1, 1, 1, 1)  # shares of a gambler's wealth
TAIL = 0.05
STANDARD_ERRORS = 2.6  # a reference is further off than that for one sign in 200
DIRECTIONS = ("higher", "lower")


class Detector:
    def __init__(self, run_length: float) -> None:
        self.observations = 0
        self._log_wealth = np.zeros((len(STAKES), 2, len(DIRECTIONS), len(SIGNS)))
        self._alarm = math.log(run_length * self._log_wealth.size)

    def observe(self, ranks: Floats, reference_size: float) -> None:
        """`ranks` is [directions, signs]."""
        returns = np.array([ranks, ranks > 1 - TAIL]) / fair_means(reference_size) - 1
        self._log_wealth = np.maximum(self._log_wealth + np.log1p(STAKES * returns), 0)
        self.observations += 1

    @property
    def evidence(self) -> float:
        """1 raises the alarm."""
        return float(self._log_wealth.max()) / self._alarm

    @property
    def strongest_sign(self) -> str | None:
        if not self.evidence:
            return None
        *_, direction, sign = np.unravel_index(self._log_wealth.argmax(), self._log_wealth.shape)
        return f"{SIGNS[sign]} is {DIRECTIONS[direction]}"


@lru_cache(maxsize=1024)
def fair_means(reference_size: float) -> Floats:
    """The most that a rank, and being in a tail, can be expected to average against a reference of that size."""
    rank = 0.5 + STANDARD_ERRORS * math.sqrt(1 / 12 / reference_size)
    # Wilson's upper bound, since a tail of a small reference is more often too thin than too thick.
    widening = STANDARD_ERRORS**2 / reference_size
    tail = (TAIL + widening / 2 + math.sqrt(widening * TAIL * (1 - TAIL) + widening**2 / 4)) / (1 + widening)
    return np.reshape(np.add([rank, tail], 0.5 / QUANTILES), (-1, 1, 1))
