"""Three lanes for decoding, so that an image never waits behind much costlier ones."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from starlette.exceptions import HTTPException

from demur.images import Pixels
from demur.images.decoding import Job
from demur.images.reading import read_if_ordinary, read_if_small, read_large
from demur.service.linux import yield_to_event_loop
from demur.service.settings import Settings

MAX_THREADS = 8
ORDINARY_CHILDREN = 2

Result = TypeVar("Result")


class Lane:
    """Threads, and a bound on what may wait for them. Used on the event loop only."""

    def __init__(self, threads: int, capacity: int) -> None:
        self.pool = ThreadPoolExecutor(threads, "decode", yield_to_event_loop)
        self.room = capacity

    async def run(self, work: Callable[[], Result]) -> Result:
        if not self.room:
            raise HTTPException(503, "Too many large images are waiting. Try again after the time in Retry-After.")
        pending = [work]
        self.room -= 1
        try:
            return await asyncio.wrap_future(self.pool.submit(lambda: pending[0]()))
        finally:
            self.room += 1
            pending.clear()  # a cancelled task stays in the pool's queue, and would keep its upload alive


class Decoders:
    def __init__(self, settings: Settings, cores: int) -> None:
        self.seconds = settings.request_timeout_seconds
        for_costly = max(settings.batch_limit, settings.max_queue * 3 // 4)
        self.small = Lane(min(max(2, cores), MAX_THREADS), 2 * settings.max_queue)
        self.ordinary = Lane(ORDINARY_CHILDREN, for_costly)
        self.large = Lane(1, for_costly)

    async def read(self, job: Job) -> Pixels:
        deadline = time.monotonic() + self.seconds
        for lane, attempt in ((self.small, read_if_small), (self.ordinary, read_if_ordinary)):
            if (pixels := await lane.run(partial(attempt, job))) is not None:
                return pixels
        return await self.large.run(partial(read_large, job, deadline))

    def close(self) -> None:
        for lane in (self.small, self.ordinary, self.large):
            lane.pool.shutdown(cancel_futures=True)
