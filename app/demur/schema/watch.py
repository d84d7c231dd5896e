"""What `GET /models/{name}/watch` says: whether a guarantee still applies, and how that is known."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from demur.schema import Guarantee, Message, ModelId, WatchStatus

Conclusion = Literal["kept", "broken", "inconclusive"]
EventKind = Literal["drifted", "reset", "suspended", "resumed", "reloaded"]


class Event(Message):
    """A change in a model's standing."""

    time: datetime
    kind: EventKind
    model: str
    version: str
    source: str | None = None
    by: str | None = None
    """The operator, unless Demur itself decided."""
    reason: str = ""


class SourceReport(Message):
    source: str
    status: WatchStatus
    images: int
    """Distinct images that this server has seen from it."""
    cases: int
    evidence: float
    """For drift, as a share of what raises the alarm."""
    strongest_sign: str | None
    label_mix: dict[str, float]
    """Of its latest images or cases, by likeliest label."""
    label_mix_changed: bool
    """That alone withdraws nothing, though a guarantee assumes its mix."""
    audit_verdicts: int = 0
    """On images that the model answered."""
    audit_errors: int = 0


class Bounds(Message):
    drawn: int
    low: float
    high: float


class PromiseReport(Message):
    promise: str
    kind: Literal["error", "miss", "false"]
    label: str | None
    limit: float
    judged: int
    errors: int
    unresolved: int
    """Drawn, but with no verdict or "cannot tell". `high` counts each as an error."""
    low: float
    high: float
    evidence: float
    """That the promise has lately been broken, as a share of what suspends the model."""
    conclusion: Conclusion
    course: list[Bounds]
    """The bounds as the sample grew."""


class AuditReport(Message):
    rate: float
    drawn: int
    verdicts: int
    cannot_tell: int
    unreviewed: int
    confidence: float
    """With which the bounds hold at all times at once."""
    conclusion: Conclusion
    promises: list[PromiseReport]


class WatchReport(Message):
    time: datetime
    model: ModelId
    guarantee: Guarantee | None
    """As certified, whether or not it is being sent."""
    status: WatchStatus | None
    """The worst of any source. Null if there is nothing to watch."""
    watches_drift: bool
    expected_label_mix: dict[str, float]
    sources: list[SourceReport]
    audit: AuditReport | None
    """Null without a database or a certificate."""
    events: list[Event]
    replaced: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    """A reload has replaced this version. The replica that answered sends no guarantee until its folder catches up."""


class Ruling(Message):
    """An operator's decision, which is recorded."""

    reason: str = Field(min_length=1, max_length=500, pattern=r"^[^\x00-\x1f\x7f]*$")
