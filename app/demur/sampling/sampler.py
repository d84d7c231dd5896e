"""The runtime's sampler, for tensors on any device."""

from typing import Any

import torch
from torch import Tensor

from demur.arrays import Array
from demur.runtime.anatomy import Anatomy
from demur.runtime.sampler import DEFAULT_MEMORY_BUDGET, Chunker, Draws, Engine
from demur.sampling.engines import join


class Sampler(Chunker[Tensor]):
    """inputs [B, ...] -> `samples` draws of each."""

    def __init__(
        self,
        engine: Engine[Tensor],
        anatomy: Anatomy,
        *,
        samples: int,
        seed: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
    ) -> None:
        self.device, self.dtype = device, dtype
        on_cpu = device.type == "cpu"
        super().__init__(engine, anatomy, samples=samples, seed=seed, memory_budget=memory_budget, on_cpu=on_cpu)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, span: range | None = None) -> Draws[Tensor]:
        if self.device.type == "cuda" and inputs.device.type == "cpu":
            inputs = inputs.pin_memory().to(self.device, non_blocking=True)
        return super().__call__(inputs, span)

    @torch.no_grad()
    def without_dropout(self, inputs: Tensor) -> Tensor:
        return super().without_dropout(inputs.to(self.device))

    def _convert(self, mask: Array) -> Tensor:
        return torch.from_numpy(mask).to(self.device, self.dtype)

    def _join(self, parts: list[Tensor], axis: int) -> Tensor:
        return join(parts, axis)


class OnArrays:
    """A torch sampler that takes and returns NumPy arrays."""

    def __init__(self, sampler: Sampler, threads: int | None = None) -> None:
        if threads:
            torch.set_num_threads(threads)  # by itself, torch ignores a container's CPU quota
        self.sampler, self.anatomy = sampler, sampler.anatomy
        self.engine: Engine[Any] = sampler.engine

    def __call__(self, inputs: Array, span: range | None = None) -> Draws[Array]:
        outputs, features = self.sampler(torch.from_numpy(inputs), span)
        return Draws(_array(outputs), _array(features))

    def without_dropout(self, inputs: Array) -> Array:
        return _array(self.sampler.without_dropout(torch.from_numpy(inputs)))


def _array(tensor: Tensor) -> Array:
    return tensor.float().cpu().numpy()
