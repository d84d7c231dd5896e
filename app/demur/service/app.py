"""Put the service together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartParser

from demur import __version__
from demur.errors import DemurError
from demur.predictor import Predictor
from demur.service.admission import Admission
from demur.service.envelope import Envelope
from demur.service.keys import Keys
from demur.service.metrics import Metrics
from demur.service.openapi import describe_api_keys
from demur.service.page import page_router
from demur.service.predict_routes import predict_routers
from demur.service.problems import respond_to_error
from demur.service.registry import load_predictors
from demur.service.running import Running
from demur.service.settings import Settings
from demur.service.status_routes import models_router, no_database_router, probes_router
from demur.service.v2_routes import v2_routers
from demur.service.watch_routes import operator_router, watch_router


def create_app(settings: Settings | None = None, predictors: list[Predictor] | None = None) -> FastAPI:
    """Without `predictors`, the models named in the settings load when the app starts."""
    settings = settings or Settings()
    metrics = Metrics()
    MultiPartParser.spool_max_size = 0  # never: by default an upload over 1 MiB goes to a temporary file

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(start, app, predictors)
        yield
        app.state.running.close()
        app.state.running = None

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
    app.state.keys, app.state.running = Keys(settings), None
    routers = [*predict_routers(settings), models_router, watch_router, operator_router, probes_router, page_router]
    for router in routers + v2_routers(settings) + _review_routers(settings):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, DemurError):
        app.add_exception_handler(kind, respond_to_error)
    app.add_middleware(Envelope, metrics=metrics, root_path=settings.root_path)
    if app.state.keys.guard_the_rest:
        describe_api_keys(app)
    return app


def start(app: FastAPI, predictors: list[Predictor] | None = None) -> None:
    """Load the models and open the database, unless that has been done."""
    if app.state.running is None:
        settings: Settings = app.state.settings
        app.state.running = Running(predictors or load_predictors(settings), settings, app.state.metrics)


def _review_routers(settings: Settings) -> list[APIRouter]:
    if settings.database is None:
        return [no_database_router]
    from demur.service.review_routes import review_routers

    return review_routers
