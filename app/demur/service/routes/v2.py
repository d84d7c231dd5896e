"""The Open Inference Protocol over HTTP, for the clients of Triton and KServe.

Tensors come and go as JSON, or after it with Triton's binary extension.
"""

import json
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field, ValidationError, model_validator
from pydantic_core import to_json

from demur import __version__
from demur.errors import NotFoundError, RefusedError
from demur.predictor import Predictor
from demur.schema import Prediction, TaskName
from demur.service.http.access import ModelRoute, UploadRoute, core_of
from demur.service.http.json_images import fields_of, from_base64, in_turn, parse
from demur.service.http.options import Fields, last_given, upload_of
from demur.service.http.uploads import admitted, decide, read_body, while_the_client_waits
from demur.service.routes.status import healthz, readyz
from demur.values import explain

MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
OPTIONS = ("source", "case", "frame")
HEADER_LENGTH = "Inference-Header-Content-Length"
LENGTH = struct.Struct("<I")
FORMATS = {"BOOL": "?", "FP64": "d"}
PROTOCOL_FIELDS = (
    *("id", "model_name", "model_version", "inputs", "outputs", "name", "datatype", "shape", "data"),
    *("binary_data_output", "binary_data_size", "content_type"),
)
INPUT = {"name": "image", "datatype": "BYTES", "shape": [-1]}

Outputs = dict[str, tuple[str, Callable[[Any], Any]]]  # by name, its type and how to take it from a prediction
# No other task has a `label` or a `probability`, so a client that wants a class fails rather than misread it.
OF_EACH_TASK: dict[TaskName, Outputs] = {
    "class": {
        "label": ("BYTES", lambda each: each.label),
        "probability": ("FP64", lambda each: each.probability),
        "variance": ("FP64", lambda each: each.variance),
    },
    "findings": {"findings": ("BYTES", lambda each: to_json(each.findings).decode())},
    "mask": {
        "png": ("BYTES", lambda each: each.mask.png),
        "variance_png": ("BYTES", lambda each: each.mask.variance_png),
        "expected_dice": ("FP64", lambda each: each.mask.expected_dice),
        "areas": ("BYTES", lambda each: to_json(each.mask.areas).decode()),
    },
}
OF_ALL_TASKS: Outputs = {
    "abstain": ("BOOL", lambda each: each.abstain),
    "reasons": ("BYTES", lambda each: " ".join(each.reasons)),
    "guarantee": ("BYTES", lambda each: each.guarantee.model_dump_json() if each.guarantee else "null"),
    "decision_id": ("BYTES", lambda each: each.decision_id),
}


class Part(BaseModel):
    """Of a request."""

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, sent: object) -> object:
        """KServe's client sends every optional field."""
        return {name: value for name, value in sent.items() if value is not None} if isinstance(sent, dict) else sent


class Input(Part):
    name: Literal["image"]
    datatype: Literal["BYTES"]
    shape: Annotated[list[int], Field(min_length=1, max_length=2)]  # [images] or [images, 1]
    data: list[str] | list[list[str]] = []  # in base64, unless the files follow the JSON


class OutputParameters(Part):
    binary_data: bool | None = None


class Output(Part):
    name: str
    parameters: OutputParameters = OutputParameters()


class Parameters(Part):
    binary_data_output: bool = False


class Inference(Part):
    id: str | None = None
    parameters: Parameters = Parameters()
    inputs: Annotated[list[Input], Field(min_length=1, max_length=1)]
    outputs: list[Output] = []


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
    offered = _outputs_of(model.task)
    outputs = [{"name": name, "datatype": datatype, "shape": [-1]} for name, (datatype, _) in offered.items()]
    return {"name": model.name, "versions": [model.version], "platform": "demur", "inputs": [INPUT], "outputs": outputs}


async def model_ready(request: Request) -> dict[str, Any]:
    return {"name": _named(request).name} | await ready(request)


async def infer(request: Request, name: str, version: str | None = None) -> Response:
    """The protocol has no place for one image's error. So all are decided, or none is."""
    core = core_of(request)
    if request.headers.get("content-encoding", "identity") != "identity":
        raise HTTPException(415, "The body is compressed. Send it as it is: image files are compressed already.")
    with admitted(request) as ticket:
        read = partial(_read_request, header_length=_header_length(request), most=core.settings.batch_limit)
        asked, images, fields = await in_turn(read, await read_body(request, ticket))
        offered = _outputs_of(_named(request).info.task)  # only now: another version may have come during the upload
        if unknown := [output.name for output in asked.outputs if output.name not in offered]:
            raise RefusedError(f"There is no output {unknown[0][:100]!r}. There are {', '.join(offered)}.")
        uploads = [upload_of(request, image, fields, OPTIONS, body_first=True) for image in images]
        with while_the_client_waits(request):
            decisions = await decide(request, uploads, ticket)

    head, tails = _write_response(asked, [decision.prediction for decision in decisions], request.state.warnings)
    if not tails:
        return Response(head, media_type="application/json")
    return Response(b"".join([head, *tails]), 200, {HEADER_LENGTH: str(len(head))}, "application/octet-stream")


