"""The models being served. A request keeps the one that it began with, so a reload drops none."""

import logging
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from demur.bundle import BUNDLED, models_in
from demur.errors import ConflictError, DemurError, ModelError, NotFoundError, RecordError
from demur.predictor import Predictor
from demur.runtime.options import SamplerOptions
from demur.serving.settings import Settings
from demur.storage import cache_dir

log = logging.getLogger(__name__)


class Registry:
    """`welcome` is told of each model before it answers, and may refuse it."""

    def __init__(self, predictors: list[Predictor], settings: Settings, welcome: Callable[[Predictor], None]) -> None:
        self._settings, self._welcome = settings, welcome
        self._predictors = {predictor.name: predictor for predictor in predictors}
        self._one_reload = threading.Lock()
        for predictor in predictors:
            welcome(predictor)

    def __iter__(self) -> Iterator[Predictor]:
        return iter(self._predictors.values())

    def get(self, name: str | None) -> Predictor:
        """With no name, the first."""
        if name is None:
            return next(iter(self))
        if name not in self._predictors:
            raise NotFoundError(f"There is no such model. Use one of: {', '.join(self._predictors)}.")
        return self._predictors[name]

    def reload(self, name: str) -> Predictor:
        with self._one_reload:
            old = self.get(name)
            try:
                new = _load_again(old, self._settings)
                self._welcome(new)
            except RecordError:  # not the model's fault, and worth a retry
                raise
            except DemurError as error:
                raise ConflictError(f"{str(error).removesuffix('.')}. Version {old.info.version} serves on.") from error
            self._predictors = self._predictors | {name: new}
            return new


def load_predictors(settings: Settings) -> list[Predictor]:
    predictors: dict[str, Predictor] = {}
    for entry in settings.models or BUNDLED:
        several = [] if (Path(entry) / "model.json").exists() else models_in(Path(entry))
        for model in [*map(str, several)] or [entry]:
            predictor = _load(model, settings)
            if predictors.setdefault(predictor.name, predictor) is not predictor:
                raise ModelError(f"Two models are named {predictor.name!r}. Rename one of their folders.")
    return list(predictors.values())


def _load(model: str | Path, settings: Settings) -> Predictor:
    predictor = Predictor(
        model,
        samples=settings.samples,
        threshold=settings.threshold,
        precision=settings.precision,
        trust_code=settings.trust_code,
        max_pixels=settings.max_pixels,
        options=SamplerOptions(
            device=settings.device,
            engine=settings.engine,
            threads=settings.cores,
            memory_budget=settings.memory_budget_bytes,
            cache_dir=cache_dir(),
            compile_apart=True,
        ),
    )
    certified = "certified" if predictor.certificate else "not certified"
    log.info("Loaded %s %s: %s, %s.", predictor.name, predictor.info.version, predictor.sampler.engine.name, certified)
    return predictor


def _load_again(old: Predictor, settings: Settings) -> Predictor:
    if old.folder is None:
        raise ModelError(f"{old.name} did not come from a folder.")
    new = _load(old.folder, settings)
    if old.certificate and new.manifest.certificate and not new.certificate:
        raise ModelError(f"The certificate in {old.folder} does not hold for the model there.")
    return new
