"""Files that came as part of a case, and got no decision because they could not be read."""

import time

from sqlalchemy import Connection, exists, select

from demur.decision import Upload
from demur.review import closings, identity
from demur.review.closings import CaseTerms
from demur.review.tables import AnyRow, decisions, images, refusals


def note(connection: Connection, upload: Upload, sha256: str, model: str, terms: CaseTerms, reason: str) -> None:
    """A file counts once, and not at all if some frame of it has been read."""
    image = identity.note(connection, upload, sha256)
    same_file = select(images.c.number).filter_by(case=image.case, bucket=identity.bucket_of(sha256), sha256=sha256)
    for table in (decisions, refusals):
        if connection.scalar(select(exists().where(table.c.image.in_(same_file), table.c.model == model))):
            return
    closings.note_image(connection, image, model, terms)
    row = {"image": image.number, "time": time.time(), "source": upload.source, "model": model, "reason": reason}
    connection.execute(refusals.insert(), row)


def of_case(connection: Connection, case: int) -> list[AnyRow]:
    """Under any model, oldest first."""
    query = select(refusals, images.c.sha256).join(images).where(images.c.case == case)
    return list(connection.execute(query.order_by(refusals.c.number)))
