"""The network that a training run starts from."""

import logging

import torch
from torch import nn

from demur.bundle import Manifest
from demur.importing.from_checkpoint import has_dropout, require_dropout
from demur.importing.request import ADDED_DROPOUT

log = logging.getLogger(__name__)


def untrained_network(
    manifest: Manifest, *, seed: int, pretrained: bool, trust_code: bool
) -> tuple[Manifest, nn.Module]:
    """A network with dropout, and the manifest that describes it."""
    architecture = manifest.architecture
    if architecture.dropout is None and not has_dropout(manifest, manifest.new_network(trust_code=trust_code)):
        log.info(
            "%s has no dropout of its own. Training with %g before the classifier.", architecture.name, ADDED_DROPOUT
        )
        manifest = manifest.with_architecture(dropout=ADDED_DROPOUT)
    torch.manual_seed(seed)
    network = manifest.new_network(pretrained=pretrained, trust_code=trust_code)
    require_dropout(manifest, network)
    return manifest, network
