"""Where and how samples are computed."""

import ctypes
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from demur.errors import ModelError

EngineName = Literal["split", "replicate"]
Precision = Literal["float32", "tf32", "float16", "int8"]


@dataclass(frozen=True, kw_only=True)
class SamplerOptions:
    """How samples are computed. None of it changes them."""

    device: str = "auto"
    engine: EngineName = "split"
    threads: int | None = None  # ONNX Runtime's; all usable cores by default
    memory_budget: int | None = None  # bytes; 256 MiB on a CPU, a quarter of the memory on a GPU
    cache_dir: Path | None = None
    compile_apart: bool = False  # a model folder's network is traced in another process, where it disturbs no thread


def wants_cuda(device: str) -> bool:
    """Decided without importing torch, which would cost a second and 400 MB."""
    if device == "auto":
        return find_spec("torch") is not None and _driver_sees_a_gpu()
    kind, _, index = device.partition(":")
    if device != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise ModelError(f"Unknown device {device!r}. Use auto, cpu, cuda or cuda:N.")
    return kind == "cuda"


def _driver_sees_a_gpu() -> bool:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return bool(driver.cuInit(0) == 0)  # it fails where there is no device, or all are hidden
