"""The outbox as an operator sees it: what waits and why, sending a result again, and giving one up."""

from collections import Counter
from collections.abc import Collection
from typing import get_args

from sqlalchemy import ColumnElement, Connection, func, select, true

from demur.errors import ConflictError, NotFoundError
from demur.review.decisions import CASE_ID
from demur.review.outbox import AT_ONCE, WAITS
from demur.review.tables import cases, decisions, outbox
from demur.schema.outbox import Delivery, DeliveryPage, Destination, DestinationReport


def report(connection: Connection, configured: Collection[Destination]) -> list[DestinationReport]:
    """On those that are configured, and on any other for which results wait."""
    kinds = outbox.c.destination, outbox.c.cause, outbox.c.error
    query = select(*kinds, func.count().label("results"), func.min(outbox.c.time).label("oldest"))
    groups = connection.execute(query.where(WAITS).group_by(*kinds).order_by("oldest")).all()

    def report_on(destination: Destination) -> DestinationReport:
        its_own = [group for group in groups if group.destination == destination]
        causes: Counter[str] = Counter()
        for group in its_own:
            causes[group.cause or "queued"] += group.results
        the_gravest_first = sorted(its_own, key=lambda group: group.cause != "unreachable")
        errors = [group.error for group in the_gravest_first if group.error]
        return DestinationReport(
            destination=destination,
            configured=destination in configured,
            waiting=causes.total(),
            oldest=its_own[0].oldest if its_own else None,
            causes=causes,
            error=errors[0] if errors else None,
        )

    return [report_on(destination) for destination in sorted({*configured, *(group.destination for group in groups)})]


def page(connection: Connection, case: int | None, after: int, limit: int) -> DeliveryPage:
    """All of one case's results, or else those that wait."""
    named = outbox.outerjoin(cases, cases.c.number == outbox.c.case).outerjoin(decisions)
    query = select(outbox, CASE_ID, decisions.c.id.label("decision_id")).select_from(named)
    query = query.where(_chosen(case, None), outbox.c.number > after).order_by(outbox.c.number)
    rows = connection.execute(query.limit(limit + 1)).all()
    deliveries = [
        Delivery(
            id=row.id,
            time=row.time,
            destination=row.destination,
            type=row.kind,
            case=row.case_id,
            decision_id=row.decision_id,
            state="waiting" if row.due is not None else "given_up" if row.error else "delivered",
            attempts=row.attempts,
            error=row.error,
        )
        for row in rows[:limit]
    ]
    return DeliveryPage(deliveries=deliveries, next=rows[limit - 1].number if len(rows) > limit else None)


def send_again(connection: Connection, case: int | None, destination: Destination | None) -> int:
    """All of one case's results, or else those that wait. Returns how many."""
    return _requeue(connection, _chosen(case, destination))


def send_one_again(connection: Connection, id: str) -> None:
    if not _requeue(connection, outbox.c.id == id):
        raise NotFoundError("There is no such result. It may have been erased, or be past its retention time.")


def send_to_the_inbox_again(connection: Connection, arrival: int) -> None:
    _requeue(connection, (outbox.c.arrival == arrival) & (outbox.c.destination == "inbox"))


def give_up(connection: Connection, id: str, operator: str) -> None:
    """The later results on its subject then go ahead."""
    ending = {"due": None, "error": f"{operator} gave it up."}
    if not connection.execute(outbox.update().where(outbox.c.id == id, WAITS).values(ending)).rowcount:
        raise ConflictError("No such result waits.")


def _chosen(case: int | None, destination: Destination | None) -> ColumnElement[bool]:
    if case is None:  # with each destination named, what waits is found by its index
        return WAITS & outbox.c.destination.in_([destination] if destination else get_args(Destination))
    return (outbox.c.case == case) & (outbox.c.destination == destination if destination else true())


def _requeue(connection: Connection, chosen: ColumnElement[bool]) -> int:
    return connection.execute(outbox.update().where(chosen).values(due=AT_ONCE, cause=None, error=None)).rowcount
