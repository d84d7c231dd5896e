"""Choose the fastest engine that reproduces the literal method on this network."""

import gc
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from demur.errors import ModelError, first_line
from demur.runtime.sampler import Engine
from demur.sampling.anatomy import batch_like, examine
from demur.sampling.engines import CompiledEngine, ReplicateEngine, SplitEngine
from demur.sampling.graph import Split, restore_batch_norms, split_network
from demur.sampling.masks import MaskedNetwork, draw_masks
from demur.sampling.precision import computing_in

log = logging.getLogger(__name__)

TOLERANCE = 1e-4  # relative to the largest output
ROUNDINGS = 16  # that a network in 16 bits may differ by
EXPORTERS = ("torch", "onnxscript", "onnx_ir")


def probe_inputs(shape: Sequence[int]) -> Tensor:
    return torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))


def mask_network(network: nn.Module, example: Tensor, *, features: bool) -> MaskedNetwork:
    anatomy = examine(network, example)
    if not anatomy.sites:
        raise ModelError(
            "The network has no dropout with a rate above zero, so all its samples would be equal "
            "and its zero variance would read as certainty."
        )
    return MaskedNetwork(network, anatomy if features else replace(anatomy, taps=()))


def checked_network(network: nn.Module, example: Tensor, *, features: bool) -> MaskedNetwork:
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


def trace(masked: MaskedNetwork, example: Tensor) -> Split:
    """While this runs, torch turns cuDNN off and warnings are muted for the whole process. A server does it apart."""
    with _quiet_tracing():
        return split_network(masked, example)


def torch_engine(masked: MaskedNetwork, example: Tensor, traced: Callable[[], Split] | None = None) -> Engine[Tensor]:
    """The split network in torch or, with a warning, input replication. `traced` gets the split from elsewhere."""
    try:
        split = traced() if traced else trace(masked, example)
        restore_batch_norms(split.trunk)
        restore_batch_norms(split.sampled)
        engine = SplitEngine(split.trunk, split.sampled)
        verify(engine, masked, example)
    except Exception as error:
        log.warning("Cannot split the network (%s). Replicating its input, which is slower.", first_line(error))
        return ReplicateEngine(masked)
    return engine


def compile_graph(masked: MaskedNetwork, example: Tensor, identity: str) -> bytes | None:
    """The split network as a graph for the runtime or, with a warning, None."""
    from demur.sampling.onnx_export import split_to_onnx

    try:
        with _quiet_tracing():
            graph = split_to_onnx(split_network(masked, example), masked.anatomy, example, identity)
        verify(CompiledEngine(graph), masked, example)
    except Exception as error:
        cause = first_line(error.__cause__ or error)[:200]  # the exporter's own says only which step failed
        log.warning("Cannot compile the network for ONNX Runtime (%s), so it needs torch to run.", cause)
        return None
    return graph


@torch.no_grad()
def verify(engine: Engine[Tensor], masked: MaskedNetwork, example: Tensor) -> None:
    """Require that `engine`, alone or in a batch, gives each input what whole passes give it alone."""
    inputs = batch_like(example, 2)
    dtype = inputs.dtype if inputs.is_floating_point() else None
    masks = [mask.to(inputs.device, dtype) for mask in draw_masks(masked.anatomy.sites, 0, 0, 3)]
    literal = ReplicateEngine(masked)
    with computing_in("float32") if inputs.is_cuda else nullcontext():
        first, second = (literal(row, [masks]) for row in inputs.split(1))
        pair, lone = engine(inputs, [masks]), engine(inputs[:1], [[mask[:1] for mask in masks]])
    for found, expected in [
        (pair.outputs, torch.cat([first.outputs, second.outputs], dim=1)),
        (pair.features.to(pair.outputs.dtype), torch.cat([first.features, second.features]).to(pair.outputs.dtype)),
        (lone.outputs, first.outputs[:1]),
    ]:
        allowed = max(TOLERANCE, ROUNDINGS * torch.finfo(expected.dtype).eps) * max(1.0, float(expected.abs().max()))
        if found.shape != expected.shape or not torch.allclose(found, expected, 0, allowed, equal_nan=True):
            raise ModelError("its outputs differ from those of whole passes over one input at a time")


@contextmanager
def _quiet_tracing() -> Iterator[None]:
    """The exporters' notes are about torch's internals. Our own warning reports a failure.

    Collecting garbage waits too: it would take a quarter of the time, looking through all of torch again and again.
    """
    names = {*EXPORTERS, *(name for name in list(logging.root.manager.loggerDict) if name.startswith(EXPORTERS))}
    levels = {logger: logger.level for logger in map(logging.getLogger, names)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        if was_collecting:
            gc.enable()
        for logger, level in levels.items():
            logger.setLevel(level)
