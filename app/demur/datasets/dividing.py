"""Share cases out between sides, keeping each patient and each picture's copies together."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from demur.datasets.identity import Indices
from demur.datasets.image_set import ImageSet


def divide_by_seed(
    images: ImageSet, indices: Indices, shares: Sequence[float], seed: int, unit_of: Indices
) -> list[Indices]:
    units = _gather(indices, unit_of)
    order = np.random.default_rng(seed).permutation(len(units))
    return _deal(images, [units[position] for position in order], shares)


def divide_by_content(images: ImageSet, indices: Indices, shares: Sequence[float]) -> list[Indices]:
    """As good as random, but with no seed to try again: renaming or reordering the files changes nothing."""
    return _deal(images, _gather(in_hash_order(images, indices), images.units), shares)


def in_hash_order(images: ImageSet, indices: Indices) -> Indices:
    return indices[np.argsort(images.fingerprints[indices], kind="stable")]


def _gather(indices: Indices, unit_of: Indices) -> list[list[int]]:
    members = defaultdict(list)
    for index in indices.tolist():
        members[unit_of[index]].append(index)
    return list(members.values())


def _deal(images: ImageSet, units: list[list[int]], shares: Sequence[float]) -> list[Indices]:
    """Each unit goes to the side that is furthest from its share of the unit's labels."""
    totals = Counter(images.labels[index] for unit in units for index in unit)
    sides: list[list[int]] = [[] for _ in shares]
    placed: list[Counter[str]] = [Counter() for _ in shares]

    def fullness(side: int, labels: Counter[str]) -> float:
        """How much of its due the side would hold, halfway through taking these labels."""
        return sum(
            count * (placed[side][label] + count / 2) / (shares[side] * totals[label])
            for label, count in labels.items()
        )

    open_sides = [side for side, share in enumerate(shares) if share > 0]
    # Large units go first, so that small ones can even out what they leave.
    for unit in sorted(units, key=len, reverse=True):
        labels = Counter(images.labels[unit])
        _, emptiest = min((fullness(side, labels), side) for side in open_sides)
        sides[emptiest] += unit
        placed[emptiest] += labels
    return [np.array(sorted(side), np.intp) for side in sides]
