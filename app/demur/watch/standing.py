"""Which guarantees are withdrawn. It follows from the events alone, so replicas that share them agree."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from demur.schema import BROKEN_PROMISE, ModelId, WatchStatus
from demur.schema.watch import CLEARED, PROMOTED, WENT_BACK, Event


@dataclass
class _OfAVersion:
    suspension: Event | None = None
    withdrawals: dict[str | None, Event] = field(default_factory=dict)  # by source
    first_alarms: dict[str | None, Event] = field(default_factory=dict)  # of its latest change
    resets: dict[str | None, Event] = field(default_factory=dict)  # its latest

    def take(self, event: Event) -> None:
        if event.kind in ("suspended", "resumed"):
            self.suspension = event if event.kind == "suspended" else None
        elif event.kind == "drifted" and (event.source not in self.withdrawals or event.cause == BROKEN_PROMISE):
            if not self._is_a_relapse(event):
                self.first_alarms[event.source] = event
            self.withdrawals[event.source] = event
        elif event.kind == "reset":
            self.withdrawals.pop(event.source, None)
            self.resets[event.source] = event

    def _is_a_relapse(self, alarm: Event) -> bool:
        """The same change again, straight after a reset, was never mended. So its probation goes on."""
        first, reset = self.first_alarms.get(alarm.source), self.resets.get(alarm.source)
        if first is None or reset is None or reset.cause == CLEARED:
            return False
        return alarm.at_once and alarm.reason == first.reason


class Standing:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events = list(events)
        self.latest_reload = {event.model: event for event in self.events if event.kind == "reloaded"}
        self.latest_promotion = {event.model: event for event in self.events if event.cause in (PROMOTED, WENT_BACK)}
        self._versions: dict[tuple[str, str], _OfAVersion] = defaultdict(_OfAVersion)
        for event in self.events:
            self._versions[event.model, event.version].take(event)

    def is_suspended(self, model: ModelId) -> bool:
        return self._of(model).suspension is not None

    def withdrawn(self, model: ModelId) -> dict[str | None, Event]:
        """The sources that have lost their guarantee: to drift, or to their own audit."""
        return self._of(model).withdrawals

    def in_force(self, model: ModelId) -> list[Event]:
        """The events by which it, or any of its sources, has no guarantee."""
        return [*filter(None, [self._of(model).suspension]), *self.withdrawn(model).values()]

    def is_broken(self, model: ModelId, source: str) -> bool:
        withdrawal = self.withdrawn(model).get(source)
        return withdrawal is not None and withdrawal.cause == BROKEN_PROMISE

    def first_alarm(self, model: ModelId, source: str) -> Event | None:
        """Of a source on probation: one that has drifted, and that its verdicts since then can clear."""
        is_on_probation = source in self.withdrawn(model) and not self.is_broken(model, source)
        return self._of(model).first_alarms[source] if is_on_probation else None

    def status(self, model: ModelId, source: str) -> WatchStatus:
        if self.is_suspended(model):
            return "suspended"
        return "drifted" if source in self.withdrawn(model) else "ok"

    def _of(self, model: ModelId) -> _OfAVersion:
        return self._versions[model.name, model.version]
