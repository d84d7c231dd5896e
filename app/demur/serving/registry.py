"""The models being served, and their shadows. A request keeps the one that it began with, so a reload drops none."""

import logging
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

from demur.bundle import BUNDLED, load_bundle, models_in
from demur.errors import ConflictError, DemurError, ModelError, NotFoundError, RecordError
from demur.predictor import Predictor
from demur.runtime.options import SamplerOptions
from demur.serving.settings import Settings
from demur.storage import cache_dir

log = logging.getLogger(__name__)


class Registry:
    """`welcome` is told of each model before it answers, and may refuse it. `announce` is told once it does.

    `promoted` are the names whose shadow is to be live from the start.
    """

    def __init__(
        self,
        predictors: list[Predictor],
        settings: Settings,
        welcome: Callable[[Predictor], None],
        announce: Callable[[Predictor], None],
        shadows: Mapping[str, Predictor] = MappingProxyType({}),
        promoted: Collection[str] = (),
    ) -> None:
        self._settings, self._welcome, self._announce = settings, welcome, announce
        self._predictors = {predictor.name: predictor for predictor in predictors}
        self.shadows, self.promoted = dict(shadows), set[str]()
        self.one_change = threading.RLock()
        for name in promoted:
            self._change_places(name)
        for predictor in self:
            welcome(predictor)
            announce(predictor)

    def __iter__(self) -> Iterator[Predictor]:
        return iter(self._predictors.values())

    def get(self, name: str | None) -> Predictor:
        """With no name, the first."""
        if name is None:
            return next(iter(self))
        if name not in self._predictors:
            raise NotFoundError(f"There is no such model. Use one of: {', '.join(self._predictors)}.")
        return self._predictors[name]

    def shadow_of(self, name: str) -> Predictor:
        if self.get(name).name not in self.shadows:
            raise NotFoundError(f"{name} has no shadow. Start the server with --shadow {name}=FOLDER.")
        return self.shadows[name]

    def reload(self, name: str) -> Predictor:
        with self.one_change:
            old = self.get(name)
            with _as_a_conflict(old):
                new = _load_again(old, self._settings)
                self._welcome(new)
            self._predictors = self._predictors | {name: new}
            self._announce(new)
            self._reload_shadow(new)
            return new

    def swap(self, name: str, record: Callable[[], None] = lambda: None) -> Predictor:
        """The shadow goes live once it is warm and `record` has returned, and the live model becomes the shadow."""
        with self.one_change:
            new = self.shadow_of(name)
            with _as_a_conflict(self.get(name)):
                self._welcome(new)
            record()
            self._change_places(name)
            self._announce(new)
            log.info(
                "%s is now version %s, and %s is its shadow.", name, new.info.version, self.shadows[name].info.version
            )
            return new

    def _change_places(self, name: str) -> None:
        old = self._predictors[name]
        self._predictors = self._predictors | {name: self.shadows[name]}
        self.shadows[name] = old
        self.promoted ^= {name}

    def _reload_shadow(self, live: Predictor) -> None:
        """A bad folder there must not fail the live model's reload."""
        if old := self.shadows.get(live.name):
            try:
                self.shadows[live.name] = _as_a_shadow_of(live, _load_again(old, self._settings))
            except DemurError as error:
                log.error("The shadow of %s stays at version %s: %s", live.name, old.info.version, error)


@contextmanager
def _as_a_conflict(old: Predictor) -> Iterator[None]:
    try:
        yield
    except RecordError:  # not the model's fault, and worth a retry
        raise
    except DemurError as error:
        raise ConflictError(f"{str(error).removesuffix('.')}. Version {old.info.version} serves on.") from error


def load_predictors(settings: Settings) -> list[Predictor]:
    predictors: dict[str, Predictor] = {}
    for entry in settings.models or BUNDLED:
        several = [] if (Path(entry) / "model.json").exists() else models_in(Path(entry))
        for model in [*map(str, several)] or [entry]:
            predictor = _load(model, settings)
            if predictors.setdefault(predictor.name, predictor) is not predictor:
                raise ModelError(f"Two models are named {predictor.name!r}. Rename one of their folders.")
    return list(predictors.values())


def load_shadows(live: Mapping[str, Predictor], settings: Settings) -> dict[str, Predictor]:
    """Each takes the name of the model that it shadows, under which it would answer if promoted."""
    shadows = {}
    for name, _, folder in (entry.partition("=") for entry in settings.shadow):
        if name not in live:
            raise ModelError(f"--shadow names {name!r}, which is not served. Use one of: {', '.join(live)}.")
        shadows[name] = _as_a_shadow_of(live[name], _load(folder, settings, name))
        log.info("That is its shadow, from %s.", folder)
    return shadows


def _as_a_shadow_of(live: Predictor, shadow: Predictor) -> Predictor:
    live.task.require_like(live.name, shadow.task, str(shadow.folder))
    if not live.task.is_one_class:
        raise ModelError(f"Only a classifier can have a shadow. Compare {live.name} with `demur evaluate --against`.")
    return shadow


def _load(model: str | Path, settings: Settings, name: str | None = None) -> Predictor:
    predictor = load_model(model, settings, name)
    certified = "certified" if predictor.certificate else "not certified"
    log.info("Loaded %s %s: %s, %s.", predictor.name, predictor.info.version, predictor.sampler.engine.name, certified)
    return predictor


def load_model(model: str | Path, settings: Settings, name: str | None = None) -> Predictor:
    """By default it is named after its folder."""
    bundle = load_bundle(model)
    return Predictor(
        replace(bundle, name=name or bundle.name),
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


def _load_again(old: Predictor, settings: Settings) -> Predictor:
    if old.folder is None:
        raise ModelError(f"{old.name} did not come from a folder.")
    new = _load(old.folder, settings, old.name)
    if new.task.name != old.task.name:
        raise ModelError(f"{old.folder} now does the task {new.task.name}, which callers of {old.name} do not expect.")
    if old.certificate and new.manifest.certificate and not new.certificate:
        raise ModelError(f"The certificate in {old.folder} does not hold for the model there.")
    return new
