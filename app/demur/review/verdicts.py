"""People's verdicts. None is ever overwritten: a correction is a further entry."""

import json
import time

from sqlalchemy import Connection, exists, func, select

from demur.errors import ConflictError, RefusedError
from demur.review.decisions import find
from demur.review.tables import AnyRow, decisions, events, images, queue, verdicts
from demur.schema import ModelId
from demur.watch.audit import Drawn


def give(connection: Connection, decision_id: str, label: str | None, reviewer: str) -> AnyRow:
    """Returns the decision as it was before."""
    row = find(connection, decision_id, lock=True)
    labels = json.loads(row.labels)
    if label is not None and label not in labels:
        raise RefusedError(f"{row.model} has no label {label[:100]!r}. Use one of {labels[:50]}, or null.")
    latest = select(verdicts.c.reviewer).where(verdicts.c.decision == row.number).order_by(verdicts.c.number.desc())
    is_a_retry = row.reviewed and row.verdict == label and connection.scalar(latest.limit(1)) == reviewer
    if not is_a_retry:
        _enter(connection, row.number, label, reviewer, withdrawn=False)
        connection.execute(queue.delete().where(queue.c.decision == row.number))
    return row


def withdraw(connection: Connection, decision_id: str, reviewer: str, holder: str, seconds: float) -> None:
    """The image waits again, in the hands of whoever took the verdict back."""
    row = find(connection, decision_id, lock=True)
    if not row.reviewed:
        raise ConflictError(f"Decision {decision_id} has no verdict to take back.")
    _enter(connection, row.number, None, reviewer, withdrawn=True)
    if connection.scalar(select(exists().where(images.c.decision == row.number))):
        held = {"decision": row.number, "model": row.model, "holder": holder, "held_until": time.time() + seconds}
        connection.execute(queue.insert(), held)


def audit_sample(connection: Connection, model: ModelId) -> list[Drawn]:
    """The images drawn for this version since it was last resumed, in the order drawn. A retried one counts once."""
    resumed = select(func.coalesce(func.max(events.c.last_decision), 0)).where(
        events.c.kind == "resumed", events.c.model == model.name, events.c.version == model.version
    )
    names = ("image", "frame", "source", "case_id", "erased_case", "label", "confident", "reviewed", "verdict")
    query = select(*(decisions.c[name] for name in names)).where(
        decisions.c.model == model.name,
        decisions.c.audited,
        decisions.c.version == model.version,
        decisions.c.number > resumed.scalar_subquery(),
        decisions.c.certified,
    )
    sample: dict[tuple[str, int], Drawn] = {}
    for row in connection.execute(query.order_by(decisions.c.number)):
        earlier = sample.get((row.image, row.frame))
        if earlier is None or (earlier.verdict is None and row.reviewed):
            case = row.case_id or row.erased_case
            sample[row.image, row.frame] = Drawn(row.source, case, row.label, row.confident, row.reviewed, row.verdict)
    return list(sample.values())


def _enter(connection: Connection, number: int, label: str | None, reviewer: str, *, withdrawn: bool) -> None:
    entry = {"decision": number, "time": time.time(), "reviewer": reviewer, "label": label, "withdrawn": withdrawn}
    connection.execute(verdicts.insert(), entry)
    connection.execute(
        decisions.update().where(decisions.c.number == number).values(reviewed=not withdrawn, verdict=label)
    )
