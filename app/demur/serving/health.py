"""Whether decisions can be recorded. That the database can be read says nothing of it."""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from demur.errors import DatabaseError
from demur.schema import Prediction
from demur.serving.oversight import Draft

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Refusal:
    """Enough of a request that could not be recorded to try its like again."""

    prediction: Prediction
    size: int  # of its largest image
    time: float = field(default_factory=time.monotonic)


class Health:
    """A failure stands until the keeper has seen the same work succeed."""

    def __init__(self) -> None:
        self.error: DatabaseError | None = None
        self.refusal: Refusal | None = None
        self._lock = threading.Lock()

    def fail(self, error: DatabaseError, refused: Sequence[Draft] = ()) -> None:
        with self._lock:
            if self.error is None:
                log.error("%s", error)
            self.error = type(error)(str(error))  # without its traceback, whose frames hold uploads
            if refused:
                largest = max(len(draft.upload.content) for draft in refused)
                self.refusal = Refusal(refused[0].opinion.prediction, largest)

    def recover(self, from_error: DatabaseError | None) -> None:
        """Unless it has failed again since."""
        with self._lock:
            if self.error is not None and self.error is from_error:
                self.error = self.refusal = None
                log.info("The review database is back.")
