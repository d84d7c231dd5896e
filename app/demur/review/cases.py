"""A case is a slide, a study or a patient: count its images, or erase it. No message here quotes its id."""

import secrets
from collections import Counter, defaultdict

from sqlalchemy import Connection, bindparam, select

from demur.errors import NotFoundError, RefusedError
from demur.review import images
from demur.review.tables import AnyRow, decisions, queue
from demur.schema.review import CaseReport, Erasure

UNKNOWN = "There is no such case, or it has been erased."


def report(connection: Connection, case: str, model: str | None, *, blind: bool = False) -> CaseReport:
    """`blind` counts an audited answer as waiting, or its count would give the model's opinion away."""
    columns = [decisions.c[name] for name in ("model", "image", "frame", "label", "abstained", "reviewed", "verdict")]
    query = select(*columns, queue.c.decision.label("in_queue")).select_from(decisions.outerjoin(queue))
    rows = connection.execute(query.where(decisions.c.case_id == case).order_by(decisions.c.number)).all()
    rows = [row for row in rows if model in (None, row.model)]
    if not rows:
        raise NotFoundError(UNKNOWN)
    if len(models := sorted({row.model for row in rows})) > 1:
        raise RefusedError(f"The case went to several models. Pick one with ?model=: {', '.join(models)}.")

    latest: dict[tuple[str, int], AnyRow] = {}
    for row in sorted(rows, key=lambda row: row.reviewed):  # a verdict outranks a later retry
        latest[row.image, row.frame] = row
    stated = [(_state(row, blind), row) for row in latest.values()]
    states = Counter(state for state, _ in stated)
    labels = [row.verdict or row.label for state, row in stated if state in ("answered", "reviewed")]
    return CaseReport(
        case=case,
        model=models[0],
        images=len(latest),
        counts=dict(Counter(labels).most_common()),
        **{state: states[state] for state in ("answered", "reviewed", "cannot_tell", "waiting", "expired")},
    )


def erase(connection: Connection, case: str) -> Erasure:
    """Its images, their hashes and its id go. Its decisions and verdicts stay, so erasing cannot sway the audit."""
    rows = connection.execute(select(decisions.c.number, decisions.c.image).where(decisions.c.case_id == case)).all()
    if not rows:
        raise NotFoundError(UNKNOWN)
    stand_ins: dict[str, str] = defaultdict(secrets.token_hex)
    update = decisions.update().where(decisions.c.number == bindparam("erased"))
    connection.execute(
        update.values(case_id=None, erased_case=secrets.token_hex(), image=bindparam("stand_in")),
        [{"erased": row.number, "stand_in": stand_ins[row.image]} for row in rows],
    )
    deleted = images.delete(connection, [row.number for row in rows])
    return Erasure(decisions=len(rows), images=len(deleted))


def _state(row: AnyRow, blind: bool) -> str:
    if row.reviewed:
        return "cannot_tell" if row.verdict is None else "reviewed"
    if not row.abstained and not (blind and row.in_queue is not None):
        return "answered"
    return "expired" if row.in_queue is None else "waiting"
