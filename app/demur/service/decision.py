"""What the service decided about one image. Every sink gets the same record."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from demur.schema import Prediction


@dataclass(frozen=True)
class Decision:
    prediction: Prediction
    image_sha256: str
    frame: int | None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # a request id is the client's, and may repeat
    time: datetime = field(default_factory=lambda: datetime.now(UTC))


Sink = Callable[[Decision], None]
