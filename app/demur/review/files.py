"""The stored files of images, within their size cap and their retention time."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, exists, func, select

from demur.errors import NotFoundError
from demur.review import direct, draws
from demur.review.database import Database
from demur.review.tables import contents, files, outputs, queue, readings

IN_ONE_TRANSACTION = 200
AT_ONCE = 50  # so that no deletion holds the database for long
# A file is needed while it waits for a person, and while its case is open and may still call for a look at it.
IS_NEEDED = """(
    EXISTS (SELECT 1 FROM queue WHERE queue.image = files.image)
    OR EXISTS (
        SELECT 1 FROM decisions JOIN images ON images.number = decisions.image
        WHERE decisions.image = files.image AND suspicion IS NOT NULL AND 'open' = (
            SELECT state FROM closings WHERE closings."case" = images."case" AND closings.model = decisions.model
            ORDER BY closings.number DESC LIMIT 1)))"""


class Usage(NamedTuple):
    """In bytes."""

    stored: int
    needed: int  # of those, what may not be deleted to make room


class Deleted(NamedTuple):
    files: int
    waiting: int  # of those, the ones that no one had looked at


def usage(connection: Connection) -> Usage:
    return Usage(*direct.run(connection, "SELECT stored_bytes, needed_bytes FROM state"))


def is_stored(connection: Connection, image: int) -> bool:
    return bool(connection.scalar(select(exists().where(files.c.image == image))))


def content_of(connection: Connection, image: int) -> bytes:
    content: bytes | None = connection.scalar(select(contents.c.content).where(contents.c.image == image))
    if content is None:
        raise NotFoundError("This decision has no image: it needed no person, or its image has been deleted.")
    return content


def keep(connection: Connection, image: int, content: bytes, time: float) -> None:
    """Once, however often it is sent. Its retention time runs from the last."""
    if direct.run(connection, "UPDATE files SET time = :time WHERE image = :image RETURNING 1", time=time, image=image):
        return
    direct.insert(connection, "files", {"image": image, "time": time, "size": len(content), "needed": False})
    direct.insert(connection, "contents", {"image": image, "content": content})
    _count(connection, stored=len(content))


def add_to_size(connection: Connection, image: int, size: int) -> None:
    """Of something that is kept beside its file."""
    change = "UPDATE files SET size = size + :size WHERE image = :image RETURNING needed"
    [is_needed] = direct.run(connection, change, size=size, image=image)
    _count(connection, stored=size, needed=size if is_needed else 0)


def note_need(connection: Connection, image: int) -> None:
    """Call it when the image has joined the queue, or left it."""
    _note_needs(connection, "image = :image", image=image)


def note_needs_in_case(connection: Connection, case: int) -> None:
    _note_needs(connection, 'image IN (SELECT number FROM images WHERE "case" = :case)', case=case)


def make_room(connection: Connection, cap: int) -> None:
    """Delete the oldest files that no one needs, until the rest are within the cap."""
    oldest = "SELECT image FROM files WHERE needed = false ORDER BY image LIMIT 1"
    while usage(connection).stored > cap and (found := direct.run(connection, oldest)):
        delete(connection, found)


def oldest_time(connection: Connection) -> float | None:
    time: float | None = connection.scalar(select(func.min(files.c.time)))
    return time


def older_than(connection: Connection, time: float) -> Sequence[int]:
    """Some of the images that were stored before then, waiting or not."""
    return connection.scalars(select(files.c.image).where(files.c.time < time).limit(AT_ONCE)).all()


def delete_unless_needed(database: Database, images: Sequence[int]) -> None:
    """In several transactions, so that a large case does not keep other writers waiting."""
    for start in range(0, len(images), IN_ONE_TRANSACTION):
        some = images[start : start + IN_ONE_TRANSACTION]
        with database.writing() as connection:
            found = connection.execute(select(files.c.image, files.c.needed).where(files.c.image.in_(some)))
            delete(connection, [file.image for file in found if not file.needed])


def delete(connection: Connection, images: Sequence[int]) -> Deleted:
    """With all that is kept beside them. Images that have no file are passed over."""
    count = waiting = 0
    for start in range(0, len(images), AT_ONCE):
        some = images[start : start + AT_ONCE]
        read_and_waiting = select(queue.c.image).where(queue.c.image.in_(some), readings.c.image == queue.c.image)
        for image in connection.scalars(read_and_waiting.distinct()).all():  # no further reading can come now
            draws.note_change_of(connection, image)
        for table in (queue, contents, outputs):
            connection.execute(table.delete().where(table.c.image.in_(some)))
        gone = connection.execute(files.delete().where(files.c.image.in_(some)).returning(files)).all()
        if gone:
            needed = [file.size for file in gone if file.needed]
            _count(connection, stored=-sum(file.size for file in gone), needed=-sum(needed))
            count, waiting = count + len(gone), waiting + len(needed)
    return Deleted(count, waiting)


def _note_needs(connection: Connection, which: str, **values: int) -> None:
    change = f"UPDATE files SET needed = NOT needed WHERE {which} AND needed != {IS_NEEDED} RETURNING size, needed"
    if changed := direct.every_row(connection, change, **values):
        _count(connection, needed=sum(size if is_needed else -size for size, is_needed in changed))


def _count(connection: Connection, stored: int = 0, needed: int = 0) -> None:
    change = "UPDATE state SET stored_bytes = stored_bytes + :stored, needed_bytes = needed_bytes + :needed"
    direct.run(connection, change, stored=stored, needed=needed)
