"""The parts of the OpenAPI document that FastAPI cannot see in a signature."""

from typing import Any

from fastapi import FastAPI

from demur.service.problems import MEDIA_TYPE

MEANINGS = {
    400: "The form is malformed, or holds too many files.",
    401: "The API key is missing or wrong.",
    403: "The key does not allow this.",
    404: "There is no such model, decision or case.",
    408: "The upload stalled.",
    409: "The request does not fit the present state.",
    413: "The body or the image is too large.",
    415: "The file is in no format that Demur reads.",
    422: "The image cannot be read faithfully, or a parameter is wrong.",
    500: "The model failed. Treat it as an abstention.",
    503: "The queue is full, or the service or its database cannot work.",
    504: "The deadline passed.",
}
BINARY = {"schema": {"type": "string", "format": "binary"}}
BASE64 = {"schema": {"type": "object", "properties": {"image": {"type": "string", "contentEncoding": "base64"}}}}
RAW_BODY = {"requestBody": {"content": {"application/octet-stream": BINARY, "application/json": BASE64}}}


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": MEANINGS[status], "content": content} for status in statuses}


def describe_api_keys(app: FastAPI) -> None:
    """Marks each route that can answer 401, so that /docs offers to send a key."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"api_key": {"type": "http", "scheme": "bearer"}}
    for methods in document["paths"].values():
        for operation in methods.values():
            if "401" in operation["responses"]:
                operation["security"] = [{"api_key": []}]
