"""Cases by their state, as their latest entries have it."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select, true

from demur.review.closings import IS_LATEST, entries
from demur.review.tables import cases, closings
from demur.schema.cases import CasePage, CaseState, CaseSummary

COUNTED_UP_TO = 10_000  # the oldest. A sender that never closes its cases leaves very many open.


@dataclass(frozen=True)
class Wanted:
    state: CaseState | None = None
    model: str | None = None
    newest_first: bool = False


class Backlog(NamedTuple):
    cases: int
    since: float
    overdue: int


def page(connection: Connection, wanted: Wanted, after: int, limit: int, overdue_seconds: float) -> CasePage:
    """A case that went to several models has a line for each."""
    fits: list[ColumnElement[bool]] = [IS_LATEST]
    if wanted.state:
        fits = [closings.c.latest == true(), closings.c.state == wanted.state]  # as its index has them
    if wanted.model:
        fits.append(closings.c.model == wanted.model)
    query = select(closings.c.case).distinct().where(*fits)
    if after:
        query = query.where(closings.c.case < after if wanted.newest_first else closings.c.case > after)
    order = closings.c.case.desc() if wanted.newest_first else closings.c.case
    found = list(connection.scalars(query.order_by(order).limit(limit + 1)))
    numbers = found[:limit]

    named = {row.number: row for row in connection.execute(select(cases).where(cases.c.number.in_(numbers)))}
    lines = entries(connection, closings.c.case.in_(numbers), *fits)
    summaries = [
        CaseSummary(
            case=named[entry.case].name,
            model=entry.model,
            time=named[entry.case].time,
            since=entry.time,
            state=entry.state,
            call=entry.call,
            reasons=entry.reasons,
            overdue=entry.state == "open" and entry.time < time.time() - overdue_seconds,
        )
        for entry in sorted(lines, key=lambda entry: entry.case, reverse=wanted.newest_first)
    ]
    return CasePage(cases=summaries, next=numbers[-1] if len(found) > limit else None)


def backlog(connection: Connection, state: CaseState, overdue_seconds: float) -> dict[str, Backlog]:
    """By model."""
    in_that_state = select(closings.c.model, closings.c.time).filter_by(latest=True, state=state)
    oldest = in_that_state.order_by(closings.c.case).limit(COUNTED_UP_TO).subquery()
    overdue = func.count(case((oldest.c.time < time.time() - overdue_seconds, 1)))
    query = select(oldest.c.model, func.count(), func.min(oldest.c.time), overdue).group_by(oldest.c.model)
    return {model: Backlog(*figures) for model, *figures in connection.execute(query)}
