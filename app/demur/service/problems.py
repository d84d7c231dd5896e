"""Every failure leaves as application/problem+json (RFC 9457)."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from demur.errors import (
    ConflictError,
    ImageError,
    ImageTooLargeError,
    InferenceError,
    NotFoundError,
    RecordError,
    RefusedError,
    UnknownFormatError,
)
from demur.schema import Problem

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
CLIENT_LEFT = 499
SEND_AN_IMAGE = "Send the image as the multipart file `file`, with a file name, as the raw body, or in base64 as JSON."
NO_RECORD = "The record cannot be read or written: the database or the log is down or full. Try again."
STATUSES = {
    UnknownFormatError: 415,
    ImageTooLargeError: 413,
    ImageError: 422,
    InferenceError: 500,
    NotFoundError: 404,
    ConflictError: 409,
    RefusedError: 422,
}
RETRY_AFTER = {"Retry-After": "1"}
# The framework's own refusals, by how they begin, with what to change.
ADVICE = {
    "Not Found": "There is no such route. /docs lists them.",
    "Method Not Allowed": "This route takes another method. The Allow header names it.",
    "Content Too Large": "The body is over the size limit. Send less, or raise DEMUR_MAX_BODY_BYTES.",
    "Too many files": "Too many files: /predict takes one image, and /predict/batch up to DEMUR_MAX_BATCH_FILES.",
    "Too many fields": f"The form has too many fields that are not files. {SEND_AN_IMAGE}",
    "Part exceeded": f"The form has a long field that is not a file. {SEND_AN_IMAGE}",
}


def problem_for(error: Exception, request_id: str) -> Problem:
    status, detail = _diagnose(error, request_id)
    title = "Client Closed Request" if status == CLIENT_LEFT else HTTPStatus(status).phrase
    return Problem(title=title, status=status, detail=detail, request_id=request_id)


async def respond_to_error(request: Request, error: Exception) -> Response:
    problem = problem_for(error, request.state.request_id)
    headers = RETRY_AFTER if problem.status == 503 else error.headers if isinstance(error, HTTPException) else None
    if getattr(request.scope.get("route"), "path", "").startswith("/v2"):  # as the Open Inference Protocol has it
        return JSONResponse({"error": problem.detail}, problem.status, headers)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def _diagnose(error: Exception, request_id: str) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        advice = (text for start, text in ADVICE.items() if error.detail.startswith(start))
        return error.status_code, next(advice, error.detail)
    if isinstance(error, RequestValidationError):  # whose own report would echo the upload
        return 422, " ".join(dict.fromkeys(map(_fault, error.errors())))
    if isinstance(error, RecordError):
        log.error("Request %s failed: %s", request_id, error)
        return 503, NO_RECORD
    if isinstance(error, InferenceError):
        log.error("Request %s failed: %s", request_id, error)
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    log.error("Request %s failed.", request_id, exc_info=error)
    return (500, "The server failed, so a person must look at this image. Its log has the cause, under the request id.")


def _fault(fault: dict[str, Any]) -> str:
    place, *names = fault["loc"]
    if place == "body" and names[:1] == ["file"]:
        return SEND_AN_IMAGE
    if place == "body" and not (names and isinstance(names[0], str)):
        return "The body must be a JSON object, sent as application/json."
    return f"{names[0]}: {fault['msg'].removeprefix('Value error, ')}."
