"""A mask that feeds a linear layer folds into it.

Such a layer's output is a sum of one contribution for each input unit or channel. So the contributions are
computed once, and all T samples are a single matrix product of the masks with them.
"""

import itertools
import math
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.fx import GraphModule, Node
from torch.nn.functional import conv2d, linear, pad

aten = torch.ops.aten

# The contributions take this many times the memory of one row, so wider layers are left as they are.
MAX_GROWTH = 32
# Of weight, bias, stride, padding, dilation and groups.
CONV_DEFAULTS: list[Any] = [None, None, [1, 1], [0, 0], [1, 1], 1]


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
    """x [B, channels, H, W], mask [T, channels, 1, 1] -> [T x B, outputs, H', W']

    With `pool`, it includes the ReLU and the 2 x 2 max pool that follow. Each of the pool's four positions
    then gets a product of its own, and the T maps are only ever written at their pooled size.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: Any, *, pool: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.padding, self.pool = weight, bias, padding, pool

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        outputs, channels, *kernel = self.weight.shape
        step = 2 if self.pool else 1
        window = [side + step - 1 for side in kernel]  # all that one pooled position reads
        area = math.prod(window)
        # A convolution with these kernels only copies: it lists the values in each window.
        copying = torch.eye(area, dtype=x.dtype, device=x.device).view(area, 1, *window)
        patches = conv2d(x.transpose(0, 1).flatten(0, 1).unsqueeze(1), copying, None, step, self.padding)
        height, width = patches.shape[2:]
        patches = patches.reshape(channels, -1, area, height * width)

        products = []
        for top, left in itertools.product(range(step), repeat=2):
            placed = pad(self.weight.transpose(0, 1), (left, step - 1 - left, top, step - 1 - top))
            contributions = placed.reshape(channels, 1, outputs, area) @ patches  # [channels, B, outputs, H' x W']
            products.append(mask.flatten(1) @ contributions.flatten(1))
        rows = reduce(torch.maximum, products).reshape(-1, outputs, height, width)
        if self.bias is not None:
            rows = rows + self.bias.view(-1, 1, 1)
        return rows.relu() if self.pool else rows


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
        weight, bias, stride, padding, dilation, groups = settings + CONV_DEFAULTS[len(settings) :]
        is_plain = stride == dilation == [1, 1] and groups == 1 and weight.shape[2:] != (1, 1)
        if is_plain and shape[1] <= MAX_GROWTH:
            pool = _max_pool_after_relu(layer)
            return Fold(FoldedConv(weight, bias, padding, pool=pool is not None), source, pool or layer)
    return None


def _max_pool_after_relu(layer: Node) -> Node | None:
    """Matches `max_pool2d(relu(layer), 2)`."""
    relu = _only_reader(layer)
    pool = _only_reader(relu) if relu and relu.target is aten.relu.default else None
    if pool is None or pool.target is not aten.max_pool2d.default or pool.kwargs:
        return None
    return pool if pool.args[1:] in (([2, 2],), ([2, 2], [2, 2])) else None


def _only_reader(node: Node) -> Node | None:
    readers = [user for user in node.users if user.target is not aten.sym_size.int]
    return readers[0] if len(readers) == 1 else None
