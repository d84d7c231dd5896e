"""Oversight with a review database: decisions are stored, some are audited, and replicas share their events."""

import hashlib
import logging
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from sqlalchemy import Connection

from demur.decision import Decision, Draw, Upload
from demur.errors import AlreadyDecidedError, DatabaseFullError
from demur.predictor import Predictor
from demur.review import arrivals, audits, calls, decisions, draws, events, files, identity, models, refusals, watches
from demur.review.audits import OF_SOURCE, ON_PROBATION, POOLED
from demur.review.closings import CaseTerms
from demur.review.database import Database
from demur.review.dispatch import Dispatch
from demur.review.further import SecondReading
from demur.review.tables import probes
from demur.schema import ModelId, Prediction
from demur.schema.watch import Event
from demur.serving.drawing import Drawing, tiers_for
from demur.serving.oversight import Draft, Overseen, Oversight, Undecided
from demur.serving.renewal import carried_over, lineage_of
from demur.serving.settings import Settings, name_and_key
from demur.watch.source import Source

log = logging.getLogger(__name__)

ROWS_BYTES = 2**18  # more than a decision writes beside its file
EVIDENCE_SECONDS, EVIDENCE_BURST = 0.2, 100  # drift evidence is stored that often, after so many times in a row
FULL = (
    "The review database is too full to take this image. "
    "Review those that wait for a person, or raise DEMUR_MAX_STORED_IMAGE_BYTES."
)


