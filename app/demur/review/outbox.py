"""The results that wait for a destination. `dispatch` says which those are, and `parcels` reads them whole."""

import time
import uuid
from collections.abc import Collection, Sequence
from typing import NamedTuple

from pydantic import BaseModel, ConfigDict
from sqlalchemy import ColumnElement, Connection, FromClause, func, select

from demur.review import direct
from demur.review.tables import AnyRow, outbox
from demur.schema.outbox import Cause, Destination, Kind
from demur.schema.review import CaseReport
from demur.schema.watch import Event
from demur.watch.readers import SignedVerdict

AT_ONCE = 0.0  # as a time that is due
LONGEST_WAIT_SECONDS = 3600  # a result that is due later was put off while the clock was ahead
EXPIRED_AT_ONCE = 500
TURNED_DOWN: tuple[Cause, ...] = ("refused", "faulty")
WAITS = outbox.c.due.is_not(None)


class Detail(BaseModel):
    """Whatever may change after a result is queued, as it was then. So every attempt says the same."""

    model_config = ConfigDict(frozen=True)

    arrivals: list[int] = []  # of a report on a study
    verdicts: list[SignedVerdict | None] = []  # for each of those, or for its one image
    case: CaseReport | None = None  # with no id
    event: Event | None = None
    predecessors: list[str] = []  # the reports that it follows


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


def due(connection: Connection, destination: Destination, most: int, but_for: Collection[str] = ()) -> Sequence[AnyRow]:
    """Oldest first, and none that would overtake an earlier result on its subject. `but_for` names subjects.

    An earlier one that is due is in nobody's way, since it comes first in this very list.
    """
    now, earlier = time.time(), outbox.alias("earlier")

    def is_put_off(results: FromClause) -> ColumnElement[bool]:
        return results.c.due.between(now, now + LONGEST_WAIT_SECONDS)

    may_be_passed = (earlier.c.kind == "segmentation") & func.coalesce(earlier.c.cause, "").in_(TURNED_DOWN)
    in_the_way = select(earlier.c.number).where(
        earlier.c.subject == outbox.c.subject,
        earlier.c.destination == destination,
        earlier.c.number < outbox.c.number,
        is_put_off(earlier),
        ~may_be_passed,
    )
    query = select(*outbox.c["id", "kind", "subject", "attempts"]).where(outbox.c.destination == destination, WAITS)
    query = query.where(~is_put_off(outbox), ~in_the_way.exists(), outbox.c.subject.not_in(but_for))
    return connection.execute(query.order_by(outbox.c.number).limit(most)).all()


def may_be_passed(kind: Kind, failure: Failure) -> bool:
    """By later results on its subject. Many a PACS takes no Segmentation, and must still get its reports."""
    return kind == "segmentation" and failure.cause in TURNED_DOWN


# From here on rows are found by id. SQLite may give the number of an erased one to another.


def put_off(connection: Connection, ids: Collection[str], until: float) -> None:
    connection.execute(outbox.update().where(outbox.c.id.in_(ids), WAITS).values(due=until))


def note_delivered(connection: Connection, ids: Collection[str]) -> None:
    connection.execute(outbox.update().where(outbox.c.id.in_(ids), WAITS).values(due=None, cause=None, error=None))


def note_failure(connection: Connection, id: str, failure: Failure, until: float) -> None:
    changes = failure._asdict() | {"attempts": outbox.c.attempts + 1, "due": until}
    connection.execute(outbox.update().where(outbox.c.id == id, WAITS).values(changes))


def oldest_finished(connection: Connection) -> float | None:
    oldest: float | None = connection.scalar(select(outbox.c.time).where(~WAITS).order_by(outbox.c.time).limit(1))
    return oldest


def expire(connection: Connection, before: float) -> int:
    """Forget some of the old results that wait no more. Returns how many."""
    oldest = select(outbox.c.number).where(outbox.c.time < before, ~WAITS).limit(EXPIRED_AT_ONCE)
    return connection.execute(outbox.delete().where(outbox.c.number.in_(oldest))).rowcount
