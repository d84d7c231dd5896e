"""An e-detector for drift (Shin, Ramdas and Rinaldo 2023).

While nothing changes, an image's rank among the reference is uniform. Many gamblers each bet that one sign
ranks high, or low, or in the outer 5%. None can expect to gain, and each starts afresh on falling behind,
as in CUSUM. So a false alarm takes at least `run_length` observations on average, however often one looks.
"""

import math

import numpy as np

from demur.triage.policy import Floats
from demur.watch.signs import SIGNS

STAKES = np.array([0.125, 0.25, 0.5, 0.85]).reshape(-1, 1, 1, 1)  # shares of a gambler's wealth
TAIL = 0.05
FAIR_MEANS = np.array([0.5, TAIL]).reshape(-1, 1, 1)  # of a rank, and of being in a tail
DIRECTIONS = ("higher", "lower")


class Detector:
    def __init__(self, run_length: float) -> None:
        self.observations = 0
        self._log_wealth = np.zeros((len(STAKES), len(FAIR_MEANS), len(DIRECTIONS), len(SIGNS)))
        self._alarm = math.log(run_length * self._log_wealth.size)

    def observe(self, ranks: Floats, margin: float) -> None:
        """`ranks` is [directions, signs]. The margin makes the odds fair even if the reference is that far off."""
        returns = np.array([ranks, ranks > 1 - TAIL]) / (FAIR_MEANS + margin) - 1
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
