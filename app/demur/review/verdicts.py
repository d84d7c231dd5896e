"""Take people's readings, and keep the verdict in step with them. A correction or an undo is a further entry."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import Connection, select

from demur.errors import ConflictError
from demur.review import calls, draws, files, further, identity, panels, recent
from demur.review.decisions import find, readers_of, readings_of
from demur.review.further import SecondReading
from demur.review.models import task_of
from demur.review.tables import AnyRow, images, queue, readings, receipts, verdicts
from demur.schema.review import NewVerdict
from demur.watch.readers import Panel, Reading


class Entry(NamedTuple):
    """A new row of `readings`."""

    reader: str
    value: str | None = None
    comment: str | None = None
    blind: bool = False
    chance: float | None = None
    overrules: bool = False
    withdrawn: bool = False


@dataclass(frozen=True, kw_only=True)
class Sending:
    """How a reading is meant."""

    replace: bool = True  # it may change a verdict that stands
    keep_late: bool = False  # if it may not, it is kept beside that verdict, and not refused
    as_look: bool = False  # its reader saw it as a look, so it is not blind, whatever the image waits for by now
    reading_id: str | None = None
    by_an_operator: bool = False


PLAINLY = Sending()


def give(
    connection: Connection,
    decision_id: str,
    given: NewVerdict,
    reader: str,
    sending: Sending = PLAINLY,
    second_reading: SecondReading | None = None,
) -> dict[str, bool]:
    """Returns the models that have an audited decision on its image, each with whether it bears them out."""
    decision = find(connection, decision_id)
    task = task_of(decision)
    entry = Entry(reader, task.reading(given, decision.model), given.comment or None)

    if earlier := _sent_as(connection, decision, sending.reading_id):
        if (earlier.reader, earlier.value) != (reader, entry.value):
            raise ConflictError("Another reading has this reading_id. Make a new one for each.")
    elif entry.comment and decision.erased:
        raise ConflictError("This decision's case has been erased, so it takes no comment.")
    elif sending.keep_late and _is_late(connection, decision, reader, sending):
        _store(connection, decision, entry, sending.reading_id, late=True)
    else:
        _count(connection, decision, entry, sending, second_reading)

    opinions = draws.opinions(connection, decision.image, decision.question)
    contradicted = {model for model, opinion in opinions if task.contradicts(entry.value, opinion)}
    return {model: model not in contradicted for model, _ in opinions}


def withdraw(
    connection: Connection, decision_id: str, reader: str, holder: str, seconds: float, reading_id: str | None = None
) -> None:
    """Only their own reading. If no one else's stands, the image waits again, in their hands.

    With a `reading_id` it is that reading or none, so a repeat does no harm.
    """
    decision = find(connection, decision_id)
    if reading_id:
        named = _sent_as(connection, decision, reading_id)
        if named is None or named.reader != reader:
            raise ConflictError(f"Decision {decision_id} has no reading of yours with that reading_id.")
        if not recent.is_in_force(connection, named):
            return
        if named.late:
            _store(connection, decision, Entry(reader, withdrawn=True), late=True)
            return

    panel = panels.of(connection, decision.image, decision.question)
    if not decision.reviewed or reader not in panel.last_words:
        raise ConflictError(f"Decision {decision_id} has no reading of yours to take back.")
    _store(connection, decision, Entry(reader, withdrawn=True))
    verdict = _settle(connection, decision)
    if verdict is None and files.is_stored(connection, decision.image):
        held = {"holder": holder, "held_until": time.time() + seconds}
        if decision.waiting:  # for a further reading, and that is still due
            connection.execute(queue.update().filter_by(**_about(decision)).values(held))
        else:
            its_place = {"decision": decision.number, "model": decision.model}
            connection.execute(queue.insert(), _about(decision) | its_place | held)
    _follow_up(connection, decision, reader, verdict)


def _is_late(connection: Connection, decision: AnyRow, reader: str, sending: Sending) -> bool:
    """The image has a verdict, and this is neither a correction nor the further reading that it waits for."""
    if sending.replace or not decision.reviewed:
        return False
    return not decision.waiting or sending.as_look or reader in readers_of(connection, decision)


def _count(
    connection: Connection, decision: AnyRow, entry: Entry, sending: Sending, second_reading: SecondReading | None
) -> None:
    """Let the reading bear on the verdict, the audit and the case."""
    reader, panel = entry.reader, panels.of(connection, decision.image, decision.question)
    is_a_voter = reader in panel.voters or (decision.waiting and reader not in panel.readers)
    is_a_vote = is_a_voter and (decision.waiting or panel.is_put_to_a_vote)  # which may differ from the others
    if decision.reviewed and decision.verdict != entry.value and not (sending.replace or is_a_vote):
        raise ConflictError("A colleague has just given this image another verdict, which stands.")

    if not sending.as_look and _is_blind(connection, decision, panel, reader):
        entry = entry._replace(blind=True, chance=decision.further_chance)
    elif decision.reviewed and sending.replace:
        entry = entry._replace(overrules=sending.by_an_operator or not is_a_voter)
    if not sending.reading_id and _is_a_retry(connection, decision, panel, entry):
        return

    _store(connection, decision, entry, sending.reading_id)
    verdict = _settle(connection, decision)
    connection.execute(queue.delete().filter_by(**_about(decision)))
    further.ask_if_needed(connection, decision, second_reading)
    _follow_up(connection, decision, reader, verdict)


def _is_blind(connection: Connection, decision: AnyRow, panel: Panel, reader: str) -> bool:
    """A reader is shown the model's opinion after a verdict, and may look it up for an image that does not wait.

    A look's place in its case tells them something too.
    """
    was_once_settled = bool(panel.blind) and decision.further_chance is None
    if not decision.waiting or decision.rank is not None or was_once_settled:
        return False
    same_file = {"bucket": identity.bucket_of(decision.sha256), "sha256": decision.sha256, "frame": decision.frame}
    copies = select(images.c.number).filter_by(**same_file)
    theirs = select(readings).filter_by(reader=reader, question=decision.question).where(readings.c.image.in_(copies))
    return reader not in panel.readers and not connection.scalar(select(theirs.exists()))


def _is_a_retry(connection: Connection, decision: AnyRow, panel: Panel, entry: Entry) -> bool:
    """It says what this reader has said already, and would change nothing."""
    own = panel.last_words.get(entry.reader)
    if own is None or own.value != entry.value or not decision.reviewed:
        return False
    [earlier] = (each.comment for each in readings_of(connection, decision) if each.number == own.number)
    is_outvoted = panel.is_put_to_a_vote and not entry.overrules
    return earlier == entry.comment and (decision.verdict == entry.value or is_outvoted)


def _sent_as(connection: Connection, decision: AnyRow, reading_id: str | None) -> AnyRow | None:
    if reading_id is None:
        return None
    return next((reading for reading in readings_of(connection, decision) if reading.id == reading_id), None)


def _store(
    connection: Connection, decision: AnyRow, entry: Entry, reading_id: str | None = None, *, late: bool = False
) -> None:
    row = _about(decision) | {"decision": decision.number, "time": time.time()} | entry._asdict()
    number = connection.scalar(readings.insert().returning(readings.c.number), row)
    if reading_id or late:
        connection.execute(receipts.insert(), {"reading": number, "id": reading_id, "late": late})


def _settle(connection: Connection, decision: AnyRow) -> Reading | None:
    """Work out the verdict again. Returns the reading that now stands as it."""
    draws.note_change_of(connection, decision.image)
    connection.execute(verdicts.delete().filter_by(**_about(decision)))
    verdict = panels.of(connection, decision.image, decision.question).whole_verdict(task_of(decision))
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
