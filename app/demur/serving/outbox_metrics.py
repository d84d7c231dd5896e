"""What Prometheus sees of the outbox. It is read from the database, so all replicas say the same."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge
from sqlalchemy import Connection

from demur.review import deliveries
from demur.schema.outbox import Cause, Destination


class OutboxMetrics:
    def __init__(self, registry: CollectorRegistry, configured: Collection[Destination]) -> None:
        def gauge(name: str, about: str, *labels: str) -> Gauge:
            return Gauge(f"demur_{name}", about, ["destination", *labels], registry=registry)

        self._waiting = gauge("outbox_waiting", "Results that have not been delivered.", "cause")
        self._oldest = gauge("oldest_outbox_seconds", "How long the oldest has waited.")
        self._destinations = set(configured)

    def measure(self, connection: Connection) -> None:
        now = datetime.now(UTC)
        for report in deliveries.report(connection, self._destinations):
            self._destinations.add(report.destination)
            for cause in get_args(Cause):
                self._waiting.labels(report.destination, cause).set(report.causes.get(cause, 0))
            self._oldest.labels(report.destination).set(max(0, (now - (report.oldest or now)).total_seconds()))
