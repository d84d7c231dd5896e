"""Which guarantees are withdrawn. It follows from the events alone, so replicas that share them agree."""

from collections.abc import Iterable

from demur.schema import ModelId, WatchStatus
from demur.schema.watch import Event


class Standing:
    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.events = list(events)
        self._suspended: set[tuple[str, str]] = set()
        self._drifted: dict[tuple[str, str], dict[str | None, Event]] = {}
        self.latest_reload: dict[str, Event] = {}  # by model
        for event in self.events:
            model = event.model, event.version
            if event.kind == "suspended":
                self._suspended.add(model)
            elif event.kind == "resumed":
                self._suspended.discard(model)
            elif event.kind == "drifted":
                self._drifted.setdefault(model, {}).setdefault(event.source, event)
            elif event.kind == "reset":
                self._drifted.get(model, {}).pop(event.source, None)
            elif event.kind == "reloaded":
                self.latest_reload[event.model] = event

    def is_suspended(self, model: ModelId) -> bool:
        return (model.name, model.version) in self._suspended

    def drifted(self, model: ModelId) -> dict[str | None, Event]:
        """By source."""
        return self._drifted.get((model.name, model.version), {})

    def status(self, model: ModelId, source: str) -> WatchStatus:
        if self.is_suspended(model):
            return "suspended"
        return "drifted" if source in self.drifted(model) else "ok"
