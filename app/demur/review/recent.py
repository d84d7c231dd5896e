"""A reader's own latest readings, so that they can find a slip and correct it."""

from sqlalchemy import Connection, exists, select

from demur.review.decisions import CASE_ID, IN_FULL, WITH_RECEIPTS, as_sent
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.panels import last_before_the_latest
from demur.review.tables import AnyRow, decisions, files, readings, receipts, verdicts
from demur.schema.review import NewVerdict, OwnReading, ReadingPage

_later, _later_receipt = readings.alias(), receipts.alias()
_is_late, _later_is_late = receipts.c.late.is_(True), _later_receipt.c.late.is_(True)
# With no keys, all readers share one name. So an undo reaches only its own kind, late or not.
_is_the_same_kind = _is_late == _later_is_late
_is_given_again = _is_late & ~_later.c.withdrawn
IS_REPLACED = (
    select(_later)
    .outerjoin(_later_receipt, _later_receipt.c.reading == _later.c.number)
    .where(_later.c.image == readings.c.image, _later.c.question == readings.c.question)
    .where(_later.c.reader == readings.c.reader, _later.c.number > readings.c.number)
    .where(_is_the_same_kind | _is_given_again)
    .correlate(readings, receipts)
    .exists()
)
IN_FORCE = WITH_RECEIPTS.where(~readings.c.withdrawn, ~IS_REPLACED)


def page(connection: Connection, reader: str, after: int, limit: int) -> ReadingPage:
    """Newest first, without those that were corrected or taken back."""
    # An index by reader would spare this limit, but SQLite would then prefer it where it should go by image.
    is_recent = readings.c.number > last_before_the_latest(connection)
    query = IN_FORCE.where(readings.c.reader == reader, is_recent).order_by(readings.c.number.desc())
    if after:
        query = query.where(readings.c.number < after)
    found = connection.execute(query.limit(limit + 1)).all()
    following = found[limit - 1].number if len(found) > limit else None

    listed = found[:limit]
    by_number = _decisions(connection, [reading.decision for reading in listed])
    return ReadingPage(readings=[_own(reading, by_number[reading.decision]) for reading in listed], next=following)


def is_in_force(connection: Connection, reading: AnyRow) -> bool:
    return connection.execute(IN_FORCE.where(readings.c.number == reading.number)).first() is not None


def _decisions(connection: Connection, numbers: list[int]) -> dict[int, AnyRow]:
    has_image = exists().where(files.c.image == decisions.c.image).label("has_image")
    own_columns = decisions.c["number", "id", "time", "model", "source"]
    query = select(*own_columns, *OF_ITS_TASK, CASE_ID, has_image, verdicts.c.value, verdicts.c.reading)
    rows = connection.execute(query.select_from(IN_FULL).where(decisions.c.number.in_(numbers)))
    return {row.number: row for row in rows}


def _own(reading: AnyRow, decision: AnyRow) -> OwnReading:
    task = task_of(decision)
    return OwnReading(
        decision_id=decision.id,
        time=decision.time,
        model=decision.model,
        labels=list(task.choices),
        task=decision.task,
        source=decision.source,
        case=decision.case_id,
        has_image=decision.has_image,
        reading=as_sent(reading, task),
        verdict=None if decision.reading is None else NewVerdict(**task.as_verdict(decision.value)),
    )
