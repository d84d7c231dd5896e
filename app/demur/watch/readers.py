"""What the readings of one image come to: the verdict that stands, and what the audit may take from them.

The two can differ. A verdict is people's last word. The audit takes only what they said before they saw the model's.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Reading(NamedTuple):
    number: int
    time: float
    reader: str
    value: str | None  # None is "cannot tell"
    blind: bool
    withdrawn: bool  # this entry takes its reader's reading back
    chance: float | None  # with which it was asked for, if it is a further reading


@dataclass(frozen=True)
class Panel:
    entries: Sequence[Reading] = ()  # oldest first
    is_waiting: bool = False

    @cached_property
    def readers(self) -> list[str]:
        """In the order in which they came."""
        return list(dict.fromkeys(entry.reader for entry in self.entries))

    @cached_property
    def blind(self) -> list[Reading]:
        """At most one from each reader. No undo takes it back, as its reader has seen the model's opinion by then."""
        return [entry for entry in self.entries if entry.blind]

    @cached_property
    def standing(self) -> dict[str, Reading]:
        """Each reader's last word, unless they took it back."""
        readings: dict[str, Reading] = {}
        for entry in self.entries:
            if not entry.withdrawn:
                readings[entry.reader] = entry
            elif readings.pop(entry.reader, None) is None:  # format 1 let anyone take the verdict back
                readings.clear()
        return readings

    @cached_property
    def voters(self) -> list[str]:
        """The first reader and the blind ones, once any was asked for a further reading."""
        if all(entry.chance is None for entry in self.entries):
            return []
        return list(dict.fromkeys([self.readers[0], *(entry.reader for entry in self.blind)]))

    @cached_property
    def verdict(self) -> Reading | None:
        """The voters', unless someone else has corrected it since. While they are tied, the first stands."""
        latest = max(self.standing.values(), key=lambda reading: reading.number, default=None)
        if latest is None or latest.reader not in self.voters:
            return latest
        votes = [self.standing[reader] for reader in self.voters if reader in self.standing]
        return settling(votes) or votes[0]

    def evidence_on(self, label: str) -> Reading | None:
        """The blind reading by which a model that said `label` is judged. None while that is unsettled."""
        settled = settling(self.blind)
        if settled is None:
            return None
        if settled.value == label:
            is_disowned = self.verdict is None or self.verdict.value != label
            return None if is_disowned else settled
        return None if self.is_waiting and len(self.blind) == 1 else settled

    def recheck_chance(self, label: str) -> float | None:
        """With which it was read again although its first reader agreed with the model, if it was."""
        return self.blind[1].chance if len(self.blind) > 1 and self.blind[0].value == label else None

    def is_in_dispute(self, labels: Collection[str]) -> bool:
        """Whether it takes a further blind reading to settle it, for models that gave these labels."""
        if len(self.blind) == 1:
            return any(label != self.blind[0].value for label in labels)
        return settling(self.blind) is None


def settling(readings: Sequence[Reading]) -> Reading | None:
    """Two that agree settle it, and otherwise a third does. One alone stands."""
    if len({reading.value for reading in readings[:2]}) == 1:
        return readings[0]
    return readings[2] if len(readings) > 2 else None
