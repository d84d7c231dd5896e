"""The audits of one version as they last stood, so that only those that have changed are read again."""

import time
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection

from demur.review import audits, draws, samples
from demur.review.audits import CALLS, OF_SOURCE, ON_PROBATION, POOLED, AuditState
from demur.review.draws import Pace
from demur.review.totals import Totals
from demur.schema import Guarantee, ModelInfo
from demur.schema.watch import AuditReport
from demur.tasks import task_for
from demur.watch.audit import Audit, Terms

FURTHEST_FORECAST = 100 * 365 * 86_400  # seconds


class Line(NamedTuple):
    state: AuditState
    audit: Audit
    pace: Pace | None
    course: list[Audit] | None = None  # worked out only when someone asks

    def report(self, rate: float) -> AuditReport:
        report = self.audit.report(rate, self.course or [])
        if report.verdicts_needed is None or self.pace is None:
            return report
        now = time.time()
        to_draw = max(0, report.verdicts_needed - report.unreviewed)
        seconds = min(to_draw * (now - self.pace.since) / self.pace.draws, FURTHEST_FORECAST)
        return report.model_copy(update={"expected": datetime.fromtimestamp(now + seconds, UTC)})


class Ledger:
    """Updating it takes a transaction that may write."""

    def __init__(self, model: ModelInfo, guarantee: Guarantee) -> None:
        self.model, self._guarantee, self._task = model, guarantee, task_for(model.task, model.labels)
        self.lines: dict[str, Line] = {}  # by scope. It is replaced whole, so a copy of the ledger is independent.

    @property
    def pooled(self) -> Line:
        return self.lines[POOLED]

    @property
    def calls(self) -> Line | None:
        return self.lines.get(CALLS)

    @property
    def of_sources(self) -> dict[str, Line]:
        return self._by_source(OF_SOURCE)

    @property
    def probations(self) -> dict[str, Line]:
        """Readers who accept outlines have measured no Dice, so they cannot win a guarantee on one back."""
        return {} if self._task.judges_the_answer else self._by_source(ON_PROBATION)

    def is_current(self, connection: Connection) -> bool:
        return audits.current(connection, self.model) == {scope: line.state for scope, line in self.lines.items()}

    def update(self, connection: Connection) -> None:
        if self._guarantee.case_call:
            audits.current_or_new(connection, self.model, CALLS)
        lines = {}
        for scope, state in audits.current(connection, self.model).items():
            line = self.lines.get(scope)
            if line is None or line.state != state:
                terms, totals = self._totals(connection, scope, state)
                line = Line(state, Audit(terms, totals.whole()), draws.pace(connection, state, by_case=scope == CALLS))
            lines[scope] = line
        self.lines = lines

    def add_course(self, connection: Connection) -> None:
        """To the pooled audit."""
        self.update(connection)
        line = self.pooled
        terms, totals = self._totals(connection, POOLED, line.state)
        self.lines = self.lines | {POOLED: line._replace(course=[Audit(terms, each) for each in totals.course()])}

    def _by_source(self, kind: str) -> dict[str, Line]:
        return {scope.removeprefix(kind): line for scope, line in self.lines.items() if scope.startswith(kind)}

    def _totals(self, connection: Connection, scope: str, state: AuditState) -> tuple[Terms, Totals]:
        if scope == CALLS:
            terms = Terms.of_calls(self._guarantee)
            return terms, Totals(connection, state, terms, partial(samples.calls, str(self._guarantee.case_call)))
        task = self._task
        terms = (Terms.of_a_probation if scope.startswith(ON_PROBATION) else Terms.of_a_task)(self._guarantee, task)
        return terms, Totals(connection, state, terms, partial(samples.images, task=task))
