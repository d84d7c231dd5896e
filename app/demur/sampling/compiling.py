"""Choose the fastest engine that reproduces the literal method on this network."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor, nn

from demur.errors import ModelError, first_line
from demur.sampling.anatomy import batch_like, examine
from demur.sampling.cache import Compiled
from demur.sampling.cuda import computing_in
from demur.sampling.engines import Engine, ReplicateEngine, SplitEngine
from demur.sampling.graph import split_network
from demur.sampling.masks import MaskedNetwork, draw_masks

log = logging.getLogger(__name__)

TOLERANCE = 1e-4  # relative to the largest output


def mask_network(network: nn.Module, example: Tensor, *, features: bool) -> MaskedNetwork:
    anatomy = examine(network, example)
    if not anatomy.sites:
        raise ModelError(
            "The network has no dropout with a rate above zero, so all its samples would be equal "
            "and its zero variance would read as certainty."
        )
    return MaskedNetwork(network, anatomy if features else replace(anatomy, taps=()))


def torch_engine(masked: MaskedNetwork, example: Tensor) -> Engine:
    """The split network in torch or, with a warning, input replication."""
    try:
        with _quiet_tracing():
            split = split_network(masked, example)
        engine = SplitEngine("split", split.trunk, split.sampled)
        verify(engine, masked, example)
    except Exception as error:
        log.warning("Cannot split the network (%s). Replicating its input, which is slower.", first_line(error))
        return ReplicateEngine(masked)
    return engine


def compile_for_cpu(masked: MaskedNetwork, example: Tensor) -> Compiled | None:
    from demur.sampling.onnx_export import split_to_onnx
    from demur.sampling.onnx_runtime import onnx_engine

    try:
        with _quiet_tracing():
            trunk, sampled = split_to_onnx(split_network(masked, example), masked.anatomy, example)
        verify(onnx_engine(trunk, sampled, threads=None), masked, example)
    except Exception as error:
        log.warning("Cannot run the network in ONNX Runtime (%s). Using torch.", first_line(error))
        return None
    return Compiled(masked.anatomy, trunk, sampled)


@torch.no_grad()
def verify(engine: Engine, masked: MaskedNetwork, example: Tensor) -> None:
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
        (pair.features, torch.cat([first.features, second.features])),
        (lone.outputs, first.outputs[:1]),
    ]:
        allowed = TOLERANCE * max(1.0, float(expected.abs().max()))
        if found.shape != expected.shape or not torch.allclose(found, expected, 0, allowed, equal_nan=True):
            raise ModelError("its outputs differ from those of whole passes over one input at a time")


@contextmanager
def _quiet_tracing() -> Iterator[None]:
    """The exporters' notes are about torch's internals. Our own warning reports a failure."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
