"""A mask that feeds a linear layer folds into it.

Such a layer's output is a sum of one contribution for each input unit or channel. So the contributions are
computed once, and all T samples are a single matrix product of the masks with them.
"""

from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.nn.functional import conv2d, linear

aten = torch.ops.aten

# The contributions take this many times the memory of one row, so wider layers are left as they are.
MAX_GROWTH = 32


class FoldedLinear(nn.Module):
    """x [B, units], mask [T, units] -> [T x B, outputs]"""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        contributions = (x.unsqueeze(1) * self.weight).flatten(0, 1)  # [B x outputs, units]
        rows: Tensor = linear(mask, contributions).reshape(-1, self.weight.shape[0])
        return rows if self.bias is None else rows + self.bias


class FoldedConv(nn.Module):
    """x [B, channels, H, W], mask [T, channels, 1, 1] -> [T x B, outputs, H', W']"""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *geometry: Any) -> None:
        super().__init__()
        self.weight, self.bias, self.geometry = weight, bias, geometry

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        outputs, channels = self.weight.shape[:2]
        kernels = self.weight.transpose(0, 1).flatten(0, 1).unsqueeze(1)
        maps = conv2d(x, kernels, None, *self.geometry, groups=channels)  # type: ignore[call-overload]
        contributions = maps.unflatten(1, (channels, outputs)).transpose(0, 1).flatten(1)
        rows: Tensor = (mask.flatten(1) @ contributions).reshape(-1, outputs, *maps.shape[2:])
        return rows if self.bias is None else rows + self.bias.view(-1, 1, 1)


class Fold(NamedTuple):
    module: nn.Module
    source: Node  # the tensor that the mask multiplies
    layer: Node  # whose value `module` computes


def find_fold(whole: GraphModule, mask: Node) -> Fold | None:
    """Matches `layer(source * mask)`, where nothing else reads the product."""
    product = _only_reader(mask)
    layer = _only_reader(product) if product and product.target is aten.mul.Tensor else None
    if product is None or layer is None or layer.args[0] is not product or layer.kwargs:
        return None
    if any(node.op != "get_attr" for node in layer.all_input_nodes[1:]):
        return None
    source, shape = product.all_input_nodes[0], mask.meta["val"].shape
    settings: Any = [attrgetter(str(arg.target))(whole) if isinstance(arg, Node) else arg for arg in layer.args[1:]]
    if layer.target is aten.linear.default and len(shape) == 2 and len(settings[0]) <= MAX_GROWTH:
        return Fold(FoldedLinear(*settings), source, layer)
    if layer.target is aten.conv2d.default and shape[2:] == (1, 1):
        _, channels, *kernel = settings[0].shape
        if channels == shape[1] <= MAX_GROWTH and kernel != [1, 1]:  # and so it is not grouped
            return Fold(FoldedConv(*settings[:5]), source, layer)
    return None


def _only_reader(node: Node) -> Node | None:
    readers = [user for user in node.users if user.target is not aten.sym_size.int]
    return readers[0] if len(readers) == 1 else None
