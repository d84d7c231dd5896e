"""Every call that only a GPU can run. Nothing here waits for the whole device, only for one stream."""

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

import torch
from torch import Tensor

from demur.errors import ModelError, first_line
from demur.runtime.options import wants_cuda

CUDA_NEEDS = "torch for CUDA 13 needs driver 580 and sm_75. Install a build that fits, or use --device cpu."
WARM_UP_RUNS = 3
POOLED_STREAMS = 32  # torch hands out this many of each priority, and then the same ones again

_one_capture = threading.Lock()  # torch allows one in a process. Only loading takes this, never a request.
_streams_in_use: set[int] = set()  # by address, since some releases of torch mishandle weak references to a stream


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not wants_cuda(name):
        return torch.device(name)
    if (torch.device(name).index or 0) >= (count := torch.cuda.device_count()):
        raise ModelError(f"Device {name} is not available: torch sees {count} GPUs.")
    try:
        one = torch.ones(1, device=name)
        one.sum().item()
    except (RuntimeError, AssertionError) as error:  # the second, from a build with no CUDA
        raise ModelError(f"Device {name} cannot be used ({first_line(error)[:150]}). {CUDA_NEEDS}") from error
    return one.device  # with its number, since each thread has its own current GPU


def open_gpu(name: str) -> "Gpu":
    return Gpu(choose_device("cuda" if name == "auto" else name))


class Gpu:
    """One model's use of a GPU. Its graphs run on its own stream, and each thread copies on another."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._turn = threading.Lock()
        self._thread = threading.local()

    @property
    def total_memory(self) -> int:
        return int(torch.cuda.get_device_properties(self.device).total_memory)

    @contextmanager
    def on_this_threads_stream(self) -> Iterator[None]:
        """So that one thread's copies overlap another's kernels."""
        if not hasattr(self._thread, "stream"):
            self._thread.stream = torch.cuda.Stream(self.device)
        with torch.cuda.device(self.device), torch.cuda.stream(self._thread.stream):
            yield

    def host_buffer(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Pinned, so that a copy from it does not block. torch reuses it only once that copy is done."""
        return torch.empty(shape, dtype=dtype, pin_memory=True)

    def download(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
        torch.cuda.current_stream(self.device).synchronize()
        return copies

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Queue kernels on the model's stream: after all that the caller has queued, and before all that it will.

        So the caller's tensors are safe to use here. The lock is held while kernels are queued, not while they run.
        """
        callers = torch.cuda.current_stream(self.device)
        with self._turn, torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            self._stream.wait_stream(callers)
            try:
                yield
            finally:
                callers.wait_stream(self._stream)

    def capture(self, run: Callable[[], Sequence[Tensor]]) -> tuple[Callable[[], None], Sequence[Tensor]]:
        """What replays `run`, and where its results appear. `torch.cuda.graph` would wait for the whole device."""
        graph = torch.cuda.CUDAGraph()
        with self.turn():
            for _ in range(WARM_UP_RUNS):  # lazy initialisation must not be captured
                run()
            with _one_capture:
                graph.capture_begin(self._pool, capture_error_mode="thread_local")  # other threads carry on
                try:
                    results = run()
                finally:
                    graph.capture_end()
        return graph.replay, results

    def free(self) -> None:
        """Give back the memory of graphs that are gone, which torch cannot do in the middle of a capture."""
        vars(self).pop("_pool", None)  # a pool ends with its last graph
        with _one_capture:
            torch.cuda.empty_cache()

    @cached_property
    def _pool(self) -> "torch.cuda._POOL_HANDLE":
        return torch.cuda.graph_pool_handle()

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """One that nothing else uses: threads copy on those of ordinary priority.

        A capture takes in all that reaches its stream. And graphs of one stream share cuBLAS's workspace,
        which the first of them to go frees.
        """
        with _one_capture:
            for _ in range(POOLED_STREAMS):
                stream = torch.cuda.Stream(self.device, priority=-1)
                if stream.cuda_stream not in _streams_in_use:
                    _streams_in_use.add(stream.cuda_stream)
                    weakref.finalize(self, _streams_in_use.discard, stream.cuda_stream)
                    return stream
        raise RuntimeError(f"{POOLED_STREAMS} other models hold this GPU's streams")
