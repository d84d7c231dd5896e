"""Close a case, and keep its call and the queue in step with the verdicts. Each change is an entry in its history."""

from dataclasses import replace

from sqlalchemy import Connection

from demur.review import arrivals, call_audit, cases, closings, files, queue
from demur.review.cases import Contents
from demur.review.closings import Entry
from demur.review.tables import AnyRow, decisions
from demur.schema.cases import CaseReason, CaseState, Change
from demur.schema.watch import Event
from demur.watch.drift import OTHER_SOURCES


def close(connection: Connection, case: str, model: str | None, by: str) -> list[int]:
    """Returns the images that were kept for the call and that it cannot need. Closing twice changes nothing."""
    entry = cases.find(connection, case, model)
    if entry.state == "open":
        contents = Contents.of(connection, entry)
        doubts = contents.doubts_as_sent(entry)
        if certified := entry.detail.terms.certified:
            doubts += contents.doubts_of_counts(certified)
        if arrivals.are_of_several_patients(connection, entry.case, entry.model):
            doubts.append("several_patients")
        last_decision = max((row.number for row in contents.decisions), default=0)
        closed = entry.with_detail(change="closed", last_decision=last_decision, doubts=doubts)
        closed = _advanced(with_present_doubts(connection, closed, contents), contents)
        closings.add(connection, call_audit.enter_if_drawn(connection, replace(closed, by=by), contents))
    return _spare_images(connection, settle(connection, entry.case))


def settle(
    connection: Connection, case: int, by: str | None = None, *, corrected: bool = False
) -> list[tuple[Entry, Contents]]:
    """Call it when a verdict has changed, or an image has gone. A verdict serves all of the case's models."""
    closed = []
    for entry in closings.latest(connection, case):
        if entry.state != "open":
            contents = Contents.of(connection, entry)
            closed.append((_settled(connection, entry, contents, by, corrected=corrected), contents))
    # The looks of several models take turns, so that no two share a rank.
    looks = {
        place * len(closed) + turn: image
        for turn, (entry, contents) in enumerate(closed)
        for place, image in _looks(entry, contents).items()
    }
    if closed:
        queue.set_looks(connection, case, looks)
    return closed


def heed(connection: Connection, alarm: Event) -> None:
    """Take the guarantee from the waiting cases that it concerns."""
    concerned = (decisions.c.model == alarm.model) & (decisions.c.version == alarm.version)
    if alarm.source not in (None, OTHER_SOURCES):
        concerned &= decisions.c.source == alarm.source
    for case in closings.waiting(connection, holding=concerned):
        settle(connection, case)


def expire(connection: Connection, stored_before: float) -> files.Deleted:
    """Delete some of the files that are past their time. No case goes on waiting for them."""
    too_old = files.older_than(connection, stored_before)
    deleted = files.delete(connection, too_old)
    for case in closings.waiting(connection, holding=decisions.c.image.in_(too_old)):
        settle(connection, case)
    return deleted


def deciding_images(entry: Entry, contents: Contents) -> list[AnyRow]:
    """Those whose verdicts bear on the call."""
    rule = entry.rule
    if rule is None or entry.state == "open":
        return []
    depth = len(contents.images) if entry.detail.doubts else rule.most_looks(contents.suspicions)
    beyond = [image for image in contents.images[depth:] if image.verdict == rule.label and entry.call == "positive"]
    return [image for image in contents.images[:depth] if image.reviewed] + beyond


def _settled(connection: Connection, entry: Entry, contents: Contents, by: str | None, *, corrected: bool) -> Entry:
    later = _advanced(entry, contents) if entry.state == "done" else None
    if later is None or _outcome(later) != _outcome(entry):  # a result that stands keeps its guarantee
        later = _advanced(with_present_doubts(connection, entry, contents), contents)
    if _outcome(later) == _outcome(entry) and not corrected:
        return entry
    change: Change = "settled" if (entry.state, later.state) == ("waiting", "done") else "amended"
    later = replace(later.with_detail(change=change), by=by)
    closings.add(connection, call_audit.enter_if_drawn(connection, later, contents))
    return later


def _advanced(entry: Entry, contents: Contents) -> Entry:
    """As far as the verdicts take it."""
    if entry.rule is None:
        return replace(entry, state="waiting" if contents.awaited(entry) else "done")
    progress = contents.progress(entry)
    state: CaseState = "waiting" if progress.to_look_at else "done"
    later = replace(entry, state=state, call=progress.call)
    return later.with_detail(obstacles=progress.obstacles, looks=len(deciding_images(later, contents)))


def _outcome(entry: Entry) -> tuple[object, list[CaseReason]]:
    return entry.call, entry.reasons


def with_present_doubts(connection: Connection, entry: Entry, contents: Contents) -> Entry:
    doubts = [*entry.detail.doubts, *contents.doubts_of_alarms(connection, entry.model)]
    return entry.with_detail(doubts=list(dict.fromkeys(doubts)))


def _looks(entry: Entry, contents: Contents) -> dict[int, AnyRow]:
    """The images to put in order of suspicion, by their places."""
    awaited = contents.awaited(entry) if entry.rule else {}
    if entry.detail.doubts:  # all its images will be seen, so those that the audit has drawn can stay blind
        return {place: image for place, image in awaited.items() if not (image.audited and image.waiting)}
    return awaited


def _spare_images(connection: Connection, closed: list[tuple[Entry, Contents]]) -> list[int]:
    """The most suspicious stay even where no one looks, since a correction or a late image may call for them."""
    stored, kept = set(), set()
    for entry, contents in closed:
        if entry.rule is not None:
            stored |= {row.image for row in contents.decisions if row.stored}
            may_be_read_in_full = entry.detail.doubts or call_audit.is_drawn(connection, entry)
            may_be_seen = contents.images if may_be_read_in_full else contents.images[: entry.rule.depth]
            kept |= {row.image for row in may_be_seen}
        kept |= {row.image for row in contents.decisions if row.abstained or row.audited or row.reviewed}
    return sorted(stored - kept)
