"""Checkpoint -> model."""

import sys
from pathlib import Path

import torch
from torch import nn

from demur.bundle import Architecture, Bundle, Manifest
from demur.errors import ModelError
from demur.importing.from_timm import check_timm_preprocessing
from demur.importing.heads import fastai_head, name_in, replaced_head
from demur.importing.matching import Match, load_weights, match_keys
from demur.importing.reading import MERGE_THE_ADAPTER, StateDict, choose_weights, read_weight_sets, refuse_adapters
from demur.importing.request import ADDED_DROPOUT, Request, require_outputs_of_the_task, warn_of_added_dropout
from demur.networks import classifier_of, published_preprocessing
from demur.networks.catalogue import timm_config
from demur.networks.heads import first_convolution
from demur.networks.outputs import ends_in_probabilities, scores_of
from demur.sampling.anatomy import examine
from demur.sampling.compiling import probe_inputs

WIDTH_IS_AN_OPTION = ("compact-cnn", "compact-unet", "bayesian-cnn")
SMP_SECOND_HEAD = "classification_head"


def import_checkpoint(checkpoint: Path, request: Request) -> Bundle:
    if checkpoint.name.startswith("adapter_model."):
        raise ModelError(f"{checkpoint} is an adapter, such as LoRA, which is no whole model. {MERGE_THE_ADAPTER}")
    if request.arch is None:
        raise ModelError(
            f"{checkpoint} holds only weights. Pass --arch, such as timm:resnet18, to say what they are of."
        )
    architecture = Architecture(name=request.arch, dropout=request.dropout, options=request.arch_options)
    manifest = request.manifest(architecture, published_preprocessing(request.arch))
    if request.arch.startswith("smp:") and request.dropout is None:  # few of its networks have any
        has_its_own = has_dropout(manifest, manifest.new_network())
        manifest = manifest if has_its_own else manifest.with_architecture(dropout=ADDED_DROPOUT)
    if request.arch.startswith("timm:") and not request.changes_the_preprocessing:
        check_timm_preprocessing(manifest, timm_config(request.arch.removeprefix("timm:")).to_dict(), request)
    sets = read_weight_sets(checkpoint)
    if request.prefix and request.prefix in sets:  # it names a whole set, as --weights does
        return fit_weights(choose_weights(sets, request.prefix), manifest, request, prefix=None)
    return fit_weights(choose_weights(sets, request.weights), manifest, request, prefix=request.prefix)


def fit_weights(state: StateDict, manifest: Manifest, request: Request, *, prefix: str | None) -> Bundle:
    """Adjust the architecture to what the shapes tell, load the weights, and check that the result can be sampled."""

    def build(manifest: Manifest) -> nn.Module:
        return manifest.new_network(trust_code=request.trust_code)

    if not manifest.architecture.name.startswith("python:"):  # whose own code may hold the adapter
        refuse_adapters(state)
    if manifest.architecture.name.startswith("smp:"):
        state = {key: weights for key, weights in state.items() if SMP_SECOND_HEAD not in key.split(".")}
    if manifest.architecture.name.startswith("torchvision:") and (head := fastai_head(state)):
        manifest = manifest.with_architecture(head=head)
    network = build(manifest)
    match = _best_match(state, network, prefix)

    # From the input to the output: the first layer, the head, the number of classes.
    if (adjusted := _with_its_first_layer(manifest, network, match, request)) != manifest:
        manifest, network = adjusted, build(adjusted)
    if replaced := replaced_head(match, network, classifier_of(network, manifest.input_shape)):
        head, renamed = replaced
        manifest = manifest.with_architecture(head=head)
        network = build(manifest)
        match = match_keys(renamed, network, prefix="")
    classes = None if match.missing else _class_count(match, network, classifier_of(network, manifest.input_shape))
    if classes:
        manifest = _with_its_outputs(manifest, classes, request)
        network = build(manifest) if manifest.architecture.single_output else network
    load_weights(match, network)
    require_dropout(manifest, network)
    _check_activation(manifest, network)
    with torch.no_grad():
        outputs = scores_of(network(probe_inputs(manifest.input_shape))).numpy()
    require_outputs_of_the_task(manifest, outputs)
    as_published = manifest.with_architecture(dropout=None)
    if manifest.architecture.dropout and not has_dropout(as_published, build(as_published)):
        warn_of_added_dropout(manifest.architecture.dropout)
    return Bundle("model", manifest).with_weights(network)


