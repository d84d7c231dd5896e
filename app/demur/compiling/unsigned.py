"""Store a quantised graph's signed weights as unsigned ones, which changes none of its arithmetic.

Without VNNI, x86 multiplies bytes by signed weights and adds each two products in 16 bits, which can overflow.
It has no such shortcut for unsigned weights.
"""

from collections.abc import Collection, Iterator

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, numpy_helper

from demur.compiling.nodes import downstream, inputs_of

# The places, among a node's inputs, of its weights and of their zero point.
WEIGHTS_AND_ZERO = {
    "DequantizeLinear": (0, 2),
    "ConvInteger": (1, 3),
    "MatMulInteger": (1, 3),
    "DynamicQuantizeMatMul": (1, 3),
    "MatMulIntegerToFloat": (1, 5),
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
}
ZERO = 2  # its place for QuantizeLinear and DequantizeLinear
SAFE_WEIGHT = 64  # 2 * 255 * 64 fits in 16 bits
OFFSET = 128

Signed = dict[str, np.ndarray]  # the constants of that type, by name
Use = tuple[NodeProto, int]  # a node, and a place among its inputs


def make_weights_unsigned(graph: GraphProto, image: str) -> None:
    signed = _signed_constants(graph)
    replaced = set()
    for node, place in [*_stored_as_bytes(graph, signed), *_stored_as_floats(graph, image, signed)]:
        replaced.add(node.input[place])
        node.input[place] += "/unsigned"
    if not replaced:
        return
    for name in sorted(replaced):
        shifted = (signed[name].astype(int) + OFFSET).astype(np.uint8)
        graph.initializer.append(numpy_helper.from_array(shifted, f"{name}/unsigned"))

    del graph.value_info[:]  # which may state the old types
    unused = replaced.difference(*map(inputs_of, graph.node))
    for part in (graph.initializer, graph.input):
        for tensor in [tensor for tensor in part if tensor.name in unused]:
            part.remove(tensor)


def _signed_constants(graph: GraphProto) -> Signed:
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    signed = {name: numpy_helper.to_array(each) for name, each in tensors.items() if each.data_type == TensorProto.INT8}
    for node in graph.node:
        if node.op_type == "Identity" and node.input[0] in signed:  # as torch writes a constant that comes twice
            signed[node.output[0]] = signed[node.input[0]]
    return signed


def _stored_as_bytes(graph: GraphProto, signed: Signed) -> Iterator[Use]:
    for node in graph.node:
        places = tuple(place for place, name in enumerate(node.input) if name in signed)
        # With a further signed input, its features are signed, and ONNX Runtime takes only signed weights for those.
        if places == WEIGHTS_AND_ZERO.get(node.op_type):
            weights = signed[node.input[places[0]]]
            if np.abs(weights.astype(int)).max() > SAFE_WEIGHT:
                yield from ((node, place) for place in places)


def _stored_as_floats(graph: GraphProto, image: str, signed: Collection[str]) -> Iterator[Use]:
    """Such weights are quantised when the graph loads, to the type of their zero point."""
    fed_by_the_image = downstream(graph.node, [image])
    for node in graph.node:
        if node.op_type != "QuantizeLinear" or node.input[0] in fed_by_the_image:
            continue
        readers = [other for other in graph.node if node.output[0] in inputs_of(other)]
        have_signed_zeros = all(len(each.input) > ZERO and each.input[ZERO] in signed for each in (node, *readers))
        if have_signed_zeros and all(reader.op_type == "DequantizeLinear" for reader in readers):
            yield from ((each, ZERO) for each in (node, *readers))
