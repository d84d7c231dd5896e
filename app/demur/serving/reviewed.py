"""Oversight with a review database: decisions are stored, some are audited, and replicas share their events."""

import hashlib
import logging
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection

from demur.decision import Decision, Upload
from demur.errors import DatabaseFullError
from demur.predictor import Predictor
from demur.review import calls, decisions, draws, events, files, identity, models, refusals
from demur.review.closings import CaseTerms
from demur.review.database import Database
from demur.review.tables import probes
from demur.review.totals import AuditState, Totals
from demur.schema import ModelId, Prediction
from demur.schema.watch import Event
from demur.serving.oversight import Draft, Oversight, Undecided, event_for
from demur.serving.settings import Settings
from demur.watch.audit import Audit, Terms, audit

log = logging.getLogger(__name__)

ROWS_BYTES = 2**18  # more than a decision writes beside its file
FULL = (
    "The review database is too full to take this image. "
    "Review those that wait for a person, or raise DEMUR_MAX_STORED_IMAGE_BYTES."
)


class Reviewed(Oversight):
    def __init__(self, settings: Settings, database: Database) -> None:
        super().__init__(settings)
        self.database = database
        self._latest_event: int | None = None
        self._questions: dict[tuple[str, str], int] = {}  # by model and version
        self._case_terms: dict[tuple[str, str], CaseTerms] = {}  # the same
        self._audited: dict[str, tuple[AuditState, Audit]] = {}  # the latest, by model
        self._audit_key = b""

    def watch(self, predictor: Predictor) -> None:
        is_starting = predictor.name not in self.audits
        with self._writing(unhurried=is_starting) as connection:  # another replica may be adding up a migrated audit
            if is_starting and not self.database.is_for_replicas:  # then its folder lags no other
                models.reinstate(connection, predictor.info)
            self._note(connection, predictor)
        super().watch(predictor)
        self.audit(predictor, unhurried=is_starting)

    def note_again(self, predictors: Iterable[Predictor]) -> None:
        """After a failover, the database may be from before these were loaded."""
        with self._writing() as connection:
            for predictor in predictors:
                self._note(connection, predictor)

    def settle(self, requests: Sequence[Sequence[Draft]]) -> list[list[Decision] | Exception]:
        """One transaction reads the events and stores the decisions, so none goes out on a stale standing."""
        with self._writing() as connection:
            room = self._room(connection)
            outcomes: list[list[Decision] | Exception] = []
            for drafts in requests:
                if not self._would_fit(connection, drafts, room):
                    outcomes.append(DatabaseFullError(FULL))
                    continue
                made = [self._decide(draft, partial(self._add, connection)) for draft in drafts]
                self._store(connection, made)
                outcomes.append(made)
                if any(decision.may_be_kept for decision in made):
                    room = self._room(connection)
        return outcomes

    def rehearse(self, prediction: Prediction, size: int) -> None:
        """Raise unless an image of that size could be recorded now. Nothing of it stays."""
        if size > self.settings.max_stored_image_bytes:  # it never could, which says nothing of the next
            size = 1
        stand_in = Decision(
            id=secrets.token_hex(),
            prediction=prediction,
            upload=Upload(bytes(size), source=secrets.token_hex(), case=secrets.token_hex()),
            image_sha256=secrets.token_hex(),
            confident=True,
            covered_by_certificate=True,
            audit_chance=1,
        )
        with self._writing() as connection:
            if size > self._room(connection):
                raise DatabaseFullError(FULL)
            with connection.begin_nested() as trial:
                self._store(connection, [stand_in])
                trial.rollback()
            # What is rolled back never meets a full disk.
            connection.execute(probes.insert(), {"content": secrets.token_bytes(size + ROWS_BYTES)})
            connection.execute(probes.delete())

    def note_refusals(self, refused: Sequence[Undecided]) -> None:
        hashes = [hashlib.sha256(each.upload.content).hexdigest() for each in refused]
        with self._writing() as connection:
            for each, sha256 in zip(refused, hashes, strict=True):
                terms = self._case_terms[each.model.name, each.model.version]
                refusals.note(connection, each.upload, sha256, each.model.name, terms, each.reason)

    def record(self, event: Event) -> None:
        with self._writing() as connection:
            self._add(connection, event)

    def refresh(self) -> None:
        with self.database.reading() as connection:
            is_stale = events.latest_number(connection) != self._latest_event
        if is_stale:
            with self._writing():  # in turn, or an older snapshot could undo what a writer has just adopted
                pass

    def audit(self, predictor: Predictor, *, unhurried: bool = False) -> Audit | None:
        """Test the model's promises, and suspend it if one is broken. With nothing new, that is one short read."""
        model = predictor.info
        if model.guarantee is None:
            self.audits[model.name] = None
            return None
        with self.database.reading() as connection:
            state = draws.current_audit(connection, model)
        if model.name not in self._audited or self._audited[model.name][0] != state:
            terms = Terms(model.guarantee, model.labels)
            with self._writing(unhurried=unhurried) as connection:
                state = draws.current_audit(connection, model)
                totals = Totals(connection, state, terms)
                result = audit(terms, totals.units, totals.of_first, self.settings.audit_rate)
                self._suspend_if_broken(connection, model, result)
            self._audited[model.name] = state, result
        _, result = self._audited[model.name]
        self.audits[model.name] = result.report
        return result

    def _note(self, connection: Connection, predictor: Predictor) -> None:
        model = predictor.info
        self._questions[model.name, model.version] = models.note(connection, model.name, predictor.manifest)
        certified = model.guarantee.certified_cases if model.guarantee else None
        terms = CaseTerms(version=model.version, rule=predictor.case_rule, certified=certified)
        self._case_terms[model.name, model.version] = terms
        self._audit_key, self.replaced = draws.key(connection), models.replaced(connection)

    def _suspend_if_broken(self, connection: Connection, model: ModelId, result: Audit) -> None:
        broken = [promise for promise in result.report.promises if promise.conclusion == "broken"]
        if broken and not self.standing.is_suspended(model):
            reason = f"It promised that {broken[0].promise}. The audit found {broken[0].errors} in {broken[0].judged}."
            self._add(connection, event_for(model, "suspended", reason=reason))
            log.error("%s is suspended. %s", model.name, reason)

    def _audit_chance(self, draft: Draft) -> float | None:
        rate = self.settings.audit_rate
        return rate if draws.lot(self._audit_key, draft.image_sha256, draft.upload.frame or 0) < rate else None

    def _room(self, connection: Connection) -> int:
        return self.settings.max_stored_image_bytes - files.usage(connection).needed

    def _would_fit(self, connection: Connection, drafts: Sequence[Draft], room: int) -> bool:
        """Whether or not they are drawn. Answering only those that are not would leave the audit blind."""

        def is_stored(draft: Draft) -> bool:
            image = identity.find(connection, draft.upload, draft.image_sha256)
            return image is not None and files.is_stored(connection, image)

        if sum(len(draft.upload.content) for draft in drafts) <= room:
            return True
        new_bytes = sum(len(draft.upload.content) for draft in drafts if not is_stored(draft))
        return new_bytes <= max(room, 0)

    def _store(self, connection: Connection, made: Sequence[Decision]) -> None:
        for decision in made:
            version = decision.prediction.model.name, decision.prediction.model.version
            decisions.store(connection, decision, self._questions[version], self._case_terms[version])
        if any(decision.may_be_kept for decision in made):
            files.make_room(connection, self.settings.max_stored_image_bytes)

    @contextmanager
    def _writing(self, *, unhurried: bool = False) -> Iterator[Connection]:
        try:
            with self.database.writing(unhurried=unhurried) as connection:
                self._catch_up(connection)
                yield connection
        except BaseException:
            self._latest_event = None  # one that was adopted may have been rolled back
            raise

    def _add(self, connection: Connection, event: Event) -> None:
        events.add(connection, event)
        if event.kind in ("drifted", "suspended"):
            calls.heed(connection, event)
        self._catch_up(connection)

    def _catch_up(self, connection: Connection) -> None:
        latest = events.latest_number(connection)
        if latest != self._latest_event:
            stored, replaced = events.every(connection), models.replaced(connection)
            with self._lock:
                self._adopt(stored)
                self.replaced, self._latest_event = replaced, latest
