"""The routes that show a model's shadow, and make it the live one."""

from fastapi import Request
from pydantic import ConfigDict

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
    operator, version = request.state.caller.name, ruling.version or version
    before = shadow(request, name)
    model = promotion.promote(
        name, core.registry, core.oversight, operator=operator, reason=ruling.reason, version=version
    )
    if any(each.exceeds_its_promise for each in (before.live, before.shadow) if each.model.version == model.version):
        warn(request, "The random sample shows this version wrong more often than it promises.")
    return core.oversight.as_served(model)
