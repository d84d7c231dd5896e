"""The record of drift, suspensions and operators' decisions. Entries are only ever added."""

import json

from sqlalchemy import Connection, func, select

from demur.review import direct
from demur.review.tables import AnyRow, decisions, events
from demur.schema.watch import Event

IN_THE_DETAIL = {"cause", "folder", "since", "at_once"}


def add(connection: Connection, event: Event) -> None:
    last_decision = select(func.coalesce(func.max(decisions.c.number), 0)).scalar_subquery()
    fields = event.model_dump(exclude=IN_THE_DETAIL) | {"time": event.time.timestamp(), "last_decision": last_decision}
    connection.execute(events.insert().values(fields | {"detail": event.model_dump_json(include=IN_THE_DETAIL)}))


def latest_number(connection: Connection) -> int:
    [number] = direct.run(connection, "SELECT coalesce(max(number), 0) FROM events")
    return int(number)


def alarms(connection: Connection, model: str, since_decision: int) -> list[AnyRow]:
    """Those that went off after that decision, whether or not they have been ended since."""
    is_later = events.c.last_decision >= since_decision
    query = select(events).where(events.c.model == model, events.c.kind.in_(["drifted", "suspended"]), is_later)
    return list(connection.execute(query))


def every(connection: Connection, *, after: int = 0) -> list[Event]:
    rows = connection.execute(select(events).where(events.c.number > after).order_by(events.c.number))
    return [Event.model_validate(row._asdict() | json.loads(row.detail or "{}")) for row in rows]
