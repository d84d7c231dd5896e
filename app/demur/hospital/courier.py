"""Deliver the outbox to one destination. Each has a courier of its own, so one that is down delays no other."""

import logging
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import ClassVar

from sqlalchemy import Connection

from demur.hospital.chore import Chore, without_its_message
from demur.review import outbox, parcels
from demur.review.database import Database
from demur.review.outbox import Failure
from demur.review.tables import AnyRow
from demur.schema.outbox import Destination
from demur.serving.metrics import Metrics
from demur.serving.settings import Settings

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
MOST_IN_A_ROUND, ROUND_SECONDS = 100, 5
# The wait doubles from a second up to these. Looking for a destination is cheap, and its results are urgent.
LONGEST_WAIT_SECONDS = {"unreachable": 15, "refused": 120, "faulty": 600}


class Outlet(ABC):
    """Hands results over to one destination."""

    destination: ClassVar[Destination]

    @abstractmethod
    def deliver(self, parcel: parcels.Parcel) -> Failure | None:
        """With no failure, the destination has it."""

    def rest(self) -> None:  # noqa: B027, since not all hold a connection
        """Nothing more is due, so let go of any connection."""

    def close(self) -> None:  # noqa: B027
        """For good. Another thread may call it, to end a delivery that hangs."""


class Courier(Chore):
    def __init__(self, outlet: Outlet, database: Database, metrics: Metrics, settings: Settings) -> None:
        super().__init__(f"delivery of results to {outlet.destination}", POLL_SECONDS)
        self._outlet, self._database, self._metrics = outlet, database, metrics
        self._hold_seconds = ROUND_SECONDS + 2 * settings.delivery_timeout_seconds
        self._taken: Sequence[AnyRow] = []  # until what became of them is on record
        self._outcomes: dict[str, Failure | None] = {}  # of those that were tried, by id
        # The subjects on which the destination seemed to be down. Others go first, in case it chokes only on these.
        self._suspects: deque[str] = deque(maxlen=MOST_IN_A_ROUND)
        self._times_unreachable = 0  # in a row
        self._resume_at = 0.0  # by the monotonic clock
        self._last_error: str | None = None
        for outcome in ("delivered", *LONGEST_WAIT_SECONDS):
            metrics.deliveries.labels(outlet.destination, outcome)

    def try_now(self) -> None:
        self._resume_at = 0

    def close(self) -> None:
        super().close()
        self._outlet.close()

    def turn(self) -> bool:
        self._record()  # if that failed last time. Or a full disk would have them delivered again and again.
        self._taken = self._take() if time.monotonic() >= self._resume_at else []
        if not self._taken:
            self._outlet.rest()
            return False
        try:
            self._deliver_in_order()
        finally:
            self._record()
        return True

    def _take(self) -> Sequence[AnyRow]:
        """Other replicas leave them alone for a while. If this one dies, they are then due again."""
        with self._database.reading() as connection:
            rows = self._due(connection)
        if not rows and self._suspects:
            self._suspects.clear()
            return self._take()
        if rows and self._database.is_for_replicas:
            with self._database.writing() as connection:
                rows = self._due(connection)
                outbox.put_off(connection, [row.id for row in rows], until=time.time() + self._hold_seconds)
        return rows

    def _due(self, connection: Connection) -> Sequence[AnyRow]:
        return outbox.due(connection, self._outlet.destination, MOST_IN_A_ROUND, but_for=list(self._suspects))

    def _deliver_in_order(self) -> None:
        end, held_up = time.monotonic() + ROUND_SECONDS, set()
        for row in self._taken:
            if self.closing.is_set() or time.monotonic() > end:
                return
            if row.subject in held_up:
                continue
            with self._database.reading() as connection:  # only now, so that nothing goes out on an erased case
                parcel = parcels.read(connection, row.id)
            if parcel is None:
                continue
            failure = self._outcomes[row.id] = self._deliver(parcel)
            self._tell_the_operator(failure)
            if failure and failure.cause == "unreachable":  # so would the others be, most likely
                self._resume_at = time.monotonic() + _wait_after(self._times_unreachable, failure)
                self._times_unreachable += 1
                self._suspects.append(row.subject)
                return
            self._times_unreachable = 0
            self._suspects.clear()
            if failure and not outbox.may_be_passed(row.kind, failure):
                held_up.add(row.subject)

    def _deliver(self, parcel: parcels.Parcel) -> Failure | None:
        try:
            return self._outlet.deliver(parcel)
        except Exception as error:
            return Failure("faulty", f"Demur could not write it: {without_its_message(error)}")

    def _record(self) -> None:
        if not self._taken:
            return
        rows, outcomes = self._taken, self._outcomes
        with self._database.writing() as connection:
            outbox.note_delivered(connection, [id for id, failure in outcomes.items() if failure is None])
            for row in rows:
                if failure := outcomes.get(row.id):
                    outbox.note_failure(connection, row.id, failure, time.time() + _wait_after(row.attempts, failure))
            if self._database.is_for_replicas:
                outbox.put_off(connection, [row.id for row in rows if row.id not in outcomes], until=outbox.AT_ONCE)
        self._taken, self._outcomes = [], {}

    def _tell_the_operator(self, failure: Failure | None) -> None:
        destination = self._outlet.destination
        self._metrics.deliveries.labels(destination, failure.cause if failure else "delivered").inc()
        if failure and failure.error != self._last_error:
            log.warning("Results for %s wait. %s", destination, failure.error)
            self._last_error = failure.error
        elif not failure and self._times_unreachable:
            log.info("Results reach %s again.", destination)
            self._last_error = None


def _wait_after(earlier_failures: int, failure: Failure) -> float:
    return min(1 << min(earlier_failures, 16), LONGEST_WAIT_SECONDS[failure.cause])
