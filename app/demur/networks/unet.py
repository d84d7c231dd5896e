"""Demur's own network for outlines. It returns logits for each pixel."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn.functional import interpolate

from demur.networks.trunks import build_trunk, two_convolutions


class CompactUNet(nn.Module):
    """A U-Net (Ronneberger et al. 2015) with one dropout, just before its last layer, so samples cost little.

    Its logits have half the input's width and height. They are smooth, so enlarging them keeps the outline.
    """

    def __init__(
        self,
        in_channels: int = 3,
        num_classes: int = 1,
        *,
        base_channels: int | None = None,
        dropout_rate: float = 0.3,
        trunk: str = "deep",
    ) -> None:
        super().__init__()
        layers, self.skip_widths = build_trunk(trunk, in_channels, base_channels)
        rising = list(self.skip_widths.values())[::-1]
        self.features = nn.Sequential(*layers)
        self.narrow = nn.ModuleList(nn.Conv2d(coarse, fine, 1) for coarse, fine in pairwise(rising))
        self.up = nn.ModuleList(nn.Sequential(*two_convolutions(width, width)) for width in rising[1:])
        self.dropout = nn.Dropout2d(dropout_rate)
        self.classifier = nn.Conv2d(rising[-1], num_classes, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for place, layer in enumerate(self.features):
            x = layer(x)
            if place in self.skip_widths:
                skips.append(x)
        for narrow, block, skip in zip(self.narrow, self.up, reversed(skips[:-1]), strict=True):
            x = block(skip + _enlarged(narrow(x), like=skip))
        logits: Tensor = self.classifier(self.dropout(x))
        return logits


def _enlarged(x: Tensor, like: Tensor) -> Tensor:
    """By a factor where one fits, since ONNX Runtime then keeps its fast layout for a batch of any size."""
    is_half = [2 * side for side in x.shape[2:]] == list(like.shape[2:])
    enlarged: Tensor = interpolate(x, None if is_half else like.shape[2:], 2 if is_half else None, mode="bilinear")
    return enlarged
