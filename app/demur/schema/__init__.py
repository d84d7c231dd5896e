"""What the service sends back. The server, the library and the client share these types."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

TaskName = Literal["class", "findings", "mask"]
Score = Literal["variance", "entropy", "mutual_information", "least_confidence"]
Reason = Literal["uncertain", "unfamiliar", "drifted", "suspended", "uncertified"]
WatchStatus = Literal["ok", "drifted", "suspended"]

SCORES: tuple[Score, ...] = get_args(Score)
REASONS: tuple[Reason, ...] = get_args(Reason)
ODD_CASE, BROKEN_PROMISE, UNLISTED_SOURCE = "odd_case", "broken_promise", "unlisted_source"


def _any_text(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    return value if isinstance(value, str) else validate(value)


# Marks a list of values that a later server may add to. A client then keeps the text that it does not know.
MAY_GROW = WrapValidator(_any_text)


def unless_none() -> Any:
    """A field that is left out of the JSON while it has no value."""
    return Field(default=None, exclude_if=lambda value: value is None)


class Message(BaseModel):
    # Unknown fields are ignored, so an older client can read a newer server.
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class ClassProbability(Message):
    label: str
    probability: float
    variance: float


class Finding(Message):
    label: str
    present: bool
    """Whether `probability` reaches `operating_point`. When `abstain` is true, it is not an answer."""
    probability: float
    variance: float
    abstain: bool
    reasons: list[Annotated[Reason, MAY_GROW]]
    operating_point: float
    why_uncertified: str | None = unless_none()
    """Only for a finding on which the model always abstains."""


class Area(Message):
    pixels: int
    mm2: float | None
    """Null unless the upload is a DICOM file that gives its spacing."""


class Mask(Message):
    png: str | None = None
    """In base64, at the upload's own size and upright. A pixel holds the number of its label, and 0 is background.

    Null in the record of a decision whose image is not stored.
    """
    variance_png: str | None = None
    """The same, in grey: 255 is a variance of 0.25, the most that there can be. Null in any record."""
    expected_dice: float
    """What the model's own probabilities imply. It is no promise."""
    areas: dict[str, Area]
    """By label, without the background."""


class Uncertainty(Message):
    """For findings, that of the one which is nearest to its threshold, or furthest past it."""

    score: Annotated[Score, MAY_GROW]
    value: float
    threshold: float
    """The image is `uncertain` when `value` is above this."""
    entropy: float | None = unless_none()
    """A mask has neither this nor the next."""
    mutual_information: float | None = unless_none()


class Familiarity(Message):
    """The image is `unfamiliar` when either measure is past its limit."""

    distance: float
    max_distance: float
    sharpness: float
    min_sharpness: float


class CertifiedCases(Message):
    """The cases on which a call was certified."""

    positive: int
    missed: int
    negative: int
    false: int
    """Negative ones that were called positive with no look."""
    fewest_images: int
    most_images: int
    fewest_positive_images: int
    """In any positive case. Of a case with fewer, nothing is known."""


class Guarantee(Message):
    """With this confidence, at most `max_error` of answered images like the calibration set are wrong."""

    max_error: float
    confidence: float
    max_miss: dict[str, float] = Field(default={}, exclude_if=lambda rates: not rates)
    """By label, the most of that class's images that are answered as something else."""
    max_false: dict[str, float] = Field(default={}, exclude_if=lambda rates: not rates)
    """By label, the most of the answers that say it that are wrong."""
    mix: dict[str, float] = Field(default={}, exclude_if=lambda shares: not shares)
    """The share of each true class that the guarantee assumes."""
    prevalence: dict[str, float] = Field(default={}, exclude_if=lambda shares: not shares)
    """Those shares of `mix` that were stated, rather than seen in the calibration set."""
    frame: int = Field(default=0, exclude_if=lambda frame: not frame)
    """The frame of a file that was certified. Any other gets no guarantee."""
    attempts: int = Field(default=1, exclude_if=lambda attempts: attempts == 1)
    """How often its images were asked for a certificate. The confidence is that of one attempt."""
    per_group: bool = Field(default=False, exclude_if=lambda value: not value)
    """The rates weigh each group, such as a patient, equally, however many images it has."""
    case_call: str | None = unless_none()
    """The label that makes a case positive, if the call on cases is certified."""
    max_missed_cases: float | None = unless_none()
    """The most of the positive cases that are called negative, if the reader is right."""
    max_false_cases: float | None = unless_none()
    """The most of the negative cases that are called positive with no look. Without it, none is."""
    certified_cases: CertifiedCases | None = unless_none()
    findings: list[str] = Field(default=[], exclude_if=lambda labels: not labels)
    """Those that it covers. Each has the rates to itself, and the confidence is that all of them hold."""
    min_dice: float | None = unless_none()
    """An outline is wrong if its Dice is below this."""


