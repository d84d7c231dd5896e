"""Find the last layer of a foreign graph, and put a dropout before it."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, numpy_helper
from onnx.helper import make_node

from demur.compiling.foreign import ForeignGraph
from demur.compiling.nodes import LAYERS, downstream, feeding, inputs_of, makers_of, replace_nodes, set_mask_shape
from demur.errors import ModelError
from demur.runtime.masks import fixed_noise

OF_FLOATS = (*LAYERS, "Einsum", "FusedConv", "FusedGemm", "FusedMatMul", "MatMulNBits", "DynamicQuantizeMatMul")
OF_BYTES = ("QLinearConv", "QLinearMatMul", "QGemm")  # their next two inputs are the scale and the zero point
OF_BYTES_AS_IT_RUNS = ("ConvInteger", "MatMulInteger")  # after a DynamicQuantizeLinear
SQUASHING = ("Softmax", "Sigmoid", "HardSigmoid", "QLinearSoftmax", "QLinearSigmoid", "Exp", "Tanh", "Erf")
HIDES_WEIGHTS = ("If", "Loop", "Scan", "LSTM", "GRU", "RNN", "ConvTranspose")
RATE, LABELS_FIRST = "demur/rate", "demur/labels first"
SHAPE_SIZE = 8  # a constant of so few numbers may be a shape
UNCLEAR = "so no dropout can be added before it. Export it with a Dropout node, or import its checkpoint."


class Layer(NamedTuple):
    node: NodeProto
    features: str  # the one of its inputs that the image feeds


def nodes_after_the_last_layers(foreign: ForeignGraph) -> list[NodeProto]:
    """By the graph's form alone. Where it has no layer, these are all of its nodes."""
    layers = _last_among(_layers(foreign), foreign)
    after = downstream(foreign.graph.node, [layer.node.output[0] for layer in layers] or [foreign.input])
    return [node for node in foreign.graph.node if not after.isdisjoint(inputs_of(node))]


def add_dropout(foreign: ForeignGraph, input_shape: Sequence[int], rate: float, *, by_channel: bool = False) -> None:
    """Before each last layer, since a network may have two heads. For a map of pixels, drop `by_channel`."""
    layers = _layers(foreign)
    while regrouping := [each for each in _last_among(layers, foreign) if _only_regroups(each, foreign, input_shape)]:
        layers = [layer for layer in layers if layer not in regrouping]
    last = _last_among(layers, foreign)
    if not last:
        raise ModelError(f"The graph has no dropout, and no layer that Demur knows, {UNCLEAR}")
    _require_no_later_weights(last, foreign, input_shape)

    makers = makers_of(foreign.graph.node)
    before: dict[str, list[NodeProto]] = {}  # by the first output of the node that they go before
    for number, (node, features) in enumerate(last):
        if node.op_type in OF_BYTES_AS_IT_RUNS:
            node = makers[features]
            if node.op_type != "DynamicQuantizeLinear":
                raise ModelError(f"The graph's last layer is quantised in an unknown way, {UNCLEAR}")
            features = node.input[0]
        dropped = f"demur/dropped{number or ''}"
        if node.output[0] not in before:
            before[node.output[0]] = _dropping(node, features, dropped)
            if by_channel:
                shape = foreign.run(fixed_noise(1, *input_shape), [features])[features].shape
                _drop_whole_channels(before[node.output[0]], shape, channels_last="Conv" not in node.op_type)
            node.input[list(node.input).index(features)] = dropped
    nodes = [each for node in foreign.graph.node for each in (*before.get(node.output[0], ()), node)]
    replace_nodes(foreign.graph, nodes)
    foreign.graph.initializer.append(numpy_helper.from_array(np.array(rate, np.float32), RATE))


def put_labels_first(foreign: ForeignGraph, input_shape: Sequence[int]) -> None:
    """Keras gives maps as [batch, height, width, labels]."""
    shape = foreign.run(fixed_noise(1, *input_shape), [foreign.output])[foreign.output].shape
    if len(shape) == 4 and shape[1] == shape[2] != shape[3]:
        [output] = (each for each in foreign.graph.output if each.name == foreign.output)
        foreign.graph.node.append(make_node("Transpose", [foreign.output], [LABELS_FIRST], perm=[0, 3, 1, 2]))
        output.name = foreign.output = LABELS_FIRST
        output.type.tensor_type.ClearField("shape")


