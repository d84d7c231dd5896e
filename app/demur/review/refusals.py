"""Files that came as part of a case, and got no decision."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, select

from demur.decision import Upload
from demur.review import closings, direct, identity
from demur.review.closings import CaseTerms
from demur.review.tables import AnyRow, decisions, images, refusals

FORGET = """
    DELETE FROM refusals WHERE model = :model
    AND image IN (SELECT number FROM images WHERE bucket = :bucket AND "case" = :case AND sha256 = :key)"""


def note(connection: Connection, upload: Upload, sha256: str, model: str, terms: CaseTerms, reason: str) -> None:
    """A file counts once. Empty ones cannot be told apart, so while the case is open each of those counts."""
    image = identity.note(connection, upload, sha256)
    same_file = select(images.c.number).filter_by(case=image.case, bucket=identity.bucket_of(sha256), sha256=sha256)
    frames_read = (
        select(images.c.frame).join(decisions).where(images.c.number.in_(same_file), decisions.c.model == model)
    )
    if _is_made_good(upload.frame or 0, connection.scalars(frames_read).all()):
        return

    earlier = refusals.c.image == image.number, refusals.c.model == model
    if connection.scalar(select(refusals.c.number).where(*earlier).limit(1)):
        if not closings.is_open(connection, image, model):
            return
        if upload.content:
            connection.execute(refusals.update().where(*earlier).values(reason=reason))
            return
    closings.note_image(connection, image, model, terms)
    row = {"image": image.number, "time": time.time(), "source": upload.source, "model": model, "reason": reason}
    connection.execute(refusals.insert(), row)


def note_an_arrival(connection: Connection, upload: Upload, model: str, terms: CaseTerms, reason: str) -> None:
    """Under its key in place of its hash, since it may come again encoded anew, or mended."""
    assert upload.arrival is not None and upload.case is not None
    forget(connection, identity.find_case(connection, upload.case), upload.arrival.key, model)
    note(connection, upload, upload.arrival.key, model, terms, reason)


def forget(connection: Connection, case: int | None, key: str, model: str) -> None:
    """That arrival has come again."""
    if case is not None:
        direct.run(connection, FORGET, case=case, bucket=identity.bucket_of(key), key=key, model=model)


def outstanding(connection: Connection, case: int, model: str, decided: Sequence[AnyRow]) -> list[AnyRow]:
    """Those that no decision has made good since, oldest first."""
    query = select(refusals, images.c.sha256, images.c.frame).join(images).order_by(refusals.c.number)
    refused = connection.execute(query.where(images.c.case == case, refusals.c.model == model)).all()
    frames_read: dict[str, list[int]] = {row.sha256: [] for row in refused}
    for decision in decided:
        if decision.sha256 in frames_read:
            frames_read[decision.sha256].append(decision.frame)
    return [row for row in refused if not _is_made_good(row.frame, frames_read[row.sha256])]


def _is_made_good(frame: int, frames_read: Sequence[int]) -> bool:
    """A file that was refused for naming no frame is stored as frame 0, and any frame of it will do."""
    return frame in frames_read or (frame == 0 and len(frames_read) > 0)
