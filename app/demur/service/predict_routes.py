"""The routes that take images."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import APIRouter, File, HTTPException, Query, Request, Response, UploadFile
from pydantic import BaseModel, Field

from demur.decision import DEFAULT_SOURCE, Upload
from demur.images.decoding import Job
from demur.predictor import DEFAULT_TOP_K, Predictor
from demur.schema import BatchItem, BatchResult, Prediction
from demur.service.guards import UploadRoute
from demur.service.json_body import images_in, is_json
from demur.service.names import CaseId, SourceName
from demur.service.openapi import RAW_BODY, problems
from demur.service.problems import SEND_AN_IMAGE, problem_for
from demur.service.running import running
from demur.service.settings import Settings

FILE_FIELDS = ("file", "files")
MAX_DRAWS = 1_000_000  # numbers in one response


class Options(BaseModel):
    top_k: int = Field(DEFAULT_TOP_K, ge=1, description="How many classes to list.")
    include: Literal["samples"] | None = Field(None, description="`samples` adds `draws`.")
    frame: int | None = Field(None, ge=0, description="The frame of a multi-frame file, from 0.")
    source: SourceName = Field(DEFAULT_SOURCE, description="The device or site that made the image.")
    case: CaseId | None = Field(None, description="The slide, study or patient that it belongs to.")

    def upload(self, content: bytes) -> Upload:
        return Upload(content, self.frame, self.source or DEFAULT_SOURCE, self.case or None)


Asked = Annotated[Options, Query()]
OneFile = Annotated[UploadFile | None, File(description="The image.")]
ManyFiles = Annotated[list[UploadFile] | None, File(description="The images, one part each.")]


async def predict(request: Request, options: Asked, file: OneFile = None) -> Prediction:
    """Classify one image with the first model. Abstaining is a 200."""
    return await _one(request, running(request).registry.get(None), options)


async def predict_with_model(request: Request, name: str, options: Asked, file: OneFile = None) -> Prediction:
    """Classify one image with the named model."""
    return await _one(request, running(request).registry.get(name), options)


async def predict_batch(request: Request, options: Asked, file: ManyFiles = None) -> BatchResult:
    """Classify several images with the first model. A bad file fails alone."""
    return await _many(request, running(request).registry.get(None), options)


async def predict_batch_with_model(request: Request, name: str, options: Asked, file: ManyFiles = None) -> BatchResult:
    """Classify several images with the named model."""
    return await _many(request, running(request).registry.get(name), options)


async def preview(
    request: Request, name: str, frame: Annotated[int | None, Query(ge=0)] = None, file: OneFile = None
) -> Response:
    """The image as the named model sees it, as a PNG. Nothing is decided or kept."""
    predictor = running(request).registry.get(name)
    [(_, data)] = await _uploads(request, most=1)
    job = Job(data, predictor.manifest.preprocessing, frame, predictor.max_pixels)
    return Response(await running(request).pipeline.picture(job), media_type="image/png")


def predict_routers(settings: Settings) -> list[APIRouter]:
    def router(max_files: int, routes: dict[str, Any]) -> APIRouter:
        made = APIRouter(
            tags=["predict"],
            route_class=UploadRoute,
            responses=problems(400, 401, 404, 408, 413, 415, 422, 500, 503, 504),
            max_body_size=settings.max_body_bytes,
            form_limits={"max_files": max_files, "max_fields": 16, "max_part_size": 4096},
        )
        for path, endpoint in routes.items():
            made.add_api_route(path, endpoint, methods=["POST"], openapi_extra=RAW_BODY)
        return made

    single = router(1, {"/predict": predict, "/models/{name}/predict": predict_with_model})
    picture: dict[int | str, dict[str, Any]] = {200: {"content": {"image/png": {}}}}
    single.post("/models/{name}/preview", openapi_extra=RAW_BODY, response_class=Response, responses=picture)(preview)
    return [
        single,
        router(
            settings.batch_limit,
            {"/predict/batch": predict_batch, "/models/{name}/predict/batch": predict_batch_with_model},
        ),
    ]


async def _uploads(request: Request, most: int) -> list[tuple[str | None, bytes]]:
    """(file name, content) of each image. FastAPI has already parsed the form, within its limits."""
    if "content-type" not in request.headers:  # only a multipart body still has one
        body = await request.body()
        contents = await asyncio.to_thread(images_in, body) if is_json(body) else [body] if body else []
        uploads: list[tuple[str | None, bytes]] = [(None, content) for content in contents]
    else:
        parts = [(key, part) for key, part in (await request.form()).multi_items() if not isinstance(part, str)]
        if any(key not in FILE_FIELDS for key, _ in parts):
            raise HTTPException(422, f"A file came in a field with another name. {SEND_AN_IMAGE}")
        uploads = []
        for _, part in parts:
            uploads.append((part.filename, await part.read()))
            await part.close()  # or it would wait in memory twice
    if not uploads:
        raise HTTPException(422, f"The request holds no image. {SEND_AN_IMAGE}")
    if len(uploads) > most:
        raise HTTPException(400, "Too many files")
    return uploads


async def _classify(request: Request, predictor: Predictor, options: Options, data: bytes) -> Prediction:
    return await running(request).pipeline.predict(
        predictor,
        options.upload(data),
        top_k=options.top_k,
        draws=options.include == "samples",
        request_id=request.state.request_id,
    )


def _require_few_draws(predictor: Predictor, options: Options, images: int) -> None:
    draws = images * predictor.info.samples * min(options.top_k, len(predictor.info.labels))
    if options.include == "samples" and draws > MAX_DRAWS:
        raise HTTPException(422, f"That is {draws:,} draws, and the limit is {MAX_DRAWS:,}. Lower top_k.")


async def _one(request: Request, predictor: Predictor, options: Options) -> Prediction:
    [(_, data)] = await _uploads(request, most=1)
    _require_few_draws(predictor, options, images=1)
    return await _classify(request, predictor, options, data)


async def _many(request: Request, predictor: Predictor, options: Options) -> BatchResult:
    uploads = await _uploads(request, most=request.app.state.settings.batch_limit)
    _require_few_draws(predictor, options, images=len(uploads))
    request.app.state.admission.extend(request.state.ticket, images=len(uploads))

    async def item(index: int, filename: str | None, data: bytes) -> BatchItem:
        try:
            return BatchItem(
                index=index, filename=filename, prediction=await _classify(request, predictor, options, data)
            )
        except Exception as error:
            problem = problem_for(error, request.state.request_id)
            request.app.state.metrics.batch_failures.labels(problem.status).inc()
            return BatchItem(index=index, filename=filename, error=problem)

    results = await asyncio.gather(*(item(index, *upload) for index, upload in enumerate(uploads)))
    unavailable = [each.error for each in results if each.error and each.error.status == 503]
    if unavailable and not any(each.prediction for each in results):
        raise HTTPException(503, unavailable[0].detail)
    return BatchResult(results=results, request_id=request.state.request_id)
