"""Draw whole cases, to audit the certified call. One whose call no reader confirmed is then read in full."""

from dataclasses import replace

from sqlalchemy import Connection, select

from demur.review import audits, draws, files, queue
from demur.review.cases import Contents
from demur.review.closings import Entry
from demur.review.identity import Image
from demur.review.tables import closings, decisions
from demur.schema import ModelId

AT_ONCE = 500


def is_drawn(connection: Connection, entry: Entry) -> bool:
    """Its call has no say in that."""
    is_certified = entry.rule is not None and not entry.detail.doubts
    return is_certified and draws.lot(draws.key(connection), "case", entry.case) < entry.detail.terms.audit_rate


def enter_if_drawn(connection: Connection, entry: Entry, contents: Contents) -> Entry:
    """Call it before each entry is stored. The first with a certified call is audited, and says so by its chance."""
    if entry.call is None or entry.reasons or not is_drawn(connection, entry) or _was_entered(connection, entry):
        return entry
    assert entry.rule is not None
    confirmed = [image for image in contents.images if image.verdict == entry.rule.label]
    to_read = sorted(confirmed[:1] or contents.images, key=lambda image: image.number)

    model = ModelId(name=entry.model, version=to_read[0].version)
    for image in to_read:
        # Each image stands for itself: a copy in another case says nothing about this one's call.
        draws.enter(connection, model, image.number, Image(image.image, entry.case, image.image), {audits.CALLS: 1})
    if not confirmed:
        newly = [image.number for image in to_read if not image.audited]
        for start in range(0, len(newly), AT_ONCE):
            update = decisions.update().where(decisions.c.number.in_(newly[start : start + AT_ONCE]))
            connection.execute(update.values(audited=True, representative=False, representative_of_source=False))
        queue.add(connection, [image for image in to_read if image.stored and not (image.reviewed or image.waiting)])
        files.note_needs_in_case(connection, entry.case)
    return replace(entry, chance=entry.detail.terms.audit_rate)


def _was_entered(connection: Connection, entry: Entry) -> bool:
    query = select(closings.c.number).filter_by(case=entry.case, model=entry.model)
    return connection.scalar(query.where(closings.c.chance.is_not(None))) is not None
