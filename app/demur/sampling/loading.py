"""Make a checked, warmed-up sampler for a network whose weights no longer change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from demur.errors import ModelError, first_line
from demur.sampling.anatomy import Anatomy
from demur.sampling.cache import cache_file, read_compiled, write_compiled
from demur.sampling.compiling import compile_for_cpu, mask_network, torch_engine, verify
from demur.sampling.cuda import CudaEngine, Precision
from demur.sampling.engines import Engine, ReplicateEngine
from demur.sampling.masks import MaskedNetwork
from demur.sampling.sampler import DEFAULT_MEMORY_BUDGET, Sampler

EngineName = Literal["split", "replicate"]


@dataclass(frozen=True, kw_only=True)
class SamplerOptions:
    """How samples are computed. None of it changes them."""

    device: str = "auto"
    engine: EngineName = "split"
    threads: int | None = None  # ONNX Runtime's; all usable cores by default
    memory_budget: int | None = None  # bytes; 256 MiB on a CPU, a quarter of the memory on a GPU
    cache_dir: Path | None = None


def load_sampler(
    build: Callable[[], nn.Module],
    input_shape: Sequence[int],
    *,
    samples: int = 50,
    seed: int = 0,
    features: bool = False,
    precision: Precision = "float32",
    identity: str | None = None,
    options: SamplerOptions | None = None,
) -> Sampler:
    """`identity` names the network and its weights. If the cache knows it, `build` is never called."""
    options = options or SamplerOptions()
    device = choose_device(options.device)
    example = probe_inputs(input_shape).to(device)
    budget = options.memory_budget or DEFAULT_MEMORY_BUDGET

    def masked() -> MaskedNetwork:
        return _checked(build().eval().to(device), example, features)

    engine: Engine
    if device.type == "cuda":
        budget = options.memory_budget or torch.cuda.get_device_properties(device).total_memory // 4
        network = masked()
        plain = torch_engine(network, example) if options.engine == "split" else ReplicateEngine(network)
        engine, anatomy = CudaEngine(plain, precision), network.anatomy
    elif precision != "float32":
        raise ModelError(f"Precision {precision} needs a CUDA device.")
    elif options.engine == "replicate":
        network = masked()
        engine, anatomy = ReplicateEngine(network), network.anatomy
    else:
        key = identity and f"{identity} {tuple(input_shape)} {features}"
        cached = cache_file(options.cache_dir, key) if key and options.cache_dir else None
        engine, anatomy = _cpu_engine(masked, example, cached, options.threads)

    sampler = Sampler(engine, anatomy, samples=samples, seed=seed, device=device, memory_budget=budget)
    if isinstance(engine, CudaEngine) and sampler.kept_masks:
        engine.record(example, sampler.kept_masks, sampler.batch_limit(sampler.max_rows))
    _require_variation(sampler(example).outputs)
    return sampler


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise ModelError(f"Unknown device {name!r}. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise ModelError(f"Device {name} is not available: torch sees {torch.cuda.device_count()} GPUs.")
    return torch.device(name)


def probe_inputs(shape: Sequence[int]) -> Tensor:
    return torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))


def _checked(network: nn.Module, example: Tensor, features: bool) -> MaskedNetwork:
    try:
        masked = mask_network(network, example, features=features)
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"The network fails on inputs of {tuple(example.shape[1:])}: {first_line(error)}") from error
    try:
        verify(ReplicateEngine(masked), masked, example)
    except ModelError:
        raise ModelError(
            "The network's answer depends on chance or on the rest of its batch, even in eval mode."
        ) from None
    return masked


def _cpu_engine(
    masked: Callable[[], MaskedNetwork], example: Tensor, cached: Path | None, threads: int | None
) -> tuple[Engine, Anatomy]:
    from demur.sampling.onnx_runtime import onnx_engine

    compiled = read_compiled(cached) if cached else None
    if compiled is None:
        network = masked()
        compiled = compile_for_cpu(network, example)
        if compiled is None:
            return torch_engine(network, example), network.anatomy
        if cached:
            write_compiled(cached, compiled)
    return onnx_engine(compiled.trunk, compiled.sampled, threads), compiled.anatomy


def _require_variation(outputs: Tensor) -> None:
    if not outputs.isfinite().all():
        raise ModelError("The network returns NaN or infinity. Its weights may be damaged.")
    if (outputs == outputs[0]).all():
        raise ModelError("The network's samples do not vary, and zero variance would read as certainty.")
