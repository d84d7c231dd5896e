"""Delete images, and what reports need of their patients, at the end of their time, unless the clock may be wrong."""

import logging
import time

from demur.review import arrivals, calls, files, outbox
from demur.review.database import Database
from demur.wording import counted

log = logging.getLogger(__name__)

HOUR_SECONDS, DAY_SECONDS = 3600, 86_400
OVERDUE_SECONDS = HOUR_SECONDS
PAUSE_SECONDS = 6 * HOUR_SECONDS  # within a working day, so that a server that is off at night gets through it
TURN_SECONDS = 0.5


class Retention:
    """A running server deletes each image as it falls due. So one that is long overdue means that the clock has
    jumped, the server was off or the retention time was cut. Then nothing is deleted until a pause has passed.
    """

    def __init__(self, database: Database, days: float) -> None:
        self._database, self._seconds = database, days * DAY_SECONDS
        self._pause_seconds = min(PAUSE_SECONDS, self._seconds)
        self._overdue_since: float | None = None  # by the monotonic clock, which never jumps

    @property
    def is_paused(self) -> bool:
        return self._overdue_since is not None and time.monotonic() - self._overdue_since < self._pause_seconds

    def enforce(self) -> None:
        with self._database.reading() as connection:
            times = files.oldest_time(connection), arrivals.oldest_time(connection)
            oldest_result = outbox.oldest_finished(connection)  # it may have waited long, so says nothing of the clock
        oldest = min((each for each in times if each is not None), default=None)
        stored_before = time.time() - self._seconds
        overdue = 0 if oldest is None else stored_before - oldest
        if overdue <= OVERDUE_SECONDS:
            self._overdue_since = None
        elif self._overdue_since is None:
            self._overdue_since = time.monotonic()
            log.warning(
                "By this machine's clock, images are up to %.1f days past their retention time. "
                "In case the clock is wrong, none is deleted for its age in the next %.3g hours.",
                overdue / DAY_SECONDS,
                self._pause_seconds / HOUR_SECONDS,
            )
        has_old_results = oldest_result is not None and oldest_result < stored_before
        if (overdue > 0 or has_old_results) and not self.is_paused:
            self._delete(stored_before)

    def _delete(self, stored_before: float) -> None:
        """For a short turn. The rest follow at the next."""
        waiting, undelivered, end = 0, 0, time.monotonic() + TURN_SECONDS
        while time.monotonic() < end:
            with self._database.writing() as connection:
                deleted = calls.expire(connection, stored_before)
                expired = arrivals.expire(connection, stored_before)
                forgotten = outbox.expire(connection, stored_before)
            waiting += deleted.waiting
            undelivered += expired.undelivered
            if not (deleted.files or expired.arrivals or forgotten):
                break
        if undelivered:
            log.warning("Deleted at the end of the retention time, undelivered: %s.", counted(undelivered, "result"))
        if waiting:
            log.warning("Deleted at the end of the retention time, unseen by anyone: %s.", counted(waiting, "image"))
        self._database.scrub()
