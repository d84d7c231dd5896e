"""The audit's random sample: which images are drawn, and their places in it."""

import hmac

from sqlalchemy import Connection, select

from demur.review import totals
from demur.review.identity import Image
from demur.review.tables import AnyRow, audits, decisions, draws, state
from demur.schema import ModelId

LOT_BYTES = 6


def key(connection: Connection) -> bytes:
    return bytes.fromhex(connection.execute(select(state.c.audit_key)).scalar_one())


def lot(key: bytes, sha256: str, frame: int) -> float:
    """From 0 up to 1. An image is drawn if this is below its chance.

    It is the same at each retry and on each replica, and without the key no one can foresee it.
    """
    digest = hmac.digest(key, f"{sha256}:{frame}".encode(), "sha256")
    return float(int.from_bytes(digest[:LOT_BYTES]) / 256**LOT_BYTES)


def start_audit(connection: Connection, model: ModelId) -> None:
    empty = {"images": 0, "cases": 0, "changes": 0}
    connection.execute(audits.insert(), {"model": model.name, "version": model.version} | empty)


def current_audit(connection: Connection, model: ModelId) -> AnyRow:
    query = select(audits).filter_by(model=model.name, version=model.version).order_by(audits.c.number.desc())
    return connection.execute(query.limit(1)).one()


def enter(connection: Connection, model: ModelId, decision: int, image: Image) -> None:
    """The same content counts once, under whichever cases it comes."""
    audit = current_audit(connection, model)

    def earlier(**alike: int) -> AnyRow | None:
        return connection.execute(select(draws).filter_by(audit=audit.number, **alike).limit(1)).first()

    if first_copy := earlier(original=image.original):
        if earlier(image=image.number):
            return
        place = {name: first_copy._mapping[name] for name in ("case", "image_place", "case_place")}
    else:
        of_its_case = None if image.case is None else earlier(case=image.case)
        case_place = of_its_case.case_place if of_its_case else audit.cases
        place = {"case": image.case, "image_place": audit.images, "case_place": case_place}
        counts = {"images": audit.images + 1, "cases": audit.cases + (of_its_case is None)}
        connection.execute(audits.update().where(audits.c.number == audit.number).values(counts))
    draw = {"decision": decision, "audit": audit.number, "image": image.number, "original": image.original}
    connection.execute(draws.insert(), draw | place)
    _note_change(connection, audit.number, place["image_place"], place["case_place"])


def note_verdict(connection: Connection, image: int) -> None:
    """Call it when the image's verdict changes."""
    for draw in connection.execute(select(draws).where(draws.c.image == image)).all():
        _note_change(connection, draw.audit, draw.image_place, draw.case_place)


def contradicted(connection: Connection, image: int, label: str | None) -> set[str]:
    """The models that have the image in an audit, and gave it another label."""
    query = select(decisions.c.model, decisions.c.label).join(draws).where(draws.c.image == image)
    return {row.model for row in connection.execute(query) if row.label != label}


def _note_change(connection: Connection, audit: int, image_place: int, case_place: int) -> None:
    connection.execute(audits.update().where(audits.c.number == audit).values(changes=audits.c.changes + 1))
    totals.forget(connection, audit, image_place, case_place)
