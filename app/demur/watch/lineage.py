"""Tell a renewed certificate from a repeated one. The images that certified once show nothing new the second time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Arrays
from demur.schema import ModelId
from demur.schema.watch import Event
from demur.watch.standing import Standing

# Of each hash only so many bits are kept. One image in a million shares them, so they identify none.
KEPT_BITS = 2**20 - 1
SPENT_ON_CERTIFICATES = ("val", "borrowed", "calibration")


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


def inherited(
    model: ModelId, network: str, certifying: Sequence[int], served: Mapping[str, Lineage], standing: Standing
) -> list[Event]:
    """What has withdrawn the guarantee of another version that is, in substance, this one.

    `certifying` are the hashes of a random few of its certifying images. `served` is by version.
    """

    def is_the_same(other: Lineage) -> bool:
        # A version that comes back owes nothing to a later one that was certified on fresh images.
        is_a_renewal = model.version in served and not served[model.version].has_mostly_spent(other.spent)
        return other.network == network and other.has_mostly_spent(certifying) and not is_a_renewal

    related = {version for version, other in served.items() if is_the_same(other)} | {model.version}
    history = [event for event in standing.events if event.model == model.name and event.kind != "reloaded"]
    latest = next((event.version for event in reversed(history) if event.version in related), model.version)
    known = {(event.kind, event.source) for event in standing.in_force(model)}
    of_the_latest = standing.in_force(ModelId(name=model.name, version=latest))
    return [event for event in of_the_latest if (event.kind, event.source) not in known]
