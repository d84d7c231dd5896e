"""Where `demur train` runs, and with which kernels."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from demur.sampling.loading import choose_device


@contextmanager
def repeatably_on(name: str) -> Iterator[None]:
    """On a GPU, torch takes repeatable kernels, and warns of any step that has none."""
    device = choose_device(name)
    if name != "auto":
        os.environ["ACCELERATE_TORCH_DEVICE"] = str(device)
    before = torch.are_deterministic_algorithms_enabled()
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        if device.type == "cuda":
            torch.use_deterministic_algorithms(before)
