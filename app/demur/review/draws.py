"""The audits' random samples: which images are drawn, and their places in each."""

import hashlib
from collections.abc import Mapping
from typing import NamedTuple

from sqlalchemy import Connection, exists, func, select

from demur.review import audits, direct, totals
from demur.review.audits import AuditState
from demur.review.identity import Image
from demur.review.tables import decisions, draws, state
from demur.schema import ModelId

LOT_BYTES = 6
PACE_FROM = 200  # the latest cases


class _Place(NamedTuple):
    case: int | None
    image_place: int
    case_place: int


class Pace(NamedTuple):
    draws: int
    since: float


def key(connection: Connection) -> bytes:
    return bytes.fromhex(connection.execute(select(state.c.audit_key)).scalar_one())


def lot(key: bytes, name: str, number: int) -> float:
    """From 0 up to 1. A thing, such as a file's hash with a frame, is drawn if this is below its chance.

    It is the same at each retry and on each replica, and without the key no one can foresee it.
    """
    digest = hashlib.blake2b(f"{name}:{number}".encode(), key=key, digest_size=LOT_BYTES).digest()
    return float(int.from_bytes(digest) / 256**LOT_BYTES)


def enter(connection: Connection, model: ModelId, decision: int, image: Image, weights: Mapping[str, float]) -> None:
    """Into the audit of each of these scopes. The same content counts once, under whichever cases it comes."""
    for scope, weight in weights.items():
        audit = audits.current_or_new(connection, model, scope)
        if place := _place_for(connection, audit, image):
            draw = {"decision": decision, "audit": audit.number, "image": image.number, "original": image.original}
            direct.insert(connection, "draws", draw | place._asdict() | {"weight": weight})
            _note_change(connection, audit.number, place.case_place)


def note_change_of(connection: Connection, image: int) -> None:
    """Call it when the image's readings change, or it stops waiting for more."""
    for draw in connection.execute(select(draws).where(draws.c.image == image)).all():
        _note_change(connection, draw.audit, draw.case_place)


def opinions(connection: Connection, image: int, question: int) -> set[tuple[str, str]]:
    """The decisions on the image that were drawn, as (model, opinion)."""
    query = "SELECT model, label FROM decisions WHERE image = :image AND question = :question AND audited"
    return {(model, label) for model, label in direct.every_row(connection, query, image=image, question=question)}


def other_answers(connection: Connection, pooled: AuditState, of_a_source: AuditState) -> int:
    """How many the pool holds from other sources."""
    others = decisions.c.confident & decisions.c.source.not_in(_sources_in(connection, of_a_source))
    query = select(func.count()).select_from(draws.join(decisions)).where(draws.c.audit == pooled.number, others)
    return connection.execute(query).scalar_one()


def leave_out(connection: Connection, pooled: AuditState, of_a_source: AuditState) -> None:
    """Take a source out of the pooled audit. Its own keeps the record."""
    sources = _sources_in(connection, of_a_source)
    is_its = exists().where(decisions.c.number == draws.c.decision, decisions.c.source.in_(sources))
    removed = connection.scalars(
        draws.delete().where(draws.c.audit == pooled.number, is_its).returning(draws.c.case_place)
    )
    for place in set(removed):
        _note_change(connection, pooled.number, place)


def pace(connection: Connection, audit: AuditState, *, by_case: bool) -> Pace | None:
    """How fast it has lately been drawing images, or cases."""
    is_recent = (draws.c.audit == audit.number) & (draws.c.case_place >= audit.cases - PACE_FROM)
    counted = func.count(draws.c.case_place.distinct()) if by_case else func.count()
    query = select(counted, func.min(decisions.c.time)).select_from(draws.join(decisions)).where(is_recent)
    count, since = connection.execute(query).one()
    return Pace(count, since) if count else None


def _sources_in(connection: Connection, audit: AuditState) -> list[str]:
    """One, unless several are watched together."""
    return list(
        connection.scalars(select(decisions.c.source).distinct().join(draws).where(draws.c.audit == audit.number))
    )


def _place_for(connection: Connection, audit: AuditState, image: Image) -> _Place | None:
    """None for a retry."""

    def place_of_one_with(column: str, value: int | None) -> _Place | None:
        query = f"""SELECT "case", image_place, case_place FROM draws WHERE audit = :audit AND "{column}" = :value"""
        found = direct.run(connection, f"{query} LIMIT 1", audit=audit.number, value=value)
        return _Place(*found) if found else None

    if of_a_copy := place_of_one_with("original", image.original):
        return None if place_of_one_with("image", image.number) else of_a_copy
    in_its_case = None if image.case is None else place_of_one_with("case", image.case)
    count = "UPDATE audits SET images = images + 1, cases = cases + :new_cases WHERE number = :audit"
    direct.run(connection, count, new_cases=0 if in_its_case else 1, audit=audit.number)
    return _Place(image.case, audit.images, in_its_case.case_place if in_its_case else audit.cases)


def _note_change(connection: Connection, audit: int, case_place: int) -> None:
    direct.run(connection, "UPDATE audits SET changes = changes + 1 WHERE number = :audit", audit=audit)
    totals.forget(connection, audit, case_place)
