"""Quantise the trunk of a compiled graph to int8. What a mask feeds stays in float32."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from demur.arrays import Array
from demur.compiling.nodes import LAYERS, downstream, in_running_order, inputs_of
from demur.errors import ModelError, first_line
from demur.runtime.anatomy import Anatomy
from demur.runtime.engine import ANATOMY_KEY

from onnxruntime import quantization  # isort: skip  (after the engine, which turns telemetry off)

# These run on integers too, or each would convert its input back to floats.
BETWEEN_LAYERS = ("Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "MaxPool", "Mul", "Relu", "Sigmoid")


class _Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterable[dict[str, Array]]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> dict[str, Array] | None:
        return next(self.feeds, None)


def quantise_trunk(graph: bytes, batches: Iterable[Array]) -> bytes:
    """`batches` are inputs to the network. They set the range of each activation."""
    model = onnx.load_from_string(graph)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    names = [argument.name for argument in model.graph.input]
    no_dropout = [np.ones((1, *site.shape), np.float32) for site in Anatomy.from_json(metadata[ANATOMY_KEY]).sites]
    feeds = (dict(zip(names, [batch, *no_dropout], strict=True)) for batch in batches)

    nodes = _trunk_nodes(model.graph)
    if not any(node.op_type in LAYERS for node in nodes):
        raise ModelError("The network has no layer before its first dropout, so there is nothing to quantise.")
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # its advice is about steps that the exporter has taken
    try:
        with tempfile.TemporaryDirectory() as folder:  # only the network passes through it, no image
            result = Path(folder, "int8.onnx")
            quantization.quantize_static(
                model,
                result,
                _Examples(feeds),
                op_types_to_quantize=[*LAYERS, *BETWEEN_LAYERS],
                nodes_to_quantize=[node.name for node in nodes],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
            return _reordered(onnx.load(result))
    except (ValueError, RuntimeError, AssertionError) as error:
        raise ModelError(f"Cannot quantise the network ({first_line(error)}). Use --precision float32.") from error
    finally:
        logging.disable(before)


def _reordered(model: onnx.ModelProto) -> bytes:
    """The quantiser sorts nodes without regard to what the body of a Loop reads."""
    nodes = in_running_order(list(model.graph.node))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString())


def _trunk_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that no mask feeds, as far as they lead to the outputs rather than only to the features."""
    masked = downstream(graph.node, [argument.name for argument in graph.input[1:]])
    needed, trunk = {graph.output[0].name}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(inputs_of(node))
            if masked.isdisjoint(node.output):
                trunk.append(node)
    return trunk
