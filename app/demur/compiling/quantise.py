"""Quantise the trunk of a compiled graph to int8. What a mask feeds stays in float32."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx

from demur.arrays import Array
from demur.compiling.nodes import LAYERS, downstream, feeding, in_running_order, is_rounded, replace_nodes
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
    if is_rounded(model.graph):
        raise ModelError("The network is quantised or of half precision already. Use --precision float32.")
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
                # Weights of 7 bits. Without VNNI, x86 adds each two products in 16 bits, which 8 would overflow.
                reduce_range=True,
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
    replace_nodes(model.graph, in_running_order(list(model.graph.node)))
    return bytes(model.SerializeToString())


def _trunk_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that no mask feeds, as far as they lead to the outputs rather than only to the features."""
    masked = downstream(graph.node, [argument.name for argument in graph.input[1:]])
    return [node for node in feeding(graph.node, [graph.output[0].name]) if masked.isdisjoint(node.output)]
