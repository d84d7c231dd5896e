"""Translate a split network to the one graph that the runtime runs."""

from collections.abc import Sequence
from typing import Any

import torch
from onnx_ir.passes.common import RemoveUnusedNodesPass
from onnxscript import ir
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from demur.runtime.anatomy import Anatomy
from demur.runtime.engine import ANATOMY_KEY, IDENTITY_KEY
from demur.sampling.anatomy import batch_like
from demur.sampling.graph import Split

DYNAMIC = torch.export.Dim.DYNAMIC


class _Joined(nn.Module):
    def __init__(self, split: Split) -> None:
        super().__init__()
        self.trunk, self.sampled = split.trunk, split.sampled

    def forward(self, images: Tensor, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        features, *crossing = self.trunk(images)
        return self.sampled(crossing, masks), features


def split_to_onnx(split: Split, anatomy: Anatomy, example: Tensor, identity: str) -> bytes:
    masks = [torch.ones(3, *site.shape) for site in anatomy.sites]
    rows = {0: DYNAMIC}
    metadata = {ANATOMY_KEY: anatomy.to_json(), IDENTITY_KEY: identity}
    return to_onnx(_Joined(split), (batch_like(example, 2), masks), (rows, [rows] * len(masks)), metadata)


def to_onnx(
    module: nn.Module, args: tuple[Any, ...], dynamic_shapes: Sequence[Any], metadata: dict[str, str] | None = None
) -> bytes:
    # The fused attention kernels lay out their result otherwise than the exporter does, which breaks a later view.
    with sdpa_kernel(SDPBackend.MATH):
        with torch.no_grad():
            program = torch.export.export(module.eval(), args, dynamic_shapes=tuple(dynamic_shapes))
        translated = torch.onnx.export(program, verbose=False)
    assert translated is not None
    _pool_instead_of_reducing(translated.model.graph)
    RemoveUnusedNodesPass()(translated.model)
    _forget_the_source(translated.model.graph)
    translated.model.metadata_props.update(metadata or {})
    serialised: bytes = translated.model_proto.SerializeToString()
    return serialised


def _forget_the_source(graph: ir.Graph) -> None:
    """The exporter notes stack traces, whose paths do not belong in a model that is shared."""
    graph.metadata_props.clear()
    for value in (*graph.inputs, *graph.initializers.values()):
        value.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
        for value in node.outputs:
            value.metadata_props.clear()


def _pool_instead_of_reducing(graph: ir.Graph) -> None:
    """ONNX Runtime pools in its blocked layout, but copies a tensor out of it for ReduceMean."""
    for node in graph:
        if node.op_type != "ReduceMean" or len(node.inputs) != 2 or not node.attributes.get_int("keepdims", 1):
            continue
        source, axes = node.inputs
        if source is None or source.shape is None or axes is None or axes.const_value is None:
            continue
        if len(source.shape) == 4 and {axis % 4 for axis in axes.const_value.numpy().tolist()} == {2, 3}:
            node.op_type = "GlobalAveragePool"
            node.attributes.clear()
            node.resize_inputs(1)
