"""A case is a slide, a study or a patient: count its images, or erase it. No message here quotes its id."""

from collections import Counter

from sqlalchemy import Connection, Table, func, select

from demur.errors import NotFoundError, RefusedError
from demur.review import files, identity
from demur.review.decisions import IN_FULL, REVIEWED, VERDICT, WAITING
from demur.review.tables import ERASED, AnyRow, cases, decisions, images, outbox, readings
from demur.schema.review import CaseReport, Erasure

UNKNOWN = "There is no such case, or it has been erased."


def report(connection: Connection, case: str, model: str | None, *, blind: bool = False) -> CaseReport:
    """`blind` counts an audited answer as waiting, or its count would give the model's opinion away."""
    columns = (decisions.c.model, images.c.sha256, images.c.frame, decisions.c.label, decisions.c.abstained)
    query = select(*columns, REVIEWED, VERDICT, WAITING).select_from(IN_FULL)
    rows = connection.execute(
        query.where(images.c.case == _number(connection, case)).order_by(decisions.c.number)
    ).all()
    rows = [row for row in rows if model in (None, row.model)]
    if not rows:
        raise NotFoundError(UNKNOWN)
    if len(models := sorted({row.model for row in rows})) > 1:
        raise RefusedError(f"The case went to several models. Pick one with ?model=: {', '.join(models)}.")

    # By content, since format 1 stored a retry as a further image.
    latest: dict[tuple[str, int], AnyRow] = {}
    for row in sorted(rows, key=lambda row: row.reviewed):  # a verdict outranks a later retry
        latest[row.sha256, row.frame] = row
    stated = [(_state(row, blind), row) for row in latest.values()]
    states = Counter(state for state, _ in stated)
    labels = [row.verdict or row.label for state, row in stated if state in ("answered", "reviewed")]
    return CaseReport(
        case=case,
        model=models[0],
        images=len(latest),
        counts=dict(Counter(labels).most_common()),
        **{state: states[state] for state in ("answered", "reviewed", "cannot_tell", "waiting", "expired")},
    )


def erase(connection: Connection, case: str) -> Erasure:
    """Its id, its images, their hashes and the comments on them go. Nothing that the audit reads is touched."""
    number = _number(connection, case)
    its_images = select(images.c.number).where(images.c.case == number)
    its_decisions = select(decisions.c.number).where(decisions.c.image.in_(its_images))

    _overwrite(connection, cases, number, "name", "bucket")
    connection.execute(cases.update().where(cases.c.number == number).values(erased=True))
    no_hash = {"sha256": ERASED * 64, "bucket": ERASED * identity.IMAGE_BUCKET_DIGITS}
    connection.execute(images.update().where(images.c.case == number).values(no_hash))
    commented = select(readings.c.number).where(readings.c.image.in_(its_images), readings.c.comment.is_not(None))
    for reading in connection.scalars(commented).all():
        _overwrite(connection, readings, reading, "comment")
    for about_it in (outbox.c.case == number, outbox.c.decision.in_(its_decisions)):
        connection.execute(outbox.delete().where(about_it))
    deleted = files.delete(connection, connection.scalars(its_images).all())
    count = connection.execute(select(func.count()).select_from(its_decisions.subquery())).scalar_one()
    return Erasure(decisions=count, images=deleted.files)


def _overwrite(connection: Connection, table: Table, number: int, *names: str) -> None:
    """Byte for byte, so that SQLite changes the row where it is."""
    row = connection.execute(select(table).where(table.c.number == number)).mappings().one()
    blanks = {name: ERASED * len(row[name].encode()) for name in names}
    connection.execute(table.update().where(table.c.number == number).values(blanks))


def _number(connection: Connection, case: str) -> int:
    number = identity.find_case(connection, case)
    if number is None:
        raise NotFoundError(UNKNOWN)
    return number


def _state(row: AnyRow, blind: bool) -> str:
    if row.reviewed:
        return "cannot_tell" if row.verdict is None else "reviewed"
    if not row.abstained and not (blind and row.waiting):
        return "answered"
    return "waiting" if row.waiting else "expired"
