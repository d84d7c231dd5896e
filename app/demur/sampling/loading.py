"""Make a checked, warmed-up sampler for a network whose weights no longer change."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from demur.errors import ModelError
from demur.runtime.anatomy import Anatomy
from demur.runtime.options import Precision, SamplerOptions
from demur.runtime.sampler import DEFAULT_MEMORY_BUDGET, Engine, require_variation
from demur.sampling import cuda
from demur.sampling.anatomy import batch_like
from demur.sampling.cache import cache_file, read_cached, write_cached
from demur.sampling.compiling import checked_network, compile_graph, probe_inputs, torch_engine, trace
from demur.sampling.engines import CompiledEngine, ReplicateEngine
from demur.sampling.masks import MaskedNetwork
from demur.sampling.portable import PackedSplit, pack_split, unpack_split
from demur.sampling.precision import guards_its_precision
from demur.sampling.replaying import CudaEngine
from demur.sampling.sampler import Sampler

log = logging.getLogger(__name__)

CPU = torch.device("cpu")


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
    device = cuda.choose_device(options.device)
    plan = Plan(build, input_shape, samples, seed, features)

    if precision == "int8":
        raise ModelError("Precision int8 is for a model folder: run `demur calibrate --precision int8`.")
    if device.type == "cuda":
        sampler = plan.on_gpu(precision, options)
    elif precision != "float32":
        raise ModelError(f"Precision {precision} needs a CUDA device.")
    elif options.engine == "split" and (graph := plan.graph(identity, options.cache_dir)):
        engine = CompiledEngine(graph, options.threads)
        sampler = plan.sampler(engine, engine.anatomy, CPU, options.memory_budget)
    else:
        sampler = plan.on_cpu(options)

    if isinstance(sampler.engine, CudaEngine) and sampler.kept_masks:
        sampler.engine.record(input_shape, sampler.kept_masks, sampler.max_whole_batch)
    require_variation(sampler(probe_inputs(input_shape)).outputs.float().cpu().numpy())
    return sampler


@dataclass(frozen=True)
class Plan:
    """A network to sample. Only `graph` and `packed_split` need trace it, and another process can run those."""

    build: Callable[[], nn.Module]
    input_shape: Sequence[int]
    samples: int
    seed: int
    features: bool

    def graph(self, identity: str | None, cache_dir: Path | None) -> bytes | None:
        """For the runtime: from the cache, newly compiled or, with a warning, None."""
        example = probe_inputs(self.input_shape)
        key = f"{identity} {example.shape} {self.features}"
        cached = cache_file(cache_dir, key) if identity and cache_dir else None
        if cached and (graph := read_cached(cached)):
            return graph
        graph = compile_graph(self._masked(CPU), example, identity="")
        if cached and graph:
            write_cached(cached, graph)
        return graph

    def packed_split(self) -> PackedSplit:
        return pack_split(trace(self._masked(CPU), probe_inputs(self.input_shape)))

    def on_cpu(self, options: SamplerOptions, traced: Callable[[], PackedSplit] | None = None) -> Sampler:
        """In torch. `traced` gets the split from elsewhere."""
        masked = self._masked(CPU)
        engine = self._split(masked, CPU, traced) if options.engine == "split" else ReplicateEngine(masked)
        return self.sampler(engine, masked.anatomy, CPU, options.memory_budget)

    def on_gpu(
        self, precision: Precision, options: SamplerOptions, traced: Callable[[], PackedSplit] | None = None
    ) -> Sampler:
        """It has recorded no graphs yet."""
        gpu = cuda.open_gpu(options.device)
        masked, splits = self._masked(gpu.device), options.engine == "split"
        example = batch_like(probe_inputs(self.input_shape), 2).to(gpu.device)
        if splits and precision == "float16" and guards_its_precision(masked.network, example):
            log.warning("The network keeps some steps in float32. In float16 it therefore runs whole, which is slower.")
            splits = False
        engine = self._split(masked, gpu.device, traced) if splits else ReplicateEngine(masked)
        budget = options.memory_budget or gpu.total_memory // 4
        return self.sampler(CudaEngine(engine, precision, gpu), masked.anatomy, gpu.device, budget)

    def sampler(self, engine: Engine[Tensor], anatomy: Anatomy, device: torch.device, budget: int | None) -> Sampler:
        budget = budget or DEFAULT_MEMORY_BUDGET
        return Sampler(engine, anatomy, samples=self.samples, seed=self.seed, device=device, memory_budget=budget)

    def _masked(self, device: torch.device) -> MaskedNetwork:
        example = probe_inputs(self.input_shape).to(device)
        return checked_network(self.build().eval().to(device), example, features=self.features)

    def _split(
        self, masked: MaskedNetwork, device: torch.device, traced: Callable[[], PackedSplit] | None
    ) -> Engine[Tensor]:
        example = probe_inputs(self.input_shape).to(device)
        if traced is None:
            return torch_engine(masked, example)
        return torch_engine(masked, example, lambda: unpack_split(traced(), device))
