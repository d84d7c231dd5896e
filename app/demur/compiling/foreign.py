"""An ONNX classifier from elsewhere: what it takes, what it gives, and where its dropouts are."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto
from onnx.helper import tensor_dtype_to_np_dtype

from demur.arrays import Array
from demur.compiling.nodes import downstream, is_rounded
from demur.errors import ModelError, first_line
from demur.runtime.engine import onnxruntime  # type: ignore[attr-defined]  # with its telemetry off
from demur.runtime.masks import fixed_noise

DEFAULT_RATE = 0.5
CHANNELS = (1, 3)
FLOAT_TYPES = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE)
INPUT_TYPES = (*FLOAT_TYPES, TensorProto.UINT8)
NAMES_OF_SCORES = ("logits", "(?i)logits", "(?i)prob|score|softmax")  # the better first
# Relative to the largest output. Another order of operations can move a rounded value by a step.
EXACT_TOLERANCE, ROUNDED_TOLERANCE = 1e-4, 0.03


def read_model(file: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(file)
        if not model.graph.node:
            raise ValueError("it holds no graph")
    except Exception as error:  # protobuf's, or a missing file of weights
        raise ModelError(
            f"{file} is not an ONNX model that can be read ({first_line(error)[:150]}). "
            "Copy it with any file of weights that lay beside it, or export it again."
        ) from error
    return model


class ForeignGraph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.graph = model, model.graph
        self.metadata = {entry.key.lower(): entry.value for entry in model.metadata_props}
        constants = {tensor.name for tensor in self.graph.initializer}
        given = [value for value in self.graph.input if value.name not in constants]
        self.switches = [value.name for value in given if value.type.tensor_type.elem_type == TensorProto.BOOL]
        inputs, outputs = [value for value in given if value.name not in self.switches], _scores(self.graph.output)
        if len(inputs) != 1 or len(outputs) != 1:
            raise ModelError(
                f"The graph has {len(inputs)} inputs and {len(self.graph.output)} outputs. "
                "Export it with one image in and one tensor of scores out, or name that one logits."
            )
        self.input, self.output = inputs[0].name, outputs[0].name
        kind = inputs[0].type.tensor_type
        self.input_type, self.takes_bytes = kind.elem_type, kind.elem_type == TensorProto.UINT8
        self.dimensions = [max(0, dimension.dim_value) for dimension in kind.shape.dim]  # 0 is any size
        if self.input_type not in INPUT_TYPES or len(self.dimensions) != 4:
            raise ModelError(
                "The graph must take images of four dimensions, as floats or as bytes from 0 to 255. "
                "Export it so, also if it is quantised."
            )
        channels_last = self.dimensions[1] not in CHANNELS and self.dimensions[3] in CHANNELS
        self.axes = [0, 2, 3, 1] if channels_last else [0, 1, 2, 3]  # which of [B, C, H, W] its input has, in order

    @property
    def tolerance(self) -> float:
        return ROUNDED_TOLERANCE if is_rounded(self.graph) else EXACT_TOLERANCE

    @property
    def quantises_as_it_runs(self) -> bool:
        """It then scales by the range of the whole batch, so that one image would sway another."""
        return any(node.op_type.startswith("DynamicQuantize") for node in self.graph.node)

    def serialised(self) -> bytes:
        content: bytes = self.model.SerializeToString()
        return content

    def copy(self) -> "ForeignGraph":
        return ForeignGraph(onnx.load_from_string(self.serialised()))

    def input_settings(self) -> dict[str, int]:
        """The `Preprocessing` fields that its input fixes."""
        channels, height, width = (self.dimensions[self.axes.index(axis)] for axis in (1, 2, 3))
        if height != width:
            raise ModelError(
                f"The graph takes images of {width} x {height}, and Demur's are square. Export it with a square input."
            )
        return {name: value for name, value in {"channels": channels, "size": height}.items() if value}

    def dropouts(self, input_shape: Sequence[int]) -> list[tuple[NodeProto, float]]:
        """Those with a rate above zero. A rate is read from a run, since there are many ways to write a constant."""
        nodes = [node for node in self.graph.node if node.op_type == "Dropout"]
        names = [node.input[1] if len(node.input) > 1 else "" for node in nodes]
        if not downstream(self.graph.node, [self.input]).isdisjoint(names):
            raise ModelError("The graph computes a dropout's rate from the image. Export it with constant rates.")
        stated = self.run(fixed_noise(1, *input_shape), list(filter(None, names))) if any(names) else {}
        rates = [_as_written(stated[name]) if name else DEFAULT_RATE for name in names]
        return [(node, rate) for node, rate in zip(nodes, rates, strict=True) if rate > 0]

    def is_random(self, input_shape: Sequence[int]) -> bool:
        forward, image = self.as_it_stands(), fixed_noise(1, *input_shape)
        return len({forward(image).tobytes() for _ in range(4)}) > 1

    def as_it_stands(self) -> Callable[[Array], Array]:
        """ONNX Runtime on the graph with no change at all, for one image of [1, channels, H, W]."""
        run, batch = self._runner(self.serialised(), [self.output]), self.dimensions[0] or 1

        def forward(image: Array) -> Array:
            [scores] = run(image.repeat(batch, axis=0))
            return np.asarray(scores if batch == 1 else scores[:1])

        return forward

    def run(self, image: Array, wanted: Sequence[str]) -> Mapping[str, Any]:
        """Any of its tensors, for one image of [1, channels, H, W], with no dropout."""
        names = list(dict.fromkeys(wanted))
        return dict(zip(names, self._runner(self._exposing(names), names)(image), strict=True))

    def _runner(self, graph: bytes, wanted: list[str]) -> Callable[[Array], list[Any]]:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        try:
            session = onnxruntime.InferenceSession(
                graph,
                options,
                providers=["CPUExecutionProvider"],
                # It would merge the two scales around an idle Dropout, and leave the next layer's bias in the old one.
                disabled_optimizers=["DoubleQDQPairsRemover"],
            )
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise ModelError(f"ONNX Runtime cannot load the graph: {first_line(error)[:250]}") from error
        switched_off = {name: np.array(False) for name in self.switches}

        def run(images: Array) -> list[Any]:
            values = images.round().clip(0, 255) if self.takes_bytes else images
            feed = values.transpose(self.axes).astype(tensor_dtype_to_np_dtype(self.input_type))
            try:
                return list(session.run(wanted, {self.input: feed} | switched_off))
            except Exception as error:
                raise ModelError(
                    f"The graph fails on one image of {images.shape[1:]} ({first_line(error)[:200]}). "
                    "Check --size and --channels, or export it with a batch of one or of any size."
                ) from error

        return run

    def _exposing(self, wanted: Sequence[str]) -> bytes:
        """A copy that takes one image, drops nothing, and outputs those tensors."""
        model = self.copy().model
        graph = model.graph
        del graph.output[:]
        graph.output.extend(ValueInfoProto(name=name) for name in wanted)
        del graph.value_info[:]  # the sizes that the exporter happened to see
        images = next(value for value in graph.input if value.name == self.input)
        images.type.tensor_type.shape.dim[0].dim_value = 1
        for node in graph.node:
            if node.op_type == "Dropout":
                del node.input[2:]  # or one that was exported in training mode would drop units
        return bytes(model.SerializeToString())


def _scores(outputs: Sequence[ValueInfoProto]) -> list[ValueInfoProto]:
    """Beside its scores, a graph may give features or the likeliest class."""
    by_name = [[value for value in outputs if re.search(name, value.name)] for name in NAMES_OF_SCORES]
    of_floats = [value for value in outputs if value.type.tensor_type.elem_type in FLOAT_TYPES]
    return next((found for found in [list(outputs), *by_name, of_floats] if len(found) == 1), [])


def _as_written(rate: Array) -> float:
    """Half precision makes 0.3999 of 0.4."""
    return round(float(rate.item()), 3 if rate.dtype == np.float16 else 6)
