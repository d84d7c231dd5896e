"""Give each image to the next idle worker, in a batch with whatever else waits for its model."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from demur.errors import ModelError
from demur.images.geometry import Decoded
from demur.predictor import Predictor
from demur.processes import NICENESS, lower_priority
from demur.serving.batcher import Batcher
from demur.serving.metrics import Metrics
from demur.serving.settings import Settings
from demur.serving.work import Assignment, Done, Opinion, Result, work
from demur.serving.worker_process import WorkerProcess

Work = Callable[[Predictor | None, list[Assignment]], Done]


@dataclass(frozen=True)
class Queued:
    assignment: Assignment
    predictor: Predictor | None  # without one, the image is only decoded
    since: float = field(default_factory=time.perf_counter)


class Workers:
    """A single worker runs in the server's own process, and several in one process each.

    A model that needs torch, as any on a GPU does, stays in the server: one copy, and one batch for all.
    """

    def __init__(self, settings: Settings, metrics: Metrics, *, on_a_gpu: bool, stuck_seconds: float) -> None:
        self._settings, self._metrics, self._stuck_seconds = settings, metrics, stuck_seconds
        count = settings.workers or 1
        metrics.workers.set(count)
        self.processes: list[WorkerProcess] = []
        with ExitStack() as stack:
            if count == 1:  # one batch fills the cores while the other runs Python
                self.queue = self._batcher([work] * min(2, settings.cores))
            else:
                self._start_processes(count, stack)
                self.queue = self._batcher([process.work for process in self.processes], are_threads=False)
            stack.callback(self.queue.close)
            self.torch_queue = self._batcher([work] * (2 if on_a_gpu else 1))  # one is copied while the other runs
            stack.callback(self.torch_queue.close)
            self.close = stack.pop_all().close

    async def assess_file(self, predictor: Predictor, assignment: Assignment) -> Opinion | None:
        """None if the file turns out not to be small."""
        if _needs_torch(predictor):
            decoded = await self.queue.submit(Queued(assignment, predictor=None))
            return await self.assess_decoded(predictor, assignment, decoded) if isinstance(decoded, Decoded) else None
        opinion = await self.queue.submit(Queued(assignment, predictor))
        return opinion if isinstance(opinion, Opinion) else None

    async def assess_decoded(self, predictor: Predictor, assignment: Assignment, decoded: Decoded) -> Opinion:
        queue = self.torch_queue if _needs_torch(predictor) else self.queue
        opinion = await queue.submit(Queued(replace(assignment, image=decoded), predictor))
        assert isinstance(opinion, Opinion), "a model turns pixels into an opinion, or raises"
        return opinion

    def load(self, predictor: Predictor) -> None:
        """Into every process, or into none."""
        if _needs_torch(predictor):
            return
        try:
            self._in_each_process(lambda process: process.load(predictor))
        except ModelError:
            self._in_each_process(lambda process: process.forget(predictor))
            raise

    @property
    def fault(self) -> str | None:
        for queue in (self.queue, self.torch_queue):
            if queue.has_failed or queue.busy_seconds >= self._stuck_seconds:
                return "Inference has failed or hangs."
        if any(process.cannot_start for process in self.processes):
            return "A worker has ended, and no other will start."
        return None

    def _start_processes(self, count: int, stack: ExitStack) -> None:
        for _ in range(count):
            process = WorkerProcess(
                threads=max(1, self._settings.cores // count),
                patience_seconds=self._stuck_seconds / 2,
                on_restart=self._metrics.worker_restarts.inc,
            )
            self.processes.append(process)
            stack.callback(process.close)
        self._in_each_process(WorkerProcess.start)

    def _in_each_process(self, step: Callable[[WorkerProcess], None]) -> None:
        with ThreadPoolExecutor(self._settings.cores) as pool:
            list(pool.map(step, self.processes))

    def _batcher(self, workers: Sequence[Work], *, are_threads: bool = True) -> Batcher[Queued, Result]:
        return Batcher(
            [partial(self._run_batch, worker) for worker in workers],
            may_join=self._may_join,
            start_thread=partial(lower_priority, NICENESS) if are_threads else None,
        )

    def _may_join(self, queued: Queued, batch: list[Queued]) -> bool:
        predictor, limit = batch[0].predictor, self._settings.max_batch_size
        if predictor:
            limit = min(limit, predictor.batch_size_limit)
        return queued.predictor is predictor and len(batch) < limit

    def _run_batch(self, worker: Work, batch: list[Queued]) -> list[Result]:
        began, metrics = time.perf_counter(), self._metrics
        done = worker(batch[0].predictor, [queued.assignment for queued in batch])

        for seconds in done.decode_seconds:
            metrics.decode_seconds.observe(seconds)
        answered = [queued for queued, result in zip(batch, done.results, strict=True) if isinstance(result, Opinion)]
        for queued in answered:
            metrics.queue_seconds.observe(began - queued.since)
            metrics.inference_seconds.observe(done.inference_seconds)
        if answered:
            metrics.batch_size.observe(len(answered))
        return done.results


def _needs_torch(predictor: Predictor) -> bool:
    return predictor.sampler.engine.name != "onnx"
