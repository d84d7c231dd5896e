"""Test one case on all its images: do they, taken together, lie further out than those of a clean case do?

A case's images share its stain and its lamp, so even a clean one is off centre in every sign, and more images do not
average that out. So each image counts only for how far it is beyond an allowance for that, in a CUSUM (Page 1954).
"""

import time
from collections.abc import Iterable, Sequence
from itertools import count

import numpy as np

from demur.arrays import Array, Flags
from demur.watch.reference import Reference
from demur.watch.signs import DIRECTIONS, SIGNS, strongest_of

# In standard deviations. No case is odd for fewer than six images, however strange they are.
MOST_FOR_ONE_IMAGE, LIMIT = 2, 12
# A source has drifted when so many of its latest cases are odd in the same way, as (odd, of the latest).
SEVERAL = ((3, 3), (5, 10))
LATEST_CASES = max(latest for _, latest in SEVERAL)

_numbers = count(time.time_ns())  # some are stored, so a restart must not use them again


class CaseTest:
    __slots__ = ("images", "number", "sign", "sums")  # there is one for each case that is remembered

    def __init__(self) -> None:
        self.number = next(_numbers)  # an id can be erased and used again
        self.sums = np.zeros((len(DIRECTIONS), len(SIGNS)), np.float32)
        self.images = 0
        self.sign: str | None = None  # what first made it odd. It stays so.

    @property
    def odd_in(self) -> Flags:
        """[directions, signs]"""
        return self.sums >= LIMIT

    def observe(self, reference: Reference, signs: Array, label: int) -> None:
        self.images += 1
        deviations = reference.deviations(signs, label)
        excess = np.array([deviations, -deviations]) - reference.case_allowance
        sums = np.maximum(self.sums + np.minimum(excess, MOST_FOR_ONE_IMAGE), 0)
        np.copyto(self.sums, sums, where=~self.odd_in)
        if self.sign is None and self.odd_in.any():
            self.sign = strongest_of(np.where(self.odd_in, excess, -np.inf))


def odd_sign(reference: Reference, images: Iterable[tuple[Array, int]]) -> str | None:
    """What is odd about a whole case, from the signs and the likeliest label of each image."""
    test = CaseTest()
    for signs, label in images:
        test.observe(reference, signs, label)
    return test.sign


def shared_oddity(cases: Sequence[CaseTest]) -> str | None:
    """What several of a source's latest cases have in common, if they are odd. The newest comes last."""
    for several, latest in SEVERAL:
        odd_cases = np.sum([case.odd_in for case in cases[-latest:]], axis=0)
        if odd_cases.max() >= several:
            return f"{strongest_of(odd_cases)} in several cases"
    return None
