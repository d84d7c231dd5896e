"""What waits for a person, oldest first. A reviewer holds an image for a while, and no one else gets it."""

import json
import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, or_, select

from demur.review.decisions import WITH_ITS_MODEL
from demur.review.tables import decisions, models, queue
from demur.schema.review import Review, ReviewPage

COUNTED_UP_TO = 1000


@dataclass(frozen=True)
class Wanted:
    model: str | None = None
    case: str | None = None

    def waiting(self) -> Select[Any]:
        query = select(queue.c.decision)
        if self.case is None:
            return query if self.model is None else query.where(queue.c.model == self.model)
        of_the_case = select(decisions.c.number).where(decisions.c.case_id == self.case)
        query = query.where(queue.c.decision.in_(of_the_case))
        # As an expression, or SQLite would walk the model's whole queue rather than the case's few rows.
        return query if self.model is None else query.where(queue.c.model.concat("") == self.model)


def page(connection: Connection, wanted: Wanted, after: int, limit: int) -> ReviewPage:
    """A look at the queue that holds nothing."""
    query = wanted.waiting().where(queue.c.decision > after).order_by(queue.c.decision).limit(limit + 1)
    numbers = list(connection.scalars(query))
    return _page(connection, wanted, numbers[:limit], numbers[limit - 1] if len(numbers) > limit else None)


def claim(connection: Connection, wanted: Wanted, holder: str, limit: int, seconds: float) -> ReviewPage:
    """What this holder has already, then the oldest that no one holds. Asking again renews the hold."""
    now = time.time()

    def lock(condition: ColumnElement[bool], most: int) -> list[int]:
        query = wanted.waiting().where(condition).order_by(queue.c.decision).limit(most)
        return list(connection.scalars(query.with_for_update(of=queue, skip_locked=True)))

    numbers = lock(queue.c.holder == holder, limit)
    is_anothers = or_(queue.c.holder.is_(None), queue.c.holder != holder)
    numbers += lock(is_anothers & (queue.c.held_until < now), limit - len(numbers))
    connection.execute(
        queue.update().where(queue.c.decision.in_(numbers)).values(holder=holder, held_until=now + seconds)
    )
    return _page(connection, wanted, numbers, None)


def backlog(connection: Connection) -> dict[str, tuple[int, float]]:
    """By model: how many wait, and since when the oldest has."""
    lengths = select(queue.c.model, func.count().label("length"), func.min(queue.c.decision).label("oldest"))
    grouped = lengths.group_by(queue.c.model).subquery()
    query = select(grouped.c.model, grouped.c.length, decisions.c.time).join(
        decisions, decisions.c.number == grouped.c.oldest
    )
    return {model: (length, since) for model, length, since in connection.execute(query)}


def _page(connection: Connection, wanted: Wanted, numbers: list[int], following: int | None) -> ReviewPage:
    columns = [decisions.c[name] for name in ("id", "time", "model", "source", "case_id")]
    query = select(*columns, models.c.labels).select_from(WITH_ITS_MODEL).where(decisions.c.number.in_(numbers))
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
    waiting = connection.execute(select(func.count()).select_from(wanted.waiting().limit(COUNTED_UP_TO).subquery()))
    return ReviewPage(reviews=reviews, waiting=waiting.scalar_one(), next=following)
