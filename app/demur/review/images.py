"""Stored images, within their size cap and their retention time."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, exists, select

from demur.errors import DatabaseError, NotFoundError
from demur.review.tables import images, queue, usage

AT_ONCE = 200  # so that no deletion holds the database for long


def content_of(connection: Connection, number: int) -> bytes:
    content: bytes | None = connection.scalar(select(images.c.content).where(images.c.decision == number))
    if content is None:
        raise NotFoundError("This decision has no image: it needed no person, or its image has been deleted.")
    return content


def make_room(connection: Connection, size: int, cap: int) -> None:
    """Count `size` more bytes, deleting the oldest reviewed images if need be. One that waits is never deleted."""
    used = _count(connection, size)
    is_waiting = exists().where(queue.c.decision == images.c.decision)
    while used > cap:
        oldest = connection.scalar(select(images.c.decision).where(~is_waiting).order_by(images.c.decision).limit(1))
        if oldest is None:
            raise DatabaseError(
                "The review database is full of images that wait for a person. "
                "Review them, or raise DEMUR_MAX_STORED_IMAGE_BYTES."
            )
        used -= sum(delete(connection, [oldest]))


def expire(connection: Connection, retention_seconds: float) -> int:
    """Delete some of the images that are past their time, waiting or not, and say how many."""
    too_old = select(images.c.decision).where(images.c.time < time.time() - retention_seconds).limit(AT_ONCE)
    return len(delete(connection, connection.scalars(too_old).all()))


def delete(connection: Connection, numbers: Sequence[int]) -> list[int]:
    """The sizes of the images that those decisions had."""
    sizes: list[int] = []
    if numbers:
        _count(connection, 0)  # every writer takes this lock first, or two could wait for each other
    for start in range(0, len(numbers), AT_ONCE):
        some = numbers[start : start + AT_ONCE]
        connection.execute(queue.delete().where(queue.c.decision.in_(some)))
        sizes += connection.scalars(images.delete().where(images.c.decision.in_(some)).returning(images.c.size))
    if sizes:
        _count(connection, -sum(sizes))
    return sizes


def _count(connection: Connection, change: int) -> int:
    update = usage.update().values(image_bytes=usage.c.image_bytes + change).returning(usage.c.image_bytes)
    return int(connection.execute(update).scalar_one())
