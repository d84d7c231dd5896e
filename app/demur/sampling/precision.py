"""Compute at the precision that was asked for, whatever torch's settings are."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from demur.runtime.options import Precision

CASTS = (Tensor.float, Tensor.double, Tensor.to, Tensor.type, Tensor.type_as)

_one_thread = threading.RLock()  # the switches belong to the whole process


@contextmanager
def computing_in(precision: Precision) -> Iterator[None]:
    """cuDNN uses TF32 unless told not to, which moves probabilities by more than 1e-4.

    The older `allow_tf32` cannot even be read once a user has set `fp32_precision`.
    """
    switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]  # type: ignore[attr-defined]
    is_half = precision == "float16"
    with _one_thread:
        before = [switch.fp32_precision for switch in switches]
        for switch in switches:
            switch.fp32_precision = "tf32" if precision == "tf32" else "ieee"
        try:
            with torch.autocast("cuda", torch.float16, cache_enabled=False) if is_half else nullcontext():
                yield
        finally:
            for switch, value in zip(switches, before, strict=True):
                switch.fp32_precision = value


@torch.no_grad()
def guards_its_precision(network: nn.Module, example: Tensor) -> bool:
    """Whether it keeps some steps out of float16. A graph traced in float32 would not."""
    with torch.autocast(example.device.type, torch.float16), _GuardWatch(example.device.type) as watch:
        network(example.clone())
    return bool(watch.found)


class _GuardWatch(TorchFunctionMode):
    def __init__(self, device_type: str) -> None:
        self.device_type, self.found = device_type, False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            is_widened = func in CASTS and args[0].dtype == torch.float16 != result.dtype
            self.found |= is_widened or not torch.is_autocast_enabled(self.device_type)
        return result
