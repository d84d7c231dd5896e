"""What the routes of cases send back. `CaseReport`, which they all build on, is in `review`."""

from datetime import datetime
from typing import Annotated, Literal

from demur.schema import MAY_GROW, Message

Call = Literal["positive", "negative"]
CaseState = Literal["open", "waiting", "done"]
Change = Literal["opened", "closed", "settled", "amended", "reopened"]
# A reply's reasons are typed as any text, so that this client can read those of a later server.
CaseReason = Literal[
    "open",
    "waiting",
    "no_certified_call",
    "drifted",
    "suspended",
    "uncertified",
    "mixed_versions",
    "too_few_images",
    "too_many_images",
    "unreadable",
    "incomplete",
    "unfamiliar",
    "cannot_tell",
    "images_gone",
    "several_patients",
]


class Share(Message):
    share: float
    """Of the images that have a label. It is 0 while none has."""
    low: float
    high: float


class CaseImage(Message):
    decision_id: str
    label: str | None
    """The model's likeliest. A reviewer's key sees it only once there is a verdict."""
    suspicion: float | None
    """Never shown to a reviewer's key, since it bounds that of the next image."""
    waiting: bool
    look: bool
    """The call waits for it."""
    has_image: bool
    reviewer: str | None
    """The reader who gave its verdict, if it has one."""
    verdict: str | None


class UnreadableImage(Message):
    time: datetime
    source: str
    reason: str


class CaseChange(Message):
    """An entry in a case's history, with where that left it."""

    time: datetime
    change: str
    """`opened`, `closed`, `settled`, `amended` or `reopened`."""
    by: str | None
    state: Annotated[CaseState, MAY_GROW]
    call: Annotated[Call, MAY_GROW] | None


class CaseSummary(Message):
    case: str
    model: str
    time: datetime
    """Of its first image."""
    since: datetime
    """Of the latest entry in its history."""
    state: Annotated[CaseState, MAY_GROW]
    call: Annotated[Call, MAY_GROW] | None
    reasons: list[str]
    overdue: bool
    """It has been open for too long."""


class CasePage(Message):
    cases: list[CaseSummary]
    next: int | None = None
    """Pass it as `after` for the next page."""
