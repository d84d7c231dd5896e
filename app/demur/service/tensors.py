"""The Open Inference Protocol's tensors, as JSON or with Triton's binary extension."""

import json
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, Literal

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from demur.errors import RefusedError
from demur.schema import Prediction
from demur.service.json_body import from_base64, parse
from demur.service.predict_routes import Options

HEADER_LENGTH = "Inference-Header-Content-Length"
LENGTH = struct.Struct("<I")
FORMATS = {"BOOL": "?", "FP64": "d"}
INPUT = {"name": "image", "datatype": "BYTES", "shape": [-1]}
OUTPUTS: dict[str, tuple[str, Callable[[Prediction], Any]]] = {
    "label": ("BYTES", lambda each: each.label),
    "probability": ("FP64", lambda each: each.probability),
    "variance": ("FP64", lambda each: each.variance),
    "abstain": ("BOOL", lambda each: each.abstain),
    "reasons": ("BYTES", lambda each: " ".join(each.reasons)),
    "guarantee": ("BYTES", lambda each: each.guarantee.model_dump_json() if each.guarantee else "null"),
    "decision_id": ("BYTES", lambda each: each.decision_id),
}


class Input(BaseModel):
    name: Literal["image"]
    datatype: Literal["BYTES"]
    shape: Annotated[list[int], Field(min_length=1, max_length=2)]  # [images] or [images, 1]
    data: list[str] | list[list[str]] = []  # in base64, unless the files follow the JSON


class OutputParameters(BaseModel):
    binary_data: bool | None = None


class Output(BaseModel):
    name: str
    parameters: OutputParameters = OutputParameters()


class Parameters(Options):
    binary_data_output: bool = False


class Inference(BaseModel):
    id: str | None = None
    parameters: Parameters = Parameters()
    inputs: Annotated[list[Input], Field(min_length=1, max_length=1)]
    outputs: list[Output] = []


def read_request(body: bytes, header_length: int | None, most: int) -> tuple[Inference, list[bytes]]:
    """What is asked, and the image files."""
    try:
        asked = Inference.model_validate(parse(body[:header_length]))
    except ValidationError as error:
        faults = [fault | {"loc": ("inference", ".".join(map(str, fault["loc"])))} for fault in error.errors()]
        raise RequestValidationError(faults) from None
    if unknown := [output.name for output in asked.outputs if output.name not in OUTPUTS]:
        raise RefusedError(f"There is no output {unknown[0]!r}. There are {', '.join(OUTPUTS)}.")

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
    return asked, images


def write_response(asked: Inference, predictions: Sequence[Prediction]) -> tuple[bytes, list[bytes]]:
    """The JSON, and the binary tensors that follow it."""
    tensors, tails = [], []
    for output in asked.outputs or [Output(name=name) for name in OUTPUTS]:
        datatype, read = OUTPUTS[output.name]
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
    head = {"id": own_id, "model_name": model.name, "model_version": model.version, "outputs": tensors}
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