class ModelId(Message):
    name: str
    version: str
    """A hash of everything that affects an answer."""


class Watch(Message):
    status: Annotated[WatchStatus, MAY_GROW]
    """Unless it is `ok`, the guarantee is withdrawn."""
    cause: str | None = unless_none()
    """Why it is `drifted`, unless its source's images have changed.

    `odd_case`: the images of this case, taken together, are unlike those that certified the model.
    `broken_promise`: its source's own audit found too many errors. `unlisted_source`: `--sources` does not name it.
    """
    sign: str | None = unless_none()
    """What is odd about it, such as "contrast is lower"."""


class Prediction(Message):
    """Only the task `class` has `label`, `probability`, `variance` and `classes`.

    A client from before the other tasks needs those, so it fails on their answers rather than misread them.
    """

    task: Annotated[TaskName, MAY_GROW] = "class"
    label: str | None = unless_none()
    """The likeliest class. When `abstain` is true, it is not an answer."""
    probability: float | None = unless_none()
    variance: float | None = unless_none()
    abstain: bool
    """For findings, true if any of them abstains."""
    reasons: list[Annotated[Reason, MAY_GROW]]
    uncertainty: Uncertainty
    familiarity: Familiarity | None
    classes: list[ClassProbability] = Field(default=[], exclude_if=lambda classes: not classes)
    """Likeliest first."""
    findings: list[Finding] = Field(default=[], exclude_if=lambda findings: not findings)
    """In the order of the model's labels."""
    mask: Mask | None = unless_none()
    samples: int
    guarantee: Guarantee | None
    model: ModelId
    watch: Watch | None = None
    """Null for a model with nothing to watch."""
    decision_id: str | None = unless_none()
    request_id: str | None = unless_none()
    draws: list[list[float]] | None = unless_none()
    """With `include=samples`: a row for each sample, a column for each entry of `classes` or `findings`.

    For a mask, the share of the image that the sample gives each of the model's labels.
    """
    warnings: list[str] | None = unless_none()
    """What the request held that was ignored, such as a misspelt `source`."""

    @model_validator(mode="after")
    def _has_an_answer(self) -> Self:
        answer = {"class": self.label, "findings": self.findings or None, "mask": self.mask}.get(self.task, "unknown")
        if answer is None:
            raise ValueError(f"it holds no answer of the task {self.task}")
        return self

    def withheld(self, reason: Reason) -> "Prediction":
        """The same, but for a person to decide: each of its findings too."""

        def abstaining(answer: Prediction | Finding) -> dict[str, Any]:
            return {"abstain": True, "reasons": list(dict.fromkeys([*answer.reasons, reason]))}

        findings = [finding.model_copy(update=abstaining(finding)) for finding in self.findings]
        return self.model_copy(update=abstaining(self) | {"findings": findings})


class Problem(Message):
    """An error, as in RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    request_id: str | None = None


class BatchItem(Message):
    """Holds either `prediction` or `error`."""

    index: int
    filename: str | None
    prediction: Prediction | None = None
    error: Problem | None = None


class BatchResult(Message):
    results: list[BatchItem]
    """In the order of upload."""
    request_id: str
    warnings: list[str] | None = unless_none()


class ModelInfo(ModelId):
    architecture: str
    labels: list[str]
    samples: int
    score: Annotated[Score, MAY_GROW]
    threshold: float
    guarantee: Guarantee | None
    credit: str | None
    task: Annotated[TaskName, MAY_GROW] = "class"


class ModelList(Message):
    models: list[ModelInfo]
    """The first one answers `/predict`."""


class Status(Message):
    status: Literal["ok"] = "ok"
