"""The parts of a running service, started and stopped in order."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from starlette.requests import Request

from demur.predictor import Predictor
from demur.service.metrics import Metrics
from demur.service.oversight import Oversight
from demur.service.pipeline import Pipeline
from demur.service.registry import Registry
from demur.service.settings import Settings
from demur.service.watch_metrics import WatchCollector

if TYPE_CHECKING:
    from demur.service.keeper import Keeper


class Running:
    """The database's modules are imported only where there is one, since that slows the start."""

    def __init__(self, predictors: list[Predictor], settings: Settings, metrics: Metrics) -> None:
        self.metrics = metrics
        self.keeper: Keeper | None = None
        with ExitStack() as stack:
            if settings.database is None:
                self.oversight = Oversight(settings)
                self.registry = Registry(predictors, settings, self._admit)
            else:
                from demur.review.database import Database
                from demur.service import keeper, reviewed

                self.oversight = reviewed.Reviewed(settings, Database(settings.database.get_secret_value()))
                stack.callback(self.oversight.database.close)
                self.registry = Registry(predictors, settings, self._admit)
                self.keeper = keeper.Keeper(self.oversight, self.registry, metrics)
                stack.callback(self.keeper.close)
            all_onnx = all(predictor.sampler.engine.name == "onnx" for predictor in predictors)
            self.pipeline = Pipeline(settings, metrics, self.oversight, all_onnx=all_onnx)
            stack.callback(self.pipeline.close)

            collector = WatchCollector(self.registry, self.oversight)
            metrics.registry.register(collector)
            stack.callback(metrics.registry.unregister, collector)
            self.close = stack.pop_all().close

    def _admit(self, predictor: Predictor) -> None:
        self.oversight.admit(predictor)
        self.metrics.announce(predictor)


def running(request: Request) -> Running:
    found: Running = request.app.state.running
    return found
