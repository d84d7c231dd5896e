"""What the service sends back. The server, the library and the client share these types."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

Score = Literal["variance", "entropy", "mutual_information", "least_confidence"]
Reason = Literal["uncertain", "unfamiliar"]

SCORES: tuple[Score, ...] = get_args(Score)
REASONS: tuple[Reason, ...] = get_args(Reason)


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
    """The case is `uncertain` when `value` is above this."""
    entropy: float
    mutual_information: float


class Familiarity(Message):
    """The case is `unfamiliar` when either measure is past its limit."""

    distance: float
    max_distance: float
    sharpness: float
    min_sharpness: float


class Guarantee(Message):
    """With this confidence, at most `max_error` of answered cases like the calibration set are wrong."""

    max_error: float
    confidence: float
    max_miss: dict[str, float] = Field(default={}, exclude_if=lambda rates: not rates)
    """By label, the most of that class's cases that are answered as something else."""
    per_group: bool = Field(default=False, exclude_if=lambda value: not value)
    """The rates weigh each group, such as a patient, equally, however many images it has."""


class ModelId(Message):
    name: str
    version: str
    """A hash of everything that affects an answer."""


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
    request_id: str | None = Field(default=None, exclude_if=lambda value: value is None)
    draws: list[list[float]] | None = Field(default=None, exclude_if=lambda value: value is None)
    """With `include=samples`: a row for each sample, a column for each entry of `classes`."""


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
