"""What the service decided about one image. Every sink gets the same record."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from demur.schema import Prediction

DEFAULT_SOURCE = "default"


@dataclass(frozen=True)
class Upload:
    content: bytes = field(repr=False)
    frame: int | None = None
    source: str = DEFAULT_SOURCE  # the device or site that made it
    case: str | None = field(default=None, repr=False)  # the slide, study or patient


@dataclass(frozen=True)
class Decision:
    id: str  # made by the server. A request id is the client's, and may repeat.
    prediction: Prediction
    upload: Upload
    image_sha256: str
    confident: bool  # by the model's own policy, before any watch had a say
    certified: bool  # the certificate is meant for this image, whether or not its guarantee was sent
    audited: bool
    time: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def needs_a_person(self) -> bool:
        return self.prediction.abstain or self.audited
