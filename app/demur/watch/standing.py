"""Which guarantees are withdrawn. It follows from the events alone, so replicas that share them agree."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from demur.schema import BROKEN_PROMISE, ModelId, WatchStatus
from demur.schema.watch import CLEARED, Event

RELAPSE = timedelta(days=7)  # an alarm so soon after a reset is taken for the same change, still unmended


@dataclass
class _OfAVersion:
    suspension: Event | None = None
    withdrawals: dict[str | None, Event] = field(default_factory=dict)  # by source
    resets: dict[str | None, datetime] = field(default_factory=dict)  # of drift that no verdicts have cleared

    def take(self, event: Event) -> None:
        if event.kind in ("suspended", "resumed"):
            self.suspension = event if event.kind == "suspended" else None
        elif event.kind == "drifted" and (event.source not in self.withdrawals or event.cause == BROKEN_PROMISE):
            self.withdrawals[event.source] = event
            self.resets.pop(event.source, None)
        elif event.kind == "reset":
            ended = self.withdrawals.pop(event.source, None)
            if ended and ended.cause != BROKEN_PROMISE and event.cause != CLEARED:
                self.resets[event.source] = event.time


class Standing:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events = list(events)
        self.latest_reload = {event.model: event for event in self.events if event.kind == "reloaded"}
        self._versions: dict[tuple[str, str], _OfAVersion] = defaultdict(_OfAVersion)
        for event in self.events:
            self._versions[event.model, event.version].take(event)

    def is_suspended(self, model: ModelId) -> bool:
        return self._of(model).suspension is not None

    def drifted(self, model: ModelId) -> dict[str | None, Event]:
        """The sources that have lost their guarantee: to drift, or to their own audit."""
        return self._of(model).withdrawals

    def in_force(self, model: ModelId) -> list[Event]:
        """The events by which it, or any of its sources, has no guarantee."""
        return [*filter(None, [self._of(model).suspension]), *self.drifted(model).values()]

    def is_broken(self, model: ModelId, source: str) -> bool:
        withdrawal = self.drifted(model).get(source)
        return withdrawal is not None and withdrawal.cause == BROKEN_PROMISE

    def is_on_probation(self, model: ModelId, source: str, now: datetime) -> bool:
        """Whether its verdicts are being gathered to clear an alarm. A reset does not throw them away at once."""
        if source in self.drifted(model):
            return not self.is_broken(model, source)
        reset = self._of(model).resets.get(source)
        return reset is not None and now - reset < RELAPSE

    def status(self, model: ModelId, source: str) -> WatchStatus:
        if self.is_suspended(model):
            return "suspended"
        return "drifted" if source in self.drifted(model) else "ok"

    def _of(self, model: ModelId) -> _OfAVersion:
        return self._versions[model.name, model.version]
