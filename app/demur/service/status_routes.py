"""The routes that describe the service."""

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import PlainTextResponse

from demur.schema import ModelList, Status
from demur.service.guards import KeyedRoute
from demur.service.openapi import problems

models_router = APIRouter(tags=["status"], route_class=KeyedRoute)
probes_router = APIRouter(tags=["status"])


@models_router.get("/models", responses=problems(401))
async def models(request: Request) -> ModelList:
    """The models being served."""
    return ModelList(models=[predictor.info for predictor in request.app.state.pipeline.predictors.values()])


@probes_router.get("/healthz", responses=problems(503))
async def healthz(request: Request) -> Status:
    """Fails if the inference worker has died or hangs. Restart the service then."""
    if not request.app.state.pipeline.batcher.healthy:
        raise HTTPException(503, "The inference worker has died or hangs. Restart the service.")
    return Status()


@probes_router.get("/readyz", responses=problems(503))
async def readyz(request: Request) -> Status:
    """Succeeds once every model is loaded and warm. Until then, and while draining, the port is closed."""
    return await healthz(request)


@probes_router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
