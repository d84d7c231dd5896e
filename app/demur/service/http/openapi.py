"""The parts of the OpenAPI document that FastAPI cannot see in a signature."""

from collections.abc import Collection
from typing import Any

from fastapi import FastAPI

from demur.service.http.options import Options
from demur.service.http.problems import MEDIA_TYPE

MEANINGS = {
    400: "The form is malformed, or holds too many files.",
    401: "The API key is missing or wrong.",
    403: "The key does not allow this, or the request came from another site or under an unknown host name.",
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
BASE64 = {"type": "string", "contentEncoding": "base64"}
FILE = {"type": "string", "contentMediaType": "application/octet-stream"}
OPTION_SCHEMAS: dict[str, Any] = Options.model_json_schema()["properties"]


def problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": MEANINGS[status], "content": content} for status in statuses}


def upload_operation(name: str, *, many: bool = False, options: Collection[str] = OPTION_SCHEMAS) -> dict[str, Any]:
    """For a route that reads its own body. `name` is its function's."""
    schemas = {option: OPTION_SCHEMAS[option] for option in options}
    file = {"type": "array", "items": FILE} if many else FILE
    encoded = {"images": {"type": "array", "items": BASE64}} if many else {"image": BASE64}
    form = {"title": f"Body_{name}", "type": "object", "properties": {"file": file}}
    content = {
        "multipart/form-data": {"schema": form},
        "application/octet-stream": BINARY,
        "application/json": {"schema": {"type": "object", "properties": encoded | schemas}},
    }
    parameters = [
        {"name": option, "in": "query", "description": schema["description"], "schema": schema}
        for option, schema in schemas.items()
    ]
    return {"requestBody": {"content": content}, "parameters": parameters}


def complete_document(app: FastAPI, *, has_keys: bool) -> None:
    """It is made only when it is first asked for, since that would slow the start."""
    generate = app.openapi

    def document() -> dict[str, Any]:
        made = generate()
        for methods in made["paths"].values():
            for operation in methods.values():
                _name_the_form(operation, made["components"]["schemas"])
                if has_keys and "401" in operation["responses"]:  # so that /docs offers to send a key
                    operation["security"] = [{"api_key": []}]
        if has_keys:
            made["components"]["securitySchemes"] = {"api_key": {"type": "http", "scheme": "bearer"}}
        return made

    app.openapi = document  # type: ignore[method-assign]


def _name_the_form(operation: dict[str, Any], schemas: dict[str, Any]) -> None:
    """Generated clients have a class for each form, which is named after its place among the schemas."""
    form = operation.get("requestBody", {}).get("content", {}).get("multipart/form-data", {})
    if name := form.get("schema", {}).get("title"):
        schemas[name] = form["schema"]
        form["schema"] = {"$ref": f"#/components/schemas/{name}"}
