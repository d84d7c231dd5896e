"""Erase a case. No message here quotes its id."""

from sqlalchemy import Connection, Table, func, select

from demur.review import files, identity
from demur.review.cases import number_of
from demur.review.tables import ERASED, arrivals, cases, closings, decisions, filling_cases, images, outbox, readings
from demur.schema.review import Erasure


def erase(connection: Connection, case: str) -> Erasure:
    """Its id and all that names or shows its patient go. Its decisions and readings stay, for the audit."""
    number = number_of(connection, case)
    its_images = select(images.c.number).where(images.c.case == number)
    its_decisions = select(decisions.c.number).where(decisions.c.image.in_(its_images))

    _overwrite(connection, cases, number, "name", "bucket")
    connection.execute(cases.update().where(cases.c.number == number).values(erased=True))
    connection.execute(closings.update().where(closings.c.case == number).values(latest=False))  # off the worklist
    no_hash = {"sha256": ERASED * 64, "bucket": ERASED * identity.IMAGE_BUCKET_DIGITS}
    connection.execute(images.update().where(images.c.case == number).values(no_hash))
    commented = select(readings.c.number).where(readings.c.image.in_(its_images), readings.c.comment.is_not(None))
    for reading in connection.scalars(commented).all():
        _overwrite(connection, readings, reading, "comment")
    connection.execute(outbox.delete().where(outbox.c.case == number))
    connection.execute(arrivals.delete().where(arrivals.c.image.in_(its_images)))
    connection.execute(filling_cases.delete().where(filling_cases.c.case == number))
    deleted = files.delete(connection, connection.scalars(its_images).all())
    count = connection.execute(select(func.count()).select_from(its_decisions.subquery())).scalar_one()
    return Erasure(decisions=count, images=deleted.files)


def _overwrite(connection: Connection, table: Table, number: int, *names: str) -> None:
    """Byte for byte, so that SQLite changes the row where it is."""
    row = connection.execute(select(table).where(table.c.number == number)).mappings().one()
    blanks = {name: ERASED * len(row[name].encode()) for name in names}
    connection.execute(table.update().where(table.c.number == number).values(blanks))
