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


class _Switches:
    """torch's choice between TF32 and true float32, which holds for the whole process.

    Any number of threads that want the same setting share it. One that wants the other waits until they are done.
    The older `allow_tf32` cannot even be read once a user has set `fp32_precision`.
    """

    def __init__(self) -> None:
        self._switches: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]  # type: ignore[attr-defined]
        self._queue = threading.Lock()  # held by the thread that waits, so that later ones cannot starve it
        self._changed = threading.Condition()
        self._users, self._setting = 0, ""
        self._before: list[str] = []

    @contextmanager
    def set_to(self, setting: str) -> Iterator[None]:
        with self._queue, self._changed:
            self._changed.wait_for(lambda: not self._users or self._setting == setting)
            if not self._users:
                self._setting, self._before = setting, [switch.fp32_precision for switch in self._switches]
                self._write([setting] * len(self._switches))
            self._users += 1
        try:
            yield
        finally:
            with self._changed:
                self._users -= 1
                if not self._users:
                    self._write(self._before)
                    self._changed.notify_all()

    def _write(self, settings: list[str]) -> None:
        for switch, setting in zip(self._switches, settings, strict=True):
            switch.fp32_precision = setting


_switches = _Switches()


@contextmanager
def computing_in(precision: Precision, device_type: str = "cuda") -> Iterator[None]:
    """cuDNN uses TF32 unless told not to, which moves probabilities by more than 1e-4.

    Do not nest it. A replay needs none of it: a graph keeps the kernels that were chosen at its capture.
    """
    half = torch.autocast(device_type, torch.float16, cache_enabled=False) if precision == "float16" else nullcontext()
    with _switches.set_to("tf32" if precision == "tf32" else "ieee"), half:
        yield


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