def has_dropout(manifest: Manifest, network: nn.Module) -> bool:
    classifier_of(network, manifest.input_shape)  # explains a wrong input shape
    return bool(examine(network, probe_inputs(manifest.input_shape)).sites)


def require_dropout(manifest: Manifest, network: nn.Module) -> None:
    if not has_dropout(manifest, network):
        raise ModelError(
            f"{manifest.architecture.name} has no dropout, so there is nothing to sample. --dropout P, such as 0.2, "
            "adds one before the classifier. If the network was trained with one there, give that rate."
        )


def _best_match(state: StateDict, network: nn.Module, prefix: str | None) -> Match:
    """timm knows the keys that each family of its networks has had in the past."""
    match = match_keys(state, network, prefix)
    family = type(network).__module__
    modernise = getattr(sys.modules[family], "checkpoint_filter_fn", None) if family.startswith("timm.") else None
    if not (match.missing and modernise):
        return match
    try:
        modern = match_keys(modernise(match.found | match.unexpected, network), network)
    except Exception:  # it expects its own family's keys, and these may be anything
        return match
    return modern if len(modern.missing) < len(match.missing) else match


def _with_its_first_layer(manifest: Manifest, network: nn.Module, match: Match, request: Request) -> Manifest:
    """The first convolution shows how many channels the network takes and, for Demur's own, how wide it is."""
    first = first_convolution(network)
    if first is None:
        return manifest
    name, convolution = first
    saved = match.found.get(f"{name}.weight")
    if saved is None or saved.dim() != 4:
        return manifest
    width, channels = saved.shape[:2]
    if channels != convolution.in_channels and channels in (1, 3) and "channels" not in request.preprocessing:
        preprocessing = manifest.preprocessing
        manifest = manifest.replace(preprocessing=preprocessing.overriding(dict(preprocessing), {"channels": channels}))
    if width != convolution.out_channels and manifest.architecture.name in WIDTH_IS_AN_OPTION:
        manifest = manifest.with_architecture(options={"base_channels": width} | manifest.architecture.options)
    return manifest


def _with_its_outputs(manifest: Manifest, count: int, request: Request) -> Manifest:
    if manifest.as_task().draws_pixels:
        return request.with_outputs(manifest, count, request.activation)
    if count == 1 and len(manifest.labels) == 2 and manifest.activation == "softmax":
        raise ModelError(
            "The checkpoint has a single output, which will score the second label. Pass --activation sigmoid, "
            "or none if the network ends in one."
        )
    return request.with_outputs(manifest, count, manifest.activation)


def _class_count(match: Match, network: nn.Module, classifier: nn.Module) -> int | None:
    """None where the classifier's weight is stored under another name, as with weight normalisation."""
    name = name_in(network, classifier)
    return len(match.found[f"{name}.weight"]) if f"{name}.weight" in match.found else None


def _check_activation(manifest: Manifest, network: nn.Module) -> None:
    """A second softmax or sigmoid would distort every answer, and none at all would report logits."""
    classifier = classifier_of(network, manifest.input_shape)
    has_its_own = ends_in_probabilities(network, classifier, probe_inputs(manifest.input_shape))
    if manifest.activation == "none" and not has_its_own:
        raise ModelError("The network's outputs are not probabilities. Pass --activation softmax or sigmoid.")
    if manifest.activation != "none" and has_its_own:
        raise ModelError("The network already ends in probabilities. Pass --activation none.")
