"""Translate the two halves of a network to ONNX."""

from collections.abc import Sequence
from typing import Any

import torch
from onnxscript import ir
from torch import Tensor, nn

from demur.sampling.anatomy import Anatomy, batch_like
from demur.sampling.graph import Split

DYNAMIC = torch.export.Dim.DYNAMIC


def split_to_onnx(split: Split, anatomy: Anatomy, example: Tensor) -> tuple[bytes, bytes]:
    inputs = batch_like(example, 2)
    with torch.no_grad():
        _, *crossing = split.trunk(inputs)
    masks = [torch.ones(3, *site.shape) for site in anatomy.sites]
    shapes = ([{axis: DYNAMIC} for axis in split.batch_axes], [{0: DYNAMIC}] * len(masks))
    trunk = to_onnx(split.trunk, (inputs,), ({0: DYNAMIC},))
    return trunk, to_onnx(split.sampled, ([x.contiguous() for x in crossing], masks), shapes)


def to_onnx(module: nn.Module, args: tuple[Any, ...], dynamic_shapes: Sequence[Any]) -> bytes:
    with torch.no_grad():
        program = torch.export.export(module.eval(), args, dynamic_shapes=tuple(dynamic_shapes))
    translated = torch.onnx.export(program, verbose=False)
    assert translated is not None
    _pool_instead_of_reducing(translated.model.graph)
    serialised: bytes = translated.model_proto.SerializeToString()
    return serialised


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
