"""The ways to turn tensors and masks into samples."""

from collections.abc import Iterable
from typing import Protocol

import torch
from torch import Tensor

from demur.runtime.sampler import Draws
from demur.sampling.graph import stretch, tile
from demur.sampling.masks import MaskedNetwork

MaskChunks = Iterable[list[Tensor]]


class Trunk(Protocol):
    def __call__(self, inputs: Tensor, /) -> Iterable[Tensor]: ...


class Sampled(Protocol):
    def __call__(self, crossing: list[Tensor], masks: list[Tensor], /) -> Tensor: ...


class SplitEngine:
    """Runs the trunk once, and replicates from the first dropout on."""

    name = "split"

    def __init__(self, trunk: Trunk, sampled: Sampled) -> None:
        self.trunk, self.sampled = trunk, sampled

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws[Tensor]:
        features, *crossing = self.trunk(inputs)
        return Draws(join([self.sampled(crossing, masks) for masks in chunks]), features)


class ReplicateEngine:
    """The literal method: the input copied T times into one batch."""

    name = "replicate"

    def __init__(self, network: MaskedNetwork) -> None:
        self.network = network

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws[Tensor]:
        batch, parts = len(inputs), []
        for masks in chunks:
            samples = len(masks[0])
            outputs, features = self.network(tile(inputs, samples), [stretch(mask, batch) for mask in masks])
            parts.append(outputs.reshape(samples, batch, *outputs.shape[1:]))
        return Draws(join(parts), features[:batch])


class CompiledEngine:
    """The runtime's engine, with no copies on the way in or out."""

    name = "onnx"

    def __init__(self, graph: bytes, threads: int | None = None) -> None:
        from demur.runtime.engine import OnnxEngine  # not at the top: a GPU machine may lack ONNX Runtime

        self._engine = OnnxEngine(graph, threads)
        self.anatomy = self._engine.anatomy

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws[Tensor]:
        outputs, features = self._engine(inputs.numpy(), ([mask.numpy() for mask in masks] for masks in chunks))
        return Draws(torch.from_numpy(outputs), torch.from_numpy(features))


def join(parts: list[Tensor], dim: int = 0) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim)
