"""An ONNX classifier from elsewhere: what it takes, what it gives, and where its dropouts are."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper, version_converter

from demur.arrays import Array
from demur.errors import ModelError, first_line
from demur.runtime.engine import onnxruntime  # type: ignore[attr-defined]  # with its telemetry off
from demur.runtime.masks import fixed_noise

OLDEST_OPSET = 13
DEFAULT_RATE = 0.5
CHANNELS = (1, 3)
RESHAPING = ("Identity", "Reshape", "Squeeze", "Flatten", "Cast")


class ForeignGraph:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.graph = model, model.graph
        constants = {tensor.name for tensor in self.graph.initializer}
        inputs = [value for value in self.graph.input if value.name not in constants]
        outputs = [value for value in self.graph.output if len(self.graph.output) == 1 or "logits" in value.name]
        if len(inputs) != 1 or len(outputs) != 1:
            raise ModelError(
                f"The graph has {len(inputs)} inputs and {len(self.graph.output)} outputs. "
                "Export it with one image in and one tensor of scores out, or name that one logits."
            )
        self.input, self.output = inputs[0].name, outputs[0].name
        kind = inputs[0].type.tensor_type
        self.dimensions = [dimension.dim_value for dimension in kind.shape.dim]  # 0 is any size
        if kind.elem_type != onnx.TensorProto.FLOAT or len(self.dimensions) != 4:
            raise ModelError(
                "The graph must take float32 images of four dimensions. Export it so; `calibrate` can quantise it."
            )
        channels_last = self.dimensions[1] not in CHANNELS and self.dimensions[3] in CHANNELS
        self.axes = [0, 2, 3, 1] if channels_last else [0, 1, 2, 3]  # which of [B, C, H, W] its input has, in order

    @classmethod
    def read(cls, file: Path) -> "ForeignGraph":
        try:
            model = onnx.load(file)
            if next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < OLDEST_OPSET:
                model = version_converter.convert_version(model, OLDEST_OPSET)
                model.ir_version = max(model.ir_version, 7)
        except Exception as error:  # protobuf's, the converter's, or a missing file of weights
            raise ModelError(
                f"{file} is not an ONNX model that can be read ({first_line(error)[:150]}). Export it again."
            ) from error
        return cls(model)

    def serialised(self) -> bytes:
        content: bytes = self.model.SerializeToString()
        return content

    def input_settings(self) -> dict[str, int]:
        """The `Preprocessing` fields that its input fixes."""
        channels, height, width = (self.dimensions[self.axes.index(axis)] for axis in (1, 2, 3))
        if height != width:
            raise ModelError(
                f"The graph takes images of {width} x {height}, and Demur's are square. Export it with a square input."
            )
        return {name: value for name, value in {"channels": channels, "size": height}.items() if value}

    def dropouts(self) -> list[tuple[NodeProto, float]]:
        """Those with a rate above zero."""
        rates = [(node, self._rate(node)) for node in self.graph.node if node.op_type == "Dropout"]
        return [(node, rate) for node, rate in rates if rate > 0]

    def ends_in_probabilities(self) -> bool:
        producers = {name: node for node in self.graph.node for name in node.output}
        node = producers[self.output]
        while node.op_type in RESHAPING and node.input[0] in producers:
            node = producers[node.input[0]]
        return node.op_type in ("Softmax", "Sigmoid")

    def class_count(self, input_shape: Sequence[int]) -> int:
        scores = self.run(fixed_noise(1, *input_shape), [self.output])[self.output]
        if np.squeeze(scores).ndim > 1:
            raise ModelError(f"The graph gives {scores.shape} for one image, not one score for each class.")
        return int(scores.size)

    def run(self, image: Array, wanted: Sequence[str]) -> Mapping[str, Any]:
        """Any of its tensors, for one image of [1, channels, H, W], with no dropout."""
        exposing = self._exposing(wanted)
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        try:
            session = onnxruntime.InferenceSession(exposing, options, providers=["CPUExecutionProvider"])
            values = session.run(list(wanted), {self.input: image.transpose(self.axes)})
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise ModelError(
                f"The graph fails on one image of {image.shape[1:]} ({first_line(error)[:200]}). "
                "Check --size and --channels, or export it with a batch of one or of any size."
            ) from error
        return dict(zip(wanted, values, strict=True))

    def _exposing(self, wanted: Sequence[str]) -> bytes:
        """A copy that takes one image, drops nothing, and outputs those tensors."""
        model = onnx.load_from_string(self.serialised())
        graph = model.graph
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(wanted))
        del graph.value_info[:]  # the sizes that the exporter happened to see
        images = next(value for value in graph.input if value.name == self.input)
        images.type.tensor_type.shape.dim[0].dim_value = 1
        for node in graph.node:
            if node.op_type == "Dropout":
                del node.input[2:]  # or one that was exported in training mode would drop units
        return bytes(model.SerializeToString())

    def _rate(self, dropout: NodeProto) -> float:
        if len(dropout.input) < 2 or not dropout.input[1]:
            return DEFAULT_RATE
        constants = {tensor.name: tensor for tensor in self.graph.initializer}
        constants |= {node.output[0]: node.attribute[0].t for node in self.graph.node if node.op_type == "Constant"}
        if dropout.input[1] not in constants:
            raise ModelError("The graph computes a dropout's rate as it runs. Export it with constant rates.")
        return round(float(numpy_helper.to_array(constants[dropout.input[1]]).item()), 6)
