"""Bound the work in hand. Used on the event loop only."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from demur.service.metrics import Metrics
from demur.service.settings import Settings

SMALL_BODY = 2**20
SHARE_FOR_LARGE_BODIES = 7 / 8


@dataclass
class Ticket:
    """One request's share of the queue."""

    images: int = 0
    size: int = 0


class Admission:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.max_images, self.max_size = settings.max_queue, settings.max_queued_bytes
        self.max_size_if_large = max(settings.max_body_bytes, SHARE_FOR_LARGE_BODIES * self.max_size)
        self.held = Ticket()
        metrics.queue_capacity.set(self.max_images)
        metrics.queue_depth.set_function(lambda: self.held.images)
        metrics.queued_bytes.set_function(lambda: self.held.size)

    @contextmanager
    def ticket(self) -> Iterator[Ticket]:
        ticket = Ticket()
        try:
            yield ticket
        finally:
            self.held.images -= ticket.images
            self.held.size -= ticket.size

    def require_room(self, *, images: int, size: int, is_large: bool) -> None:
        """For this much more. Large bodies leave some of it to small ones."""
        max_size = self.max_size_if_large if is_large else self.max_size
        if self.held.images + images > self.max_images or (size and self.held.size + size > max_size):
            raise HTTPException(503, "The queue is full. Try again after the time in Retry-After.")

    def extend(self, ticket: Ticket, *, images: int = 0, size: int = 0) -> None:
        """Grow a ticket to at least this much, or refuse at once."""
        more_images, more_size = max(0, images - ticket.images), max(0, size - ticket.size)
        self.require_room(images=more_images, size=more_size, is_large=size > SMALL_BODY)
        for holder in (ticket, self.held):
            holder.images += more_images
            holder.size += more_size
