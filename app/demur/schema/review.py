"""What the review routes take and send back."""

from datetime import datetime
from typing import Annotated, Self

from pydantic import ConfigDict, Field, model_validator

from demur.schema import MAY_GROW, Guarantee, Message, ModelId, Prediction, TaskName, Watch, unless_none
from demur.schema.cases import Call, CaseChange, CaseImage, CaseState, Share, UnreadableImage


class Review(Message):
    """An image that waits. Apart from `look`, nothing here tells what the model thought, or why it was sent."""

    decision_id: str
    time: datetime
    model: str
    labels: list[str]
    """What a verdict chooses from: classes, findings, or `accept` and `reject` for an outline."""
    source: str
    case: str | None
    look: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    """Only where one case was asked for: it is among the most suspicious, and the call waits for it."""
    task: Annotated[TaskName, MAY_GROW] = "class"


class ReviewPage(Message):
    reviews: list[Review]
    waiting: int
    """In all, counted no further than 1,000."""
    next: int | None = None
    """Pass it as `after` for the next page."""


class NewVerdict(Message):
    """It needs a `label` or `findings`."""

    model_config = ConfigDict(json_schema_extra={"anyOf": [{"required": ["label"]}, {"required": ["findings"]}]})

    label: str | None = None
    """A class, or `accept` or `reject` for an outline. Null, with no findings, is "cannot tell"."""
    findings: dict[str, bool | None] | None = unless_none()
    """For each of the model's findings, whether it is present. Null is "cannot tell"."""
    comment: str | None = Field(
        default=None,
        max_length=2000,
        pattern=r"^[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*$",
        exclude_if=lambda text: text is None,
    )
    """It is erased with the case."""

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.model_fields_set.isdisjoint({"label", "findings"}):
            raise ValueError("label: Field required")
        return self


class Verdict(NewVerdict):
    """One person's reading."""

    reviewer: str
    time: datetime
    withdrawn: bool = False
    """This entry took its reader's reading back."""
    reading_id: str | None = unless_none()
    """As its sender gave it."""
    late: bool = Field(default=False, exclude_if=lambda is_so: not is_so)
    """It came after another had settled the image. It is on record, but bears on neither verdict nor audit."""


class OwnReading(Review):
    """An image that the caller has read."""

    has_image: bool
    reading: Verdict
    verdict: NewVerdict | None
    """The one that stands, which may be a colleague's."""


class ReadingPage(Message):
    readings: list[OwnReading]
    """Newest first."""
    next: int | None = None
    """Pass it as `after` for the next page."""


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
    """Its readings, oldest first."""


class CaseReport(Message):
    """A retried image counts once."""

    case: str
    model: str
    task: Annotated[TaskName, MAY_GROW] = "class"
    images: int
    counts: dict[str, int]
    """By label: a person's verdict where there is one, and otherwise the model's answer.

    An image counts under each finding that it has, and an outline as `accept` or `reject`.
    """
    answered: int
    reviewed: int
    cannot_tell: int
    waiting: int
    """Abstained, and so in no count yet."""
    expired: int
    """Abstained, and deleted before anyone looked."""
    state: Annotated[CaseState, MAY_GROW] = "open"
    closed: bool = False
    call: Annotated[Call, MAY_GROW] | None = None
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
    image_list: list[CaseImage] | None = unless_none()
    """With `include=images`: the most suspicious first."""


class Erasure(Message):
    decisions: int
    images: int
