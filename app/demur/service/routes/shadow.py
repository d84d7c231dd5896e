"""The routes that show a model's shadow, and make it the live one."""

from contextlib import suppress

from fastapi import HTTPException, Request
from pydantic import ConfigDict

from demur.errors import DatabaseError
from demur.schema import ModelInfo
from demur.schema.shadow import ShadowReport
from demur.schema.watch import Explanation, Ruling
from demur.service.http.access import ModelRoute, OperatorRoute, core_of
from demur.service.http.options import warn
from demur.service.routes.review import record_router, reviewed_of
from demur.serving import promotion
from demur.serving.shadow_report import shadow_report

for_any_key, for_operators = shadow_routers = record_router(ModelRoute), record_router(OperatorRoute)


class PromotionRuling(Ruling):
    model_config = ConfigDict(extra="forbid")  # with its version misspelt, it could swap the wrong way

    reason: Explanation = ""
    version: str | None = None
    """That is meant to be live, here or in the query. With it, a request that is sent twice does not go back again."""


@for_any_key.get("/models/{name}/shadow")
def shadow(request: Request, name: str) -> ShadowReport:
    """The shadow beside the live model, on the same images and by the same verdicts."""
    core = core_of(request)
    fault = core.shadowings[name].fault if name in core.shadowings else None
    return shadow_report(name, core.registry, reviewed_of(request), fault)


@for_operators.post("/models/{name}/promote")
def promote(
    request: Request, name: str, ruling: PromotionRuling | None = None, version: str | None = None
) -> ModelInfo:
    """Make the shadow the live model, on all replicas. The other becomes the shadow, so promoting that goes back."""
    core, ruling = core_of(request), ruling or PromotionRuling()
    if ruling.version and version and ruling.version != version:
        raise HTTPException(422, "The query and the body name different versions.")
    operator, version = request.state.caller.name, ruling.version or version
    model = promotion.promote(
        name, core.registry, core.oversight, operator=operator, reason=ruling.reason, version=version
    )
    with suppress(DatabaseError):  # it is promoted by now, and the answer must say so
        if shadow(request, name).live.exceeds_its_promise:
            warn(request, "The audit shows this version wrong more often than it promises.")
    return core.oversight.as_served(model)
