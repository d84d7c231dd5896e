"""Tell a renewed certificate from a repeated one. The images that certified once show nothing new the second time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Arrays, as_int64
from demur.schema import BROKEN_PROMISE, ModelId
from demur.schema.watch import Event
from demur.watch.standing import Standing

# Of each hash only so many bits are kept. One image in a million shares them, so they identify none.
KEPT_BITS = 2**20 - 1
SPENT_ON_CERTIFICATES = ("val", "borrowed", "calibration")

Key = tuple[str, str]  # a model's name and version


@dataclass(frozen=True)
class Lineage:
    network: str  # the hash of its weights
    spent: NDArray[np.int32]  # the images that have tuned or certified it

    @classmethod
    def of(cls, network: str, record: Arrays) -> "Lineage":
        """`record` is a model's `splits` file."""
        hashes = np.concatenate([record.get(use, np.zeros(0, np.int64)) for use in SPENT_ON_CERTIFICATES])
        return cls(network, np.unique(hashes & KEPT_BITS).astype(np.int32))

    def has_mostly_spent(self, hashes: Sequence[int] | NDArray[np.int32]) -> bool:
        known = np.isin(np.array(hashes, np.int64) & KEPT_BITS, self.spent)
        return bool(known.sum() > len(known) / 2)


class Basis(NamedTuple):
    """What a certificate rests on."""

    network: str
    images: Sequence[int]  # the hashes of a random few
    sources: Sequence[str]  # none, if its table did not name them


def inherited(model: ModelId, basis: Basis, served: Mapping[Key, Lineage], standing: Standing) -> list[Event]:
    """The withdrawals of other versions, under any name, that this certificate gives no ground to end."""
    own = model.name, model.version
    same_network = {key for key, other in served.items() if other.network == basis.network}
    # A version that comes back owes nothing to a later one that was certified on fresh images.
    renewals = {key for key in same_network if own in served and not served[own].has_mostly_spent(served[key].spent)}
    same_images = {key for key in same_network - renewals if served[key].has_mostly_spent(basis.images)}

    withdrawals = _in_force_for_the_latest(same_images | {own}, standing)
    if basis.sources:
        broken = [
            each for each in _in_force_for_the_latest(same_network | {own}, standing) if each.cause == BROKEN_PROMISE
        ]
        withdrawals += [each for each in broken if each.source not in basis.sources and each not in withdrawals]
    known = {(event.source, event.cause) for event in standing.in_force(model)}
    return [event for event in withdrawals if (event.source, event.cause) not in known]


def _in_force_for_the_latest(versions: set[Key], standing: Standing) -> list[Event]:
    """The suspension, and each source, as in the version where it last changed. So what was lifted stays lifted."""
    last_change: dict[str | None, ModelId] = {}  # by source. A suspension has none.
    for event in standing.events:
        if event.kind != "reloaded" and (event.model, event.version) in versions:
            last_change[event.source] = ModelId(name=event.model, version=event.version)
    return [
        event for source, model in last_change.items() for event in standing.in_force(model) if event.source == source
    ]


def has_spent(record: Arrays, sha256: str) -> bool:
    """Whether that very file trained, tuned or certified a model. Its record is sorted."""
    mark = as_int64(bytes.fromhex(sha256))
    spent = [record[use] for use in ("train", *SPENT_ON_CERTIFICATES) if len(record.get(use, ()))]
    return any(hashes.take(hashes.searchsorted(mark), mode="clip") == mark for hashes in spent)
