"""The audit's random sample: which images are drawn, and their places in it."""

import hashlib
from typing import NamedTuple

from sqlalchemy import Connection, select

from demur.errors import DatabaseError
from demur.review import direct, totals
from demur.review.identity import Image
from demur.review.tables import decisions, draws, state
from demur.review.totals import AuditState
from demur.schema import ModelId

LOT_BYTES = 6


class _Place(NamedTuple):
    case: int | None
    image_place: int
    case_place: int


def key(connection: Connection) -> bytes:
    return bytes.fromhex(connection.execute(select(state.c.audit_key)).scalar_one())


def lot(key: bytes, sha256: str, frame: int) -> float:
    """From 0 up to 1. An image is drawn if this is below its chance.

    It is the same at each retry and on each replica, and without the key no one can foresee it.
    """
    digest = hashlib.blake2b(f"{sha256}:{frame}".encode(), key=key, digest_size=LOT_BYTES).digest()
    return float(int.from_bytes(digest) / 256**LOT_BYTES)


def start_audit(connection: Connection, model: ModelId) -> None:
    empty = {"images": 0, "cases": 0, "changes": 0}
    direct.insert(connection, "audits", {"model": model.name, "version": model.version} | empty)


def current_audit(connection: Connection, model: ModelId) -> AuditState:
    query = """
        SELECT number, images, cases, changes FROM audits WHERE model = :model AND version = :version
        AND scope IS NULL ORDER BY number DESC LIMIT 1"""
    if found := direct.run(connection, query, model=model.name, version=model.version):
        return AuditState(*found)
    raise DatabaseError(f"The review database no longer knows {model.name}, so it has gone back in time.")


def enter(connection: Connection, model: ModelId, decision: int, image: Image) -> None:
    """The same content counts once, under whichever cases it comes."""
    audit = current_audit(connection, model)

    def place_of_one_with(column: str, value: int | None) -> _Place | None:
        query = f"""SELECT "case", image_place, case_place FROM draws WHERE audit = :audit AND "{column}" = :value"""
        found = direct.run(connection, f"{query} LIMIT 1", audit=audit.number, value=value)
        return _Place(*found) if found else None

    place = place_of_one_with("original", image.original)
    if place and place_of_one_with("image", image.number):  # a retry
        return
    if place is None:
        in_its_case = place_of_one_with("case", image.case)
        place = _Place(image.case, audit.images, in_its_case.case_place if in_its_case else audit.cases)
        count = "UPDATE audits SET images = images + 1, cases = cases + :new_cases WHERE number = :audit"
        direct.run(connection, count, new_cases=0 if in_its_case else 1, audit=audit.number)
    draw = {"decision": decision, "audit": audit.number, "image": image.number, "original": image.original}
    direct.insert(connection, "draws", draw | place._asdict())
    _note_change(connection, audit.number, place.image_place, place.case_place)


def note_verdict(connection: Connection, image: int) -> None:
    """Call it when the image's verdict changes."""
    for draw in connection.execute(select(draws).where(draws.c.image == image)).all():
        _note_change(connection, draw.audit, draw.image_place, draw.case_place)


def contradicted(connection: Connection, image: int, label: str | None) -> set[str]:
    """The models that have the image in an audit, and gave it another label."""
    query = select(decisions.c.model, decisions.c.label).join(draws).where(draws.c.image == image)
    return {row.model for row in connection.execute(query) if row.label != label}


def _note_change(connection: Connection, audit: int, image_place: int, case_place: int) -> None:
    direct.run(connection, "UPDATE audits SET changes = changes + 1 WHERE number = :audit", audit=audit)
    totals.forget(connection, audit, by_case=False, place=image_place)
    totals.forget(connection, audit, by_case=True, place=case_place)
