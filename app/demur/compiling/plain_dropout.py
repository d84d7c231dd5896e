"""Bring each dropout of a foreign graph to one form: a Dropout node at the top level, which drops nothing."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, inliner, numpy_helper, version_converter
from onnx.helper import make_node

from demur.compiling.dropout_by_hand import UNIFORM, rewrite_dropout_by_hand
from demur.compiling.foreign import ForeignGraph
from demur.compiling.nodes import feeding, in_running_order, replace_nodes
from demur.errors import ModelError, first_line

OLDEST_OPSET = 13
RANDOM = (*UNIFORM, "Bernoulli", "RandomNormal", "RandomNormalLike", "Multinomial")


def with_plain_dropout(foreign: ForeignGraph, input_shape: Sequence[int]) -> ForeignGraph:
    """A copy. Exporters put dropout in functions and branches, or spell it out in random numbers."""
    model = foreign.copy().model
    replace_nodes(model.graph, in_running_order(list(model.graph.node)))  # ONNX Runtime's converter to float16 does not
    model = _flattened(model)
    graph = model.graph
    _turn_switches_off(graph, foreign.switches)
    _take_branches_with_dropout(graph)
    rewrite_dropout_by_hand(ForeignGraph(model), input_shape)
    for node in graph.node:
        if node.op_type == "Dropout":
            del node.input[2:]  # training mode

    replace_nodes(graph, feeding(graph.node, [foreign.output]))
    scores = next(value for value in graph.output if value.name == foreign.output)
    for other in [value for value in graph.output if value != scores]:
        graph.output.remove(other)
    for node in graph.node:
        if node.op_type in RANDOM or _holds_dropout(node):
            raise ModelError(
                f"The graph draws random numbers in a {node.op_type} node, in a way that Demur cannot sample. "
                "Export it with Dropout nodes, or with none."
            )
    return ForeignGraph(model)


def use_stored_statistics(graph: GraphProto) -> bool:
    """Whoever exports in training mode, to keep the dropouts, gets batch normalisation by each batch's own too.

    Returns whether there was any such.
    """
    in_training = [node for node in graph.node if node.op_type == "BatchNormalization" and len(node.output) > 1]
    for node in in_training:
        del node.output[1:]  # the updated statistics
        for attribute in node.attribute:
            if attribute.name == "training_mode":
                attribute.i = 0
    return bool(in_training)


def _flattened(model: onnx.ModelProto) -> onnx.ModelProto:
    try:
        model = inliner.inline_local_functions(model) if model.functions else model
        if next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < OLDEST_OPSET:
            model = version_converter.convert_version(model, OLDEST_OPSET)
            model.ir_version = max(model.ir_version, 7)
    except Exception as error:  # these raise what their C++ does
        raise ModelError(f"The graph cannot be converted ({first_line(error)[:150]}). Export it again.") from error
    return model


def _turn_switches_off(graph: GraphProto, switches: Sequence[str]) -> None:
    """An input that is true or false says whether it is training."""
    for value in [value for value in graph.input if value.name in switches]:
        graph.input.remove(value)
        graph.initializer.append(numpy_helper.from_array(np.array(False), value.name))


def _holds_dropout(node: NodeProto) -> bool:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return any(each.op_type in ("Dropout", *RANDOM) or _holds_dropout(each) for each in inner)


def _take_branches_with_dropout(graph: GraphProto) -> None:
    """As in `if training`. With nothing dropped, the import's check then shows that it changes no output."""
    nodes: list[NodeProto] = []
    for node in graph.node:
        if node.op_type != "If" or not _holds_dropout(node):
            nodes.append(node)
            continue
        branch = next(each.g for each in node.attribute if any(n.op_type in ("Dropout", *RANDOM) for n in each.g.node))
        graph.initializer.extend(branch.initializer)
        nodes += branch.node
        nodes += [
            make_node("Identity", [own.name], [name]) for own, name in zip(branch.output, node.output, strict=True)
        ]
    replace_nodes(graph, nodes)
