"""Which case and which image an upload is. One that is sent again in the same case, or in none, is the same image."""

import hashlib
import time
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, exists, func, select

from demur.decision import Upload
from demur.review.tables import cases, images, sources

# An index keeps traces of what was erased. So it holds a few digits of a hash, which very many ids and images share.
CASE_BUCKET_DIGITS, IMAGE_BUCKET_DIGITS = 4, 5

FIND_CASE = select(cases.c.number).filter_by(bucket=bindparam("bucket"), name=bindparam("name"), erased=False)
ADD_CASE = cases.insert().returning(cases.c.number)
ADD_IMAGE = images.insert().returning(images.c.number)


class Image(NamedTuple):
    number: int
    case: int | None
    original: int  # the first image with this content, in any case


def _look_up(in_the_case: Any) -> Any:
    """All in one statement, since every decision pays for it."""
    same = select(images.c.number).filter_by(**{name: bindparam(name) for name in ("bucket", "sha256", "frame")})
    original = same.with_only_columns(func.coalesce(images.c.copy_of, images.c.number))
    return select(
        same.where(in_the_case).limit(1).scalar_subquery().label("number"),
        original.limit(1).scalar_subquery().label("original"),
        exists().where(sources.c.name == bindparam("source")).label("knows_the_source"),
    )


LOOK_UP_IN_A_CASE, LOOK_UP_IN_NONE = _look_up(images.c.case == bindparam("case")), _look_up(images.c.case.is_(None))


def find_case(connection: Connection, name: str) -> int | None:
    number: int | None = connection.scalar(FIND_CASE, _case_fields(name))
    return number


def find(connection: Connection, upload: Upload, sha256: str) -> int | None:
    """Its number, if it has been sent before."""
    case = None if upload.case is None else find_case(connection, upload.case)
    if case is None and upload.case is not None:
        return None
    number: int | None = _found(connection, upload, _image_fields(upload, sha256, case)).number
    return number


def note(connection: Connection, upload: Upload, sha256: str) -> Image:
    """Add its source, its case and the image itself, as far as they are new."""
    case = None if upload.case is None else _note_case(connection, upload.case)
    fields = _image_fields(upload, sha256, case)
    found = _found(connection, upload, fields)
    if not found.knows_the_source:
        connection.execute(sources.insert(), {"name": upload.source, "time": time.time()})
    number = found.number or connection.scalar(ADD_IMAGE, fields | {"copy_of": found.original})
    return Image(number, case, found.original or number)


def _note_case(connection: Connection, name: str) -> int:
    if number := find_case(connection, name):
        return number
    return int(connection.scalar(ADD_CASE, _case_fields(name) | {"time": time.time(), "erased": False}))


def _found(connection: Connection, upload: Upload, fields: dict[str, Any]) -> Any:
    look_up = LOOK_UP_IN_NONE if fields["case"] is None else LOOK_UP_IN_A_CASE
    return connection.execute(look_up, fields | {"source": upload.source}).one()


def _case_fields(name: str) -> dict[str, Any]:
    return {"name": name, "bucket": hashlib.sha256(name.encode()).hexdigest()[:CASE_BUCKET_DIGITS]}


def _image_fields(upload: Upload, sha256: str, case: int | None) -> dict[str, Any]:
    return {"case": case, "sha256": sha256, "bucket": sha256[:IMAGE_BUCKET_DIGITS], "frame": upload.frame or 0}
