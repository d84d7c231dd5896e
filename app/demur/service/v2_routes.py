"""The Open Inference Protocol over HTTP, for the clients of Triton and KServe."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Request, Response

from demur import __version__
from demur.errors import NotFoundError
from demur.predictor import Predictor
from demur.service.guards import ModelRoute, UploadRoute
from demur.service.running import running
from demur.service.settings import Settings
from demur.service.status_routes import healthz, readyz
from demur.service.tensors import HEADER_LENGTH, INPUT, OUTPUTS, read_request, write_response

MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


async def live(request: Request) -> dict[str, bool]:
    await healthz(request)
    return {"live": True}


async def ready(request: Request) -> dict[str, bool]:
    await readyz(request)
    return {"ready": True}


async def server_metadata() -> dict[str, Any]:
    return {"name": "demur", "version": __version__, "extensions": ["binary_tensor_data"]}


async def model_metadata(request: Request) -> dict[str, Any]:
    model = _named(request).info
    outputs = [{"name": name, "datatype": datatype, "shape": [-1]} for name, (datatype, _) in OUTPUTS.items()]
    return {"name": model.name, "versions": [model.version], "platform": "demur", "inputs": [INPUT], "outputs": outputs}


async def model_ready(request: Request) -> dict[str, Any]:
    return {"name": _named(request).name} | await ready(request)


async def infer(
    request: Request, header_length: Annotated[int | None, Header(alias=HEADER_LENGTH, ge=0)] = None
) -> Response:
    """The protocol has no place for one image's error. So all are decoded before any is decided."""
    predictor, pipeline = _named(request), running(request).pipeline
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "The body is compressed. Send it as it is: image files are compressed already.")
    most = request.app.state.settings.batch_limit
    asked, images = await asyncio.to_thread(read_request, await request.body(), header_length, most)
    request.app.state.admission.extend(request.state.ticket, images=len(images))

    uploads = [asked.parameters.upload(image) for image in images]
    predictions = await pipeline.predict_all_or_none(predictor, uploads, request.state.request_id)
    head, tails = write_response(asked, predictions)
    if not tails:
        return Response(head, media_type="application/json")
    return Response(b"".join([head, *tails]), 200, {HEADER_LENGTH: str(len(head))}, "application/octet-stream")


def v2_routers(settings: Settings) -> list[APIRouter]:
    probes = APIRouter(include_in_schema=False)
    probes.add_api_route("/v2/health/live", live)
    probes.add_api_route("/v2/health/ready", ready)
    models = APIRouter(include_in_schema=False, route_class=ModelRoute)
    models.add_api_route("/v2", server_metadata)
    uploads = APIRouter(include_in_schema=False, route_class=UploadRoute, max_body_size=settings.max_body_bytes)
    for path in MODEL_PATHS:
        models.add_api_route(path, model_metadata)
        models.add_api_route(f"{path}/ready", model_ready)
        uploads.add_api_route(f"{path}/infer", infer, methods=["POST"])
    return [probes, models, uploads]


def _named(request: Request) -> Predictor:
    predictor = running(request).registry.get(request.path_params["name"])
    if request.path_params.get("version", predictor.info.version) != predictor.info.version:
        raise NotFoundError(f"The only version of {predictor.name} here is {predictor.info.version}.")
    return predictor
