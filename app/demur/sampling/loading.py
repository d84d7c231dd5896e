"""Make a checked, warmed-up sampler for a network whose weights no longer change."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from demur.errors import ModelError, first_line
from demur.runtime.anatomy import Anatomy
from demur.runtime.options import Precision, SamplerOptions, wants_cuda
from demur.runtime.sampler import DEFAULT_MEMORY_BUDGET, Engine, require_variation
from demur.sampling.anatomy import batch_like
from demur.sampling.cache import cache_file, read_cached, write_cached
from demur.sampling.compiling import checked_network, compile_graph, probe_inputs, torch_engine
from demur.sampling.cuda import CudaEngine, Graphs
from demur.sampling.engines import CompiledEngine, ReplicateEngine
from demur.sampling.masks import MaskedNetwork
from demur.sampling.precision import guards_its_precision
from demur.sampling.sampler import Sampler

log = logging.getLogger(__name__)

CUDA_NEEDS = "torch for CUDA 13 needs driver 580 and sm_75. Install a build that fits, or use --device cpu."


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
        return checked_network(build().eval().to(device), example, features=features)

    engine: Engine[Tensor]
    if precision == "int8":
        raise ModelError("Precision int8 is for a model folder: run `demur calibrate --precision int8`.")
    if device.type == "cuda":
        budget = options.memory_budget or torch.cuda.get_device_properties(device).total_memory // 4
        raw = build().eval().to(device)
        is_guarded = precision == "float16" and guards_its_precision(raw, batch_like(example, 2))
        if is_guarded:
            log.warning("The network keeps some steps in float32. In float16 it therefore runs whole, which is slower.")
        network = checked_network(raw, example, features=features)
        plain = ReplicateEngine(network) if is_guarded or options.engine != "split" else torch_engine(network, example)
        engine, anatomy = CudaEngine(plain, precision, Graphs(example.device)), network.anatomy
    elif precision != "float32":
        raise ModelError(f"Precision {precision} needs a CUDA device.")
    elif options.engine == "replicate":
        network = masked()
        engine, anatomy = ReplicateEngine(network), network.anatomy
    else:
        engine, anatomy = _cpu_engine(masked, example, identity and f"{identity} {example.shape} {features}", options)

    sampler = Sampler(engine, anatomy, samples=samples, seed=seed, device=device, memory_budget=budget)
    if isinstance(engine, CudaEngine) and sampler.kept_masks:
        engine.record(example, sampler.kept_masks, sampler.max_whole_batch)
    require_variation(sampler(example).outputs.float().cpu().numpy())
    return sampler


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not wants_cuda(name):
        return torch.device(name)
    if (torch.device(name).index or 0) >= (count := torch.cuda.device_count()):
        raise ModelError(f"Device {name} is not available: torch sees {count} GPUs.")
    try:
        torch.ones(1, device=name).sum().item()
    except (RuntimeError, AssertionError) as error:  # the second, from a build with no CUDA
        raise ModelError(f"Device {name} cannot be used ({first_line(error)[:150]}). {CUDA_NEEDS}") from error
    return torch.device(name)


def _cpu_engine(
    masked: Callable[[], MaskedNetwork], example: Tensor, key: str | None, options: SamplerOptions
) -> tuple[Engine[Tensor], Anatomy]:
    cached = cache_file(options.cache_dir, key) if key and options.cache_dir else None
    graph = read_cached(cached) if cached else None
    if graph is None:
        network = masked()
        graph = compile_graph(network, example, identity="")
        if graph is None:
            return torch_engine(network, example), network.anatomy
        if cached:
            write_cached(cached, graph)
    engine = CompiledEngine(graph, options.threads)
    return engine, engine.anatomy
