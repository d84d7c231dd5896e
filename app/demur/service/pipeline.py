"""An upload's way through the service: decode, infer, record. None of it runs on the event loop."""

import asyncio
import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from demur.decision import Upload
from demur.images import Pixels
from demur.predictor import Predictor
from demur.runtime.engine import usable_cores
from demur.schema import Prediction
from demur.service import audit
from demur.service.batcher import Batcher, Job
from demur.service.linux import return_freed_memory, yield_to_event_loop
from demur.service.metrics import Metrics
from demur.service.oversight import Draft, Oversight
from demur.service.recorder import Recorder
from demur.service.settings import Settings
from demur.triage.assessment import Assessment
from demur.watch.signs import signs_of

MAX_DECODERS = 8

Decoded = TypeVar("Decoded")


class Pipeline:
    def __init__(self, settings: Settings, metrics: Metrics, oversight: Oversight, *, all_onnx: bool) -> None:
        self.metrics = metrics
        cores, stuck_after = settings.threads or usable_cores(), max(60, 2 * settings.request_timeout_seconds)
        return_freed_memory()
        self._decoders = ThreadPoolExecutor(min(max(2, cores), MAX_DECODERS), "decode", yield_to_event_loop)
        self.batcher = Batcher(
            metrics,
            workers=2 if all_onnx and cores > 1 else 1,  # one fills the cores while the other runs Python
            max_batch_size=settings.max_batch_size,
            stuck_after_seconds=stuck_after,
        )
        self.recorder = Recorder(oversight, [audit.record, metrics.count], stuck_after)

    @property
    def fault(self) -> str | None:
        """What only a restart can mend."""
        if not self.batcher.healthy:
            return "The inference worker has died or hangs."
        return None if self.recorder.healthy else "Decisions cannot be recorded."

    async def predict(
        self, predictor: Predictor, upload: Upload, *, top_k: int, draws: bool, request_id: str
    ) -> Prediction:
        """Cancelling this drops whatever work has not begun."""

        def decode() -> tuple[Pixels, str]:
            with self.metrics.stage_seconds.labels("decode").time():
                return predictor.read(upload.content, upload.frame), hashlib.sha256(upload.content).hexdigest()

        def conclude(found: Assessment, row: int) -> Draft:
            own = predictor.describe(found, row, top_k=top_k, draws=draws, request_id=request_id, frame=upload.frame)
            is_watched = predictor.reference and own.guarantee
            signs = signs_of(pixels, found, row, own.uncertainty.score) if is_watched else None
            return Draft(own, upload, sha256, int(found.mean[row].argmax()), signs)

        pixels, sha256 = await self.decode(decode)
        draft = await asyncio.wrap_future(self.batcher.submit(Job(predictor, pixels, conclude)))
        return (await asyncio.wrap_future(self.recorder.submit(draft))).prediction

    async def decode(self, work: Callable[[], Decoded]) -> Decoded:
        pending = [work]
        try:
            return await asyncio.wrap_future(self._decoders.submit(lambda: pending[0]()))
        finally:
            pending.clear()  # a cancelled task stays in the pool's queue, and would keep its upload alive

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)
        self.batcher.close()
        self.recorder.close()
