"""The stored files of images, within their size cap and their retention time."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, exists, func, select

from demur.errors import NotFoundError
from demur.review.tables import contents, files, headers, queue, state

AT_ONCE = 50  # so that no deletion holds the database for long


class Usage(NamedTuple):
    """In bytes."""

    stored: int
    needed: int  # of those, what may not be deleted to make room


class Deleted(NamedTuple):
    files: int
    waiting: int  # of those, the ones that no one had looked at


USAGE = select(state.c.stored_bytes, state.c.needed_bytes)


def usage(connection: Connection) -> Usage:
    return Usage(*connection.execute(USAGE).one())


def is_stored(connection: Connection, image: int) -> bool:
    return bool(connection.scalar(select(exists().where(files.c.image == image))))


def content_of(connection: Connection, image: int) -> bytes:
    content: bytes | None = connection.scalar(select(contents.c.content).where(contents.c.image == image))
    if content is None:
        raise NotFoundError("This decision has no image: it needed no person, or its image has been deleted.")
    return content


def keep(connection: Connection, image: int, content: bytes, time: float) -> None:
    """Once, however often it is sent. Its retention time runs from the last."""
    if connection.execute(files.update().where(files.c.image == image).values(time=time)).rowcount:
        return
    connection.execute(files.insert(), {"image": image, "time": time, "size": len(content), "needed": False})
    connection.execute(contents.insert(), {"image": image, "content": content})
    _count(connection, stored=len(content))


def note_need(connection: Connection, image: int) -> None:
    """Call it when the image has joined the queue, or left it."""
    is_needed = bool(connection.scalar(select(exists().where(queue.c.image == image))))
    change = files.update().where(files.c.image == image, files.c.needed != is_needed).values(needed=is_needed)
    if size := connection.scalar(change.returning(files.c.size)):
        _count(connection, needed=size if is_needed else -size)


def make_room(connection: Connection, cap: int) -> None:
    """Delete the oldest files that no one needs, until the rest are within the cap."""
    oldest = select(files.c.image).filter_by(needed=False).order_by(files.c.image).limit(1)
    while usage(connection).stored > cap and (image := connection.scalar(oldest)) is not None:
        delete(connection, [image])


def oldest_time(connection: Connection) -> float | None:
    time: float | None = connection.scalar(select(func.min(files.c.time)))
    return time


def expire(connection: Connection, stored_before: float) -> Deleted:
    """Delete some of the files that are past their time, waiting or not."""
    too_old = select(files.c.image).where(files.c.time < stored_before).limit(AT_ONCE)
    return delete(connection, connection.scalars(too_old).all())


def delete(connection: Connection, images: Sequence[int]) -> Deleted:
    """With all that is kept beside them. Images that have no file are passed over."""
    count = waiting = 0
    for start in range(0, len(images), AT_ONCE):
        some = images[start : start + AT_ONCE]
        for table in (queue, contents, headers):
            connection.execute(table.delete().where(table.c.image.in_(some)))
        gone = connection.execute(files.delete().where(files.c.image.in_(some)).returning(files)).all()
        if gone:
            needed = [file.size for file in gone if file.needed]
            _count(connection, stored=-sum(file.size for file in gone), needed=-sum(needed))
            count, waiting = count + len(gone), waiting + len(needed)
    return Deleted(count, waiting)


def _count(connection: Connection, stored: int = 0, needed: int = 0) -> None:
    totals = {"stored_bytes": state.c.stored_bytes + stored, "needed_bytes": state.c.needed_bytes + needed}
    connection.execute(state.update().values(totals))
