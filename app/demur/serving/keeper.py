"""The chores of a review database, on a thread of their own."""

import logging
import threading
import time

from demur.errors import DatabaseError, DemurError
from demur.review import images, queue
from demur.serving.metrics import Metrics
from demur.serving.registry import Registry
from demur.serving.reviewed import Reviewed

log = logging.getLogger(__name__)

TICK_SECONDS, AUDIT_SECONDS = 1, 15
DAY_SECONDS = 86_400


class Keeper:
    def __init__(self, reviewed: Reviewed, registry: Registry, metrics: Metrics) -> None:
        self.reviewed, self.registry, self.metrics = reviewed, registry, metrics
        self.database_is_up = True
        reviewed.reloads_done.update(reviewed.standing.events)  # what came before this start is loaded already
        self._audited_at = time.monotonic()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="keeper", daemon=True)
        metrics.watch_database(lambda: self.database_is_up)
        self._tick()
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _work(self) -> None:
        while not self._closing.wait(TICK_SECONDS):
            try:
                self._tick()
            except DatabaseError as error:
                if self.database_is_up:
                    log.error("%s", error)
                self.database_is_up = False
            except Exception:
                log.exception("A chore of the review database failed.")
            else:
                if not self.database_is_up:
                    log.info("The review database is back.")
                self.database_is_up = True

    def _tick(self) -> None:
        self.reviewed.refresh()
        self._follow_reloads()
        self._delete_old_images()
        self._measure_the_queue()
        if time.monotonic() - self._audited_at > AUDIT_SECONDS:
            self._audited_at = time.monotonic()
            for predictor in self.registry:
                self.reviewed.audit(predictor)

    def _follow_reloads(self) -> None:
        """A reload reaches one replica. The others learn of it here."""
        reloads = [event for event in self.reviewed.standing.events if event.kind == "reloaded"]
        asked_elsewhere = {event.model for event in reloads if event not in self.reviewed.reloads_done}
        self.reviewed.reloads_done.update(reloads)
        for predictor in self.registry:
            if predictor.name in asked_elsewhere:
                try:
                    self.registry.reload(predictor.name)
                except DemurError as error:
                    log.error("Cannot follow another replica's reload of %s: %s", predictor.name, error)

    def _delete_old_images(self) -> None:
        database, deleted = self.reviewed.database, 0
        retention = self.reviewed.settings.image_retention_days * DAY_SECONDS
        while not self._closing.is_set():
            with database.writing() as connection:
                some = images.expire(connection, retention)
            if not some:
                break
            deleted += some
        if deleted:
            database.scrub()

    def _measure_the_queue(self) -> None:
        with self.reviewed.database.reading() as connection:
            backlog = queue.backlog(connection)
        now = time.time()
        for name in {*backlog, *(predictor.name for predictor in self.registry)}:
            length, since = backlog.get(name, (0, now))
            self.metrics.reviews_waiting.labels(name).set(length)
            self.metrics.oldest_review_seconds.labels(name).set(now - since)
