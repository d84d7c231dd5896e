"""What a webhook and an inbox are sent, and what the routes of the outbox send back."""

from datetime import datetime
from typing import Annotated, Literal

from demur.schema import MAY_GROW, Message, Prediction, unless_none
from demur.schema.review import CaseReport, Verdict
from demur.schema.watch import Event

Destination = Literal["dicom", "inbox", "webhook"]
Kind = Literal[
    "decision.made",
    "image.unreadable",
    "verdict.given",
    "verdict.withdrawn",
    "case.waiting",
    "case.done",
    "case.reopened",
    "guarantee.withdrawn",
    "guarantee.restored",
    "segmentation",  # this and the next are only for a DICOM peer
    "study",
]
Cause = Literal["queued", "unreachable", "refused", "faulty"]


class DicomIds(Message):
    study: str
    series: str
    instance: str


class ImageResult(Message):
    decision_id: str | None
    """Null for a file that could not be read."""
    case: str | None
    source: str
    model: str
    image_sha256: str | None
    file: str | None = unless_none()
    """From the inbox: its path within `done` or `failed`."""
    dicom: DicomIds | None = unless_none()
    prediction: Prediction | None = unless_none()
    """As it was made. It has a mask's `png` only in the inbox."""
    verdict: Verdict | None = unless_none()
    """The one that now stands, without its comment."""
    reason: str | None = unless_none()
    """Why it could not be read."""


class Result(Message):
    id: str
    """The same on every attempt."""
    type: Annotated[Kind, MAY_GROW]
    timestamp: datetime
    """When it happened."""
    data: ImageResult | CaseReport | Event


class DestinationReport(Message):
    destination: Annotated[Destination, MAY_GROW]
    configured: bool
    """On this server. If none has it, its results wait."""
    waiting: int
    oldest: datetime | None
    causes: dict[str, int]
    """How many wait for each: `queued`, `unreachable`, `refused` or `faulty`."""
    error: str | None
    """Why it is unreachable, or else why the oldest has failed."""


class InboxReport(Message):
    waiting: int
    """Files that have not been taken yet."""
    error: str | None


class OutboxReport(Message):
    time: datetime
    destinations: list[DestinationReport]
    inbox: InboxReport | None = None
    """If this server watches one."""


class Delivery(Message):
    """One result, for one destination."""

    id: str
    time: datetime
    destination: Annotated[Destination, MAY_GROW]
    type: Annotated[Kind, MAY_GROW]
    case: str | None
    decision_id: str | None
    state: Annotated[Literal["waiting", "delivered", "given_up"], MAY_GROW]
    attempts: int
    """That have failed."""
    error: str | None


class DeliveryPage(Message):
    deliveries: list[Delivery]
    """Oldest first."""
    next: int | None = None
    """Pass it as `after` for the next page."""


class Requeued(Message):
    results: int
