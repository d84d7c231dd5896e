"""The routes that take images."""

import asyncio
from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from demur.decision import Upload
from demur.schema import BatchItem, BatchResult, Prediction
from demur.service.http.access import UploadRoute, core_of
from demur.service.http.openapi import problems, upload_operation
from demur.service.http.options import ignoring_a_stray_frame
from demur.service.http.problems import problem_for
from demur.service.http.uploads import SentFile, admitted, decide, read_files, while_the_client_waits
from demur.serving.admission import Ticket

MAX_DRAWS = 1_000_000  # numbers in one response
NOT_THE_IMAGES_FAULT = (503, 504)
PREVIEW_OPTIONS = ("frame",)
PICTURE: dict[int | str, dict[str, Any]] = {200: {"content": {"image/png": {}}}}

predict_router = APIRouter(
    tags=["predict"], route_class=UploadRoute, responses=problems(400, 401, 403, 404, 408, 413, 415, 422, 500, 503, 504)
)


@predict_router.post("/predict", response_model=Prediction, openapi_extra=upload_operation("predict"))
async def predict(request: Request) -> Response:
    """Answer for one image with the first model. Abstaining is a 200."""
    with admitted(request) as ticket:
        [sent] = await read_files(request, ticket, most=1)
        _require_few_draws(request, [sent.upload])
        with while_the_client_waits(request):
            [decision] = await decide(request, [sent.upload], ticket)
    return _reply(request, decision.prediction)


@predict_router.post(
    "/models/{name}/predict", response_model=Prediction, openapi_extra=upload_operation("predict_with_model")
)
async def predict_with_model(request: Request, name: str) -> Response:
    """Answer for one image with the named model."""
    return await predict(request)


@predict_router.post(
    "/predict/batch", response_model=BatchResult, openapi_extra=upload_operation("predict_batch", many=True)
)
async def predict_batch(request: Request) -> Response:
    """Answer for several images with the first model. A bad file fails alone."""
    core = core_of(request)
    with admitted(request) as ticket:
        files = await read_files(request, ticket, most=core.settings.batch_limit)
        core.registry.get(files[0].upload.model)  # an unknown model is the request's fault, not each image's
        _require_few_draws(request, [sent.upload for sent in files])
        core.admission.extend(ticket, images=len(files))
        with while_the_client_waits(request):
            results = await asyncio.gather(*(_item(request, index, sent, ticket) for index, sent in enumerate(files)))

    worth_a_retry = [item.error for item in results if item.error and item.error.status in NOT_THE_IMAGES_FAULT]
    if worth_a_retry and not any(item.prediction for item in results):
        raise HTTPException(worth_a_retry[0].status, worth_a_retry[0].detail)
    return _reply(request, BatchResult(results=results, request_id=request.state.request_id))


@predict_router.post(
    "/models/{name}/predict/batch",
    response_model=BatchResult,
    openapi_extra=upload_operation("predict_batch_with_model", many=True),
)
async def predict_batch_with_model(request: Request, name: str) -> Response:
    """Answer for several images with the named model."""
    return await predict_batch(request)


@predict_router.post(
    "/models/{name}/preview",
    response_class=Response,
    responses=PICTURE,
    openapi_extra=upload_operation("preview", options=PREVIEW_OPTIONS),
)
async def preview(request: Request, name: str) -> Response:
    """The image as the named model sees it, as a PNG: for a mask, in its own shape. Nothing is decided or kept."""
    core = core_of(request)
    with admitted(request) as ticket:
        [sent] = await read_files(request, ticket, most=1, options=PREVIEW_OPTIONS)
        core.admission.extend(ticket, images=1)
        with while_the_client_waits(request):
            png = await ignoring_a_stray_frame(request, [sent.upload], lambda uploads: core.preview(uploads[0]))
    return Response(png, media_type="image/png")


async def _item(request: Request, index: int, sent: SentFile, ticket: Ticket) -> BatchItem:
    try:
        [decision] = await decide(request, [sent.upload], ticket)
    except Exception as error:
        problem = problem_for(error, request.state.request_id)
        core_of(request).metrics.batch_failures.labels(problem.status).inc()
        return BatchItem(index=index, filename=sent.filename, error=problem)
    return BatchItem(index=index, filename=sent.filename, prediction=decision.prediction)


def _require_few_draws(request: Request, uploads: Sequence[Upload]) -> None:
    draws = 0
    for upload in uploads:
        if upload.draws:
            predictor = core_of(request).registry.get(upload.model)
            labels = len(predictor.task.labels)
            draws += predictor.info.samples * (min(upload.top_k, labels) if predictor.task.is_one_class else labels)
    if draws > MAX_DRAWS:
        raise HTTPException(422, f"That is {draws:,} draws, and the limit is {MAX_DRAWS:,}. Lower top_k.")


def _reply(request: Request, answer: Prediction | BatchResult) -> Response:
    """As JSON already, since FastAPI would validate it once more."""
    if request.state.warnings:
        answer = answer.model_copy(update={"warnings": request.state.warnings})
    return Response(answer.model_dump_json(), media_type="application/json")
