"""What the review routes take and send back."""

from datetime import datetime

from pydantic import Field

from demur.schema import Guarantee, Message, ModelId, Prediction, Watch
from demur.schema.cases import Call, CaseChange, CaseImage, CaseState, Share, UnreadableImage


class Review(Message):
    """An image that waits. Apart from `look`, nothing here tells what the model thought, or why it was sent."""

    decision_id: str
    time: datetime
    model: str
    labels: list[str]
    source: str
    case: str | None
    look: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    """Only where one case was asked for: it is among the most suspicious, and the call waits for it."""


class ReviewPage(Message):
    reviews: list[Review]
    waiting: int
    """In all, counted no further than 1,000."""
    next: int | None = None
    """Pass it as `after` for the next page."""


class NewVerdict(Message):
    label: str | None
    """Null is "cannot tell"."""
    comment: str | None = Field(
        default=None,
        max_length=2000,
        pattern=r"^[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*$",
        exclude_if=lambda text: text is None,
    )
    """It is erased with the case."""


class Verdict(NewVerdict):
    reviewer: str
    time: datetime
    withdrawn: bool = False
    """This entry took the one before it back."""


class DecisionRecord(Message):
    decision_id: str
    time: datetime
    model: ModelId
    source: str
    case: str | None
    prediction: Prediction | None
    """A reviewer's key sees it only once there is a verdict."""
    waiting: bool
    has_image: bool
    verdict: Verdict | None
    """The one that stands."""
    verdicts: list[Verdict]
    """Its history, oldest first."""


class CaseReport(Message):
    """A retried image counts once."""

    case: str
    model: str
    images: int
    counts: dict[str, int]
    """By label: a person's verdict where there is one, and otherwise the model's answer."""
    answered: int
    reviewed: int
    cannot_tell: int
    waiting: int
    """Abstained, and so in no count yet."""
    expired: int
    """Abstained, and deleted before anyone looked."""
    state: CaseState = "open"
    closed: bool = False
    call: Call | None = None
    """Null while it is open or waits, and where there can be none."""
    call_label: str | None = None
    """The label that makes it positive."""
    abstain: bool = True
    """True when `reasons` is not empty. Then there is no certified call, and any call is its readers' alone."""
    reasons: list[str] = []
    guarantee: Guarantee | None = None
    """Null if any of its images had none. A case that waits shows the one that its call will have."""
    versions: list[str] = []
    sources: list[str] = []
    watch: Watch | None = None
    shares: dict[str, Share] = {}
    """By label, with a 95% interval for the specimen that the images were drawn from."""
    looks: int = 0
    """The verdicts that bear on the call."""
    looks_waiting: int = 0
    """The most images that a person may still have to see before it is done."""
    disputed: int = 0
    """Images of a negative case that one reader of the audit took for positive. It is amended if the next agrees."""
    readers: list[str] = []
    """Who confirmed a positive case, or denied the images of a negative one."""
    unreadable: int = 0
    """Files that were refused or got no decision. They are not among `images`."""
    unreadable_images: list[UnreadableImage] = []
    history: list[CaseChange] = []
    """Oldest first."""
    image_list: list[CaseImage] | None = Field(default=None, exclude_if=lambda value: value is None)
    """With `include=images`: the most suspicious first."""


class Erasure(Message):
    decisions: int
    images: int