def v2_routers() -> list[APIRouter]:
    probes = APIRouter(include_in_schema=False)
    probes.add_api_route("/v2/health/live", live)
    probes.add_api_route("/v2/health/ready", ready)
    models = APIRouter(include_in_schema=False, route_class=ModelRoute)
    models.add_api_route("/v2", server_metadata)
    uploads = APIRouter(include_in_schema=False, route_class=UploadRoute)
    for path in MODEL_PATHS:
        models.add_api_route(path, model_metadata)
        models.add_api_route(f"{path}/ready", model_ready)
        uploads.add_api_route(f"{path}/infer", infer, methods=["POST"])
    return [probes, models, uploads]


def _named(request: Request) -> Predictor:
    """The model that the path names."""
    predictor = core_of(request).registry.get(request.path_params["name"])
    if request.path_params.get("version", predictor.info.version) != predictor.info.version:
        raise NotFoundError(f"The only version of {predictor.name} here is {predictor.info.version}.")
    return predictor


def _outputs_of(task: TaskName) -> Outputs:
    return OF_EACH_TASK[task] | OF_ALL_TASKS


def _header_length(request: Request) -> int | None:
    """How much of the body is JSON, where binary tensors follow it."""
    given = request.headers.get(HEADER_LENGTH)
    if given is not None and not re.fullmatch("[0-9]{1,18}", given):
        raise RefusedError(f"{HEADER_LENGTH} must be a number of bytes.")
    return None if given is None else int(given)


def _read_request(body: bytes, header_length: int | None, most: int) -> tuple[Inference, list[bytes], Fields]:
    """What is asked, the image files, and what else the client said of them."""
    document: Any = parse(body[:header_length])
    try:
        asked = Inference.model_validate(document)
    except ValidationError as error:
        raise RefusedError(f"{explain(error)}.") from None

    [tensor] = asked.inputs
    count = tensor.shape[0]
    if not 0 < count <= most or tensor.shape[1:] not in ([], [1]):
        raise RefusedError(f"The shape of image must be [N] or [N, 1], with N from 1 to {most}: one file each.")
    texts = [text for entry in tensor.data for text in ([entry] if isinstance(entry, str) else entry)]
    images = [from_base64(text) for text in texts]
    if header_length is not None:
        images += _elements(memoryview(body)[header_length:], count)
    if len(images) != count:
        raise RefusedError(f"The shape of image says {count}, but it holds {len(images)}.")
    tensor.data = []  # or the images would wait in memory twice

    of_request, of_input = fields_of(document, PROTOCOL_FIELDS), fields_of(document["inputs"][0], PROTOCOL_FIELDS)
    fields = last_given([*of_request.items(), *of_input.items()])
    return asked, images, {name: value for name, value in fields.items() if name not in PROTOCOL_FIELDS}


def _write_response(
    asked: Inference, predictions: Sequence[Prediction], warnings: list[str]
) -> tuple[bytes, list[bytes]]:
    """The JSON, and the binary tensors that follow it."""
    tensors, tails, offered = [], [], _outputs_of(predictions[0].task)
    for output in asked.outputs or [Output(name=name) for name in offered]:
        datatype, read = offered[output.name]
        values = [read(prediction) for prediction in predictions]
        tensor: dict[str, Any] = {"name": output.name, "datatype": datatype, "shape": asked.inputs[0].shape}
        is_binary = output.parameters.binary_data
        if asked.parameters.binary_data_output if is_binary is None else is_binary:
            tails.append(_packed(datatype, values))
            tensor["parameters"] = {"binary_data_size": len(tails[-1])}
        else:
            tensor["data"] = values
        tensors.append(tensor)
    model, own_id = predictions[0].model, asked.id or predictions[0].request_id
    head: dict[str, Any] = {"id": own_id, "model_name": model.name, "model_version": model.version, "outputs": tensors}
    if warnings:  # the protocol's clients show no headers
        head["parameters"] = {"warnings": " ".join(warnings)}
    return json.dumps(head).encode(), tails


def _elements(tail: memoryview, most: int) -> Iterator[bytes]:
    """Each is its length in four bytes, and then its content."""
    for _ in range(most):
        end = LENGTH.size + int.from_bytes(tail[: LENGTH.size], "little")
        if end > len(tail):
            break
        yield bytes(tail[LENGTH.size : end])
        tail = tail[end:]
    if tail:
        raise RefusedError(f"The binary data does not match the shape of image, or {HEADER_LENGTH} is wrong.")


def _packed(datatype: str, values: list[Any]) -> bytes:
    if datatype == "BYTES":
        return b"".join(LENGTH.pack(len(text)) + text for text in map(str.encode, values))
    return struct.pack(f"<{len(values)}{FORMATS[datatype]}", *values)
