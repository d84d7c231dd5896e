"""What `GET /models/{name}/watch` says: whether a guarantee still applies, and how that is known."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from demur.schema import MAY_GROW, Guarantee, Message, ModelId, WatchStatus, unless_none

Conclusion = Literal["kept", "broken", "inconclusive"]
EventKind = Literal["drifted", "reset", "suspended", "resumed", "reloaded"]
Explanation = Annotated[str, Field(max_length=500, pattern=r"^[^\x00-\x1f\x7f]*$")]
CLEARED, PROMOTED, WENT_BACK = "cleared", "promoted", "went_back"


class Event(Message):
    """A change in whether a guarantee applies, or in the version that is served."""

    time: datetime
    kind: Annotated[EventKind, MAY_GROW]
    model: str
    version: str
    source: str | None = None
    by: str | None = None
    """The operator, unless Demur itself decided."""
    reason: str = ""
    cause: str | None = unless_none()
    """`broken_promise` where a source has `drifted` by its own audit. `cleared` where verdicts have `reset` it.

    `promoted` or `went_back` where it was `reloaded` by changing places with its shadow.
    """
    folder: str | None = unless_none()
    """The name of the `--shadow` folder, if that is the one that became live."""
    since: datetime | None = unless_none()
    """About when the change began that raised this alarm."""
    at_once: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    """That was with the source's first images, or its first after a reset."""


class Bounds(Message):
    drawn: int
    low: float
    high: float


class PromiseReport(Message):
    promise: str
    kind: Annotated[Literal["error", "miss", "false"], MAY_GROW]
    label: str | None
    """The class or the finding that it is about."""
    limit: float
    judged: int
    errors: int
    unresolved: int
    """Drawn, but with no verdict or with "cannot tell". `high` counts each as an error."""
    low: float
    high: float
    evidence: float
    """That the promise is broken, as a share of what shows it."""
    conclusion: Annotated[Conclusion, MAY_GROW]
    course: list[Bounds]
    """The bounds as the audit grew."""


class AuditReport(Message):
    rate: float
    drawn: int
    verdicts: int
    cannot_tell: int
    unreviewed: int
    unsettled: int = 0
    """Those among the unreviewed that have been read, but not blind or not to agreement."""
    confidence: float
    """With which each bound holds at all times at once."""
    conclusion: Annotated[Conclusion, MAY_GROW]
    promises: list[PromiseReport]
    verdicts_needed: int | None = None
    """About how many more would show every promise kept. Null if that is decided, or no number like these would."""
    expected: datetime | None = None
    """About when so many will have been drawn."""


class SourceReport(Message):
    source: str
    status: Annotated[WatchStatus, MAY_GROW]
    images: int
    """Distinct images that have been watched since its last reset."""
    cases: int
    evidence: float
    """For drift, as a share of what raises the alarm."""
    strongest_sign: str | None
    label_mix: dict[str, float]
    """Of its latest images or cases, by likeliest label."""
    label_mix_changed: bool
    """That alone withdraws nothing, though a guarantee assumes its mix."""
    audit_verdicts: int = 0
    """On images, or findings, that the model answered."""
    audit_errors: int = 0
    cause: str | None = None
    """As in a prediction's `watch`."""
    withdrawal: Event | None = None
    """By which it lost its guarantee."""
    audit: AuditReport | None = None
    """Its own."""
    probation: AuditReport | None = None
    """While it has drifted: its verdicts since its first alarm. Once these show every promise kept, it is cleared."""


class Backlog(Message):
    """Of the images that wait for a person."""

    waiting: int
    further_readings: int
    """Those among them that wait for a second or third reader."""
    oldest: datetime | None


class WatchReport(Message):
    time: datetime
    model: ModelId
    guarantee: Guarantee | None
    """As certified, whether or not it is being sent."""
    status: Annotated[WatchStatus, MAY_GROW] | None
    """The worst of any source. Null if there is nothing to watch."""
    watches_drift: bool
    expected_label_mix: dict[str, float]
    """An image counts under its likeliest finding, or its largest outline."""
    sources: list[SourceReport]
    audit: AuditReport | None
    """Of the sources that are in service, pooled. Null without a database or a certificate."""
    case_audit: AuditReport | None = None
    """Of the calls on cases, if those are certified. It counts cases."""
    backlog: Backlog | None = None
    shadow: ModelId | None = unless_none()
    events: list[Event]
    replaced: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    """A reload has replaced this version. The replica that answered sends no guarantee until its folder catches up."""


class Ruling(Message):
    """An operator's decision, which is recorded."""

    reason: Explanation = Field(min_length=1)
