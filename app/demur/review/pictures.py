"""Stored images from before and after a source's alarm, to show a person what has changed."""

from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from demur.review import tables
from demur.review.tables import decisions, files
from demur.schema.readers import Picture, Pictures
from demur.schema.watch import Event

SHOWN, MOST_SOURCES = 6, 1000


def sources(connection: Connection) -> list[str]:
    return list(connection.scalars(select(tables.sources.c.name).limit(MOST_SOURCES)))


def around(connection: Connection, alarm: Event, sound_sources: list[str]) -> Pictures:
    """Only those drawn at random, since the images that abstained look odd at any time."""
    began = (alarm.since or alarm.time).timestamp()
    is_its_own, is_earlier = decisions.c.source == alarm.source, decisions.c.time < began

    def latest(*conditions: ColumnElement[Any]) -> list[Picture]:
        columns = decisions.c.id.label("decision_id"), decisions.c.time, decisions.c.source
        query = select(*columns).join_from(files, decisions, decisions.c.image == files.c.image)
        drawn = query.where(decisions.c.model == alarm.model, decisions.c.audited, *conditions)
        rows = connection.execute(drawn.order_by(files.c.image.desc()).limit(SHOWN))
        return [Picture.model_validate(row, from_attributes=True) for row in rows]

    before = latest(is_its_own, is_earlier) or latest(decisions.c.source.in_(sound_sources))
    return Pictures(before=before, after=latest(is_its_own, ~is_earlier))
