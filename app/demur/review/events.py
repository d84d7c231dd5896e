"""The record of drift, suspensions and operators' decisions. Entries are only ever added."""

from sqlalchemy import Connection, func, select

from demur.review.tables import decisions, events
from demur.schema.watch import Event

COUNT = select(func.count()).select_from(events)


def add(connection: Connection, event: Event) -> None:
    last_decision = select(func.coalesce(func.max(decisions.c.number), 0)).scalar_subquery()
    fields = event.model_dump() | {"time": event.time.timestamp(), "last_decision": last_decision}
    connection.execute(events.insert().values(fields))


def count(connection: Connection) -> int:
    return int(connection.execute(COUNT).scalar_one())


def every(connection: Connection) -> list[Event]:
    rows = connection.execute(select(events).order_by(events.c.number))
    return [Event.model_validate(row, from_attributes=True) for row in rows]
