"""People's readings, and the verdict that they settle on: the latest. A correction or an undo is a further reading."""

import json
import time

from sqlalchemy import Connection

from demur.errors import ConflictError, RefusedError
from demur.review import calls, draws, files
from demur.review.decisions import find, readings_of
from demur.review.tables import AnyRow, queue, readings, verdicts
from demur.schema.review import NewVerdict


def give(connection: Connection, decision_id: str, given: NewVerdict, reader: str, *, replace: bool = True) -> set[str]:
    """Returns the models in whose audits the verdict contradicts a decision."""
    decision = find(connection, decision_id)
    labels = json.loads(decision.labels)
    if given.label is not None and given.label not in labels:
        raise RefusedError(f"{decision.model} has no label {given.label[:100]!r}. Use one of {labels[:50]}, or null.")
    if given.comment and decision.erased:
        raise ConflictError("This decision's case has been erased, so it takes no comment.")

    earlier, said = readings_of(connection, decision), (reader, given.label, given.comment or None)
    is_a_retry = decision.reviewed and [(each.reader, each.value, each.comment) for each in earlier[-1:]] == [said]
    is_a_correction = decision.reviewed and decision.verdict != given.label
    if is_a_correction and not replace:
        raise ConflictError(f"{earlier[-1].reader} has just given this image another verdict, which stands.")
    if not is_a_retry:
        # A reader is shown the model's opinion after a verdict, and may look it up for an image that does not wait.
        # A look's place in its case tells them something too.
        is_blind = decision.waiting and decision.rank is None and all(each.reader != reader for each in earlier)
        reading = _add_reading(connection, decision, reader, value=given.label, comment=said[2], blind=is_blind)
        connection.execute(verdicts.insert(), _about(decision) | {"value": given.label, "reading": reading})
        connection.execute(queue.delete().filter_by(**_about(decision)))
        files.note_need(connection, decision.image)
        if decision.case is not None:
            calls.settle(connection, decision.case, reader, corrected=is_a_correction)
    return draws.contradicted(connection, decision.image, given.label)


def withdraw(connection: Connection, decision_id: str, reader: str, holder: str, seconds: float) -> None:
    """The image waits again, in the hands of whoever took the verdict back."""
    decision = find(connection, decision_id)
    if not decision.reviewed:
        raise ConflictError(f"Decision {decision_id} has no verdict to take back.")
    _add_reading(connection, decision, reader, withdrawn=True)
    if files.is_stored(connection, decision.image):
        held = {"decision": decision.number, "model": decision.model, "holder": holder}
        connection.execute(queue.insert(), _about(decision) | held | {"held_until": time.time() + seconds})
        files.note_need(connection, decision.image)
    if decision.case is not None:
        calls.settle(connection, decision.case, reader, corrected=True)


def _add_reading(connection: Connection, decision: AnyRow, reader: str, **fields: object) -> int:
    """The verdict that stood no longer does."""
    connection.execute(verdicts.delete().filter_by(**_about(decision)))
    draws.note_verdict(connection, decision.image)
    entry = {"decision": decision.number, "time": time.time(), "reader": reader, "blind": False, "withdrawn": False}
    return int(connection.scalar(readings.insert().returning(readings.c.number), _about(decision) | entry | fields))


def _about(decision: AnyRow) -> dict[str, int]:
    return {"image": decision.image, "question": decision.question}
