"""Put the service together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser

from demur import __version__
from demur.errors import DemurError
from demur.predictor import Predictor
from demur.service.admission import Admission
from demur.service.envelope import Envelope
from demur.service.metrics import Metrics
from demur.service.openapi import describe_api_keys
from demur.service.page import page_router
from demur.service.pipeline import Pipeline, load_predictors
from demur.service.predict_routes import predict_routers
from demur.service.problems import respond_to_error
from demur.service.settings import Settings
from demur.service.status_routes import models_router, probes_router


def create_app(settings: Settings | None = None, predictors: list[Predictor] | None = None) -> FastAPI:
    """Without `predictors`, the models named in the settings load when the app starts."""
    settings = settings or Settings()
    metrics = Metrics()
    MultiPartParser.spool_max_size = 0  # never: by default an upload over 1 MiB goes to a temporary file

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        loaded = predictors or await asyncio.to_thread(load_predictors, settings)
        app.state.pipeline = Pipeline(loaded, settings, metrics)
        yield
        app.state.pipeline.close()

    app = FastAPI(
        title="Demur",
        summary="Class probabilities, their variance, and whether a person should look.",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings, app.state.metrics, app.state.admission = (settings, metrics, Admission(settings, metrics))
    for router in (*predict_routers(settings), models_router, probes_router, page_router):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, DemurError):
        app.add_exception_handler(kind, respond_to_error)
    app.add_middleware(Envelope, metrics=metrics)
    if settings.api_keys:
        describe_api_keys(app)
    return app
