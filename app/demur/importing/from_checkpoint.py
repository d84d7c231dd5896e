"""Checkpoint -> model."""

import logging
from functools import partial
from pathlib import Path

import torch
from torch import nn

from demur.bundle import Bundle, Manifest
from demur.errors import ModelError
from demur.importing.checkpoint import class_count, load_weights, read_state_dict, select_weights
from demur.networks import classifier_of
from demur.sampling.anatomy import examine
from demur.sampling.compiling import probe_inputs

log = logging.getLogger(__name__)


def import_checkpoint(
    checkpoint: Path, name: str, manifest: Manifest, *, prefix: str | None = None, trust_code: bool = False
) -> Bundle:
    network = manifest.new_network(trust_code=trust_code)
    weights = select_weights(read_state_dict(checkpoint), network, prefix)
    classes = class_count(weights, network, classifier_of(network, manifest.input_shape))
    if classes == 1 and len(manifest.labels) == 2:
        if manifest.activation == "softmax":
            raise ModelError(
                "The checkpoint has a single output, which will score the second label. Pass --activation sigmoid, "
                "or none if the network ends in one."
            )
        manifest = manifest.replace(architecture=manifest.architecture.model_copy(update={"single_output": True}))
        network = manifest.new_network(trust_code=trust_code)
    elif classes and classes != manifest.outputs:
        raise ModelError(
            f"The checkpoint has {classes} classes, but --labels names {manifest.outputs}. "
            "Give one label for each class, in the order used in training."
        )
    load_weights(weights, network)
    require_dropout(manifest, network)
    _check_activation(manifest, network)
    _warn_of_added_dropout(manifest, trust_code)
    return Bundle(name, manifest).with_weights(network)


def has_dropout(manifest: Manifest, network: nn.Module) -> bool:
    classifier_of(network, manifest.input_shape)  # explains a wrong input shape
    return bool(examine(network, probe_inputs(manifest.input_shape)).sites)


def require_dropout(manifest: Manifest, network: nn.Module) -> None:
    if not has_dropout(manifest, network):
        raise ModelError(
            f"{manifest.architecture.name} has no dropout, so there is nothing to sample. --dropout P, such as 0.2, "
            "adds one before the classifier. If the network was trained with one there, give that rate."
        )


def _warn_of_added_dropout(manifest: Manifest, trust_code: bool) -> None:
    if manifest.architecture.dropout is None:
        return
    plain = manifest.replace(architecture=manifest.architecture.model_copy(update={"dropout": None}))
    if not has_dropout(plain, plain.new_network(trust_code=trust_code)):
        log.warning(
            "Added a dropout before the classifier. Unless the network was trained with it, its variance is a "
            "weaker signal than training with dropout gives. `demur evaluate` shows how much it helps."
        )


@torch.no_grad()
def _check_activation(manifest: Manifest, network: nn.Module) -> None:
    """A second softmax or sigmoid would distort every answer, and none at all would report logits."""
    classifier, outputs = classifier_of(network, manifest.input_shape), []
    for push in (-1e4, 1e4):  # only a final activation can bring both back to between 0 and 1
        with classifier.register_forward_hook(partial(lambda push, _, __, logits: logits + push, push)):
            outputs.append(network(probe_inputs(manifest.input_shape)))
    ends_in_probabilities = all(output.min() >= 0 and output.max() <= 1 for output in outputs)
    if manifest.activation == "none" and not ends_in_probabilities:
        raise ModelError("The network's outputs are not probabilities. Pass --activation softmax or sigmoid.")
    if manifest.activation != "none" and ends_in_probabilities:
        raise ModelError("The network already ends in probabilities. Pass --activation none.")
