"""The ways to turn inputs and masks into samples. All give the same samples, to rounding."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from demur.sampling.graph import stretch, tile
from demur.sampling.masks import MaskedNetwork

MaskChunks = Iterable[list[Tensor]]


class Draws(NamedTuple):
    outputs: Tensor  # [samples, batch, ...], as the network returns them
    features: Tensor  # [batch, features], channel means of layers that no dropout feeds


class Engine(Protocol):
    name: str

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws: ...


class Trunk(Protocol):
    def __call__(self, inputs: Tensor, /) -> Iterable[Tensor]: ...


class Sampled(Protocol):
    def __call__(self, crossing: list[Tensor], masks: list[Tensor], /) -> Tensor: ...


class SplitEngine:
    """Runs the trunk once, and replicates from the first dropout on."""

    def __init__(self, name: str, trunk: Trunk, sampled: Sampled) -> None:
        self.name, self.trunk, self.sampled = name, trunk, sampled

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws:
        features, *crossing = self.trunk(inputs)
        return Draws(join([self.sampled(crossing, masks) for masks in chunks]), features)


class ReplicateEngine:
    """The literal method: the input copied T times into one batch."""

    name = "replicate"

    def __init__(self, network: MaskedNetwork) -> None:
        self.network = network

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws:
        batch, parts = len(inputs), []
        for masks in chunks:
            samples = len(masks[0])
            outputs, features = self.network(tile(inputs, samples), [stretch(mask, batch) for mask in masks])
            parts.append(outputs.reshape(samples, batch, *outputs.shape[1:]))
        return Draws(join(parts), features[:batch])


def join(parts: list[Tensor], dim: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
