"""Follow values through the nodes of an ONNX graph, which are in the order that they run."""

import copy
import json
import re
from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

from onnx import GraphProto, NodeProto, TensorProto

LAYERS = ("Conv", "Gemm", "MatMul")
MASK_SHAPE = "demur.mask_shape"
QUANTISING = re.compile(r".*[qQ]uantize.*|QLinear.*|QGemm|.*Integer.*|.*NBits")


def inputs_of(node: NodeProto) -> set[str]:
    """With those that a loop or a branch inside it reads."""
    inner = (inputs_of(each) for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*inner)


def makers_of(nodes: Iterable[NodeProto]) -> dict[str, NodeProto]:
    """The node that gives each value."""
    return {name: node for node in nodes for name in node.output}


def downstream(nodes: Iterable[NodeProto], starts: Iterable[str]) -> set[str]:
    """The starts, and every value that they feed."""
    reached = set(starts)
    for node in nodes:
        if not reached.isdisjoint(inputs_of(node)):
            reached.update(filter(None, node.output))
    return reached


def feeding(nodes: Sequence[NodeProto], ends: Iterable[str]) -> list[NodeProto]:
    """The nodes that those values need, in their order."""
    needed, found = set(ends), []
    for node in reversed(nodes):
        if not needed.isdisjoint(filter(None, node.output)):
            needed.update(inputs_of(node))
            found.append(node)
    return found[::-1]


def replace_nodes(graph: GraphProto, nodes: Iterable[NodeProto]) -> None:
    copies = [copy.deepcopy(node) for node in nodes]  # they may be the graph's own
    del graph.node[:]
    graph.node.extend(copies)


def in_running_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Nodes that are in order already keep theirs."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    needs = {
        place: sorted(makers[name] for name in inputs_of(node) & makers.keys()) for place, node in enumerate(nodes)
    }
    if all(earlier < place for place, needed in needs.items() for earlier in needed):
        return list(nodes)
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]


def is_rounded(graph: GraphProto) -> bool:
    """Whether it is quantised, or of half precision."""
    is_half = any(tensor.data_type == TensorProto.FLOAT16 for tensor in graph.initializer)
    return is_half or any(QUANTISING.fullmatch(node.op_type) for node in graph.node)


def set_mask_shape(dropout: NodeProto, shape: Sequence[int]) -> None:
    """ONNX's Dropout has no way to say that it drops whole channels."""
    dropout.metadata_props.add(key=MASK_SHAPE, value=json.dumps(list(shape)))


def mask_shape(dropout: NodeProto, values_shape: tuple[int, ...]) -> tuple[int, ...]:
    stated = (tuple(json.loads(entry.value)) for entry in dropout.metadata_props if entry.key == MASK_SHAPE)
    return next(stated, values_shape)
