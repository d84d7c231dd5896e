"""A dropout mask that feeds a linear layer folds into it.

Such a layer's output is a sum of one contribution for each input unit or channel. So the contributions are
computed once, and all T samples are a single matrix product of the masks with them.
"""

import itertools
import math
from collections.abc import Iterator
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


class FoldedPointwise(nn.Module):
    """x [B, channels, H, W], mask [T, channels, 1, 1] -> [T x B, outputs, H, W], for a 1 x 1 convolution.

    Here the weights are smaller than the contributions, so it is they that are masked.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.bias = weight, bias

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        (batch, _, height, width), samples, outputs = x.shape, mask.shape[0], self.weight.shape[0]
        kernels = (mask.flatten(1).unsqueeze(1) * self.weight.flatten(1)).flatten(0, 1)  # [T x outputs, channels]
        planes = x.transpose(0, 1).flatten(1)  # [channels, B x H x W]
        maps = (
            kernels @ planes if self.bias is None else torch.addmm(self.bias.repeat(samples)[:, None], kernels, planes)
        )
        if outputs > 1:  # with one, the rows are in order already, and a copy of all T maps is saved
            maps = maps.reshape(samples, outputs, batch, -1).transpose(1, 2)
        return maps.reshape(-1, outputs, height, width)


class FoldedConv(nn.Module):
    """x [B, channels, H, W], mask [T, channels, 1, 1] -> [T x B, outputs, H', W']

    With `pool`, it includes the ReLU and the 2 x 2 max pool that follow. Each of the pool's four positions
    then gets a product of its own, and the T maps are only ever written at their pooled size.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, padding: Any, *, pool: bool) -> None:
        super().__init__()
        self.weight, self.bias, self.padding, self.pool = weight, bias, padding, pool
        self.step = 2 if pool else 1  # between output positions

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        patches = self._patches(x)
        height, width = patches.shape[2:]
        outputs, channels = self.weight.shape[:2]
        patches = patches.reshape(channels, -1, patches.shape[1], height * width)  # [channels, B, window, H' x W']

        at_each_position = []
        for kernels in self._kernels_at_each_position():
            contributions = kernels @ patches  # [channels, B, outputs, H' x W']
            at_each_position.append(mask.flatten(1) @ contributions.flatten(1))  # [T, B x outputs x H' x W']
        rows = reduce(torch.maximum, at_each_position).reshape(-1, outputs, height, width)

        # A maximum commutes with adding the bias and with the ReLU, so those run on the pooled maps.
        if self.bias is not None:
            rows = rows + self.bias.view(-1, 1, 1)
        return rows.relu() if self.pool else rows

    def _patches(self, x: Tensor) -> Tensor:
        """[channels x B, window, H', W']: the values of one channel that each output position reads (im2col).

        A convolution with one-hot kernels only copies, so it lists them.
        """
        window = [side + self.step - 1 for side in self.weight.shape[2:]]
        area = math.prod(window)
        one_hot = torch.eye(area, dtype=x.dtype, device=x.device).view(area, 1, *window)
        planes = x.transpose(0, 1).flatten(0, 1).unsqueeze(1)  # [channels x B, 1, H, W]
        return conv2d(planes, one_hot, stride=self.step, padding=self.padding)

    def _kernels_at_each_position(self) -> Iterator[Tensor]:
        """[channels, 1, outputs, window]: the kernels, padded with zeros to sit at one of the pool's positions."""
        outputs, channels = self.weight.shape[:2]
        slack = self.step - 1
        for top, left in itertools.product(range(self.step), repeat=2):
            placed = pad(self.weight.transpose(0, 1), (left, slack - left, top, slack - top))
            yield placed.reshape(channels, 1, outputs, -1)


class Fold(NamedTuple):
    module: nn.Module
    source: Node  # the tensor that the mask multiplies
    layer: Node  # whose value `module` computes


def find_fold(whole: GraphModule, mask: Node) -> Fold | None:
    """Matches `layer(x * mask)`, where nothing else reads the product and the layer's weights are constants."""
    product = _only_reader(mask)
    if product is None or product.target is not aten.mul.Tensor:
        return None
    layer = _only_reader(product)
    if layer is None or layer.args[0] is not product or layer.kwargs:
        return None
    if any(node.op != "get_attr" for node in layer.all_input_nodes[1:]):
        return None

    x, mask_shape = product.all_input_nodes[0], mask.meta["val"].shape
    settings = [attrgetter(str(arg.target))(whole) if isinstance(arg, Node) else arg for arg in layer.args[1:]]
    if layer.target is aten.linear.default:
        return _fold_linear(x, layer, mask_shape, settings)
    if layer.target is aten.conv2d.default:
        return _fold_convolution(x, layer, mask_shape, settings)
    return None


def _fold_linear(x: Node, layer: Node, mask_shape: torch.Size, settings: list[Any]) -> Fold | None:
    outputs = len(settings[0])
    return Fold(FoldedLinear(*settings), x, layer) if len(mask_shape) == 2 and outputs <= MAX_GROWTH else None


def _fold_convolution(x: Node, layer: Node, mask_shape: torch.Size, settings: list[Any]) -> Fold | None:
    weight, bias, stride, padding, dilation, groups = settings + CONV_DEFAULTS[len(settings) :]
    drops_whole_channels = mask_shape[2:] == (1, 1)
    if not (drops_whole_channels and stride == dilation == [1, 1] and groups == 1):
        return None
    if weight.shape[2:] == (1, 1):
        return Fold(FoldedPointwise(weight, bias), x, layer) if padding == [0, 0] else None
    if mask_shape[1] > MAX_GROWTH:
        return None
    pool = _max_pool_after_relu(layer)
    return Fold(FoldedConv(weight, bias, padding, pool=pool is not None), x, pool or layer)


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
