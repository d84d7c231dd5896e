"""The routes that show a model's standing, and those by which an operator changes it."""

from fastapi import APIRouter, Request

from demur.decision import DEFAULT_SOURCE
from demur.schema import ModelInfo
from demur.schema.watch import Ruling, WatchReport
from demur.service.guards import JSON_BODY_BYTES, ModelRoute, OperatorRoute
from demur.service.names import SourceName
from demur.service.openapi import problems
from demur.service.running import running
from demur.service.watch_report import watch_report

watch_router = APIRouter(tags=["watch"], route_class=ModelRoute, responses=problems(401, 404, 422, 503))
operator_router = APIRouter(
    tags=["watch"],
    route_class=OperatorRoute,
    responses=problems(400, 401, 403, 404, 409, 413, 422, 503),
    max_body_size=JSON_BODY_BYTES,
)


@watch_router.get("/models/{name}/watch")
def watch(request: Request, name: str) -> WatchReport:
    """By source, the evidence for drift; and the audit's counts, error bounds and conclusion."""
    service = running(request)
    return watch_report(service.registry.get(name), service.oversight)


@operator_router.post("/models/{name}/reload")
def reload(request: Request, name: str) -> ModelInfo:
    """Load the model's folder again and swap it in. If the folder is bad, the old model serves on."""
    service = running(request)
    model = service.registry.reload(name).info
    service.oversight.note_reload(model, request.state.caller.name)
    return service.oversight.as_served(model)


@operator_router.post("/models/{name}/reset")
def reset(request: Request, name: str, ruling: Ruling, source: SourceName = DEFAULT_SOURCE) -> WatchReport:
    """Give a drifted source its guarantee back, once the cause is mended. Its watch starts afresh."""
    service = running(request)
    service.oversight.reset(service.registry.get(name).info, source, request.state.caller.name, ruling.reason)
    return watch(request, name)


@operator_router.post("/models/{name}/resume")
def resume(request: Request, name: str, ruling: Ruling) -> WatchReport:
    """Lift a suspension without a new certificate. The audit starts afresh."""
    service = running(request)
    service.oversight.resume(service.registry.get(name).info, request.state.caller.name, ruling.reason)
    return watch(request, name)
