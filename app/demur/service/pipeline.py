"""An upload's way through the service: decode, infer, record. None of it runs on the event loop."""

import asyncio
import hashlib
from collections.abc import Awaitable, Iterable
from typing import TypeVar

from demur.decision import Upload
from demur.images import Pixels, decoding
from demur.images.display import as_png
from demur.images.reading import SMALL_BYTES
from demur.predictor import Predictor
from demur.runtime.engine import usable_cores
from demur.schema import Prediction
from demur.service import audit
from demur.service.batcher import Batcher, Job
from demur.service.decoders import Decoders
from demur.service.linux import return_freed_memory
from demur.service.metrics import Metrics
from demur.service.oversight import Draft, Oversight
from demur.service.recorder import Recorder
from demur.service.settings import Settings
from demur.triage.assessment import Assessment
from demur.watch.signs import signs_of

STUCK_SECONDS = 60

Result = TypeVar("Result")


class Pipeline:
    def __init__(self, settings: Settings, metrics: Metrics, oversight: Oversight, *, all_onnx: bool) -> None:
        self.metrics = metrics
        cores, stuck_after = (
            settings.threads or usable_cores(),
            max(STUCK_SECONDS, 2 * settings.request_timeout_seconds),
        )
        return_freed_memory()
        self.decoders = Decoders(settings, cores)
        self.batcher = Batcher(
            metrics,
            workers=2 if all_onnx and cores > 1 else 1,  # one fills the cores while the other runs Python
            max_batch_size=settings.max_batch_size,
            stuck_after_seconds=stuck_after,
        )
        self.recorder = Recorder(oversight, [audit.record, metrics.count], stuck_after / 2)

    @property
    def fault(self) -> str | None:
        """What only a restart can mend."""
        if not self.batcher.healthy:
            return "The inference worker has died or hangs."
        return None if self.recorder.healthy else "Decisions cannot be recorded: the log is blocked, closed or full."

    async def predict(
        self, predictor: Predictor, upload: Upload, *, top_k: int, draws: bool, request_id: str
    ) -> Prediction:
        """Cancelling this drops whatever work has not begun."""
        pixels = await self._decode(predictor, upload)
        return await self._decide(predictor, upload, pixels, top_k, draws, request_id)

    async def predict_all_or_none(
        self, predictor: Predictor, uploads: list[Upload], request_id: str
    ) -> list[Prediction]:
        """If one image cannot be read, none is decided."""
        decoded = await _all_of(self._decode(predictor, upload) for upload in uploads)
        pairs = zip(uploads, decoded, strict=True)
        return await _all_of(self._decide(predictor, upload, pixels, 1, False, request_id) for upload, pixels in pairs)

    async def picture(self, job: decoding.Job) -> bytes:
        pixels = await self.decoders.read(job)
        return await asyncio.to_thread(as_png, pixels)

    def close(self) -> None:
        self.decoders.close()
        self.batcher.close()
        self.recorder.close()

    async def _decode(self, predictor: Predictor, upload: Upload) -> Pixels:
        job = decoding.Job(upload.content, predictor.manifest.preprocessing, upload.frame, predictor.max_pixels)
        with self.metrics.stage_seconds.labels("decode").time():
            return await self.decoders.read(job)

    async def _decide(
        self, predictor: Predictor, upload: Upload, pixels: Pixels, top_k: int, draws: bool, request_id: str
    ) -> Prediction:
        def conclude(found: Assessment, row: int) -> Draft:
            own = predictor.describe(found, row, top_k=top_k, draws=draws, request_id=request_id, frame=upload.frame)
            is_watched = predictor.reference and own.guarantee
            signs = signs_of(pixels, found, row, own.uncertainty.score) if is_watched else None
            return Draft(own, upload, sha256.hexdigest(), int(found.mean[row].argmax()), signs)

        is_small = len(upload.content) <= SMALL_BYTES
        sha256 = hashlib.sha256(upload.content) if is_small else await asyncio.to_thread(hashlib.sha256, upload.content)
        draft = await asyncio.wrap_future(self.batcher.submit(Job(predictor, pixels, conclude)))
        return (await asyncio.wrap_future(self.recorder.submit(draft))).prediction


async def _all_of(steps: Iterable[Awaitable[Result]]) -> list[Result]:
    """The first failure ends the others."""
    tasks = [asyncio.ensure_future(step) for step in steps]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
