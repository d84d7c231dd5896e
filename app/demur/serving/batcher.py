"""Hand waiting items to blocking functions, in batches. A batch is whatever waits, so an idle server adds no delay."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from demur.errors import InferenceError

log = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")
Runner = Callable[[list[Item]], Sequence[Result | Exception]]  # gives each item its result or its error

STOPPED = "A part of the server has stopped. Restart the service."


class Batcher(Generic[Item, Result]):
    """Each runner takes one batch at a time, on a thread. All else happens on the event loop, and needs no lock.

    A runner that raises is beyond repair, and the batcher with it.
    """

    def __init__(
        self,
        runners: Sequence[Runner[Item, Result]],
        *,
        may_join: Callable[[Item, list[Item]], bool] = lambda item, batch: True,
        start_thread: Callable[[], None] | None = None,
    ) -> None:
        self.runners = runners
        self.waiting: dict[asyncio.Future[Result], Item] = {}  # oldest first
        self.has_failed = False
        self._may_join = may_join
        self._idle = list(range(len(runners)))
        self._busy_since: dict[int, float] = {}
        self._threads = ThreadPoolExecutor(len(runners), "batcher", start_thread)
        self._will_dispatch = False

    @property
    def busy_seconds(self) -> float:
        """How long the oldest running batch has taken so far. Any thread may ask."""
        now = time.monotonic()
        return now - min(self._busy_since.copy().values(), default=now)

    async def submit(self, item: Item) -> Result:
        """Cancelling this drops the item, unless its batch has begun."""
        if self.has_failed:
            raise InferenceError(STOPPED)
        loop = asyncio.get_running_loop()
        result: asyncio.Future[Result] = loop.create_future()
        self.waiting[result] = item
        if self._idle and not self._will_dispatch:  # not at once, so that items that came together stay together
            self._will_dispatch = True
            loop.call_soon(self._dispatch)
        try:
            return await result
        finally:
            self.waiting.pop(result, None)

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _dispatch(self) -> None:
        self._will_dispatch = False
        while self._idle and self.waiting:
            results, batch = self._take(most=math.ceil(len(self.waiting) / len(self._idle)))
            runner = self._idle.pop()
            self._busy_since[runner] = time.monotonic()
            self._threads.submit(self._run, runner, batch, results)

    def _take(self, most: int) -> tuple[list[asyncio.Future[Result]], list[Item]]:
        """The oldest item, and the next ones that may join it."""
        results: list[asyncio.Future[Result]] = []
        batch: list[Item] = []
        for result, item in list(self.waiting.items()):
            if not batch or (len(batch) < most and self._may_join(item, batch)):
                del self.waiting[result]
                results.append(result)
                batch.append(item)
        return results, batch

    def _run(self, runner: int, batch: list[Item], results: list[asyncio.Future[Result]]) -> None:
        """The one method that runs on a thread."""
        try:
            outcomes = self.runners[runner](batch)
        except BaseException:
            log.exception("A part of the server has stopped.")
            self.has_failed = True
            outcomes = [InferenceError(STOPPED) for _ in batch]
        del self._busy_since[runner]
        results[0].get_loop().call_soon_threadsafe(self._finish, runner, results, outcomes)

    def _finish(
        self, runner: int, results: list[asyncio.Future[Result]], outcomes: Sequence[Result | Exception]
    ) -> None:
        self._idle.append(runner)
        self._dispatch()
        for result, outcome in zip(results, outcomes, strict=True):
            if result.cancelled():
                continue
            if isinstance(outcome, Exception):
                result.set_exception(outcome)
            else:
                result.set_result(outcome)
