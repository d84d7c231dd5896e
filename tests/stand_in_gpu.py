"""torch's CPU device in the place of a GPU, so that all but CUDA's own calls run anywhere."""

import threading
import time
from contextlib import nullcontext

import pytest
import torch

from demur.sampling import cuda

needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device, and `make gpu`")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_a_gpu)]


class StandIn:
    """Like CUDA's graphs, a replay overwrites the results of the capture. It notes what is copied up and down."""

    device, total_memory = torch.device("cpu"), 2**32

    def __init__(self):
        self.lock = threading.Lock()
        self.uploaded, self.downloaded, self.replayed, self.freed = [], [], 0, False

    def on_this_threads_stream(self):
        return nullcontext()

    def turn(self):
        return self.lock

    def host_buffer(self, shape, dtype):
        self.uploaded.append(dtype)
        return torch.empty(shape, dtype=dtype)

    def download(self, tensors):
        self.downloaded.append(sum(tensor.numel() for tensor in tensors))
        return tensors

    def capture(self, run):
        results = run()

        def replay():
            time.sleep(0.001)  # lets another thread in
            self.replayed += 1
            for kept, new in zip(results, run(), strict=True):
                kept.copy_(new)

        return replay, results

    def free(self):
        self.freed = True


def stand_in_unless_cuda(device, monkeypatch):
    """After this, the device "cuda" can be asked for."""
    if device != "cuda":
        monkeypatch.setattr(cuda, "open_gpu", lambda name: StandIn())
