"""Run the models on worker threads. A batch is whatever is waiting, so an idle server adds no delay."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from demur.errors import InferenceError
from demur.images import Pixels
from demur.predictor import Predictor
from demur.runtime.masks import fixed_noise
from demur.runtime.sampler import is_out_of_memory
from demur.service.linux import yield_to_event_loop
from demur.service.metrics import Metrics
from demur.service.oversight import Draft
from demur.triage.assessment import Assessment

log = logging.getLogger(__name__)

STOPPED = "The inference worker has stopped. Restart the service."


@dataclass(eq=False)
class Job:
    predictor: Predictor
    pixels: Pixels
    conclude: Callable[[Assessment, int], Draft]  # given the batch and this job's row in it
    result: Future[Draft] = field(default_factory=Future)  # cancelling it drops the job
    queued_at: float = field(default_factory=time.perf_counter)


class Batcher:
    def __init__(self, metrics: Metrics, *, workers: int, max_batch_size: int, stuck_after_seconds: float) -> None:
        self.metrics, self.max_batch_size, self.stuck_after_seconds = (metrics, max_batch_size, stuck_after_seconds)
        self._waiting: deque[Job] = deque()
        self._changed = threading.Condition()
        self._open = True
        self._busy_since: dict[int, float] = {}
        self._workers = [threading.Thread(target=self._work, name="inference", daemon=True) for _ in range(workers)]
        for worker in self._workers:
            worker.start()

    @property
    def healthy(self) -> bool:
        oldest = min(self._busy_since.copy().values(), default=time.perf_counter())
        return self._open and time.perf_counter() - oldest < self.stuck_after_seconds

    def submit(self, job: Job) -> Future[Draft]:
        with self._changed:
            if not self._open:
                raise InferenceError(STOPPED)
            self._waiting.append(job)
            self._changed.notify()
        return job.result

    def close(self) -> None:
        self._stop()
        for worker in self._workers:
            worker.join(self.stuck_after_seconds)

    def _work(self) -> None:
        batch: list[Job] = []
        try:
            yield_to_event_loop()
            while batch := self._take():
                self._busy_since[threading.get_ident()] = started = time.perf_counter()
                for job in batch:
                    self.metrics.stage_seconds.labels("queue").observe(started - job.queued_at)
                self._run(batch)
                del self._busy_since[threading.get_ident()]
        except BaseException:
            log.exception("The inference worker died.")
        finally:
            self._stop()
            for job in batch:
                if not job.result.done():
                    job.result.set_exception(InferenceError(STOPPED))

    def _take(self) -> list[Job]:
        """The oldest live job, and others for the same model. Empty once closed."""
        batch: list[Job] = []
        with self._changed:
            while self._open and not batch:
                self._changed.wait_for(lambda: self._waiting or not self._open)
                for job in list(self._waiting):
                    has_room = len(batch) < min(self.max_batch_size, job.predictor.batch_size_limit)
                    if has_room and (not batch or job.predictor is batch[0].predictor):
                        self._waiting.remove(job)
                        if job.result.set_running_or_notify_cancel():
                            batch.append(job)
        return batch

    def _run(self, batch: list[Job]) -> None:
        started = time.perf_counter()
        try:
            assessment = batch[0].predictor.assess([job.pixels for job in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0].result.set_exception(error)
                _require_working(batch[0].predictor, error)
            else:  # one by one, so that only the image at fault fails
                for job in batch:
                    self._run([job])
            return
        seconds = time.perf_counter() - started
        self.metrics.batch_size.observe(len(batch))
        for row, job in enumerate(batch):
            self.metrics.stage_seconds.labels("inference").observe(seconds)
            try:
                job.result.set_result(job.conclude(assessment, row))
            except Exception as error:
                job.result.set_exception(error)

    def _stop(self) -> None:
        with self._changed:
            self._open = False
            self._changed.notify_all()
            while self._waiting:
                if (result := self._waiting.popleft().result).set_running_or_notify_cancel():
                    result.set_exception(InferenceError(STOPPED))


def _require_working(predictor: Predictor, error: Exception) -> None:
    """After some errors, as with CUDA, every later call fails too. Then this raises, which ends the worker."""
    if not is_out_of_memory(error):
        predictor.sampler(fixed_noise(1, *predictor.manifest.input_shape))
