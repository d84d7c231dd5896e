"""What waits for a person, oldest first. A reviewer holds an image for a while, and no one else gets it."""

import json
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, exists, false, func, or_, select

from demur.review import identity
from demur.review.decisions import CASE_ID, IN_FULL, about_the_same
from demur.review.tables import decisions, images, models, queue
from demur.schema.review import Review, ReviewPage

COUNTED_UP_TO = 1000
CLOCK_SLACK_SECONDS = 3600


@dataclass(frozen=True)
class Wanted:
    model: str | None = None
    case: str | None = None

    def waiting(self, connection: Connection) -> Select[Any]:
        query = select(queue.c.decision)
        if self.case is None:
            return query if self.model is None else query.where(queue.c.model == self.model)
        case = identity.find_case(connection, self.case)
        its_images = select(images.c.number).where(false() if case is None else images.c.case == case)
        query = query.where(queue.c.image.in_(its_images))
        went_to_the_model = exists().where(about_the_same(queue), decisions.c.model == self.model)
        return query if self.model is None else query.where(went_to_the_model)


def page(connection: Connection, wanted: Wanted, after: int, limit: int) -> ReviewPage:
    """A look at the queue that holds nothing."""
    waiting = wanted.waiting(connection)
    query = waiting.where(queue.c.decision > after).order_by(queue.c.decision).limit(limit + 1)
    numbers = list(connection.scalars(query))
    return _page(connection, waiting, numbers[:limit], numbers[limit - 1] if len(numbers) > limit else None)


def claim(connection: Connection, wanted: Wanted, holder: str, limit: int, seconds: float) -> ReviewPage:
    """What this holder has already, then the oldest that no one holds. Asking again renews the hold."""
    waiting, now = wanted.waiting(connection), time.time()

    def oldest(condition: ColumnElement[bool], most: int) -> list[int]:
        return list(connection.scalars(waiting.where(condition).order_by(queue.c.decision).limit(most)))

    numbers = oldest(queue.c.holder == holder, limit)
    is_anothers = or_(queue.c.holder.is_(None), queue.c.holder != holder)
    # A hold that reaches too far was taken while the clock was ahead.
    has_lapsed = ~queue.c.held_until.between(now, now + seconds + CLOCK_SLACK_SECONDS)
    numbers += oldest(is_anothers & has_lapsed, limit - len(numbers))
    connection.execute(
        queue.update().where(queue.c.decision.in_(numbers)).values(holder=holder, held_until=now + seconds)
    )
    return _page(connection, waiting, numbers, None)


def backlog(connection: Connection) -> dict[str, tuple[int, float]]:
    """By model: how many wait, and since when the oldest has."""
    lengths = select(queue.c.model, func.count().label("length"), func.min(queue.c.decision).label("oldest"))
    grouped = lengths.group_by(queue.c.model).subquery()
    query = select(grouped.c.model, grouped.c.length, decisions.c.time).join(
        decisions, decisions.c.number == grouped.c.oldest
    )
    return {model: (length, since) for model, length, since in connection.execute(query)}


def _page(connection: Connection, waiting: Select[Any], numbers: list[int], following: int | None) -> ReviewPage:
    columns = [decisions.c[name] for name in ("id", "time", "model", "source")]
    query = select(*columns, CASE_ID, models.c.labels).select_from(IN_FULL).where(decisions.c.number.in_(numbers))
    reviews = [
        Review(
            decision_id=row.id,
            time=row.time,
            model=row.model,
            labels=json.loads(row.labels),
            source=row.source,
            case=row.case_id,
        )
        for row in connection.execute(query.order_by(decisions.c.number))
    ]
    count = connection.execute(select(func.count()).select_from(waiting.limit(COUNTED_UP_TO).subquery()))
    return ReviewPage(reviews=reviews, waiting=count.scalar_one(), next=following)
