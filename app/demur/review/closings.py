"""The history of each case under each model. Its latest entry says where it stands."""

import time
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic import BaseModel, ConfigDict
from sqlalchemy import ColumnElement, Connection, select

from demur.review import direct, files
from demur.review.identity import Image
from demur.review.tables import closings, decisions, images
from demur.schema import CertifiedCases
from demur.schema.cases import Call, CaseReason, CaseState, Change
from demur.triage.cases import CaseRule, reasons_of

LATEST = 'SELECT number, state, call, detail FROM closings WHERE "case" = :case AND model = :model AND latest'
# Not `latest = true`, for which SQLite would go through the index of all cases.
IS_LATEST = closings.c.latest.is_not(False)
IS_A_RETRY = "SELECT 1 FROM decisions WHERE image = :image AND model = :model LIMIT 1"
MENDED_BY_A_RETRY = {"images_gone", "mixed_versions"}


class CaseTerms(BaseModel):
    """How one version calls a case. They are stored with the case, which may be closed after a reload."""

    model_config = ConfigDict(frozen=True)

    version: str | None = None
    rule: CaseRule | None = None
    certified: CertifiedCases | None = None
    audit_rate: float = 0  # the chance that its call is audited


class Detail(BaseModel):
    model_config = ConfigDict(frozen=True)

    change: Change = "opened"
    terms: CaseTerms = CaseTerms()
    last_decision: int | None = None  # at the close. Later ones are retries, which change nothing.
    doubts: list[CaseReason] = []  # why it has no guarantee
    obstacles: list[CaseReason] = []  # why it cannot end negative
    looks: int = 0


@dataclass(frozen=True)
class Entry:
    """By default, what stands for a case with no history, as a migrated one is."""

    case: int
    model: str
    state: CaseState = "open"
    call: Call | None = None
    by: str | None = None
    detail: Detail = field(default_factory=Detail)
    time: float = 0
    chance: float | None = None  # only in a new entry whose call is drawn for the audit

    @property
    def rule(self) -> CaseRule | None:
        return self.detail.terms.rule

    @property
    def reasons(self) -> list[CaseReason]:
        return reasons_of(self.state, self.rule, self.detail.doubts + self.detail.obstacles)

    def with_detail(self, **changes: object) -> Self:
        return replace(self, detail=self.detail.model_copy(update=changes))


def note_image(connection: Connection, image: Image, model: str, terms: CaseTerms) -> bool:
    """Open the image's case, or reopen it. False if the image is a retry, and its case stays closed.

    Call it before the decision is stored.
    """
    assert image.case is not None
    found = direct.run(connection, LATEST, case=image.case, model=model)
    if not found:
        add(connection, Entry(image.case, model, detail=Detail(terms=terms)))
        return True
    number, state, call, stored = found
    detail = Detail.model_validate_json(stored)
    if state == "open":
        if detail.terms.version != terms.version:
            renewed = _as_json(detail.model_copy(update={"terms": terms}))
            connection.execute(closings.update().where(closings.c.number == number).values(detail=renewed))
        return True
    can_be_mended = call is None and MENDED_BY_A_RETRY.intersection(detail.doubts + detail.obstacles)
    if direct.run(connection, IS_A_RETRY, image=image.number, model=model) and not can_be_mended:
        return False
    add(connection, Entry(image.case, model, detail=Detail(change="reopened", terms=terms)))
    files.note_needs_in_case(connection, image.case)
    return True


def is_open(connection: Connection, image: Image, model: str) -> bool:
    assert image.case is not None
    return any(entry.model == model and entry.state == "open" for entry in latest(connection, image.case))


def add(connection: Connection, entry: Entry) -> None:
    key = {"case": entry.case, "model": entry.model}
    direct.run(
        connection, 'UPDATE closings SET latest = false WHERE "case" = :case AND model = :model AND latest', **key
    )
    fields = {"state": entry.state, "call": entry.call, "by": entry.by, "detail": _as_json(entry.detail)}
    direct.insert(connection, "closings", key | fields | {"time": time.time(), "latest": True, "chance": entry.chance})


def history(connection: Connection, case: int, model: str) -> list[Entry]:
    """Oldest first."""
    return entries(connection, closings.c.case == case, closings.c.model == model)


def latest(connection: Connection, case: int) -> list[Entry]:
    """Under each of its models."""
    return entries(connection, closings.c.case == case, IS_LATEST)


def latest_number(connection: Connection) -> int:
    [number] = direct.run(connection, "SELECT coalesce(max(number), 0) FROM closings")
    return int(number)


def finished_after(connection: Connection, number: int) -> list[Entry]:
    """The entries since then with which a case came to be done."""
    done = entries(connection, closings.c.number > number, closings.c.state == "done")
    return [entry for entry in done if entry.detail.change != "amended"]


def waiting(connection: Connection, *, holding: ColumnElement[bool]) -> list[int]:
    """The cases that wait for a person, and hold a decision that fits."""
    its_decisions = select(decisions.c.number).join(images).where(images.c.case == closings.c.case, holding)
    query = select(closings.c.case).distinct().filter_by(latest=True, state="waiting")
    return list(connection.scalars(query.where(its_decisions.exists())))


def entries(connection: Connection, *conditions: ColumnElement[bool]) -> list[Entry]:
    rows = connection.execute(select(closings).where(*conditions).order_by(closings.c.number))
    return [
        Entry(row.case, row.model, row.state, row.call, row.by, Detail.model_validate_json(row.detail), row.time)
        for row in rows
    ]


def _as_json(detail: Detail) -> str:
    return detail.model_dump_json(exclude_defaults=True)
