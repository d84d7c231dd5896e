"""Act on the audits: take a source out, suspend a model, or clear a source's drift."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from sqlalchemy import Connection

from demur.predictor import Predictor
from demur.review import draws, models, queue, watches
from demur.schema import BROKEN_PROMISE, ModelInfo
from demur.schema.watch import CLEARED, Backlog, Event
from demur.serving.ledger import Ledger
from demur.serving.oversight import event_for
from demur.serving.reviewed import Reviewed
from demur.watch.audit import to_blame
from demur.watch.source import Source

log = logging.getLogger(__name__)

ANSWERS_OF_OTHERS = 10  # a stray request under another name is no source in service


class Auditor:
    def __init__(self, reviewed: Reviewed) -> None:
        self._reviewed = reviewed
        self._ledgers: dict[tuple[str, str], Ledger] = {}  # by model and version, also once that is replaced
        self._passed_on: dict[str, list[Event]] = {}  # by model: its other versions' events, as last dealt with

    def welcome(self, predictor: Predictor) -> None:
        """At a start, a migrated audit may have to be added up, however long that takes."""
        is_starting = all(name != predictor.name for name, _ in list(self._ledgers))
        self.audit(predictor, unhurried=is_starting)

    def welcome_shadow(self, model: ModelInfo) -> None:
        """If it was live before this start, its audit goes on."""
        if model.guarantee:
            self._audit_replaced(Ledger(model, model.guarantee), unhurried=True)

    def backlog(self, model: ModelInfo) -> Backlog:
        with self._reviewed.database.reading() as connection:
            return queue.backlog_of(connection, model.name)

    def rate_for(self, model: ModelInfo, source: str) -> float:
        return self._reviewed.drawing_for(model).rate_for(source, self._reviewed.standing)

    def latest(self, model: ModelInfo) -> Ledger | None:
        """As it last stood, without asking the database."""
        return self._ledgers.get((model.name, model.version))

    def audit(self, predictor: Predictor, *, with_course: bool = False, unhurried: bool = False) -> None:
        """Test the model's promises, and act on what they show. With nothing new, that is one short read."""
        model = predictor.info
        if model.guarantee is None:
            return
        ledger = self.latest(model) or Ledger(model, model.guarantee)
        with self._reviewed.database.reading() as connection:
            is_current = ledger.is_current(connection)
        if is_current and not self._vouched_for(ledger) and not (with_course and ledger.pooled.course is None):
            return
        with self._updating(ledger, unhurried=unhurried) as (connection, draft):
            self._withdraw_what_is_broken(connection, draft)
            self._clear_drift(connection, draft)
            if with_course:
                draft.add_course(connection)

    def audit_every_version(self, live: Predictor) -> None:
        """Verdicts on a replaced one still come in, and its open cases would close with its guarantee."""
        self.audit(live)
        for (name, version), ledger in list(self._ledgers.items()):
            if name == live.name and version != live.info.version:
                self._audit_replaced(ledger)
        self._pass_on_withdrawals(live)

    def after_a_verdict(self, predictor: Predictor, *, agrees: bool) -> None:
        """Agreeing with a model cannot break its promise, though it can clear a source."""
        if not agrees:
            self.audit_every_version(predictor)
        elif self._reviewed.standing.withdrawn(predictor.info):
            self.audit(predictor)

    def _audit_replaced(self, ledger: Ledger, *, unhurried: bool = False) -> None:
        """It can lose its guarantee, but no source of it is cleared."""
        with self._reviewed.database.reading() as connection:
            if not models.has_served(connection, ledger.model) or ledger.is_current(connection):
                return
        with self._updating(ledger, unhurried=unhurried) as (connection, draft):
            self._withdraw_what_is_broken(connection, draft)

    def _pass_on_withdrawals(self, live: Predictor) -> None:
        """What another version loses, on any replica, the live one loses too if both rest on the same images."""
        of_the_model = [event for event in self._reviewed.standing.events if event.model == live.name]
        of_others = [event for event in of_the_model if event.version != live.info.version and event.kind != "reloaded"]
        if live.certificate and of_others != self._passed_on.get(live.name, []):
            with self._reviewed.writing() as connection:
                self._reviewed.inherit(connection, live)
            self._passed_on[live.name] = of_others

    @contextmanager
    def _updating(self, ledger: Ledger, *, unhurried: bool = False) -> Iterator[tuple[Connection, Ledger]]:
        draft = copy(ledger)  # or a transaction that fails would leave a broken promise looking dealt with
        with self._reviewed.writing(unhurried=unhurried) as connection:
            draft.update(connection)
            yield connection, draft
        self._ledgers[ledger.model.name, ledger.model.version] = draft

    def _withdraw_what_is_broken(self, connection: Connection, ledger: Ledger) -> None:
        model, reviewed = ledger.model, self._reviewed
        if reviewed.standing.is_suspended(model):
            return
        while source := self._to_take_out(connection, ledger):
            line = ledger.of_sources[source]
            log.error("The source %r of %s has lost its guarantee. %s", source, model.name, line.audit.finding)
            alarm = reviewed.standing.first_alarm(model, source)
            why = {"cause": BROKEN_PROMISE, "reason": line.audit.finding, "since": alarm and alarm.since}
            event = event_for(model, "drifted", source=source, **why)
            reviewed.add(connection, event)
            draws.leave_out(connection, ledger.pooled.state, line.state)
            ledger.update(connection)
        of_the_model = [line.audit for line in (ledger.pooled, ledger.calls) if line]
        if broken := [audit for audit in of_the_model if audit.conclusion == "broken"]:
            log.error("%s is suspended in version %s. %s", model.name, model.version, broken[0].finding)
            reviewed.add(connection, event_for(model, "suspended", reason=broken[0].finding))

    def _to_take_out(self, connection: Connection, ledger: Ledger) -> str | None:
        """Where one source is nearly all of a broken pool, the fault may as well be the model's."""
        pooled, by_source, standing = ledger.pooled, ledger.of_sources, self._reviewed.standing
        in_service = {
            name: line.audit for name, line in by_source.items() if not standing.is_broken(ledger.model, name)
        }
        source = to_blame(pooled.audit, in_service)
        if source is None or pooled.audit.conclusion != "broken":
            return source
        others = draws.other_answers(connection, pooled.state, by_source[source].state)
        return source if others >= ANSWERS_OF_OTHERS else None

    def _clear_drift(self, connection: Connection, ledger: Ledger) -> None:
        model = ledger.model
        for name, source in self._vouched_for(ledger).items():
            tallies = [test.tally for test in ledger.probations[name].audit.tests if test.promise.kind == "error"]
            errors, judged = sum(each.errors for each in tallies), sum(each.judged for each in tallies)
            reason = f"Its verdicts since the alarm show every promise kept: {errors} wrong in {judged:,}."
            log.info("The source %r of %s has its guarantee back. %s", name, model.name, reason)
            watches.store(connection, model, name, source, source.new_reference(len(model.labels)))
            self._reviewed.add(connection, event_for(model, "reset", source=name, cause=CLEARED, reason=reason))

    def _vouched_for(self, ledger: Ledger) -> dict[str, Source]:
        """The drifted sources that their verdicts clear, and of which enough images are known for a new reference."""
        model, standing = ledger.model, self._reviewed.standing
        watch = self._reviewed.watch_of(model)
        if watch is None or standing.is_suspended(model):
            return {}
        vouched_for = {}
        for name, line in ledger.probations.items():
            alarm, source = standing.first_alarm(model, name), watch.sources.get(name)
            if (
                line.audit.conclusion == "kept"
                and alarm
                and source
                and source.knows_enough_since(alarm.time.timestamp())
            ):
                vouched_for[name] = source
        return vouched_for
