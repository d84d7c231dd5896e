"""Run an engine on a GPU at a stated precision, replaying CUDA graphs where it can."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice

import torch
from torch import Tensor

from demur.errors import first_line
from demur.runtime.masks import fixed_noise
from demur.runtime.options import Precision
from demur.runtime.sampler import Draws, Engine
from demur.sampling.engines import MaskChunks
from demur.sampling.precision import computing_in

log = logging.getLogger(__name__)

GRAPHED_BATCHES = (16, 8, 4, 2, 1)  # the largest first, so that the others fit in its memory
WARM_UP_RUNS = 3
TOLERANCE = 1e-3  # relative to the largest value


class Graphs:
    """Captures kernels on a stream of one GPU. torch's default stream for that may belong to another."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream, self.pool = device, torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def capture(self, run: Callable[[], Draws[Tensor]]) -> tuple[Callable[[], None], Draws[Tensor]]:
        """What replays `run`, and where its results appear."""
        graph = torch.cuda.CUDAGraph()
        self.wait()
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):  # restored even if capture fails
            for _ in range(WARM_UP_RUNS):  # lazy initialisation must not be captured
                run()
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                draws = run()
        self.wait()
        return graph.replay, draws

    def wait(self) -> None:
        torch.cuda.synchronize(self.device)

    def free(self) -> None:
        self.wait()
        torch.cuda.empty_cache()


@dataclass(frozen=True)
class _Recording:
    inputs: Tensor
    replay: Callable[[], None]
    draws: Draws[Tensor]

    def __call__(self, inputs: Tensor) -> Draws[Tensor]:
        batch = len(inputs)
        self.inputs[:batch] = inputs
        self.inputs[batch:] = 0
        self.replay()
        return Draws(self.draws.outputs[:, :batch].clone(), self.draws.features[:batch].clone())


class CudaEngine:
    """Threads take turns, in `computing_in`: the recordings share their buffers."""

    def __init__(self, engine: Engine[Tensor], precision: Precision, graphs: Graphs) -> None:
        self.name = f"{engine.name} on cuda"
        self.engine, self.precision, self.graphs = engine, precision, graphs
        self._masks: list[Tensor] | None = None
        self._recordings: dict[int, _Recording] = {}

    @torch.no_grad()
    def record(self, example: Tensor, masks: list[Tensor], max_batch: int) -> None:
        """Capture the kernels for a few batch sizes. Calls with these very masks then replay them."""
        self._masks = masks
        try:
            with computing_in(self.precision):
                self._recordings = {size: self._record(example, size) for size in GRAPHED_BATCHES if size <= max_batch}
            return
        except RuntimeError as error:
            log.warning("Cannot record CUDA graphs (%s). Launching kernels one by one.", first_line(error))
        self.graphs.free()  # only here, where the error no longer holds the failed attempt's tensors

    def __call__(self, inputs: Tensor, chunks: MaskChunks) -> Draws[Tensor]:
        rest = iter(chunks)
        first = list(islice(rest, 1))
        fitting = [size for size in self._recordings if size >= len(inputs)]
        with computing_in(self.precision):
            if not (fitting and first[0] is self._masks):
                return self.engine(inputs, chain(first, rest))
            draws = self._recordings[min(fitting)](inputs)
            self.graphs.wait()  # the next thread may be on another stream
            return draws

    def _record(self, example: Tensor, batch: int) -> _Recording:
        """A replay must match an eager pass on inputs that the capture never saw."""
        assert self._masks
        inputs, chunks = example.new_zeros(batch, *example.shape[1:]), [self._masks]
        recording = _Recording(inputs, *self.graphs.capture(lambda: self.engine(inputs, chunks)))
        fresh = torch.from_numpy(fixed_noise(*inputs.shape)).to(inputs)
        for replayed, eager in zip(recording(fresh), self.engine(fresh, chunks), strict=True):
            if eager.numel() and not (replayed - eager).abs().max() <= TOLERANCE * eager.abs().max():
                raise RuntimeError("a replay differs from an eager pass")
        return recording
