"""What only operators may see of the audit: how its readers agree, with each other and with the model."""

from datetime import datetime
from typing import Annotated

from demur.schema import MAY_GROW, Message, TaskName
from demur.schema.review import Verdict


class Disagreement(Message):
    decision_id: str
    time: datetime
    source: str
    case: str | None
    has_image: bool
    waiting: bool
    """For a further blind reading. Until the caller has read it, `label`, `verdict` and `readings` are withheld."""
    can_settle: bool
    """The caller's label would be that reading."""
    counted: bool
    """The audit counts it as the model's error. No later correction changes that."""
    label: str | None
    """The model's answer, in words."""
    findings: list[str] = []
    """For findings: those on which a reader differs from the model. They are withheld with `label`."""
    verdict: Verdict | None
    readings: list[Verdict]


class DisagreementPage(Message):
    labels: list[str]
    task: Annotated[TaskName, MAY_GROW] = "class"
    disagreements: list[Disagreement]
    """Newest first."""
    next: int | None = None
    """Pass it as `after` for the next page."""


class Agreement(Message):
    """Between the first two blind readings of an image. For findings, each one of an image counts by itself."""

    readers: list[str]
    images: int
    agreed: int
    share: float | None
    """That they would agree on among all audited images. Each counts in inverse proportion to its chance."""
    kappa: float | None
    """Cohen's, weighted in the same way. Null where all readings give one label."""


class ReadersReport(Message):
    several_readers: bool
    """Whether this server asks for second readings."""
    overall: Agreement
    pairs: list[Agreement]
    rechecked: int
    """Answers that were read again, to a verdict, although their first reader agreed with the model."""
    missed: int
    """Those of them that were wrong after all."""
    missed_high: float
    """An upper bound on their share, with 95% confidence."""


class Picture(Message):
    decision_id: str
    time: datetime
    source: str


class Pictures(Message):
    """Stored images from either side of a source's change."""

    before: list[Picture]
    """From sources that are in service, if it has none of its own."""
    after: list[Picture]
