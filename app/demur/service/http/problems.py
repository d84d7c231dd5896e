"""Every failure leaves as application/problem+json (RFC 9457)."""

import logging
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Scope

from demur.errors import (
    ConflictError,
    DatabaseFullError,
    DeadlineError,
    ImageError,
    ImageTooLargeError,
    InferenceError,
    NotFoundError,
    OverloadError,
    RecordError,
    RefusedError,
    UnknownFormatError,
)
from demur.schema import Problem

log = logging.getLogger(__name__)

MEDIA_TYPE = "application/problem+json"
CLIENT_LEFT = 499
NO_RECORD = "The record cannot be read or written: the database or the decision log is down or full. Try again."
STATUSES = {
    UnknownFormatError: 415,
    ImageTooLargeError: 413,
    ImageError: 422,
    InferenceError: 500,
    NotFoundError: 404,
    ConflictError: 409,
    RefusedError: 422,
    DeadlineError: 504,
}
RETRY_AFTER = {"Retry-After": "1"}
# The framework's own refusals, with what to change.
ADVICE = {
    "Not Found": "There is no such route. /docs lists them.",
    "Method Not Allowed": "This route takes another method. The Allow header names it.",
}


def problem_for(error: Exception, request_id: str) -> Problem:
    status, detail = _diagnose(error, request_id)
    error.__traceback__ = error.__context__ = None  # their frames hold the upload, in a cycle that is slow to be freed
    title = "Client Closed Request" if status == CLIENT_LEFT else HTTPStatus(status).phrase
    return Problem(title=title, status=status, detail=detail, request_id=request_id)


async def respond_to_error(request: Request, error: Exception) -> Response:
    problem = problem_for(error, request.state.request_id)
    headers = error.headers if isinstance(error, HTTPException) else None
    if problem.status == 503:
        headers = RETRY_AFTER
    if f"{path_within_app(request.scope)}/".startswith("/v2/"):  # as the Open Inference Protocol has it
        return JSONResponse({"error": problem.detail}, problem.status, headers)
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def path_within_app(scope: Scope) -> str:
    """Without a proxy's prefix, whether or not the proxy has stripped it."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "")
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


def _diagnose(error: Exception, request_id: str) -> tuple[int, str]:
    if isinstance(error, HTTPException):
        return error.status_code, ADVICE.get(error.detail, error.detail)
    if isinstance(error, RequestValidationError):  # whose own report would echo the upload
        return 422, " ".join(dict.fromkeys(map(_fault, error.errors())))
    if isinstance(error, OverloadError):
        return 503, f"{error} Try again after the time in Retry-After."
    if isinstance(error, RecordError):
        log.error("Request %s failed: %s", request_id, error)
        return 503, str(error) if isinstance(error, DatabaseFullError) else NO_RECORD
    if isinstance(error, InferenceError):
        log.error("Request %s failed: %s", request_id, error)
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return status, str(error)
    log.error("Request %s failed.", request_id, exc_info=error)
    return 500, "The server failed, so a person must look at this image. Its log has the cause, under the request id."


def _fault(fault: dict[str, Any]) -> str:
    place, *names = fault["loc"]
    message = fault["msg"].removeprefix("Value error, ")
    if fault["type"] == "value_error" and not names:  # of the body's fields together
        return f"{message}."
    if place == "body" and not (names and isinstance(names[0], str)):
        return "The body must be a JSON object, sent as application/json."
    return f"{names[0]}: {message}."
