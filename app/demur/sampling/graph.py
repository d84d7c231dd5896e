"""Cut a network in two: the trunk, which no mask feeds, and the sampled part."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import SymInt, Tensor, nn
from torch.fx import Graph, GraphModule, Node

from demur.sampling.anatomy import batch_like
from demur.sampling.folding import find_fold
from demur.sampling.masks import MaskedNetwork

aten = torch.ops.aten
TRACED_BATCH = 2  # export would take a batch of one for a constant
TRACED_BATCH_NORM = aten._native_batch_norm_legit_no_training.default


@dataclass(frozen=True)
class Split:
    trunk: nn.Module  # inputs -> (features, *crossing)
    sampled: nn.Module  # (crossing of B rows, masks of T rows) -> [T, B, outputs]


def tile(x: Tensor, times: int, axis: int = 0) -> Tensor:
    """Rows a, b -> a, b, a, b: the whole batch once per sample."""
    sizes = [*x.shape[:axis], times, *x.shape[axis:]]
    return x.unsqueeze(axis).expand(sizes).flatten(axis, axis + 1)


def stretch(mask: Tensor, times: int) -> Tensor:
    """Rows a, b -> a, a, b, b: each sample's mask once per image."""
    return mask.unsqueeze(1).expand(mask.shape[0], times, *mask.shape[1:]).flatten(0, 1)


class SampledPart(nn.Module):
    """Runs what follows the cut as one batch of T x B rows. `folded` takes the first tensor and mask."""

    def __init__(
        self, rest: GraphModule, folded: nn.Module | None, batch_axes: Sequence[int], rows_per_image: int
    ) -> None:
        super().__init__()
        self.rest, self.folded, self.batch_axes = rest, folded, batch_axes
        self.rows_per_image = rows_per_image  # of the first crossing tensor

    def forward(self, crossing: list[Tensor], masks: list[Tensor]) -> Tensor:
        samples = masks[0].shape[0]
        batch = crossing[0].shape[self.batch_axes[0]] // self.rows_per_image
        rows = [self.folded(crossing[0], masks[0])] if self.folded else []
        done = len(rows)
        rows += [stretch(mask, batch) for mask in masks[done:]]
        rows += [tile(x, samples, axis) for x, axis in zip(crossing[done:], self.batch_axes[done:], strict=True)]
        outputs: Tensor = self.rest(*rows)[0]
        return outputs.reshape(samples, batch, *outputs.shape[1:])


def split_network(masked: MaskedNetwork, example: Tensor) -> Split:
    """Both halves share the network's parameters, so they follow its training."""
    whole = _export(masked, example)
    inputs, *masks = whole.graph.find_nodes(op="placeholder")
    outputs, features = whole.graph.output_node().all_input_nodes

    sampled = _downstream(whole.graph, masks)
    shared = _downstream(whole.graph, [inputs]) - sampled
    crossing = [node for node in whole.graph.nodes if node in shared and not sampled.isdisjoint(node.users)]
    rest_inputs = [*masks, *crossing]
    fold = find_fold(whole, masks[0])
    if fold and fold.source is crossing[0] and len(sampled.intersection(fold.source.users)) == 1:
        folded, rest_inputs = fold.module, [fold.layer, *masks[1:], *crossing[1:]]
    else:
        folded = None

    axes = tuple(_batch_axis(node) for node in crossing)
    rows_per_image = _per_row(crossing[0].meta["val"].shape[axes[0]])
    rest = SampledPart(_extract(whole, rest_inputs, [outputs]), folded, axes, rows_per_image)
    return Split(_extract(whole, [inputs], [features, *crossing]), rest)


def restore_batch_norms(half: nn.Module) -> None:
    """Tracing leaves a form of BatchNorm that never reaches cuDNN, and so takes three GPU kernels in place of one."""
    for part in (module for module in half.modules() if isinstance(module, GraphModule)):
        graph = part.graph
        for traced in graph.find_nodes(op="call_function", target=TRACED_BATCH_NORM):
            inputs, weight, bias, mean, variance, momentum, eps = traced.args
            training, allows_cudnn = False, True
            arguments = (inputs, weight, bias, mean, variance, training, momentum, eps, allows_cudnn)
            with graph.inserting_before(traced):
                restored = graph.call_function(aten.batch_norm.default, arguments)
            for result in list(traced.users):  # of its three results, only the first holds anything
                result.replace_all_uses_with(restored)
                graph.erase_node(result)
            graph.erase_node(traced)
        part.recompile()


def _export(masked: MaskedNetwork, example: Tensor) -> GraphModule:
    dtype = example.dtype if example.is_floating_point() else torch.float32
    masks = [example.new_ones(TRACED_BATCH, *site.shape, dtype=dtype) for site in masked.anatomy.sites]
    rows = {0: torch.export.Dim.DYNAMIC}
    with torch.no_grad():
        program = torch.export.export(
            masked, (batch_like(example, TRACED_BATCH), masks), dynamic_shapes=(rows, [rows] * len(masks))
        )
    # An empty table only removes in-place operations, so that every dependency is an edge.
    module: GraphModule = program.run_decompositions({}).module(check_guards=False)
    return module


def _is_size(node: Node) -> bool:
    return node.target is aten.sym_size.int


def _per_row(size: SymInt) -> int:
    """k, for a size of k x batch."""
    factor, batch = size.node.expr.as_coeff_Mul()
    if not (batch.is_Symbol and factor.is_Integer):
        raise ValueError(f"a size of {size} is no multiple of the batch")
    return int(factor)


def _batch_axis(node: Node) -> int:
    sizes = enumerate(node.meta["val"].shape)
    (axis,) = (axis for axis, size in sizes if isinstance(size, SymInt) and size.node.expr.free_symbols)
    return int(axis)


def _downstream(graph: Graph, sources: Iterable[Node]) -> set[Node]:
    """The nodes that read the sources' values. To read a size is not to read a value."""
    reached = set(sources)
    for node in graph.nodes:
        if node.op == "call_function" and not _is_size(node) and not reached.isdisjoint(node.all_input_nodes):
            reached.add(node)
    return reached


def _extract(whole: GraphModule, inputs: Sequence[Node], outputs: Sequence[Node]) -> GraphModule:
    """The part of `whole` from `inputs` to `outputs`. It takes the batch size from its own first input."""
    needed = set(outputs)
    for node in reversed(whole.graph.nodes):
        if node in needed and node not in inputs and not _is_size(node):
            needed.update(node.all_input_nodes)

    graph = Graph()
    copies = {node: graph.placeholder(f"input_{index}") for index, node in enumerate(inputs)}
    batch = graph.call_function(aten.sym_size.int, (copies[inputs[0]], 0))
    for node in whole.graph.nodes:
        if node not in needed or node in copies:
            continue
        if _is_size(node):
            copies[node] = graph.call_function(operator.mul, (batch, _per_row(node.meta["val"])))
        else:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.target is aten.view.default:  # tiling changes the strides that a view relied on
                copies[node].target = aten.reshape.default
    for copy in copies.values():
        copy.meta = {}  # its sizes belong to the old trace
    graph.output(tuple(copies[node] for node in outputs))
    graph.eliminate_dead_code()
    return GraphModule(whole, graph).eval()
