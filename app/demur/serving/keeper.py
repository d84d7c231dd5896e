"""The chores of a review database, on a thread of their own. With nothing to do, they only read."""

import logging
import threading
import time

from demur.errors import DatabaseError
from demur.review import files, further, queue
from demur.serving.auditor import Auditor
from demur.serving.case_metrics import CaseMetrics
from demur.serving.follower import Follower
from demur.serving.health import Health, Refusal
from demur.serving.metrics import Metrics
from demur.serving.outbox_metrics import OutboxMetrics
from demur.serving.registry import Registry
from demur.serving.retention import Retention
from demur.serving.reviewed import Reviewed

log = logging.getLogger(__name__)

TICK_SECONDS, AUDIT_SECONDS = 1, 15
CALM_SECONDS = 2  # without a refusal, before the database can count as mended
CLOSING_SECONDS = 5
NEARLY_FULL = 0.7


class Keeper:
    def __init__(
        self, reviewed: Reviewed, auditor: Auditor, registry: Registry, metrics: Metrics, health: Health
    ) -> None:
        self.reviewed, self.registry, self.metrics, self.health = reviewed, registry, metrics, health
        self._auditor = auditor
        self._follower = Follower(reviewed, registry)
        self._retention = Retention(reviewed.database, reviewed.settings.image_retention_days)
        self._cases = CaseMetrics(metrics.registry, reviewed.settings.case_overdue_seconds)
        self._outbox = OutboxMetrics(metrics.registry, reviewed.settings.destinations)
        self._usage = files.Usage(0, 0)
        self._audited_at = time.monotonic()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._work, name="keeper", daemon=True)
        self._offer_metrics()
        self._tick()
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSING_SECONDS)  # a database that hangs must not hold up the exit

    def _work(self) -> None:
        while not self._closing.wait(TICK_SECONDS):
            self._tick()
        try:
            self.reviewed.store_last_evidence()
        except DatabaseError as error:
            log.warning("The latest evidence of drift is lost. %s", error)

    def _tick(self) -> None:
        earlier_error, refusal = self.health.error, self.health.refusal
        try:
            if earlier_error:
                self.reviewed.note_again(self.registry)
            self._do_the_chores()
            if refusal is None or self._has_ended(refusal):
                self.health.recover(earlier_error)
        except DatabaseError as error:
            self.health.fail(error)
        except Exception:
            log.exception("The upkeep of the review database failed.")

    def _has_ended(self, refusal: Refusal) -> bool:
        if time.monotonic() - refusal.time < CALM_SECONDS:
            return False
        self.reviewed.rehearse(refusal.prediction, refusal.size)
        return True

    def _do_the_chores(self) -> None:
        self.reviewed.refresh()
        self._follower.follow()
        self._measure()
        if self.reviewed.database.holds_deleted_data:
            self.reviewed.database.scrub()
        self._retention.enforce()
        if time.monotonic() - self._audited_at > AUDIT_SECONDS:
            self._audited_at = time.monotonic()
            self._let_first_readings_stand()
            for predictor in self.registry:
                self._auditor.audit_every_version(predictor)

    def _let_first_readings_stand(self) -> None:
        with self.reviewed.database.reading() as connection:
            is_any_overdue = further.is_any_overdue(connection)
        if is_any_overdue:
            with self.reviewed.database.writing() as connection:
                further.stop_waiting_for_overdue(connection)

    def _measure(self) -> None:
        with self.reviewed.database.reading() as connection:
            backlog, usage = queue.backlog(connection), files.usage(connection)
            self._cases.measure(connection, [predictor.name for predictor in self.registry])
            self._outbox.measure(connection)
        now = time.time()
        for name in {*backlog, *(predictor.name for predictor in self.registry)}:
            length, since = backlog.get(name, (0, now))
            self.metrics.reviews_waiting.labels(name).set(length)
            self.metrics.oldest_review_seconds.labels(name).set(max(0, now - since))

        cap = self.reviewed.settings.max_stored_image_bytes
        if self._usage.needed <= NEARLY_FULL * cap < usage.needed:
            share = 100 * usage.needed / cap
            log.warning("Images that wait take %.0f%% of the storage limit. At 100%%, all images are refused.", share)
        self._usage = usage

    def _offer_metrics(self) -> None:
        offer, database, settings = self.metrics.offer, self.reviewed.database, self.reviewed.settings
        offer("stored_image_bytes", "Bytes of all stored images.", lambda: self._usage.stored)
        offer("waiting_image_bytes", "Bytes of the images that wait for a person.", lambda: self._usage.needed)
        offer("max_stored_image_bytes", "The limit on both.", lambda: settings.max_stored_image_bytes)
        offer("retention_paused", "1 while the clock is in doubt.", lambda: self._retention.is_paused)
        offer(
            "erasure_pending", "1 while deleted data is still in SQLite's files.", lambda: database.holds_deleted_data
        )
