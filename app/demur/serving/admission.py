"""Bound the work in hand. Used on the event loop only."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from demur.errors import OverloadError
from demur.serving.metrics import Metrics
from demur.serving.settings import Settings

SMALL_BODY = 2**20
SHARE_FOR_LARGE_BODIES = 7 / 8  # the rest is kept for small ones


@dataclass
class Ticket:
    """One request's share of the queue."""

    deadline: float  # on the clock of `time.monotonic`
    images: int = 0
    size: int = 0  # in bytes

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()


class Admission:
    """A door takes a ticket before it reads anything, and extends it as the bytes arrive."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.settings = settings
        self.images = self.size = 0  # of all tickets
        self._room_for_large_bodies = max(settings.max_body_bytes, SHARE_FOR_LARGE_BODIES * settings.max_queued_bytes)
        metrics.queue_capacity.set(settings.max_queue)
        metrics.queue_depth.set_function(lambda: self.images)
        metrics.queued_bytes.set_function(lambda: self.size)

    @contextmanager
    def ticket(self, expected_size: int = 0) -> Iterator[Ticket]:
        """Refuses at once if one such upload would not fit. Nothing is held yet, so a slow sender holds little."""
        self._require_room(images=1, size=expected_size, is_large=expected_size > SMALL_BODY)
        ticket = Ticket(deadline=time.monotonic() + self.settings.request_timeout_seconds)
        try:
            yield ticket
        finally:
            self.images -= ticket.images
            self.size -= ticket.size

    def extend(self, ticket: Ticket, *, images: int = 0, size: int = 0) -> None:
        """Grow a ticket to at least this much, or refuse at once."""
        more_images, more_size = max(0, images - ticket.images), max(0, size - ticket.size)
        self._require_room(images=more_images, size=more_size, is_large=size > SMALL_BODY)
        ticket.images += more_images
        ticket.size += more_size
        self.images += more_images
        self.size += more_size

    def _require_room(self, *, images: int, size: int, is_large: bool) -> None:
        max_size = self._room_for_large_bodies if is_large else self.settings.max_queued_bytes
        too_many = self.images + images > self.settings.max_queue
        too_large = size > 0 and self.size + size > max_size
        if too_many or too_large:
            raise OverloadError("The queue is full.")
