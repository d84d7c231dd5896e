"""Feed an engine its masks, in pieces that fit the memory budget."""

import logging
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from demur.sampling.anatomy import Anatomy
from demur.sampling.engines import Draws, Engine, ReplicateEngine, join
from demur.sampling.masks import draw_masks

log = logging.getLogger(__name__)

DEFAULT_MEMORY_BUDGET = 256 * 2**20
CPU_BATCH_BYTES = 64 * 2**20  # a CPU gains nothing from a larger batch
# Neither torch's CPU allocator nor ONNX Runtime has an exception type for it.
OUT_OF_MEMORY = ("can't allocate memory", "Failed to allocate memory", "bad_alloc")


class Sampler:
    """inputs [B, ...] -> `samples` draws of each. A row is one sample of one input."""

    def __init__(
        self,
        engine: Engine,
        anatomy: Anatomy,
        *,
        samples: int,
        seed: int,
        device: torch.device,
        dtype: torch.dtype = torch.float32,
        memory_budget: int = DEFAULT_MEMORY_BUDGET,
    ) -> None:
        self.engine, self.anatomy = engine, anatomy
        self.samples, self.seed, self.device, self.dtype = samples, seed, device, dtype

        mask_bytes = 4 * sum(math.prod(site.shape) for site in anatomy.sites)
        replicated = anatomy.trunk_bytes if isinstance(engine, ReplicateEngine) else 0
        self.max_rows = max(1, memory_budget // (max(replicated, anatomy.sampled_bytes) + mask_bytes))
        batch_bytes = min(memory_budget, CPU_BATCH_BYTES) if device.type == "cpu" else memory_budget
        self.max_batch = max(1, batch_bytes // max(1, anatomy.trunk_bytes, samples * anatomy.sampled_bytes))
        # A transformer's masks can reach gigabytes. Those are drawn again for each chunk.
        self.kept_masks = self._draw(0, samples) if samples * mask_bytes <= memory_budget else None

    @torch.no_grad()
    def __call__(self, inputs: Tensor) -> Draws:
        max_rows = self.max_rows
        while True:
            try:
                return self._run(inputs, max_rows)
            except Exception as error:
                max_rows = min(max_rows, len(inputs) * self.samples) // 2
                if not (max_rows and _is_out_of_memory(error)):
                    raise
                log.warning("Out of memory. Trying again with %d rows at a time.", max_rows)

    @torch.no_grad()
    def without_dropout(self, inputs: Tensor) -> Tensor:
        """The outputs of one plain pass, [B, ...]."""
        ones = [torch.ones_like(mask) for mask in self._draw(0, 1)]
        parts = inputs.to(self.device).split(min(self.max_batch, self.max_rows))
        return join([self.engine(part, [ones]).outputs[0] for part in parts])

    def batch_limit(self, max_rows: int) -> int:
        return max(1, min(self.max_batch, max_rows // self.samples))

    def _run(self, inputs: Tensor, max_rows: int) -> Draws:
        if self.device.type == "cuda" and inputs.device.type == "cpu":
            inputs = inputs.pin_memory().to(self.device, non_blocking=True)
        parts = [self.engine(part, self._chunks(max_rows)) for part in inputs.split(self.batch_limit(max_rows))]
        return Draws(join([part.outputs for part in parts], dim=1), join([part.features for part in parts]))

    def _chunks(self, size: int) -> Iterator[list[Tensor]]:
        if self.kept_masks and size >= self.samples:
            yield self.kept_masks
            return
        for start in range(0, self.samples, size):
            stop = min(start + size, self.samples)
            yield ([mask[start:stop] for mask in self.kept_masks] if self.kept_masks else self._draw(start, stop))

    def _draw(self, start: int, stop: int) -> list[Tensor]:
        return [mask.to(self.device, self.dtype) for mask in draw_masks(self.anatomy.sites, self.seed, start, stop)]


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        phrase in str(error) for phrase in OUT_OF_MEMORY
    )
