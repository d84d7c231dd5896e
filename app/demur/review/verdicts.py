"""Take people's readings, and keep the verdict in step with them. A correction or an undo is a further entry."""

import json
import time

from sqlalchemy import Connection

from demur.errors import ConflictError, RefusedError
from demur.review import calls, draws, files, further, panels
from demur.review.decisions import find, readings_of
from demur.review.further import SecondReading
from demur.review.tables import AnyRow, queue, readings, verdicts
from demur.schema.review import NewVerdict
from demur.watch.readers import Panel, Reading


def give(
    connection: Connection,
    decision_id: str,
    given: NewVerdict,
    reader: str,
    *,
    replace: bool = True,
    second_reading: SecondReading | None = None,
) -> set[tuple[str, str]]:
    """Returns the audited decisions on its image, as (model, label)."""
    decision = find(connection, decision_id)
    labels = json.loads(decision.labels)
    if given.label is not None and given.label not in labels:
        raise RefusedError(f"{decision.model} has no label {given.label[:100]!r}. Use one of {labels[:50]}, or null.")
    if given.comment and decision.erased:
        raise ConflictError("This decision's case has been erased, so it takes no comment.")

    panel = panels.of(connection, decision.image, decision.question)
    # A reader is shown the model's opinion after a verdict, and may look it up for an image that does not wait.
    # A look's place in its case tells them something too.
    is_blind = decision.waiting and decision.rank is None and reader not in panel.readers
    is_a_vote = is_blind or reader in panel.voters
    if decision.reviewed and decision.verdict != given.label and not (replace or is_a_vote):
        other = panel.verdict.reader if panel.verdict else "Someone"
        raise ConflictError(f"{other} has just given this image another verdict, which stands.")

    if not _is_a_retry(connection, decision, panel, reader, given):
        chance = decision.further_chance if is_blind else None
        fields = {"value": given.label, "comment": given.comment or None, "blind": is_blind, "chance": chance}
        verdict = _add_reading(connection, decision, reader, **fields)
        connection.execute(queue.delete().filter_by(**_about(decision)))
        further.ask_if_needed(connection, decision, second_reading)
        _follow_up(connection, decision, reader, verdict)
    return draws.opinions(connection, decision.image, decision.question)


def withdraw(connection: Connection, decision_id: str, reader: str, holder: str, seconds: float) -> None:
    """Only their own reading. If no one else's stands, the image waits again, in their hands."""
    decision = find(connection, decision_id)
    if not decision.reviewed:
        raise ConflictError(f"Decision {decision_id} has no verdict to take back.")
    if reader not in panels.of(connection, decision.image, decision.question).standing:
        raise ConflictError(f"Decision {decision_id} has no verdict of yours to take back. Give one to correct it.")
    verdict = _add_reading(connection, decision, reader, withdrawn=True)
    if verdict is None and files.is_stored(connection, decision.image):
        connection.execute(queue.delete().filter_by(**_about(decision)))  # where it waits for a further reading
        held = {"decision": decision.number, "model": decision.model, "holder": holder}
        connection.execute(queue.insert(), _about(decision) | held | {"held_until": time.time() + seconds})
    _follow_up(connection, decision, reader, verdict)


def _is_a_retry(connection: Connection, decision: AnyRow, panel: Panel, reader: str, given: NewVerdict) -> bool:
    """To say the same again after a colleague's correction is none: it corrects that."""
    own = panel.standing.get(reader)
    if (
        own is None
        or not decision.reviewed
        or (own != panel.entries[-1] and panel.entries[-1].reader not in panel.voters)
    ):
        return False
    [comment] = (each.comment for each in readings_of(connection, decision) if each.number == own.number)
    return (own.value, comment) == (given.label, given.comment or None)


def _add_reading(connection: Connection, decision: AnyRow, reader: str, **fields: object) -> Reading | None:
    """Returns the reading that now stands as the verdict."""
    entry = {"decision": decision.number, "time": time.time(), "reader": reader, "blind": False, "withdrawn": False}
    connection.execute(readings.insert(), _about(decision) | entry | fields)
    draws.note_verdict(connection, decision.image)
    connection.execute(verdicts.delete().filter_by(**_about(decision)))
    verdict = panels.of(connection, decision.image, decision.question).verdict
    if verdict:
        connection.execute(verdicts.insert(), _about(decision) | {"value": verdict.value, "reading": verdict.number})
    return verdict


def _follow_up(connection: Connection, before: AnyRow, reader: str, verdict: Reading | None) -> None:
    files.note_need(connection, before.image)
    if before.case is not None:
        is_a_correction = before.reviewed and (verdict is None or verdict.value != before.verdict)
        calls.settle(connection, before.case, reader, corrected=is_a_correction)


def _about(decision: AnyRow) -> dict[str, int]:
    return {"image": decision.image, "question": decision.question}
