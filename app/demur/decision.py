"""What a door gives the serving core, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from demur.schema import Prediction

DEFAULT_SOURCE = "default"
DEFAULT_TOP_K = 20
NOT_DECIDED = "It got no decision, through no fault of its own. Send it again."


@dataclass(frozen=True)
class Upload:
    """One image file, with all that its sender asked for."""

    content: bytes = field(repr=False)
    frame: int | None = None
    source: str = DEFAULT_SOURCE  # the device or site that made it
    case: str | None = field(default=None, repr=False)  # the slide, study or patient
    model: str | None = None  # by default, the first
    top_k: int = DEFAULT_TOP_K  # how many classes to list
    draws: bool = False  # whether to list each sample's probabilities
    request_id: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Draw:
    """How an image was drawn for checking."""

    chance: float
    weights: Mapping[str, float]  # in each audit that it counts in, by that audit's scope
    # Only an even sample may certify. These say that neither its score nor its source got it drawn, or not its score.
    representative: bool = True
    representative_of_source: bool = True


@dataclass(frozen=True)
class Decision:
    """One version's answer about one image, as it is recorded."""

    id: str  # made by the server. A request id is the client's, and may repeat.
    prediction: Prediction
    upload: Upload
    image_sha256: str
    opinion: str  # what the model said, as its task writes that. This and the next are before any watch had a say.
    confident: bool  # it answered: for findings, at least one
    covered_by_certificate: bool  # even where the watch has withheld the guarantee
    draw: Draw | None
    time: datetime = field(default_factory=lambda: datetime.now(UTC))
    suspicion: float | None = None  # for a model that calls cases

    @property
    def audited(self) -> bool:
        return self.draw is not None

    @property
    def needs_a_person(self) -> bool:
        return self.prediction.abstain or self.audited

    @property
    def may_be_kept(self) -> bool:
        """Whether a person may have to see its image, for its own sake or for the call on its case."""
        return self.needs_a_person or (self.suspicion is not None and self.upload.case is not None)
