"""A case is a slide, a study or a patient: find one, and read what it holds. No message here quotes its id."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sqlalchemy import Connection, select

from demur.decision import NOT_DECIDED
from demur.errors import NotFoundError, RefusedError
from demur.review import closings, events, identity, refusals
from demur.review.closings import Entry
from demur.review.decisions import IN_FULL, REVIEWED, VERDICT, WAITING
from demur.review.tables import AnyRow, decisions, files, images, queue, readings, verdicts
from demur.schema import CertifiedCases, ModelId
from demur.schema.cases import CaseReason
from demur.triage.cases import CaseRule, Look, Progress, doubts_of_counts, progress
from demur.watch.drift import OTHER_SOURCES
from demur.watch.standing import Standing

UNKNOWN = "There is no such case, or it has been erased."
WITHDRAWN: tuple[CaseReason, ...] = ("drifted", "suspended")

DECISIONS_IN_FULL = select(
    decisions,
    images.c.sha256,
    images.c.frame,
    REVIEWED,
    VERDICT,
    WAITING,
    queue.c.rank,
    readings.c.reader,
    (readings.c.blind & queue.c.chance.is_not(None)).label("provisional"),  # its verdict awaits a further reader
    files.c.image.is_not(None).label("stored"),
).select_from(
    IN_FULL.outerjoin(files, files.c.image == images.c.number).outerjoin(
        readings, readings.c.number == verdicts.c.reading
    )
)


class AsSent(NamedTuple):
    """What a case needs of a stored prediction. Holding thousands of them whole would be slow."""

    has_guarantee: bool
    status: str | None
    cause: str | None
    odd_sign: str | None
    unfamiliar: bool
    uncertainty: float

    @classmethod
    def of(cls, decision: AnyRow) -> "AsSent":
        prediction = json.loads(decision.prediction)
        watch = prediction["watch"] or {}
        return cls(
            has_guarantee=prediction["guarantee"] is not None,
            status=watch.get("status"),
            cause=watch.get("cause"),
            odd_sign=watch.get("sign"),
            unfamiliar="unfamiliar" in prediction["reasons"],
            uncertainty=prediction["uncertainty"]["value"],
        )


@dataclass(frozen=True)
class Contents:
    """What one model has made of a case."""

    decisions: list[AnyRow]  # oldest first
    unreadable: list[AnyRow]

    @classmethod
    def of(cls, connection: Connection, entry: Entry) -> "Contents":
        query = DECISIONS_IN_FULL.where(images.c.case == entry.case, decisions.c.model == entry.model)
        rows = connection.execute(query.order_by(decisions.c.number)).all()
        if (last := entry.detail.last_decision) is not None:
            rows = [row for row in rows if row.number <= last]
        return cls(list(rows), refusals.outstanding(connection, entry.case, entry.model, rows))

    @cached_property
    def predictions(self) -> dict[int, AsSent]:
        """By decision."""
        return {row.number: AsSent.of(row) for row in self.decisions}

    @cached_property
    def images(self) -> list[AnyRow]:
        """One decision for each, the most suspicious first. With no rule, those are the most uncertain."""
        latest: dict[tuple[str, int], AnyRow] = {}  # by content, since format 1 stored a retry as a further image
        for row in sorted(self.decisions, key=lambda row: row.reviewed):  # a verdict outranks a later retry
            latest[row.sha256, row.frame] = row

        def place(row: AnyRow) -> tuple[bool, float, str]:
            has_none = row.suspicion is None
            suspicion = self.predictions[row.number].uncertainty if has_none else row.suspicion
            return has_none, -suspicion, row.sha256  # the order of sending must not settle a tie

        return sorted(latest.values(), key=place)

    @cached_property
    def suspicions(self) -> list[float]:
        return [row.suspicion or 0 for row in self.images]

    @cached_property
    def versions(self) -> list[str]:
        return sorted({row.version for row in self.images})

    @cached_property
    def sent(self) -> list[AsSent]:
        """Every prediction of those versions. A retry does not win back a guarantee that its image has lost."""
        return [self.predictions[row.number] for row in self.decisions if row.version in self.versions]

    def doubts_as_sent(self, entry: Entry) -> list[CaseReason]:
        """Why any of its images had no guarantee, or they had no one guarantee together."""
        statuses = {each.status for each in self.sent if not each.has_guarantee}
        doubts: list[CaseReason] = [status for status in WITHDRAWN if status in statuses]
        if statuses.difference(WITHDRAWN):
            doubts.append("uncertified")
        if len({*self.versions, entry.detail.terms.version} - {None}) > 1:
            doubts.append("mixed_versions")
        return doubts

    def doubts_of_counts(self, certified: CertifiedCases) -> list[CaseReason]:
        undecided = sum(row.reason == NOT_DECIDED for row in self.unreadable)
        unfamiliar = sum(self.predictions[row.number].unfamiliar for row in self.images)
        unreadable = len(self.unreadable) - undecided
        doubts = doubts_of_counts(certified, len(self.images), unreadable=unreadable, unfamiliar=unfamiliar)
        return [*doubts, "incomplete"] if undecided else doubts

    def doubts_of_alarms(self, connection: Connection, model: str) -> list[CaseReason]:
        """An alarm comes some time after its cause, so it counts against the images from before it too."""
        if not self.decisions:
            return []
        standing, origins = Standing(events.every(connection)), {(row.version, row.source) for row in self.images}
        raised: set[str] = {
            standing.status(ModelId(name=model, version=version), source) for version, source in origins
        }
        for alarm in events.alarms(connection, model, since_decision=self.decisions[0].number):
            is_for_any_source = alarm.source in (None, OTHER_SOURCES)  # which those are is not on record
            if (alarm.version, alarm.source) in origins or (alarm.version in self.versions and is_for_any_source):
                raised.add(alarm.kind)
        return [status for status in WITHDRAWN if status in raised]

    def awaited(self, entry: Entry) -> dict[int, AnyRow]:
        """The images that it waits for, by their places. With no rule there is no call, and only the shares wait."""
        if entry.rule is None:
            return {
                place: row
                for place, row in enumerate(self.images)
                if row.abstained and row.waiting and not row.reviewed
            }
        return {place: self.images[place] for place in self.progress(entry).to_look_at}

    def progress(self, entry: Entry) -> Progress:
        assert entry.rule is not None
        disputed = {row.number for row in self.disputed(entry)}
        looks: list[Look] = ["denied" if row.number in disputed else _look_at(row, entry.rule) for row in self.images]
        return progress(entry.rule, self.suspicions, looks, entry.detail.doubts)

    def disputed(self, entry: Entry) -> list[AnyRow]:
        """Audit readings that would overturn a negative result. Most are slips, so that waits for their next reader."""
        if entry.rule is None or entry.call != "negative":
            return []
        return [row for row in self.images if row.provisional and row.verdict == entry.rule.label]


def number_of(connection: Connection, case: str) -> int:
    number = identity.find_case(connection, case)
    if number is None:
        raise NotFoundError(UNKNOWN)
    return number


def find(connection: Connection, case: str, model: str | None) -> Entry:
    """Its latest entry under that model, or under its only one."""
    number = number_of(connection, case)
    decided_by = select(decisions.c.model).distinct().join(images).where(images.c.case == number)
    by_model = {name: Entry(number, name) for name in connection.scalars(decided_by)}
    by_model |= {entry.model: entry for entry in closings.latest(connection, number)}
    names = sorted(name for name in by_model if model in (None, name))
    if not names:
        raise NotFoundError(UNKNOWN)
    if len(names) > 1:
        raise RefusedError(f"The case went to several models. Pick one with ?model=: {', '.join(names)}.")
    return by_model[names[0]]


def _look_at(image: AnyRow, rule: CaseRule) -> Look:
    if not image.reviewed:
        return "unseen" if image.stored else "gone"
    if image.verdict is None:
        return "cannot_tell"
    return "confirmed" if image.verdict == rule.label else "denied"
