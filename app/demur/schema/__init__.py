"""What the service sends back. The server, the library and the client share these types."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Score = Literal["variance", "entropy", "mutual_information", "least_confidence"]
Reason = Literal["uncertain", "unfamiliar", "drifted", "suspended"]
WatchStatus = Literal["ok", "drifted", "suspended"]

SCORES: tuple[Score, ...] = get_args(Score)
REASONS: tuple[Reason, ...] = get_args(Reason)
ODD_CASE, BROKEN_PROMISE, UNLISTED_SOURCE = "odd_case", "broken_promise", "unlisted_source"


class Message(BaseModel):
    # Unknown fields are ignored, so an older client can read a newer server.
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class ClassProbability(Message):
    label: str
    probability: float
    variance: float


class Uncertainty(Message):
    score: Score
    value: float
    threshold: float
    """The image is `uncertain` when `value` is above this."""
    entropy: float
    mutual_information: float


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
    case_call: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """The label that makes a case positive, if the call on cases is certified."""
    max_missed_cases: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """The most of the positive cases that are called negative, if the reader is right."""
    max_false_cases: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """The most of the negative cases that are called positive with no look. Without it, none is."""
    certified_cases: CertifiedCases | None = Field(default=None, exclude_if=lambda value: value is None)


class ModelId(Message):
    name: str
    version: str
    """A hash of everything that affects an answer."""


class Watch(Message):
    status: WatchStatus
    """Unless it is `ok`, the guarantee is withdrawn."""
    cause: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """Why it is `drifted`, unless its source's images have changed.

    `odd_case`: the images of this case, taken together, are unlike those that certified the model.
    `broken_promise`: its source's own audit found too many errors. `unlisted_source`: `--sources` does not name it.
    """
    sign: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """What is odd about it, such as "contrast is lower"."""


class Prediction(Message):
    label: str
    """The likeliest class. When `abstain` is true, it is not an answer."""
    probability: float
    variance: float
    abstain: bool
    reasons: list[Reason]
    uncertainty: Uncertainty
    familiarity: Familiarity | None
    classes: list[ClassProbability]
    """Likeliest first."""
    samples: int
    guarantee: Guarantee | None
    model: ModelId
    watch: Watch | None = None
    """Null for a model with nothing to watch."""
    decision_id: str | None = Field(default=None, exclude_if=lambda value: value is None)
    request_id: str | None = Field(default=None, exclude_if=lambda value: value is None)
    draws: list[list[float]] | None = Field(default=None, exclude_if=lambda value: value is None)
    """With `include=samples`: a row for each sample, a column for each entry of `classes`."""
    warnings: list[str] | None = Field(default=None, exclude_if=lambda value: value is None)
    """What the request held that was ignored, such as a misspelt `source`."""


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
    warnings: list[str] | None = Field(default=None, exclude_if=lambda value: value is None)


class ModelInfo(ModelId):
    architecture: str
    labels: list[str]
    samples: int
    score: Score
    threshold: float
    guarantee: Guarantee | None
    credit: str | None


class ModelList(Message):
    models: list[ModelInfo]
    """The first one answers `/predict`."""


class Status(Message):
    status: Literal["ok"] = "ok"
