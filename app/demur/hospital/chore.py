"""Work that repeats on a thread of its own, and outlives whatever goes wrong in one turn."""

import logging
import threading
import traceback
from abc import ABC, abstractmethod
from contextlib import suppress

from demur.errors import DatabaseError

log = logging.getLogger(__name__)


class Chore(ABC):
    def __init__(self, name: str, pause_seconds: float, closing_seconds: float = 5) -> None:
        self.closing = threading.Event()
        self._pause_seconds, self._closing_seconds = pause_seconds, closing_seconds
        self._thread = threading.Thread(target=self._repeat, name=name, daemon=True)

    @abstractmethod
    def turn(self) -> bool:
        """Returns whether to go on at once."""

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self.closing.set()
        if self._thread.is_alive():
            self._thread.join(self._closing_seconds)  # whatever hangs must not hold up the exit

    def _repeat(self) -> None:
        while not self.closing.is_set():
            has_more = False
            try:
                with suppress(DatabaseError):  # the keeper tells the operator
                    has_more = self.turn()
            except Exception as error:
                log.error("The %s failed: %s", self._thread.name, without_its_message(error))
            if not has_more:
                self.closing.wait(self._pause_seconds)


def without_its_message(error: BaseException) -> str:
    """What was raised, and where. A library's message may quote a patient's name, or a file's."""
    places = [f"{frame.name}, line {frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)[-3:]]
    return f"{type(error).__name__} in {' < '.join(reversed(places))}."
