"""The results that wait for a destination. `dispatch` says which those are, and `parcels` reads them whole."""

import time
import uuid
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict
from sqlalchemy import ColumnElement, Connection, and_, func, select

from demur.errors import ConflictError, NotFoundError
from demur.review import direct
from demur.review.decisions import CASE_ID
from demur.review.tables import AnyRow, cases, decisions, outbox
from demur.schema.outbox import Cause, Delivery, DeliveryPage, Destination, DestinationReport, Kind
from demur.schema.review import CaseReport
from demur.schema.watch import Event
from demur.watch.readers import SignedVerdict

AT_ONCE = 0.0  # as a time that is due
LONGEST_WAIT_SECONDS = 3600  # a result that is due later was put off while the clock was ahead
EXPIRED_AT_ONCE = 500
WAITS = outbox.c.due.is_not(None)


class Detail(BaseModel):
    """Whatever may change after a result is queued, as it was then. So every attempt says the same."""

    model_config = ConfigDict(frozen=True)

    arrivals: list[int] = []  # of a report on a study
    verdicts: list[SignedVerdict | None] = []  # for each of those, or for its one image
    case: CaseReport | None = None  # with no id
    event: Event | None = None
    predecessors: list[str] = []  # the reports that it follows
    several_patients: bool = False  # in its case, so that a call is about none of them


class About(NamedTuple):
    """The rows that a result points to."""

    subject: str
    case: int | None = None
    decision: int | None = None
    arrival: int | None = None

    @classmethod
    def an_image(cls, image: int, case: int | None, decision: int | None, arrival: int | None) -> "About":
        return cls(f"image {image}" if case is None else f"case {case}", case, decision, arrival)

    @classmethod
    def a_case(cls, case: int, arrival: int | None = None) -> "About":
        return cls(f"case {case}", case, arrival=arrival)


class Failure(NamedTuple):
    cause: Cause
    error: str  # it names no patient


def add(
    connection: Connection,
    destination: Destination,
    kind: Kind,
    about: About,
    detail: Detail | None = None,
    *,
    id: str | None = None,
) -> None:
    row = {
        "id": id or uuid.uuid4().hex,
        "time": time.time(),
        "destination": destination,
        "kind": kind,
        "detail": detail and detail.model_dump_json(),
        "attempts": 0,
        "due": AT_ONCE,
    }
    direct.insert(connection, "outbox", row | about._asdict())


def detail_of(row: AnyRow) -> Detail:
    return Detail.model_validate_json(row.detail or "{}")


# Delivering


def due(connection: Connection, destination: Destination, most: int) -> Sequence[AnyRow]:
    """Oldest first, and none that would overtake an earlier result on its subject."""
    now, earlier = time.time(), outbox.alias("earlier")
    later = now, now + LONGEST_WAIT_SECONDS
    is_in_the_way = and_(
        earlier.c.subject == outbox.c.subject,
        earlier.c.destination == destination,
        earlier.c.due.between(*later),
        earlier.c.number < outbox.c.number,
        (earlier.c.kind != "segmentation") | earlier.c.cause.is_(None) | (earlier.c.cause == "unreachable"),
    )
    is_next = ~outbox.c.due.between(*later) & ~select(earlier.c.number).where(is_in_the_way).exists()
    query = select(*outbox.c["id", "kind", "subject", "attempts"])
    query = query.where(outbox.c.destination == destination, WAITS, is_next)
    return connection.execute(query.order_by(outbox.c.number).limit(most)).all()


def holds_up_its_subject(kind: Kind, failure: Failure) -> bool:
    """As `due` has it. Many a PACS takes no Segmentation, and must still get its reports."""
    return kind != "segmentation" or failure.cause == "unreachable"


# From here on rows are found by id. SQLite may give the number of an erased one to another.


def put_off(connection: Connection, ids: Collection[str], until: float) -> None:
    connection.execute(outbox.update().where(outbox.c.id.in_(ids), WAITS).values(due=until))


def note_delivered(connection: Connection, ids: Collection[str]) -> None:
    connection.execute(outbox.update().where(outbox.c.id.in_(ids), WAITS).values(due=None, cause=None, error=None))


def note_failure(connection: Connection, id: str, failure: Failure, until: float) -> None:
    changes = failure._asdict() | {"attempts": outbox.c.attempts + 1, "due": until}
    connection.execute(outbox.update().where(outbox.c.id == id, WAITS).values(changes))


# What an operator sees and does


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
        return DestinationReport(
            destination=destination,
            configured=destination in configured,
            waiting=causes.total(),
            oldest=its_own[0].oldest if its_own else None,
            causes=causes,
            error=next((group.error for group in its_own if group.error), None),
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


def give_up(connection: Connection, id: str, operator: str) -> None:
    """The later results on its subject then go ahead."""
    ending = {"due": None, "error": f"{operator} gave it up."}
    if not connection.execute(outbox.update().where(outbox.c.id == id, WAITS).values(ending)).rowcount:
        raise ConflictError("No such result waits.")


def _chosen(case: int | None, destination: Destination | None) -> ColumnElement[bool]:
    chosen = WAITS if case is None else outbox.c.case == case
    return chosen if destination is None else chosen & (outbox.c.destination == destination)


def _requeue(connection: Connection, chosen: ColumnElement[bool]) -> int:
    return connection.execute(outbox.update().where(chosen).values(due=AT_ONCE, cause=None, error=None)).rowcount


# Retention


def oldest_finished(connection: Connection) -> float | None:
    oldest: float | None = connection.scalar(select(outbox.c.time).where(~WAITS).order_by(outbox.c.time).limit(1))
    return oldest


def expire(connection: Connection, before: float) -> int:
    """Forget some of the old results that wait no more. Returns how many."""
    oldest = select(outbox.c.number).where(outbox.c.time < before, ~WAITS).limit(EXPIRED_AT_ONCE)
    return connection.execute(outbox.delete().where(outbox.c.number.in_(oldest))).rowcount
