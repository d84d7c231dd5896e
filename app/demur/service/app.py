"""Put the HTTP door together."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, TextIO

from fastapi import APIRouter, FastAPI
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from demur import __version__
from demur.errors import DemurError
from demur.predictor import Predictor
from demur.service.http.access import Keys
from demur.service.http.envelope import Envelope
from demur.service.http.openapi import complete_document
from demur.service.http.problems import respond_to_error
from demur.service.page import page_router
from demur.service.routes.predict import predict_router
from demur.service.routes.status import models_router, no_database_router, probes_router
from demur.service.routes.v2 import v2_routers
from demur.service.routes.watch import operator_router, watch_router
from demur.serving.core import Core
from demur.serving.metrics import Metrics
from demur.serving.settings import Settings

if TYPE_CHECKING:
    from demur.hospital.doors import Doors


def create_app(
    settings: Settings | None = None, predictors: list[Predictor] | None = None, *, decision_log: TextIO | None = None
) -> FastAPI:
    """Without `predictors`, the models named in the settings load when the app starts.

    It has one worker, unless the settings ask for more. With no `decision_log`, the handlers of the logger
    `demur.audit` get each decision's line.
    """
    settings, metrics = settings or Settings(), Metrics()

    def start() -> Core:
        if app.state.core is None:
            app.state.core = Core(settings, predictors, metrics=metrics, decision_log=decision_log)
            try:
                app.state.doors = _hospital_doors(app.state.core)
            except BaseException:
                stop()
                raise
        core: Core = app.state.core
        return core

    def stop() -> None:
        core, doors = app.state.core, app.state.doors
        if doors:
            doors.close()
        app.state.core = app.state.doors = None
        core.close()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        await asyncio.to_thread(start)
        if app.state.doors:
            app.state.doors.open(asyncio.get_running_loop())
        yield
        await asyncio.to_thread(stop)

    app = FastAPI(
        title="Demur",
        summary="Class probabilities, their variance, and whether a person should look.",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.settings, app.state.metrics, app.state.keys = settings, metrics, Keys(settings)
    app.state.core = app.state.doors = None
    app.state.start, app.state.stop = start, stop  # for a server that opens its port only once the models are warm

    routers = [predict_router, models_router, watch_router, operator_router, probes_router, page_router]
    for router in routers + v2_routers() + _review_routers(settings):
        app.include_router(router)
    for kind in (HTTPException, RequestValidationError, DemurError):
        app.add_exception_handler(kind, respond_to_error)
    app.add_middleware(Envelope, settings=settings, metrics=metrics)
    complete_document(app, has_keys=settings.has_keys)
    return app


def _hospital_doors(core: Core) -> "Doors | None":
    if core.settings.dicom_port is None and not core.settings.destinations:
        return None
    from demur.hospital.doors import Doors

    return Doors(core)


def _review_routers(settings: Settings) -> list[APIRouter]:
    if settings.database is None:
        return [no_database_router]
    from demur.service.routes.cases import case_routers
    from demur.service.routes.outbox import outbox_routers
    from demur.service.routes.readers import readers_router
    from demur.service.routes.review import review_routers
    from demur.service.routes.shadow import shadow_routers

    return [*review_routers, *case_routers, *shadow_routers, *outbox_routers, readers_router]
