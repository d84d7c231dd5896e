"""The convolutions with which Demur's own networks begin. Either can carry a classifier or a U-Net."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from torch import nn


class Trunk(NamedTuple):
    layers: list[nn.Module]
    widths: dict[int, int]  # by the place of the last layer at each scale, the channels that it gives

    @property
    def width(self) -> int:
        return self.widths[len(self.layers) - 1]


def shallow_trunk(in_channels: int, base_channels: int = 32) -> Trunk:
    """Five convolutions, down to an eighth of the size. It is for a small picture of one thing."""
    widths = [in_channels, *(base_channels * factor for factor in (1, 2, 3, 4, 6))]
    trunk = Trunk([], {})
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        trunk.layers.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False))
        if depth < 3:
            trunk.layers.append(nn.MaxPool2d(2, ceil_mode=True))  # before the norm, which then does a quarter
        trunk.layers.extend([nn.BatchNorm2d(outputs), nn.ReLU()])
        if depth in (0, 1, 4):
            trunk.widths[len(trunk.layers) - 1] = outputs
    return trunk


def deep_trunk(in_channels: int, base_channels: int = 16) -> Trunk:
    """Ten convolutions, down to a thirty-second of the size, so that its last ones see the whole picture."""
    widths = [in_channels, *(base_channels * factor for factor in (1, 2, 3, 4, 6))]
    trunk = Trunk([], {})
    for inputs, outputs in pairwise(widths):
        trunk.layers.extend(two_convolutions(inputs, outputs, stride=2))
        trunk.widths[len(trunk.layers) - 1] = outputs
    return trunk


def two_convolutions(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
        nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    ]


TRUNKS: dict[str, Callable[..., Trunk]] = {"shallow": shallow_trunk, "deep": deep_trunk}


def build_trunk(name: str, in_channels: int, base_channels: int | None) -> Trunk:
    if name not in TRUNKS:
        raise ValueError(f"its trunk is {' or '.join(TRUNKS)}, not {name!r}")
    return TRUNKS[name](in_channels) if base_channels is None else TRUNKS[name](in_channels, base_channels)
