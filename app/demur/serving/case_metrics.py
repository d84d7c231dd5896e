"""What Prometheus sees of cases. It is read from the database, so all replicas say the same."""

import time
from collections.abc import Collection

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from sqlalchemy import Connection

from demur.review import closings, worklist
from demur.review.worklist import Backlog

LOOKS = (0, 1, 2, 3, 5, 8, 20, 100)
CALLS = ("positive", "negative", "none")


class CaseMetrics:
    def __init__(self, registry: CollectorRegistry, overdue_seconds: float) -> None:
        def gauge(name: str, about: str) -> Gauge:
            return Gauge(f"demur_{name}", about, ["model"], registry=registry)

        self._open = gauge("cases_open", "Cases that have not been closed.")
        self._overdue = gauge("cases_overdue", "Those that have been open for too long.")
        self._waiting = gauge("cases_waiting", "Closed cases that wait for a person.")
        self._oldest_open = gauge("oldest_open_case_seconds", "How long the oldest has been open.")
        self._oldest_waiting = gauge("oldest_waiting_case_seconds", "How long the oldest has waited.")
        self._calls = Counter("demur_case_calls", "Cases that were done.", ["model", "call"], registry=registry)
        about = "Images that a person saw for one call."
        self._looks = Histogram("demur_case_looks", about, ["model"], registry=registry, buckets=LOOKS)
        self._overdue_seconds = overdue_seconds
        self._models: set[str] = set()
        self._last_counted: int | None = None

    def measure(self, connection: Connection, served: Collection[str]) -> None:
        open_cases = worklist.backlog(connection, "open", self._overdue_seconds)
        waiting_cases = worklist.backlog(connection, "waiting", self._overdue_seconds)
        self._models |= {*served, *open_cases, *waiting_cases}
        now = time.time()
        none = Backlog(cases=0, since=now, overdue=0)
        for model in self._models:
            still_open, waiting = open_cases.get(model, none), waiting_cases.get(model, none)
            self._open.labels(model).set(still_open.cases)
            self._overdue.labels(model).set(still_open.overdue)
            self._waiting.labels(model).set(waiting.cases)
            self._oldest_open.labels(model).set(max(0, now - still_open.since))
            self._oldest_waiting.labels(model).set(max(0, now - waiting.since))
            # Series start at zero, or `rate` would miss their first increase.
            self._looks.labels(model)
            for call in CALLS:
                self._calls.labels(model, call)
        self._count_calls(connection)

    def _count_calls(self, connection: Connection) -> None:
        """Those since this server started. A case that is reopened, or waits again, counts again when it is done."""
        latest = closings.latest_number(connection)
        for entry in closings.finished_after(connection, latest if self._last_counted is None else self._last_counted):
            self._calls.labels(entry.model, entry.call or "none").inc()
            if entry.rule:
                self._looks.labels(entry.model).observe(entry.detail.looks)
        self._last_counted = latest
