"""Decode the files that are not small. They wait in two lanes, so that none waits behind much costlier ones."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from demur.errors import OverloadError
from demur.images.decoding import Job
from demur.images.geometry import Decoded
from demur.images.reading import read_if_ordinary, read_large
from demur.processes import NICENESS, lower_priority
from demur.serving.settings import Settings

FEWEST_ORDINARY_DECODERS = 2
SHARE_OF_THE_QUEUE = 3 / 4  # that one lane may hold


class Lane:
    """Threads that each drive a decoder's process, and a bound on what may wait for them."""

    def __init__(self, read: Callable[[Job, float], Decoded | None], threads: int, capacity: int) -> None:
        self.room = capacity
        self._read = read
        # A decoder inherits this priority, which is the workers' own. So it gets as much of a busy core as they do.
        self.pool = ThreadPoolExecutor(threads, "lane", partial(lower_priority, NICENESS))

    async def read(self, job: Job, deadline: float) -> Decoded | None:
        if not self.room:
            raise OverloadError("Too many large images are waiting.")
        self.room -= 1
        pending = [job]
        try:
            return await asyncio.wrap_future(self.pool.submit(lambda: self._read_packed(pending[0], deadline)))
        finally:
            self.room += 1
            pending.clear()  # a cancelled call stays in the pool's queue, and would keep its file in memory

    def _read_packed(self, job: Job, deadline: float) -> Decoded | None:
        decoded = self._read(job, deadline)
        return None if decoded is None else decoded.packed()


class Lanes:
    """Used on the event loop only."""

    def __init__(self, settings: Settings) -> None:
        capacity = max(settings.batch_limit, int(settings.max_queue * SHARE_OF_THE_QUEUE))
        decoders = max(FEWEST_ORDINARY_DECODERS, settings.workers or 1)
        self.ordinary = Lane(read_if_ordinary, decoders, capacity)
        self.large = Lane(read_large, 1, capacity)

    async def read(self, job: Job, deadline: float) -> Decoded:
        decoded = await self.ordinary.read(job, deadline)
        if decoded is None:
            decoded = await self.large.read(job, deadline)
        assert decoded is not None, "the last lane reads a file, or raises"
        return decoded

    def close(self) -> None:
        for lane in (self.ordinary, self.large):
            lane.pool.shutdown(cancel_futures=True)
