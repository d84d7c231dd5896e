"""The routes that show a model's standing, and those by which an operator changes it."""

from fastapi import APIRouter, Request, Response
from pydantic import ValidationError
from starlette.types import Message

from demur.decision import DEFAULT_SOURCE
from demur.errors import ConflictError
from demur.schema import ModelInfo
from demur.schema.watch import Explanation, Ruling, WatchReport
from demur.service.http.access import Handler, ModelRoute, OperatorRoute, core_of
from demur.service.http.openapi import problems
from demur.service.http.options import SourceName, warn
from demur.serving.watch_report import watch_report

watch_router = APIRouter(tags=["watch"], route_class=ModelRoute, responses=problems(401, 404, 422, 503))
operator_router = APIRouter(
    tags=["watch"],
    route_class=OperatorRoute,
    responses=problems(400, 401, 403, 404, 409, 413, 422, 503),
)


class ReloadRuling(Ruling):
    reason: Explanation = ""


class ReloadRoute(OperatorRoute):
    """Released programs may send any body, since it was once ignored. So one that is no ruling is left out."""

    async def run(self, handler: Handler, request: Request) -> Response:
        async def with_a_ruling_or_none(request: Request) -> Response:
            body = await request.body()
            if _is_a_ruling(body, request.headers.get("content-type", "")):
                return await handler(request)
            if len(body) > len(b"{}"):
                warn(request, "The body was ignored, since it is not application/json with a valid reason.")
            return await handler(Request(request.scope, _no_body))

        return await super().run(with_a_ruling_or_none, request)


def _is_a_ruling(body: bytes, content_type: str) -> bool:
    try:
        ReloadRuling.model_validate_json(body)
    except ValidationError:
        return False
    return content_type.lower().startswith("application/json")


async def _no_body() -> Message:
    return {"type": "http.request"}


class SourceRuling(Ruling):
    source: SourceName | None = None
    """Here, or in the query. By default, that of the images that name none."""


@watch_router.get("/models/{name}/watch")
def watch(request: Request, name: str) -> WatchReport:
    """By source, the evidence for drift; and the audit's counts, error bounds and conclusion."""
    core = core_of(request)
    return watch_report(core.registry.get(name), core.oversight, core.auditor, core.registry.shadows.get(name))


def reload(request: Request, name: str, reinstate: bool = False, ruling: ReloadRuling | None = None) -> ModelInfo:
    """Load the model's folder again, and its shadow's. If the folder is bad, the old model serves on.

    On a replica whose folder lags, that would take all replicas back to a replaced version, which needs `reinstate`.
    """
    core = core_of(request)
    with core.registry.one_change:
        core.oversight.refresh()
        was_behind = core.oversight.is_behind(core.registry.get(name).info)
        promotion = core.oversight.standing.latest_promotion.get(name)
        model = core.registry.reload(name).info
        core.oversight.refresh()
        if core.oversight.standing.latest_promotion.get(name) != promotion:
            raise ConflictError(f"A version of {name} was promoted meanwhile, which this would undo. Try again.")
        if was_behind and core.oversight.is_behind(model) and not reinstate:
            raise ConflictError(
                f"This replica's folder still has version {model.version}, which a reload has replaced. "
                "Update the folder, or return to that version on all replicas with ?reinstate=true."
            )
        core.oversight.note_reload(model, request.state.caller.name, ruling.reason if ruling else "")
    return core.oversight.as_served(model)


operator_router.add_api_route("/models/{name}/reload", reload, methods=["POST"], route_class_override=ReloadRoute)


@operator_router.post("/models/{name}/reset")
def reset(request: Request, name: str, ruling: SourceRuling, source: SourceName = "") -> WatchReport:
    """Give a source its guarantee back, once the cause is mended. Its watch starts afresh, as does a broken audit."""
    core = core_of(request)
    if source and ruling.source and source != ruling.source:
        warn(request, "The query and the body differ on source, so the body's was ignored.")
    source = source or ruling.source or DEFAULT_SOURCE
    core.oversight.reset(core.registry.get(name).info, source, request.state.caller.name, ruling.reason)
    return watch(request, name)


@operator_router.post("/models/{name}/resume")
def resume(request: Request, name: str, ruling: Ruling) -> WatchReport:
    """Lift a suspension without a new certificate. The audit starts afresh."""
    core = core_of(request)
    core.oversight.resume(core.registry.get(name).info, request.state.caller.name, ruling.reason)
    return watch(request, name)
