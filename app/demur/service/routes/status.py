"""The routes that describe the service."""

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.responses import PlainTextResponse

from demur.errors import DatabaseFullError
from demur.schema import ModelList, Status
from demur.schema.access import Access
from demur.service.http.access import ABILITIES, Keys, ModelRoute, core_of
from demur.service.http.openapi import problems

models_router = APIRouter(tags=["status"], route_class=ModelRoute)
probes_router = APIRouter(tags=["status"])
no_database_router = APIRouter(include_in_schema=False)


@models_router.get("/models", responses=problems(401))
async def models(request: Request) -> ModelList:
    """The models being served."""
    core = core_of(request)
    return ModelList(models=[core.oversight.as_served(predictor.info) for predictor in core.registry])


@probes_router.get("/access")
async def access(request: Request, response: Response) -> Access:
    """What the key that is sent may do here, or what can be done without one."""
    keys: Keys = request.app.state.keys
    caller = keys.owner_of(request.headers.get("authorization", ""))
    response.headers["Cache-Control"] = "no-store"
    return Access(
        name=caller.name if caller else None,
        role=caller.role if caller else None,
        has_keys=keys.guard_the_rest,
        has_database=request.app.state.settings.database is not None,
        may=[ability for ability, route in ABILITIES.items() if route.admits(keys, caller)],
    )


@probes_router.head("/healthz", include_in_schema=False)
@probes_router.get("/healthz", responses=problems(503))
async def healthz(request: Request) -> Status:
    """Fails if images can no longer be classified or recorded. Restart the service then."""
    if fault := core_of(request).fault:
        raise HTTPException(503, f"{fault} Restart the service.")
    return Status()


@probes_router.head("/readyz", include_in_schema=False)
@probes_router.get("/readyz", responses=problems(503))
async def readyz(request: Request) -> Status:
    """Also fails while no decision can be stored. While starting or draining, the port is closed."""
    fault = core_of(request).database_fault
    if isinstance(fault, DatabaseFullError):
        raise HTTPException(503, str(fault))
    if fault:
        raise HTTPException(503, "The review database is down. The log says why. Service resumes when it is back.")
    return await healthz(request)


@probes_router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus."""
    return Response(generate_latest(request.app.state.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def no_database() -> None:
    raise HTTPException(404, "This server keeps no decisions or cases. Start it with --database FILE.")


OF_A_MODEL = [f"/models/{{name}}/{part}" for part in ("disagreements", "readers", "pictures", "shadow", "promote")]
OF_THE_OUTBOX = ["/outbox", "/outbox/{rest:path}"]
OF_THE_RECORD = ["/reviews", "/reviews/claim", "/readings", "/decisions/{rest:path}", "/cases", "/cases/{rest:path}"]
for path in (*OF_THE_RECORD, *OF_A_MODEL, *OF_THE_OUTBOX):
    no_database_router.add_api_route(path, no_database, methods=["GET", "POST", "PUT", "DELETE"])
