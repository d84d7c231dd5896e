"""Follow values through the nodes of an ONNX graph, which are in the order that they run."""

from collections.abc import Iterable, Sequence
from graphlib import TopologicalSorter

from onnx import NodeProto

LAYERS = ("Conv", "Gemm", "MatMul")


def inputs_of(node: NodeProto) -> set[str]:
    """With those that a loop or a branch inside it reads."""
    inner = (inputs_of(each) for attribute in node.attribute for each in attribute.g.node)
    return set(node.input).union(*inner)


def downstream(nodes: Iterable[NodeProto], starts: Iterable[str]) -> set[str]:
    """The starts, and every value that they feed."""
    reached = set(starts)
    for node in nodes:
        if not reached.isdisjoint(inputs_of(node)):
            reached.update(filter(None, node.output))
    return reached


def in_running_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    needs = {
        place: sorted(makers[name] for name in inputs_of(node) & makers.keys()) for place, node in enumerate(nodes)
    }
    return [nodes[place] for place in TopologicalSorter(needs).static_order()]
