"""An e-detector for drift (Shin, Ramdas and Rinaldo 2023).

While nothing changes, an image's rank among the reference is uniform. Many gamblers each bet that one sign
ranks high, or low, or in the outer 5%. None can expect to gain, and each starts afresh on falling behind,
as in CUSUM. So a false alarm takes at least `run_length` observations on average, however often one looks.
"""

import math
from functools import lru_cache

import numpy as np

from demur.arrays import Arrays, Floats
from demur.watch.reference import QUANTILES
from demur.watch.signs import DIRECTIONS, SIGNS, strongest_of

# There is a gambler for each stake, bet, direction and sign, in that order of axes.
STAKES = np.array([0.125, 0.25, 0.5, 0.85]).reshape(-1, 1, 1, 1)  # shares of a gambler's wealth
BETS = ("on the rank", "on the tail")

TAIL = 0.05
FIRST_FEW = 10
STANDARD_ERRORS = 2.6  # a reference is further off than that for one sign in 200


class Detector:
    def __init__(self, run_length: float) -> None:
        self.observations = 0
        self._log_wealth = np.zeros((len(STAKES), len(BETS), len(DIRECTIONS), len(SIGNS)))
        self._started = np.zeros_like(self._log_wealth)  # when each last started afresh
        self._early_until = 0.0  # the time of its first few observations
        gamblers = self._log_wealth.size
        self._log_alarm = math.log(run_length * gamblers)  # Bonferroni's, since any of them could raise it

    def observe(self, ranks: Floats, reference_size: float, time: float = 0) -> None:
        """Settle every gambler's bet on one image. `ranks` is [directions, signs], from 0 to 1."""
        is_in_tail = ranks > 1 - TAIL
        payouts = np.array([ranks, is_in_tail])  # [bets, directions, signs]
        returns = payouts / fair_prices(reference_size) - 1
        self._started[self._log_wealth == 0] = time
        self._log_wealth += np.log1p(STAKES * returns)
        np.maximum(self._log_wealth, 0, out=self._log_wealth)  # whoever has fallen behind starts afresh
        self.observations += 1
        if self.observations <= FIRST_FEW:
            self._early_until = time

    @property
    def evidence(self) -> float:
        """The richest gambler's way to the alarm, which 1 raises."""
        return float(self._log_wealth.max()) / self._log_alarm

    @property
    def strongest_sign(self) -> str | None:
        return strongest_of(self._log_wealth) if self.evidence else None

    @property
    def onset(self) -> float:
        """When the richest gambler's run began, which estimates when the images changed."""
        return float(self._started.flat[self._log_wealth.argmax()])

    @property
    def began_at_once(self) -> bool:
        """Whether the change was there from its first few observations."""
        return self.onset <= self._early_until

    def as_arrays(self) -> Arrays:
        counts = {"observations": np.array(self.observations), "early_until": np.array(self._early_until)}
        return {"log_wealth": self._log_wealth, "started": self._started, **counts}

    def take_up(self, stored: Arrays) -> None:
        self._log_wealth[:], self._started[:] = stored["log_wealth"], stored["started"]
        self.observations, self._early_until = int(stored["observations"]), float(stored["early_until"])


@lru_cache(maxsize=1024)
def fair_prices(reference_size: float) -> Floats:
    """[bets, 1, 1]: the most that each bet can be expected to pay while nothing changes.

    Against a perfect reference those are 1/2 and TAIL. A real one is a sample, so each is raised by its error.
    """
    variance_of_a_rank = 1 / 12  # as it is uniform
    on_the_rank = 0.5 + STANDARD_ERRORS * math.sqrt(variance_of_a_rank / reference_size)
    on_the_tail = _wilson_upper_bound(TAIL, reference_size)
    rounding = 0.5 / QUANTILES  # the reference keeps only so many
    return np.array([on_the_rank + rounding, on_the_tail + rounding]).reshape(-1, 1, 1)


def _wilson_upper_bound(share: float, size: float) -> float:
    """Wilson's (1927), since a tail of a small reference is more often too thin than too thick."""
    widening = STANDARD_ERRORS**2 / size
    margin = math.sqrt(widening * share * (1 - share) + widening**2 / 4)
    return (share + widening / 2 + margin) / (1 + widening)
