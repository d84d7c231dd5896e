"""Bound the work in hand. Used on the event loop only."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from starlette.exceptions import HTTPException

from demur.service.metrics import Metrics
from demur.service.settings import Settings


@dataclass
class Ticket:
    """One request's share of the queue."""

    images: int = 0
    size: int = 0


class Admission:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self.max_images, self.max_size = settings.max_queue, settings.max_queued_bytes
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

    def extend(self, ticket: Ticket, *, images: int = 0, size: int = 0) -> None:
        """Grow a ticket to at least this much, or refuse at once."""
        more_images, more_size = max(0, images - ticket.images), max(0, size - ticket.size)
        if self.held.images + more_images > self.max_images or self.held.size + more_size > self.max_size:
            raise HTTPException(503, "The queue is full. Try again after the time in Retry-After.")
        for holder in (ticket, self.held):
            holder.images += more_images
            holder.size += more_size
