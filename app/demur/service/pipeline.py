"""An upload's way through the service: decode, queue, infer. None of it runs on the event loop."""

import asyncio
import hashlib
import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from demur.bundle import BUNDLED, models_in
from demur.errors import ModelError
from demur.images import Pixels
from demur.predictor import Predictor
from demur.runtime.engine import usable_cores
from demur.runtime.options import SamplerOptions
from demur.schema import Prediction
from demur.service import audit
from demur.service.batcher import Batcher, Job
from demur.service.decision import Decision, Sink
from demur.service.linux import return_freed_memory, yield_to_event_loop
from demur.service.metrics import Metrics
from demur.service.settings import Settings
from demur.storage import cache_dir
from demur.triage.assessment import Assessment

log = logging.getLogger(__name__)

MAX_DECODERS = 8


def load_predictors(settings: Settings) -> list[Predictor]:
    options = SamplerOptions(
        device=settings.device,
        engine=settings.engine,
        threads=settings.threads or usable_cores(),
        memory_budget=settings.memory_budget_bytes,
        cache_dir=cache_dir(),
    )
    predictors: dict[str, Predictor] = {}
    for entry in settings.models or BUNDLED:
        several = [] if (Path(entry) / "model.json").exists() else models_in(Path(entry))
        for model in [*map(str, several)] or [entry]:
            predictor = Predictor(
                model,
                samples=settings.samples,
                threshold=settings.threshold,
                precision=settings.precision,
                trust_code=settings.trust_code,
                max_pixels=settings.max_pixels,
                options=options,
            )
            if predictors.setdefault(predictor.name, predictor) is not predictor:
                raise ModelError(f"Two models are named {predictor.name!r}. Rename one of their folders.")
            certified = "certified" if predictor.certificate else "not certified"
            log.info(
                "Loaded %s %s: %s, %s.",
                predictor.name,
                predictor.info.version,
                predictor.sampler.engine.name,
                certified,
            )
    return list(predictors.values())


class Pipeline:
    def __init__(self, predictors: list[Predictor], settings: Settings, metrics: Metrics) -> None:
        self.predictors = {predictor.name: predictor for predictor in predictors}
        self.metrics = metrics
        self.sinks: list[Sink] = [audit.record, metrics.count]
        for predictor in predictors:
            metrics.announce(predictor)
        cores = settings.threads or usable_cores()
        all_onnx = all(predictor.sampler.engine.name == "onnx" for predictor in predictors)
        return_freed_memory()
        self._decoders = ThreadPoolExecutor(min(max(2, cores), MAX_DECODERS), "decode", yield_to_event_loop)
        self.batcher = Batcher(
            metrics,
            workers=2 if all_onnx and cores > 1 else 1,  # one fills the cores while the other runs Python
            max_batch_size=settings.max_batch_size,
            stuck_after_seconds=max(60, 2 * settings.request_timeout_seconds),
        )

    async def predict(
        self, predictor: Predictor, data: bytes, *, frame: int | None, top_k: int, draws: bool, request_id: str
    ) -> Prediction:
        """Cancelling this drops whatever work has not begun."""

        def decode() -> tuple[Pixels, str]:
            with self.metrics.stage_seconds.labels("decode").time():
                return predictor.read(data, frame), hashlib.sha256(data).hexdigest()

        def conclude(assessment: Assessment, row: int) -> Prediction:
            prediction = predictor.describe(
                assessment, row, top_k=top_k, draws=draws, request_id=request_id, frame=frame
            )
            decision = Decision(prediction, sha256, frame)
            for sink in self.sinks:
                sink(decision)
            return prediction

        try:
            pixels, sha256 = await asyncio.wrap_future(self._decoders.submit(decode))
        finally:
            data = b""  # a cancelled task stays in the pool's queue, and would keep the upload alive
        return await asyncio.wrap_future(self.batcher.submit(Job(predictor, pixels, conclude)))

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)
        self.batcher.close()
