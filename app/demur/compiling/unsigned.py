"""Store a quantised graph's signed weights as unsigned ones, which changes none of its arithmetic.

Without VNNI, x86 multiplies bytes by signed weights and adds each two products in 16 bits, which can overflow.
It has no such shortcut for unsigned weights.
"""

import numpy as np
from onnx import GraphProto, numpy_helper

from demur.compiling.nodes import inputs_of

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
SAFE_WEIGHT = 64  # 2 * 255 * 64 fits in 16 bits
OFFSET = 128


def make_weights_unsigned(graph: GraphProto) -> None:
    signed = {each.name: numpy_helper.to_array(each) for each in graph.initializer if each.data_type == each.INT8}
    replaced = set()
    for node in graph.node:
        places = WEIGHTS_AND_ZERO.get(node.op_type, ())
        names = [name for place, name in enumerate(node.input) if place in places and name in signed]
        if len(names) < 2 or np.abs(signed[names[0]].astype(int)).max() <= SAFE_WEIGHT:
            continue
        if any(name in signed for place, name in enumerate(node.input) if place not in places):
            continue  # its features are signed too, and ONNX Runtime pairs those only with signed weights
        for place, name in zip(places, names, strict=True):
            node.input[place] = f"{name}/unsigned"
        replaced.update(names)

    for name in sorted(replaced):
        shifted = (signed[name].astype(int) + OFFSET).astype(np.uint8)
        graph.initializer.append(numpy_helper.from_array(shifted, f"{name}/unsigned"))
    unused = replaced.difference(*map(inputs_of, graph.node))
    for part in (graph.initializer, graph.input):
        for tensor in [tensor for tensor in part if tensor.name in unused]:
            part.remove(tensor)
