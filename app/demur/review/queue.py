"""What waits for a person, oldest first. A reviewer holds an image for a while, and no one else gets it.

Within one case, the looks that its call waits for come first, in their order.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, exists, false, func, or_, select

from demur.review import files, identity
from demur.review.decisions import CASE_ID, IN_FULL, about_the_same
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.panels import ITS_PLACE_IN_THE_QUEUE
from demur.review.tables import AnyRow, decisions, images, queue, readings, verdicts
from demur.schema.review import Review, ReviewPage
from demur.schema.watch import Backlog

COUNTED_UP_TO = 1000
CLOCK_SLACK_SECONDS = 3600
AFTER_A_LOOK = 2**52  # from here on, `after` holds a rank and not the number of a decision
HAS_A_VERDICT = exists().where(verdicts.c.image == queue.c.image, verdicts.c.question == queue.c.question)


@dataclass(frozen=True)
class Wanted:
    model: str | None = None
    case: str | None = None
    reader: str | None = None  # no image comes back to them for a further reading

    @property
    def order(self) -> list[ColumnElement[Any]]:
        return [queue.c.decision] if self.case is None else [queue.c.rank.asc().nulls_last(), queue.c.decision]

    def following(self, after: int) -> ColumnElement[bool]:
        if self.case is None or not after:
            return queue.c.decision > after
        if after >= AFTER_A_LOOK:
            return queue.c.rank.is_(None) | (queue.c.rank > after - AFTER_A_LOOK)
        return queue.c.rank.is_(None) & (queue.c.decision > after)

    def waiting(self, connection: Connection) -> Select[Any]:
        has_read_it = exists().where(ITS_PLACE_IN_THE_QUEUE, readings.c.reader == self.reader)
        query = select(queue.c.decision).where(queue.c.chance.is_(None) | ~has_read_it | ~HAS_A_VERDICT)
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
    query = waiting.add_columns(queue.c.rank).where(wanted.following(after)).order_by(*wanted.order)
    rows = connection.execute(query.limit(limit + 1)).all()
    following = None
    if len(rows) > limit:
        last = rows[limit - 1]
        following = last.decision if wanted.case is None or last.rank is None else AFTER_A_LOOK + last.rank
    return _page(connection, wanted, waiting, [row.decision for row in rows[:limit]], following)


def claim(connection: Connection, wanted: Wanted, holder: str, limit: int, seconds: float) -> ReviewPage:
    """What this holder has already, then the oldest that no one holds. Asking again renews the hold."""
    waiting, now = wanted.waiting(connection), time.time()

    def first(condition: ColumnElement[bool], most: int, *preferring: ColumnElement[bool]) -> list[int]:
        order = [*(each.desc() for each in preferring), *wanted.order]
        return list(connection.scalars(waiting.where(condition).order_by(*order).limit(most)))

    # A hold that reaches too far was taken while the clock was ahead.
    has_lapsed = ~queue.c.held_until.between(now, now + seconds + CLOCK_SLACK_SECONDS)
    if wanted.case is None:
        numbers = first(queue.c.holder == holder, limit)
        is_anothers = or_(queue.c.holder.is_(None), queue.c.holder != holder)
        numbers += first(is_anothers & has_lapsed, limit - len(numbers))
    else:  # a look comes before whatever was claimed while the case was open
        is_a_look, is_theirs = queue.c.rank.is_not(None), queue.c.holder.is_not_distinct_from(holder)
        numbers = first(is_theirs | has_lapsed, limit, is_a_look, is_theirs)
    connection.execute(
        queue.update().where(queue.c.decision.in_(numbers)).values(holder=holder, held_until=now + seconds)
    )
    return _page(connection, wanted, waiting, numbers, None)


def add(connection: Connection, waiting: Sequence[AnyRow]) -> None:
    """These decisions, whose images have no verdict and do not wait yet."""
    if waiting:
        connection.execute(queue.insert(), [_as_row(decision, None) for decision in waiting])


def set_looks(connection: Connection, case: int, looks: Mapping[int, AnyRow]) -> None:
    """Make these decisions, by rank, the case's looks. A former look stays only if it needs a person anyway."""
    in_the_case = queue.c.image.in_(select(images.c.number).where(images.c.case == case))
    present = {(row.image, row.question): row for row in connection.execute(select(queue).where(in_the_case))}
    ranks = {(look.image, look.question): rank for rank, look in looks.items()}

    changed = [(row.decision, ranks.get(key)) for key, row in present.items() if row.rank != ranks.get(key)]
    if changed:
        rerank = queue.update().where(queue.c.decision == bindparam("number")).values(rank=bindparam("new_rank"))
        connection.execute(rerank, [{"number": number, "new_rank": rank} for number, rank in changed])
    if released := [{"number": number} for number, rank in changed if rank is None]:
        needs_a_person = exists().where(about_the_same(queue), decisions.c.abstained | decisions.c.audited)
        connection.execute(queue.delete().where(queue.c.decision == bindparam("number"), ~needs_a_person), released)
    if new := [_as_row(looks[rank], rank) for key, rank in ranks.items() if key not in present]:
        connection.execute(queue.insert(), new)
    files.note_needs_in_case(connection, case)


def backlog(connection: Connection) -> dict[str, tuple[int, float]]:
    """By model: how many wait, and since when the oldest has."""
    lengths = select(queue.c.model, func.count().label("length"), func.min(queue.c.decision).label("oldest"))
    grouped = lengths.group_by(queue.c.model).subquery()
    query = select(grouped.c.model, grouped.c.length, decisions.c.time).join(
        decisions, decisions.c.number == grouped.c.oldest
    )
    return {model: (length, since) for model, length, since in connection.execute(query)}


def backlog_of(connection: Connection, model: str) -> Backlog:
    def of_the_queue(figure: ColumnElement[int], *conditions: ColumnElement[bool]) -> int:
        """One at a time, so that each comes from an index."""
        return connection.execute(select(figure).where(queue.c.model == model, *conditions)).scalar_one()

    waiting, further = of_the_queue(func.count()), of_the_queue(func.count(), queue.c.chance > 0)
    oldest = of_the_queue(func.min(queue.c.decision))
    since = connection.scalar(select(decisions.c.time).where(decisions.c.number == oldest))
    return Backlog(waiting=waiting, further_readings=further, oldest=since)


def _as_row(decision: AnyRow, rank: int | None) -> dict[str, Any]:
    about = {"image": decision.image, "question": decision.question, "model": decision.model}
    return about | {"decision": decision.number, "rank": rank, "held_until": 0}


def _page(
    connection: Connection, wanted: Wanted, waiting: Select[Any], numbers: list[int], following: int | None
) -> ReviewPage:
    columns = [decisions.c[name] for name in ("id", "time", "model", "source")]
    query = (
        select(*columns, CASE_ID, *OF_ITS_TASK, queue.c.rank)
        .select_from(IN_FULL)
        .where(decisions.c.number.in_(numbers))
    )
    reviews = [
        Review(
            decision_id=row.id,
            time=row.time,
            model=row.model,
            labels=list(task_of(row).choices),
            task=row.task,
            source=row.source,
            case=row.case_id,
            look=wanted.case is not None and row.rank is not None,
        )
        for row in connection.execute(query.order_by(*wanted.order))
    ]
    counted = waiting.limit(COUNTED_UP_TO).subquery()
    count = connection.execute(select(func.count()).select_from(counted))
    return ReviewPage(reviews=reviews, waiting=count.scalar_one(), next=following)
