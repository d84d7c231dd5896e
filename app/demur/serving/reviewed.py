"""Oversight with a review database: decisions are stored, some are audited, and replicas share their events."""

import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection

from demur.decision import Decision
from demur.predictor import Predictor
from demur.review import decisions, events, images, verdicts
from demur.review.database import Database
from demur.schema.watch import AuditReport, Event
from demur.serving.oversight import Draft, Oversight, event_for
from demur.serving.settings import Settings
from demur.watch.audit import Drawn, audit

log = logging.getLogger(__name__)


class Reviewed(Oversight):
    def __init__(self, settings: Settings, database: Database) -> None:
        super().__init__(settings)
        self.database = database
        self._events_seen: int | None = None
        self._chance = secrets.SystemRandom()  # no client can foresee or steer it

    def watch(self, predictor: Predictor) -> None:
        with self._writing() as connection:
            decisions.note_model(connection, predictor.name, predictor.manifest)
        super().watch(predictor)
        self.audit(predictor)

    def settle(self, drafts: Sequence[Draft]) -> list[Decision]:
        """One transaction reads the events and stores the decisions, so none goes out on a stale standing."""
        with self._writing() as connection:
            made = [self._decide(draft, partial(self._add, connection)) for draft in drafts]
            if size := sum(len(decision.upload.content) for decision in made if decision.needs_a_person):
                images.make_room(connection, size, self.settings.max_stored_image_bytes)
            decisions.store(connection, made)
        return made

    def record(self, event: Event) -> None:
        with self._writing() as connection:
            self._add(connection, event)

    def refresh(self) -> None:
        with self.database.reading() as connection:
            self._catch_up(connection)

    def audit(self, predictor: Predictor) -> tuple[AuditReport | None, list[Drawn]]:
        """Test the model's promises, and suspend it if one is broken."""
        model = predictor.info
        if model.guarantee is None:
            self.audits[model.name] = None
            return None, []
        with self.database.reading() as connection:
            events_before, sample = events.count(connection), verdicts.audit_sample(connection, model)
        report = self.audits[model.name] = audit(sample, model.guarantee, model.labels, self.settings.audit_rate)
        broken = [promise for promise in report.promises if promise.conclusion == "broken"]
        if broken and not self.standing.is_suspended(model):
            reason = f"It promised that {broken[0].promise}. The audit found {broken[0].errors} in {broken[0].judged}."
            with self._writing() as connection:
                if self._events_seen == events_before:  # or an operator may just have resumed it
                    self._add(connection, event_for(model, "suspended", reason=reason))
                    log.error("%s is suspended. %s", model.name, reason)
        return report, sample

    def _draw_for_audit(self) -> bool:
        return self._chance.random() < self.settings.audit_rate

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        try:
            with self.database.writing() as connection:
                self._catch_up(connection)
                yield connection
        except BaseException:
            self._events_seen = None  # one that was adopted may have been rolled back
            raise

    def _add(self, connection: Connection, event: Event) -> None:
        events.add(connection, event)
        self._catch_up(connection)

    def _catch_up(self, connection: Connection) -> None:
        if events.count(connection) != self._events_seen:
            with self._lock:
                stored = events.every(connection)
                self._adopt(stored)
                self._events_seen = len(stored)
