"""Which results go where. Each is queued in the transaction that records it.

Whatever follows from an arrival goes where its first result went, on any replica. A webhook hears of everything.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlalchemy import Connection, select

from demur.decision import Decision, Upload
from demur.review import arrivals, case_report, closings, dicom_reports, direct, events, outbox, panels, tables
from demur.review.closings import Entry
from demur.review.decisions import Stored
from demur.review.identity import Image
from demur.review.models import OF_ITS_TASK, task_of
from demur.review.outbox import About, Detail
from demur.review.tables import AnyRow, decisions, images, models, readings
from demur.schema.cases import CaseState
from demur.schema.outbox import Kind

LATEST_NUMBERS = """
    SELECT (SELECT coalesce(max(number), 0) FROM readings),
           (SELECT coalesce(max(number), 0) FROM closings),
           (SELECT coalesce(max(number), 0) FROM events)"""
# A case's first entry holds no news, and there is one for every case.
CASES_WITH_NEWS = """
    SELECT DISTINCT "case" FROM closings AS entry WHERE number > :number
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

    def of_a_decision(self, connection: Connection, decision: Decision, stored: Stored) -> None:
        upload, prediction, number = decision.upload, decision.prediction, None
        if arrival := upload.arrival:
            if prediction.mask and (arrival.reports or arrival.file):
                upload = replace(upload, arrival=replace(arrival, mask_png=prediction.mask.png))
            number = arrivals.add(connection, upload, stored.image, prediction.model.name, decision=stored.decision)
        about = About.an_image(stored.image.number, stored.image.case, stored.decision, number)
        if self.has_a_webhook:
            outbox.add(connection, "webhook", "decision.made", about)
        if arrival and arrival.file:
            outbox.add(connection, "inbox", "decision.made", about)
        if arrival and arrival.reports and prediction.mask and not prediction.abstain:
            dicom_reports.queue_segmentation(connection, about, decision.id)
        if arrival and arrival.reports == "image":
            outbox.add(connection, "dicom", "decision.made", about)

    def of_an_unreadable(self, connection: Connection, upload: Upload, image: Image, model: str, reason: str) -> None:
        """The inbox writes the reason itself, before it moves the file."""
        number = arrivals.add(connection, upload, image, model, decision=None, reason=reason)
        about = About.an_image(image.number, image.case, None, number)
        if self.has_a_webhook:
            outbox.add(connection, "webhook", "image.unreadable", about)
        if upload.arrival and upload.arrival.reports == "image":
            outbox.add(connection, "dicom", "image.unreadable", about)

    @contextmanager
    def of_all_that_follows(self, connection: Connection) -> Iterator[None]:
        """Put this around a transaction. A verdict, a call or a guarantee can change in many ways, and it sees all."""
        before = Latest(*direct.run(connection, LATEST_NUMBERS))
        yield
        after = Latest(*direct.run(connection, LATEST_NUMBERS))
        if after.event > before.event and self.has_a_webhook:
            self._of_events(connection, before.event)
        if after.reading > before.reading:
            self._of_readings(connection, before.reading)
        if after.closing > before.closing:
            for [case] in direct.every_row(connection, CASES_WITH_NEWS, number=before.closing):
                self._of_a_case(connection, case, before.closing)

    def _of_events(self, connection: Connection, after: int) -> None:
        for event in events.every(connection, after=after):
            if kind := OF_AN_EVENT.get(event.kind):
                outbox.add(connection, "webhook", kind, About(f"model {event.model}"), Detail(event=event))

    def _of_readings(self, connection: Connection, after: int) -> None:
        read = select(readings.c.image, readings.c.question).where(readings.c.number > after).distinct()
        for image, question in connection.execute(read).all():
            if concerned := self._decisions_on(connection, image, question):
                self._of_a_verdict(connection, concerned, after)

    def _decisions_on(self, connection: Connection, image: int, question: int) -> Sequence[AnyRow]:
        """Those of which some destination knows. One verdict judges them all."""
        of_its_arrival = tables.arrivals.c.number.label("arrival"), *tables.arrivals.c["reports", "from_the_inbox"]
        joined = decisions.join(models).join(images).outerjoin(tables.arrivals, ITS_ARRIVAL)
        query = select(decisions, *OF_ITS_TASK, images.c.case, *of_its_arrival).select_from(joined)
        query = query.where(decisions.c.image == image, decisions.c.question == question)
        rows = connection.execute(query.order_by(decisions.c.number))
        return [row for row in rows if self.has_a_webhook or row.reports or row.from_the_inbox]

    def _of_a_verdict(self, connection: Connection, concerned: Sequence[AnyRow], last_reading: int) -> None:
        first = concerned[0]
        panel, task = panels.of(connection, first.image, first.question), task_of(first)
        earlier = replace(panel, entries=[entry for entry in panel.entries if entry.number <= last_reading])
        verdict, was = panel.signed_verdict(task), earlier.signed_verdict(task)
        if (verdict and (verdict.value, verdict.readers)) == (was and (was.value, was.readers)):
            return  # as when a second reader agrees
        kind: Kind = "verdict.given" if verdict else "verdict.withdrawn"
        detail = Detail(verdicts=[verdict])
        for decision in concerned:
            about = About.an_image(decision.image, decision.case, decision.number, decision.arrival)
            if self.has_a_webhook:
                outbox.add(connection, "webhook", kind, about, detail)
            if decision.from_the_inbox:
                outbox.add(connection, "inbox", kind, about, detail)
            if decision.reports:
                dicom_reports.queue_verdict(connection, kind, about, decision, verdict)

    def _of_a_case(self, connection: Connection, case: int, last_closing: int) -> None:
        is_new = tables.closings.c.number > last_closing
        by_model: dict[str, list[Entry]] = defaultdict(list)
        for entry in closings.entries(connection, tables.closings.c.case == case, is_new):
            if entry.detail.change != "opened":
                by_model[entry.model].append(entry)
        for model, entries in by_model.items():
            arrived = arrivals.in_case(connection, case, model)
            if arrived or self.has_a_webhook:
                was_closed = any(entry.detail.change == "closed" for entry in entries)
                self._of_a_change(connection, entries[-1], arrived, was_closed=was_closed)

    def _of_a_change(
        self, connection: Connection, entry: Entry, arrived: Sequence[AnyRow], *, was_closed: bool
    ) -> None:
        report, kind = case_report.report_on(connection, entry, case=""), OF_A_CASE[entry.state]
        if self.has_a_webhook:
            outbox.add(connection, "webhook", kind, About.a_case(entry.case), Detail(case=report))
        if files := [row for row in arrived if row.from_the_inbox]:
            outbox.add(connection, "inbox", kind, About.a_case(entry.case, files[-1].number), Detail(case=report))
        dicom_reports.queue_case(connection, kind, entry.case, report, arrived, was_closed=was_closed)