class Reviewed(Oversight):
    def __init__(self, settings: Settings, database: Database) -> None:
        super().__init__(settings)
        self.database, self.second_reading = database, _second_reading(settings)
        self._dispatch = Dispatch(has_a_webhook=settings.webhook is not None)
        database.around_each_write = self._dispatch.queue_what_follows
        self._latest_event: int | None = None
        self._questions: dict[tuple[str, str], int] = {}  # by model and version
        self._case_terms: dict[tuple[str, str], CaseTerms] = {}  # the same
        self._drawings: dict[tuple[str, str], Drawing] = {}
        self._audit_key = b""
        self._evidence_due = 0.0

    def watch(self, predictor: Predictor) -> None:
        model, is_starting = predictor.info, all(name != predictor.name for name, _ in self._questions)
        with self.writing(unhurried=is_starting) as connection:  # another replica may be adding up a migrated audit
            if is_starting and not self.database.is_for_replicas:  # then its folder lags no other
                models.reinstate(connection, model)
            self._note(connection, predictor)
            if predictor.certificate:
                self.inherit(connection, predictor)
            evidence, references = watches.evidence(connection, model), watches.references(connection, model)
            if watch := self._start_watching(predictor):
                watch.sources |= evidence
                watch.own_references |= references

    def drawing_for(self, model: ModelId) -> Drawing:
        return self._drawings[model.name, model.version]

    def store_last_evidence(self) -> None:
        """Of drift. A busy moment may have left some over."""
        if any(watch.changed for watch in self._watches.values()):
            with self.writing() as connection:
                self._store_evidence(connection)

    def note_again(self, predictors: Iterable[Predictor]) -> None:
        """After a failover, the database may be from before these were loaded."""
        with self.writing() as connection:
            for predictor in predictors:
                self._note(connection, predictor)

    def settle(self, requests: Sequence[Sequence[Draft]]) -> list[list[Decision] | Exception]:
        """One transaction reads the events and stores the decisions, so none goes out on a stale standing."""
        with self.writing() as connection:
            room = self._room(connection)
            outcomes: list[list[Decision] | Exception] = []
            for drafts in requests:
                if any(_is_decided(connection, draft.upload, draft.opinion.prediction.model) for draft in drafts):
                    outcomes.append(AlreadyDecidedError("It has come before, and has its decision."))
                    continue
                if not self._would_fit(connection, drafts, room):
                    outcomes.append(DatabaseFullError(FULL))
                    continue
                made = [self._decide(draft, partial(self.add, connection)) for draft in drafts]
                self._store(connection, made)
                outcomes.append(made)
                if any(decision.may_be_kept for decision in made):
                    room = self._room(connection)
            if self._is_time_to_store_evidence():
                self._store_evidence(connection)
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
            opinion="",
            confident=True,
            covered_by_certificate=True,
            draw=Draw(1, {POOLED: 1}),
        )
        with self.writing() as connection:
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
        with self.writing() as connection:
            for each, sha256 in zip(refused, hashes, strict=True):
                self._note_refusal(connection, each, sha256)

    def record(self, event: Event) -> None:
        with self.writing() as connection:
            self.add(connection, event)

    def refresh(self) -> None:
        with self.database.reading() as connection:
            is_stale = events.latest_number(connection) != self._latest_event
        if is_stale:
            with self.writing():  # in turn, or an older snapshot could undo what a writer has just adopted
                pass

    @contextmanager
    def writing(self, *, unhurried: bool = False) -> Iterator[Connection]:
        try:
            with self.database.writing(unhurried=unhurried) as connection:
                self._catch_up(connection)
                yield connection
        except BaseException:
            self._latest_event = None  # one that was adopted may have been rolled back
            raise

    def add(self, connection: Connection, event: Event) -> None:
        """Record the event, with all that follows from it."""
        model, source = ModelId(name=event.model, version=event.version), event.source or ""
        if event.kind == "resumed":
            audits.start(connection, model)
        elif event.kind == "reloaded":
            models.put_in_force(connection, model)
        elif event.kind == "reset" and self.standing.is_broken(model, source):
            audits.start(connection, model, OF_SOURCE + source)
        events.add(connection, event)
        if event.kind in ("drifted", "suspended"):
            calls.heed(connection, event)
        self._catch_up(connection)
        if event.kind == "drifted" and self.standing.first_alarm(model, source) == self.standing.events[-1]:
            audits.start(connection, model, ON_PROBATION + source)
        if event.kind == "reset" and (watch := self.watch_of(model)):  # or a restart could bring the alarm back
            watches.store(connection, model, source, watch.sources.get(source) or Source())

    def inherit(self, connection: Connection, predictor: Predictor) -> None:
        """Record the withdrawals of other versions that its certificate does not end."""
        served = models.lineages(connection)
        for event in carried_over(predictor, served, self.standing):
            self.add(connection, event)
        if (predictor.name, predictor.info.version) not in served:
            models.note_lineage(connection, predictor.info, lineage_of(predictor))

    def _note(self, connection: Connection, predictor: Predictor) -> None:
        model = predictor.info
        self._questions[model.name, model.version] = models.note(connection, model.name, predictor.manifest)
        certified = model.guarantee.certified_cases if model.guarantee else None
        rate = self.settings.audit_rate
        self._case_terms[model.name, model.version] = CaseTerms(
            version=model.version, rule=predictor.case_rule, certified=certified, audit_rate=rate if certified else 0
        )
        self._drawings[model.name, model.version] = Drawing(model, rate, tiers_for(predictor), self.traffic[model.name])
        self._audit_key, self.replaced = draws.key(connection), models.replaced(connection)

    def _note_refusal(self, connection: Connection, refused: Undecided, sha256: str) -> None:
        upload, model = refused.upload, refused.model.name
        terms = self._case_terms[model, refused.model.version]
        if upload.arrival is None:
            refusals.note(connection, upload, sha256, model, terms, refused.reason)
        elif not arrivals.copies(connection, upload.arrival, model):  # or it has had its result
            if upload.case is not None:
                refusals.note_an_arrival(connection, upload, model, terms, refused.reason)
            image = identity.note(connection, upload, sha256)
            if refused.may_come_again:
                arrivals.keep_open(connection, image, model)
            else:
                self._dispatch.queue_unreadable(connection, upload, image, model, refused.reason)

    def _draw(self, draft: Draft, overseen: Overseen) -> Draw | None:
        own = draft.opinion.prediction
        lot = draws.lot(self._audit_key, draft.image_sha256, draft.upload.frame or 0)
        return self.drawing_for(own.model).draw(lot, own, overseen, self.standing)

    def _store_evidence(self, connection: Connection) -> None:
        with self._lock:
            for (name, version), watch in self._watches.items():
                for source in watch.changed:
                    watches.store(connection, ModelId(name=name, version=version), source, watch.sources[source])
                watch.changed.clear()

    def _is_time_to_store_evidence(self) -> bool:
        """With every decision, unless a flood has used up the allowance."""
        now = time.monotonic()
        if self._evidence_due > now:
            return False
        self._evidence_due = max(self._evidence_due, now - EVIDENCE_BURST * EVIDENCE_SECONDS) + EVIDENCE_SECONDS
        return True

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
            stored = decisions.store(connection, decision, self._questions[version], self._case_terms[version])
            if arrival := decision.upload.arrival:
                refusals.forget(connection, stored.image.case, arrival.key, decision.prediction.model.name)
            self._dispatch.queue_decision(connection, decision, stored)
        if any(decision.may_be_kept for decision in made):
            files.make_room(connection, self.settings.max_stored_image_bytes)

    def _catch_up(self, connection: Connection) -> None:
        latest = events.latest_number(connection)
        if latest != self._latest_event:
            stored, replaced = events.every(connection), models.replaced(connection)
            with self._lock:
                self._adopt(stored)
                for (name, version), watch in self._watches.items():  # a source's drift may have been cleared
                    watch.own_references |= watches.references(connection, ModelId(name=name, version=version))
                self.replaced, self._latest_event = replaced, latest


def _is_decided(connection: Connection, upload: Upload, model: ModelId) -> bool:
    """Only an arrival is decided once. A caller over HTTP waits for its answer, and gets a new one."""
    return upload.arrival is not None and arrivals.decided_copy(connection, upload.arrival, model.name) is not None


def _second_reading(settings: Settings) -> SecondReading | None:
    """It takes two reviewers. Then operators may read too."""
    reviewers, operators = (
        {name_and_key(key)[0] for key in keys} for keys in (settings.reviewer_keys, settings.operator_keys)
    )
    if len(reviewers) < 2:
        return None
    return SecondReading(
        frozenset(reviewers | operators), settings.second_reading_share, settings.second_reading_seconds
    )
