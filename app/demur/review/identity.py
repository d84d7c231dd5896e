"""Which case and which image an upload is. One that is sent again in the same case, or in none, is the same image."""

import hashlib
import time
from typing import Any, NamedTuple

from sqlalchemy import Connection

from demur.decision import Upload
from demur.review import direct

# An index keeps traces of what was erased. So it holds a few digits of a hash, which very many ids and images share.
CASE_BUCKET_DIGITS, IMAGE_BUCKET_DIGITS = 4, 5
COPIES_COMPARED = 50

FIND_CASE = "SELECT number FROM cases WHERE bucket = :bucket AND name = :name AND NOT erased"
SAME_CONTENT = "FROM images WHERE bucket = :bucket AND sha256 = :sha256 AND frame = :frame"


class Image(NamedTuple):
    number: int
    case: int | None
    original: int  # the first image with this content, in any case


class _Known(NamedTuple):
    image: int | None
    original: int | None
    source: bool


def find_case(connection: Connection, name: str) -> int | None:
    found = direct.run(connection, FIND_CASE, **_case_row(name))
    return found[0] if found else None


def find(connection: Connection, upload: Upload, sha256: str) -> int | None:
    """Its number, if it has been sent before."""
    case = None if upload.case is None else find_case(connection, upload.case)
    if case is None and upload.case is not None:
        return None
    return _look_up(connection, upload.source, _image_row(upload, sha256, case)).image


def note(connection: Connection, upload: Upload, sha256: str) -> Image:
    """Add its source, its case and the image itself, as far as they are new."""
    case = None if upload.case is None else _note_case(connection, upload.case)
    row = _image_row(upload, sha256, case)
    known = _look_up(connection, upload.source, row)
    if not known.source:
        direct.insert(connection, "sources", {"name": upload.source, "time": time.time()})
    number = known.image or direct.insert_numbered(connection, "images", row | {"copy_of": known.original})
    return Image(number, case, known.original or number)


def bucket_of(sha256: str) -> str:
    return sha256[:IMAGE_BUCKET_DIGITS]


def _note_case(connection: Connection, name: str) -> int:
    if number := find_case(connection, name):
        return number
    return direct.insert_numbered(connection, "cases", _case_row(name) | {"time": time.time(), "erased": False})


def _look_up(connection: Connection, source: str, image: dict[str, Any]) -> _Known:
    in_its_case = '"case" IS NULL' if image["case"] is None else '"case" = :case'
    query = f"""
        SELECT (SELECT number {SAME_CONTENT} AND {in_its_case} LIMIT 1),
               (SELECT coalesce(copy_of, number) {SAME_CONTENT} LIMIT 1),
               EXISTS (SELECT 1 FROM sources WHERE name = :source)"""
    known = _Known(*direct.run(connection, query, source=source, **image))
    if known.image is None:
        return known
    # Format 1 stored each retry as an image of its own. Of those, the one counts that a person has seen, or will.
    preferred = f"""
        SELECT number FROM (SELECT number {SAME_CONTENT} AND {in_its_case} LIMIT {COPIES_COMPARED}) AS copies
        ORDER BY EXISTS (SELECT 1 FROM verdicts WHERE image = copies.number) DESC,
                 EXISTS (SELECT 1 FROM queue WHERE image = copies.number) DESC, number LIMIT 1"""
    return known._replace(image=direct.run(connection, preferred, **image)[0])


def _case_row(name: str) -> dict[str, Any]:
    return {"name": name, "bucket": hashlib.sha256(name.encode()).hexdigest()[:CASE_BUCKET_DIGITS]}


def _image_row(upload: Upload, sha256: str, case: int | None) -> dict[str, Any]:
    return {"case": case, "sha256": sha256, "bucket": bucket_of(sha256), "frame": upload.frame or 0}
