"""Feed an engine its masks, in pieces that fit the memory budget."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Array
from demur.errors import ModelError
from demur.runtime.anatomy import Anatomy
from demur.runtime.masks import draw_masks

log = logging.getLogger(__name__)

DEFAULT_MEMORY_BUDGET = 256 * 2**20
CPU_BATCH_BYTES = 64 * 2**20  # a CPU gains nothing from a larger batch
# The allocators of torch, its CUDA libraries and ONNX Runtime share no exception type.
OUT_OF_MEMORY = ("can't allocate memory", "failed to allocate memory", "bad_alloc", "out of memory", "alloc_failed")

Values = TypeVar("Values", bound=Any)  # a NumPy array or a torch tensor


class Draws(NamedTuple, Generic[Values]):
    outputs: Values  # [samples, batch, ...], as the network returns them
    features: Values  # [batch, features], channel means of layers that no dropout feeds


class Engine(Protocol[Values]):
    """Turns inputs and masks into samples. All engines give the same ones, to rounding."""

    name: str

    def __call__(self, inputs: Values, chunks: Iterable[list[Values]]) -> Draws[Values]: ...


class Chunker(ABC, Generic[Values]):
    """inputs [B, ...] -> `samples` draws of each. A row is one sample of one input."""

    def __init__(
        self, engine: Engine[Values], anatomy: Anatomy, *, samples: int, seed: int, memory_budget: int, on_cpu: bool
    ) -> None:
        self.engine, self.anatomy, self.samples, self.seed = engine, anatomy, samples, seed

        mask_bytes = 4 * sum(math.prod(site.shape) for site in anatomy.sites)
        replicated = anatomy.trunk_bytes if engine.name.startswith("replicate") else 0
        self.max_rows = max(1, memory_budget // (max(replicated, anatomy.sampled_bytes) + mask_bytes))
        batch_bytes = min(memory_budget, CPU_BATCH_BYTES) if on_cpu else memory_budget
        self.max_batch = max(1, batch_bytes // max(1, anatomy.trunk_bytes, samples * anatomy.sampled_bytes))
        if anatomy.one_at_a_time:
            self.max_batch = 1
        # A transformer's masks can reach gigabytes. Those are drawn again for each chunk.
        self.kept_masks = self._draw(0, samples) if samples * mask_bytes <= memory_budget else None

    @abstractmethod
    def _convert(self, mask: Array) -> Values: ...

    @abstractmethod
    def _join(self, parts: list[Values], axis: int) -> Values: ...

    def __call__(self, inputs: Values, span: range | None = None) -> Draws[Values]:
        """`span` picks some of the samples. By default, all are drawn."""
        span, max_rows = span or range(self.samples), self.max_rows
        while True:
            try:
                return self._run(inputs, span, max_rows)
            except Exception as error:
                max_rows = min(max_rows, len(inputs) * len(span)) // 2
                if not (max_rows and is_out_of_memory(error)):
                    raise
                log.warning("Out of memory. Trying again with %d rows at a time.", max_rows)

    def without_dropout(self, inputs: Values) -> Values:
        """The outputs of one plain pass, [B, ...]."""
        ones = [self._convert(np.ones((1, *site.shape), np.float32)) for site in self.anatomy.sites]
        batches = _batches(inputs, min(self.max_batch, self.max_rows))
        return self._join([self.engine(batch, [ones]).outputs[0] for batch in batches], axis=0)

    @property
    def max_whole_batch(self) -> int:
        """How many inputs fit the budget with all their samples at once. It may be none."""
        return min(self.max_batch, self.max_rows // self.samples)

    def batch_limit(self, max_rows: int) -> int:
        return max(1, min(self.max_batch, max_rows // self.samples))

    def _run(self, inputs: Values, span: range, max_rows: int) -> Draws[Values]:
        batches = _batches(inputs, self.batch_limit(max_rows))
        parts = [self.engine(batch, self._chunks(span, max_rows)) for batch in batches]
        if len(parts) == 1:
            return parts[0]
        outputs, features = zip(*parts, strict=True)
        return Draws(self._join(list(outputs), axis=1), self._join(list(features), axis=0))

    def _chunks(self, span: range, size: int) -> Iterator[list[Values]]:
        if self.kept_masks and size >= len(span) == self.samples:
            yield self.kept_masks
            return
        for start in span[::size]:
            stop = min(start + size, span.stop)
            yield [mask[start:stop] for mask in self.kept_masks] if self.kept_masks else self._draw(start, stop)

    def _draw(self, start: int, stop: int) -> list[Values]:
        return [self._convert(mask) for mask in draw_masks(self.anatomy.sites, self.seed, start, stop)]


class ArraySampler(Chunker[Array]):
    def __init__(
        self, engine: Engine[Array], anatomy: Anatomy, *, samples: int, seed: int, memory_budget: int | None = None
    ) -> None:
        budget = memory_budget or DEFAULT_MEMORY_BUDGET
        super().__init__(engine, anatomy, samples=samples, seed=seed, memory_budget=budget, on_cpu=True)

    def _convert(self, mask: Array) -> Array:
        return mask

    def _join(self, parts: list[Array], axis: int) -> Array:
        return np.concatenate(parts, axis)


class SamplesArrays(Protocol):
    """An `ArraySampler`, or a torch sampler dressed as one."""

    anatomy: Anatomy
    engine: Engine[Any]

    def __call__(self, inputs: Array, span: range | None = None) -> Draws[Array]: ...

    def without_dropout(self, inputs: Array) -> Array: ...


def require_variation(outputs: NDArray[Any]) -> None:
    if not np.isfinite(outputs).all():
        raise ModelError("The network returns NaN or infinity. Its weights may be damaged.")
    if (outputs == outputs[0]).all():
        raise ModelError("The network's samples do not vary, and zero variance would read as certainty.")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in OUT_OF_MEMORY)


def _batches(inputs: Values, size: int) -> list[Values]:
    return [inputs[start : start + size] for start in range(0, max(1, len(inputs)), size)]
