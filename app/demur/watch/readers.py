"""What the readings of one image come to: the verdict that stands, and what the audit may take from them.

The two can differ. A verdict is people's last word. The audit takes only what they said before they saw the model's.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from demur.tasks import Task


class Reading(NamedTuple):
    number: int
    time: float
    reader: str
    value: str | None  # None is "cannot tell"
    blind: bool
    withdrawn: bool  # this entry takes its reader's reading back
    chance: float | None  # with which it was asked for, if it is a further reading
    overrules: bool | None = False  # it corrects what others have settled


class SignedVerdict(NamedTuple):
    value: str | None
    readers: list[str]  # whose readings settled it, the latest last
    time: float


@dataclass(frozen=True)
class Panel:
    entries: Sequence[Reading] = ()  # oldest first
    awaits_a_reader: bool = False  # a further one

    def by_question(self, task: Task) -> list["Panel"]:
        """Each finding is settled by itself. Whole readings of many findings would seldom be equal."""
        if not task.findings:
            return [self]
        answers = [task.split(entry.value) for entry in self.entries]
        return [
            replace(
                self,
                entries=[entry._replace(value=own[number]) for entry, own in zip(self.entries, answers, strict=True)],
            )
            for number in range(len(task.findings))
        ]

    def whole_verdict(self, task: Task) -> Reading | None:
        """Each question's verdict, joined in the latest of the readings that gave them."""
        verdicts = [verdict for panel in self.by_question(task) if (verdict := panel.verdict)]
        if not verdicts:
            return None
        latest = max(verdicts, key=lambda verdict: verdict.number)
        return latest._replace(value=task.join([verdict.value for verdict in verdicts]))

    def signed_verdict(self, task: Task) -> SignedVerdict | None:
        whole = self.whole_verdict(task)
        if whole is None:
            return None
        others = {panel.verdict.reader for panel in self.by_question(task) if panel.verdict} - {whole.reader}
        return SignedVerdict(whole.value, [*sorted(others), whole.reader], whole.time)

    def disputes(self, opinions: Collection[str], task: Task) -> bool:
        """Whether some question takes a further blind reading, for models with these opinions."""
        by_question = zip(self.by_question(task), zip(*map(task.split, opinions), strict=True), strict=True)
        return any(
            panel.is_in_dispute([said for said in answers if said is not None]) for panel, answers in by_question
        )

    @cached_property
    def readers(self) -> list[str]:
        """In the order in which they came."""
        return list(dict.fromkeys(entry.reader for entry in self.entries))

    @cached_property
    def blind(self) -> list[Reading]:
        """At most one from each reader. No undo takes it back, as its reader has seen the model's opinion by then."""
        return [entry for entry in self.entries if entry.blind]

    @cached_property
    def last_words(self) -> dict[str, Reading]:
        """By reader, unless they took it back."""
        readings: dict[str, Reading] = {}
        for entry in self.entries:
            if not entry.withdrawn:
                readings[entry.reader] = entry
            elif readings.pop(entry.reader, None) is None:  # format 1 let anyone take the verdict back
                readings.clear()
        return readings

    @cached_property
    def voters(self) -> list[str]:
        """The first reader, and the blind ones."""
        return list(dict.fromkeys([*self.readers[:1], *(entry.reader for entry in self.blind)]))

    @property
    def is_put_to_a_vote(self) -> bool:
        return any(entry.chance is not None for entry in self.entries)

    @cached_property
    def verdict(self) -> Reading | None:
        """The latest reading. Once there has been a further reader, the vote, or the latest that overrules it."""
        in_order = sorted(self.last_words.values(), key=lambda reading: reading.number)
        corrections = [reading for reading in in_order if reading.overrules]
        votes = [self.last_words[reader] for reader in self.voters if reader in self.last_words]
        if not (self.is_put_to_a_vote and votes):
            return in_order[-1] if in_order else None
        return corrections[-1] if corrections else settling(votes) or self._tie_break(votes)

    def evidence_on(self, label: str) -> Reading | None:
        """The blind reading by which a model that said `label` is judged. None while that is unsettled."""
        settled = settling(self.blind)
        if settled is None:
            return None
        if settled.value == label:
            is_disowned = self.verdict is None or self.verdict.value != label
            return None if is_disowned else settled
        return None if self.awaits_a_reader and len(self.blind) == 1 else settled

    def recheck_chance(self, label: str) -> float | None:
        """With which it was read again although its first reader agreed with the model, if it was."""
        return self.blind[1].chance if len(self.blind) > 1 and self.blind[0].value == label else None

    def is_in_dispute(self, labels: Collection[str]) -> bool:
        """Whether it takes a further blind reading to settle it, for models that gave these labels."""
        if len(self.blind) == 1:
            return any(label != self.blind[0].value for label in labels)
        return settling(self.blind) is None

    def _tie_break(self, votes: list[Reading]) -> Reading:
        """As the blind readings settled it, one of which may since have been taken back. Otherwise the first stands."""
        settled = settling(self.blind)
        return next((vote for vote in votes if settled and vote.value == settled.value), votes[0])


def settling(readings: Sequence[Reading]) -> Reading | None:
    """Two that agree settle it, and otherwise a third does. One alone stands."""
    if len({reading.value for reading in readings[:2]}) == 1:
        return readings[0]
    return readings[2] if len(readings) > 2 else None
