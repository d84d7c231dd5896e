"""Which results go where. Each is queued in the transaction that records it.

Whatever follows from an arrival goes where its first result went, on any replica. A webhook hears of everything.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from demur.decision import Decision, Upload
from demur.review import arrivals, case_report, closings, dicom_reports, direct, events, outbox, panels, tables
from demur.review.closings import Entry
from demur.review.decisions import Stored
from demur.review.identity import Image
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.outbox import About, Detail
from demur.review.tables import AnyRow, decisions, images, models
from demur.schema.cases import CaseState
from demur.schema.outbox import Kind
from demur.watch.readers import SignedVerdict

LATEST_NUMBERS = """
    SELECT (SELECT coalesce(max(number), 0) FROM readings),
           (SELECT coalesce(max(number), 0) FROM closings),
           (SELECT coalesce(max(number), 0) FROM events)"""
HAS_A_VERDICT = "SELECT 1 FROM decisions JOIN verdicts USING (image, question) WHERE number = :decision"
# These two have no DISTINCT, for which SQLite would go through a whole index.
IMAGES_READ = "SELECT image, question FROM readings WHERE number > :number"
# A case's first entry holds no news, and there is one for every case.
CASES_WITH_NEWS = """
    SELECT "case" FROM closings AS entry WHERE number > :number
    AND (state != 'open' OR EXISTS (SELECT 1 FROM closings WHERE "case" = entry."case" AND number < entry.number))"""
ITS_ARRIVAL = (tables.arrivals.c.image == decisions.c.image) & (tables.arrivals.c.decision == decisions.c.number)
OF_A_CASE: dict[CaseState, Kind] = {"open": "case.reopened", "waiting": "case.waiting", "done": "case.done"}
OF_AN_EVENT: dict[str, Kind] = {
    "drifted": "guarantee.withdrawn",
    "suspended": "guarantee.withdrawn",
    "reset": "guarantee.restored",
    "resumed": "guarantee.restored",
}


class Latest(NamedTuple):
    """The last number in each of the tables that only grow."""

    reading: int
    closing: int
    event: int


@dataclass(frozen=True)
class Dispatch:
    has_a_webhook: bool

    def queue_decision(self, connection: Connection, decision: Decision, stored: Stored) -> None:
        arrival = decision.upload.arrival
        arrival_number = _add_its_arrival(connection, decision, stored) if arrival else None
        about = About.an_image(stored.image.number, stored.image.case, stored.decision, arrival_number)
        if self.has_a_webhook:
            outbox.add(connection, "webhook", "decision.made", about)
        if arrival and arrival.file:
            outbox.add(connection, "inbox", "decision.made", about)
        if arrival and arrival.report_per and decision.prediction.mask and not decision.prediction.abstain:
            dicom_reports.queue_segmentation(connection, about, decision.id)
        if arrival and arrival.report_per == "image":
            outbox.add(connection, "dicom", "decision.made", about)
        if (arrival or self.has_a_webhook) and direct.run(connection, HAS_A_VERDICT, decision=stored.decision):
            # Its image was read when it came before, so it will not wait for a reader again.
            [row] = self._known_decisions(connection, decisions.c.number == stored.decision)
            verdict = panels.of(connection, row.image, row.question).signed_verdict(task_of(row))
            self._queue_verdict(connection, row, verdict)

    def queue_unreadable(self, connection: Connection, upload: Upload, image: Image, model: str, reason: str) -> None:
        """The inbox writes the reason itself, before it moves the file."""
        number = arrivals.add(connection, upload, image, model, decision=None, reason=reason)
        about = About.an_image(image.number, image.case, None, number)
        if self.has_a_webhook:
            outbox.add(connection, "webhook", "image.unreadable", about)
        if upload.arrival and upload.arrival.report_per == "image":
            outbox.add(connection, "dicom", "image.unreadable", about)

    @contextmanager
    def queue_what_follows(self, connection: Connection) -> Iterator[None]:
        """Put this around a transaction. A verdict, a call or a guarantee can change in many ways, and it sees all."""
        before = Latest(*direct.run(connection, LATEST_NUMBERS))
        yield
        after = Latest(*direct.run(connection, LATEST_NUMBERS))
        if after.event > before.event and self.has_a_webhook:
            self._queue_events(connection, before.event)
        if after.reading > before.reading:
            self._queue_changed_verdicts(connection, before.reading)
        if after.closing > before.closing:
            with_news = direct.every_row(connection, CASES_WITH_NEWS, number=before.closing)
            for case in dict.fromkeys(case for [case] in with_news):
                self._queue_changes_of_a_case(connection, case, before.closing)

    def _queue_events(self, connection: Connection, after: int) -> None:
        for event in events.every(connection, after=after):
            if kind := OF_AN_EVENT.get(event.kind):
                outbox.add(connection, "webhook", kind, About(f"model {event.model}"), Detail(event=event))

    def _queue_changed_verdicts(self, connection: Connection, last_reading: int) -> None:
        read = direct.every_row(connection, IMAGES_READ, number=last_reading)
        for image, question in dict.fromkeys(map(tuple, read)):
            judged = self._known_decisions(connection, decisions.c.image == image, decisions.c.question == question)
            if not judged:
                continue
            panel, task = panels.of(connection, image, question), task_of(judged[0])
            earlier = replace(panel, entries=[entry for entry in panel.entries if entry.number <= last_reading])
            verdict = panel.signed_verdict(task)
            if _what_and_who(verdict) != _what_and_who(earlier.signed_verdict(task)):
                for decision in judged:
                    self._queue_verdict(connection, decision, verdict)

    def _known_decisions(self, connection: Connection, *conditions: ColumnElement[bool]) -> list[AnyRow]:
        """Those of which some destination has been told."""
        of_its_arrival = tables.arrivals.c.number.label("arrival"), *tables.arrivals.c["report_per", "file_bucket"]
        joined = decisions.join(models).join(images).outerjoin(tables.arrivals, ITS_ARRIVAL)
        query = select(decisions, *OF_ITS_TASK, images.c.case, *of_its_arrival).select_from(joined)
        rows = connection.execute(query.where(*conditions).order_by(decisions.c.number))
        return [row for row in rows if self.has_a_webhook or row.arrival is not None]

    def _queue_verdict(self, connection: Connection, decision: AnyRow, verdict: SignedVerdict | None) -> None:
        kind: Kind = "verdict.given" if verdict else "verdict.withdrawn"
        about = About.an_image(decision.image, decision.case, decision.number, decision.arrival)
        if self.has_a_webhook:
            outbox.add(connection, "webhook", kind, about, Detail(verdicts=[verdict]))
        if decision.file_bucket:
            outbox.add(connection, "inbox", kind, about, Detail(verdicts=[verdict]))
        if decision.report_per:
            dicom_reports.queue_verdict(connection, kind, about, decision, verdict)

    def _queue_changes_of_a_case(self, connection: Connection, case: int, last_closing: int) -> None:
        is_new = tables.closings.c.number > last_closing
        by_model: dict[str, list[Entry]] = defaultdict(list)
        for entry in closings.entries(connection, tables.closings.c.case == case, is_new):
            if entry.detail.change != "opened":
                by_model[entry.model].append(entry)
        for model, entries in by_model.items():
            arrived = arrivals.in_case(connection, case, model)
            if arrived or self.has_a_webhook:
                was_closed = any(entry.detail.change == "closed" for entry in entries)
                self._queue_case(connection, entries[-1], arrived, was_closed=was_closed)

    def _queue_case(self, connection: Connection, entry: Entry, arrived: Sequence[AnyRow], *, was_closed: bool) -> None:
        report, kind = case_report.report_on(connection, entry, case=""), OF_A_CASE[entry.state]
        if self.has_a_webhook:
            outbox.add(connection, "webhook", kind, About.a_case(entry.case), Detail(case=report))
        if files := [row for row in arrived if row.file_bucket]:
            outbox.add(connection, "inbox", kind, About.a_case(entry.case, files[-1].number), Detail(case=report))
        dicom_reports.queue_case(connection, kind, entry.case, report, arrived, was_closed=was_closed)


def _add_its_arrival(connection: Connection, decision: Decision, stored: Stored) -> int:
    """With its mask, if some result is to hold that."""
    upload, mask = decision.upload, decision.prediction.mask
    if mask and upload.arrival and (upload.arrival.report_per or upload.arrival.file):
        upload = replace(upload, arrival=replace(upload.arrival, mask_png=mask.png))
    return arrivals.add(connection, upload, stored.image, decision.prediction.model.name, decision=stored.decision)


def _what_and_who(verdict: SignedVerdict | None) -> tuple[str | None, list[str]] | None:
    """A reading that changes neither is no news, as when a second reader agrees."""
    return (verdict.value, verdict.readers) if verdict else None