def _drop_whole_channels(nodes: list[NodeProto], shape: tuple[int, ...], *, channels_last: bool) -> None:
    [dropout] = (node for node in nodes if node.op_type == "Dropout")
    channel_axis = len(shape) - 1 if channels_last else 1
    set_mask_shape(dropout, tuple(size if axis == channel_axis else 1 for axis, size in enumerate(shape)))


def _layers(foreign: ForeignGraph) -> list[Layer]:
    """Products of the image's features with weights. Attention's products, of features with features, are none."""
    nodes = feeding(foreign.graph.node, [foreign.output])
    fed = downstream(nodes, [foreign.input])
    layers = []
    for node in nodes:
        if node.op_type in (*OF_FLOATS, *OF_BYTES, *OF_BYTES_AS_IT_RUNS):
            operands = node.input[:1] if node.op_type in OF_BYTES else node.input[:2]
            if len(features := [name for name in operands if name in fed]) == 1:
                layers.append(Layer(node, features[0]))
    return layers


def _last_among(layers: list[Layer], foreign: ForeignGraph) -> list[Layer]:
    earlier = {node.output[0] for node in feeding(foreign.graph.node, [layer.features for layer in layers])}
    return [layer for layer in layers if layer.node.output[0] not in earlier]


def _only_regroups(layer: Layer, foreign: ForeignGraph, input_shape: Sequence[int]) -> bool:
    """It adds up probabilities, or its weights only pick, scale or add scores: at most one for each."""
    if layer.node.op_type not in ("MatMul", "Gemm", "Einsum"):
        return False
    name = next(name for name in layer.node.input if name != layer.features)
    seen = foreign.run(fixed_noise(1, *input_shape), [layer.features, name])
    features, weights = seen[layer.features], seen[name]
    are_probabilities = features.min() >= 0 and abs(features.sum() - 1) < 0.01 and features.size > 1
    only_zeros_and_ones = np.isin(weights, (0, 1)).all()
    is_sparse = min(weights.shape) > 1 and np.count_nonzero(weights) <= max(weights.shape)
    return bool(is_sparse or (are_probabilities and only_zeros_and_ones))


def _require_no_later_weights(last: list[Layer], foreign: ForeignGraph, input_shape: Sequence[int]) -> None:
    """Or the real last layer is written in some other way, such as a product and a sum."""
    nodes, starts = foreign.graph.node, [layer.node.output[0] for layer in last]
    fed, after = downstream(nodes, [foreign.input]), downstream(nodes, starts)
    later = [node for node in nodes if not after.isdisjoint(inputs_of(node))]
    others = [node for node in later if node.op_type not in (*OF_FLOATS, *OF_BYTES)]
    constants = {name: node for node in others for name in node.input if name and name not in fed}
    seen = foreign.run(fixed_noise(1, *input_shape), [*starts, *constants])
    bias_size = max(SHAPE_SIZE, sum(_channels(seen[name].shape) for name in starts))
    suspects = [node for name, node in constants.items() if seen[name].size > bias_size]
    suspects += [node for node in later if node.op_type in HIDES_WEIGHTS or node.domain == "ai.onnx.ml"]
    suspects += [node for node in later if node.op_type in (*OF_FLOATS, *OF_BYTES) and fed.issuperset(node.input[:2])]
    if suspects:
        raise ModelError(f"The graph's last layer seems to be a {suspects[0].op_type} node, {UNCLEAR}")


def _channels(shape: tuple[int, ...]) -> int:
    return shape[1] if len(shape) == 4 else max(shape[-1], math.prod(shape) if len(shape) <= 2 else 1)


def _dropping(node: NodeProto, features: str, dropped: str) -> list[NodeProto]:
    if node.op_type not in OF_BYTES:
        return [make_node("Dropout", [features, RATE], [dropped])]
    scale_and_zero = node.input[1:3]
    return [
        make_node("DequantizeLinear", [features, *scale_and_zero], [f"{dropped}/before"]),
        make_node("Dropout", [f"{dropped}/before", RATE], [f"{dropped}/after"]),
        make_node("QuantizeLinear", [f"{dropped}/after", *scale_and_zero], [dropped]),
    ]
