"""No answer leaves before its record. One thread settles whatever is waiting, so a busy server shares each commit."""

import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future

from demur.decision import Decision
from demur.errors import RecordError
from demur.service.oversight import Draft, Oversight

Sink = Callable[[Decision], None]
Entry = tuple[Draft, Future[Decision]]


class Recorder:
    def __init__(self, oversight: Oversight, sinks: Sequence[Sink], stuck_after_seconds: float) -> None:
        self.oversight, self.sinks, self.stuck_after_seconds = oversight, sinks, stuck_after_seconds
        self._waiting: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._busy_since: float | None = None
        self._sink_failed = False
        self._thread = threading.Thread(target=self._work, name="recorder", daemon=True)
        self._thread.start()

    @property
    def healthy(self) -> bool:
        return self._thread.is_alive() and not self.is_stuck and not self._sink_failed

    @property
    def is_stuck(self) -> bool:
        since = self._busy_since
        return since is not None and time.monotonic() - since >= self.stuck_after_seconds

    def submit(self, draft: Draft) -> Future[Decision]:
        result: Future[Decision] = Future()
        self._waiting.put((draft, result))
        return result

    def close(self) -> None:
        self._waiting.put(None)
        if not self.is_stuck:
            self._thread.join(self.stuck_after_seconds)

    def _work(self) -> None:
        while True:
            entries = [self._waiting.get(), *(self._waiting.get() for _ in range(self._waiting.qsize()))]
            self._busy_since = time.monotonic()
            self._record([entry for entry in entries if entry and entry[1].set_running_or_notify_cancel()])
            self._busy_since = None
            if None in entries:
                return
            del entries  # or their uploads would stay in memory while it waits

    def _record(self, entries: list[Entry]) -> None:
        try:
            decisions = self.oversight.settle([draft for draft, _ in entries]) if entries else []
            for decision, (_, result) in zip(decisions, entries, strict=True):
                self._tell_sinks(decision)
                result.set_result(decision)
        except Exception as error:
            for _, result in entries:
                if not result.done():
                    result.set_exception(error)

    def _tell_sinks(self, decision: Decision) -> None:
        try:
            for sink in self.sinks:
                sink(decision)
        except RecordError:
            self._sink_failed = True
            raise
        self._sink_failed = False
