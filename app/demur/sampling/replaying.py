"""Record a function's kernels once for a few batch sizes, and then launch them all at once."""

import logging
from collections.abc import Callable, Sequence
from itertools import chain, islice
from typing import NamedTuple

import torch
from torch import Tensor

from demur.errors import first_line
from demur.runtime.masks import fixed_noise
from demur.runtime.options import Precision
from demur.runtime.sampler import Draws, Engine, is_out_of_memory
from demur.sampling.cuda import Gpu
from demur.sampling.engines import MaskChunks, join
from demur.sampling.precision import computing_in

log = logging.getLogger(__name__)

GRAPHED_BATCHES = (16, 8, 4, 2, 1)  # the largest first, so that the others fit in its memory
TOLERANCE = 1e-3  # relative to the largest value

RowByRow = Callable[[Tensor], Sequence[Tensor]]  # each result has one row for each input, whatever the others are


class _Recording(NamedTuple):
    inputs: Tensor
    replay: Callable[[], None]
    results: Sequence[Tensor]


class Replays:
    """Safe to call from several threads. Whoever records must keep the tensors that the function reads."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.recordings: dict[int, _Recording] = {}

    @torch.no_grad()
    def record(self, run: RowByRow, shape: Sequence[int], max_batch: int) -> None:
        """Where that fails, it warns and leaves no recordings."""
        sizes = [size for size in GRAPHED_BATCHES if size <= max_batch]
        for is_last_try in (False, True):  # the first may find the memory held by models that were replaced
            try:
                self.recordings = {size: self._record(run, (size, *shape)) for size in sizes}
                return
            except RuntimeError as error:
                cause, gives_up = first_line(error), is_last_try or not is_out_of_memory(error)
            self.gpu.free()  # only here, where the error no longer holds the failed attempt's tensors
            if gives_up:
                log.warning("Cannot record CUDA graphs (%s). Launching kernels one by one.", cause)
                return

    def __call__(self, inputs: Tensor) -> list[Tensor]:
        parts = []
        for batch in inputs.split(max(self.recordings)):
            fitting = min(size for size in self.recordings if size >= len(batch))
            parts.append(self._replay(self.recordings[fitting], batch))
        return [join(list(pieces)) for pieces in zip(*parts, strict=True)]

    def _replay(self, recording: _Recording, inputs: Tensor) -> list[Tensor]:
        """Spare rows keep older inputs. The results are copied within the turn, as the next replay overwrites them."""
        rows = len(inputs)
        copies = [result.new_empty(rows, *result.shape[1:]) for result in recording.results]  # on the caller's stream
        with self.gpu.turn():
            recording.inputs[:rows] = inputs
            recording.replay()
            for copy, result in zip(copies, recording.results, strict=True):
                copy.copy_(result[:rows])
        return copies

    def _record(self, run: RowByRow, shape: Sequence[int]) -> _Recording:
        """A replay must match an eager pass on inputs that the capture never saw."""
        inputs = torch.zeros(shape, dtype=torch.float32, device=self.gpu.device)
        recording = _Recording(inputs, *self.gpu.capture(lambda: run(inputs)))
        fresh = torch.from_numpy(fixed_noise(*shape)).to(inputs)
        with self.gpu.turn():  # in the memory that warming up took
            eager = run(fresh)
        if not all(map(_agree, self._replay(recording, fresh), eager)):
            raise RuntimeError("a replay differs from an eager pass")
        return recording


def _agree(found: Tensor, expected: Tensor) -> bool:
    allowed = TOLERANCE * float(expected.nan_to_num().abs().max())
    return torch.allclose(found, expected, rtol=0, atol=allowed, equal_nan=True)


class CudaEngine:
    """Runs an engine on a GPU at a stated precision."""

    def __init__(self, engine: Engine[Tensor], precision: Precision, gpu: Gpu) -> None:
        self.name = f"{engine.name} on cuda"
        self.engine, self.precision = engine, precision
        self.replays = Replays(gpu)
        self._masks: list[Tensor] | None = None

    def record(self, shape: Sequence[int], masks: list[Tensor], max_batch: int) -> None:
        """Calls with these very dropout masks then replay. A model folder records more than its engine instead."""

        def batch_first(inputs: Tensor) -> list[Tensor]:
            outputs, features = self._eagerly(inputs, [masks])
            return [outputs.transpose(0, 1), features]

        self._masks = masks
        self.replays.record(batch_first, shape, max_batch)

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws[Tensor]:
        rest = iter(chunks)
        first = list(islice(rest, 1))
        if not (self.replays.recordings and first[0] is self._masks):
            return self._eagerly(inputs, chain(first, rest))
        outputs, features = self.replays(inputs)
        return Draws(outputs.transpose(0, 1).contiguous(), features)

    def _eagerly(self, inputs: Tensor, chunks: MaskChunks) -> Draws[Tensor]:
        with computing_in(self.precision, inputs.device.type):
            return self.engine(inputs, chunks)
