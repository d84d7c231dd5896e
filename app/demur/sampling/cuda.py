"""Run an engine on a GPU at a stated precision, replaying CUDA graphs where it can."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from itertools import chain, islice

import torch
from torch import Tensor

from demur.errors import first_line
from demur.runtime.options import Precision
from demur.runtime.sampler import Draws, Engine
from demur.sampling.engines import MaskChunks

log = logging.getLogger(__name__)

GRAPHED_BATCHES = (1, 2, 4, 8, 16)


@contextmanager
def computing_in(precision: Precision) -> Iterator[None]:
    """cuDNN uses TF32 unless told not to, which moves probabilities by more than 1e-4.

    These are the older flags, because torch.export fails once the newer ones have been mixed in.
    """
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = matmul.allow_tf32, cudnn.allow_tf32
    matmul.allow_tf32 = cudnn.allow_tf32 = precision == "tf32"
    try:
        with torch.autocast("cuda", torch.float16, cache_enabled=False) if precision == "float16" else nullcontext():
            yield
    finally:
        matmul.allow_tf32, cudnn.allow_tf32 = before


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    draws: Draws[Tensor]


class CudaEngine:
    """For one thread at a time: the recordings share their buffers."""

    def __init__(self, engine: Engine[Tensor], precision: Precision) -> None:
        self.name = f"{engine.name} on cuda"
        self.engine, self.precision = engine, precision
        self._masks: list[Tensor] | None = None
        self._recordings: dict[int, _Recording] = {}

    @torch.no_grad()
    def record(self, example: Tensor, masks: list[Tensor], max_batch: int) -> None:
        """Capture the kernels for a few batch sizes. Calls with these very masks then replay them."""
        self._masks = masks
        pool = torch.cuda.graph_pool_handle()
        try:
            with torch.cuda.device(example.device), computing_in(self.precision):
                for batch in sorted((size for size in GRAPHED_BATCHES if size <= max_batch), reverse=True):
                    inputs = example.new_zeros(batch, *example.shape[1:])
                    self._warm_up(inputs, masks)
                    graph = torch.cuda.CUDAGraph()
                    with torch.cuda.graph(graph, pool=pool):
                        draws = self.engine(inputs, [masks])
                    self._recordings[batch] = _Recording(graph, inputs, draws)
        except RuntimeError as error:
            self._recordings.clear()
            log.warning("Cannot record CUDA graphs (%s). Launching kernels one by one.", first_line(error))

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws[Tensor]:
        rest = iter(chunks)
        first = list(islice(rest, 1))
        batch = len(inputs)
        fitting = [size for size in self._recordings if size >= batch]
        if not (fitting and first[0] is self._masks):
            with computing_in(self.precision):
                return self.engine(inputs, chain(first, rest))
        recording = self._recordings[min(fitting)]
        recording.inputs[:batch] = inputs
        recording.inputs[batch:] = 0
        recording.graph.replay()
        return Draws(recording.draws.outputs[:, :batch].clone(), recording.draws.features[:batch].clone())

    def _warm_up(self, inputs: Tensor, masks: list[Tensor]) -> None:
        """Lazy initialisation must not be captured, and torch asks for it on a side stream."""
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                self.engine(inputs, [masks])
        torch.cuda.current_stream().wait_stream(side)
