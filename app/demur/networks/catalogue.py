"""Build a network from its architecture's name. The libraries of networks are slow to import, so they wait."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn.functional import dropout as drop
from torch.nn.functional import dropout2d
from torch.nn.modules.dropout import _DropoutNd

from demur.errors import DemurError, ModelError, first_line
from demur.extras import needs_torch
from demur.networks.cnn import BayesianCNN, CompactCNN, FourBlockCNN
from demur.networks.heads import Layer, take_grey_images, with_head
from demur.networks.outputs import last_layer
from demur.networks.unet import CompactUNet

NAMES = (
    "compact-cnn, four-block-cnn, bayesian-cnn, torchvision:NAME, timm:NAME or python:module:factory, "
    "and for a mask compact-unet or smp:NAME"
)
# Those of ImageNet, on which its encoders were trained.
SMP_PREPROCESSING: dict[str, Any] = {"size": 256, "mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
OWN_PREPROCESSING: dict[str, dict[str, Any]] = {
    "compact-cnn": {"size": 64},
    "compact-unet": {"size": 160},
    "four-block-cnn": {"size": 256},
    "bayesian-cnn": {"size": 28, "channels": 1},
}


def build_network(
    architecture: str,
    *,
    classes: int,
    channels: int,
    size: int,
    dropout: float | None = None,
    options: Mapping[str, Any] | None = None,
    pretrained: bool = False,
    trust_code: bool = False,
    head: tuple[str, Sequence[Layer]] | None = None,
    by_channel: bool = False,
) -> nn.Module:
    """A new network in eval mode. Only `pretrained` downloads anything.

    `dropout` sets the rate before the classifier, adding a dropout there if the network has none.
    `by_channel` makes that one drop whole channels, since single pixels of a map would only flicker.
    `options` are further keyword arguments for the architecture's constructor. `head` replaces a submodule.
    """
    family, _, name = architecture.partition(":")
    options = dict(options or {})
    if pretrained and family not in ("timm", "torchvision", "smp"):
        raise ModelError(f"{architecture} has no published weights: use timm:NAME, torchvision:NAME or smp:NAME.")
    if family == "python" and not trust_code:
        raise ModelError(f"{architecture} runs Python code. Pass --trust-code if you trust its author.")
    try:
        if family == "timm":
            network = _from_timm(name, classes, channels, size, dropout, options, pretrained)
        elif family == "torchvision":
            network = _from_torchvision(name, classes, channels, options, pretrained)
        elif family == "transformers":
            network = _from_transformers(name, classes, options)
        elif family == "smp":
            network = _from_smp(name, classes, channels, options, pretrained)
        elif family == "python":
            network = _from_factory(name, classes, options)
        else:
            network = _own(architecture, classes, channels, size, dropout, options)
        if head:
            network = with_head(network, *head)
    except DemurError:
        raise
    except Exception as error:
        raise ModelError(f"Cannot build {architecture}: {first_line(error)}") from error
    network.eval()
    if dropout is not None and family in ("torchvision", "transformers", "smp", "python"):
        _set_dropout(network, dropout, (channels, size, size), by_channel=by_channel)
    return network


def published_preprocessing(architecture: str) -> dict[str, Any]:
    """The `Preprocessing` fields that the architecture's authors published, if any."""
    family, _, name = architecture.partition(":")
    if family == "timm":
        return timm_preprocessing(timm_config(name).to_dict())
    if family == "torchvision":
        transforms = _torchvision_weights(name).transforms()
        return {
            "size": transforms.crop_size[0],
            "crop": transforms.crop_size[0] / transforms.resize_size[0],
            "interpolation": transforms.interpolation.value,
            "mean": transforms.mean,
            "std": transforms.std,
        }
    if family == "smp":
        return dict(SMP_PREPROCESSING)
    if family == "python":
        return {}
    if architecture not in OWN_PREPROCESSING:
        raise _unknown(architecture)
    return dict(OWN_PREPROCESSING[architecture])


def timm_preprocessing(config: Mapping[str, Any]) -> dict[str, Any]:
    """As near as Demur gets. An import checks whether that is the same."""
    from timm.data.config import resolve_data_config

    settings = resolve_data_config(pretrained_cfg=dict(config))  # with timm's defaults
    channels, size, _ = settings["input_size"]
    fields = {"size": size, "channels": channels, "crop": min(1, settings["crop_pct"])}
    if settings["crop_mode"] == "squash":
        fields["squash"] = True
    return fields | {name: settings[name] for name in ("interpolation", "mean", "std")}


def classifier_of(network: nn.Module, input_shape: Sequence[int]) -> nn.Module:
    """The linear or convolutional layer that runs last, in a network in eval mode."""
    try:
        classifier = last_layer(network, torch.zeros(2, *input_shape))
    except Exception as error:
        raise ModelError(
            f"The network fails on inputs of {tuple(input_shape)}: {first_line(error)}. Check --size and --channels."
        ) from error
    if classifier is None:
        raise ModelError("The network runs no Linear or convolution layer that could be its classifier.")
    return classifier


def _unknown(architecture: str) -> ModelError:
    return ModelError(f"Unknown architecture {architecture!r}. Use {NAMES}.")


def _own(
    name: str, classes: int, channels: int, size: int, dropout: float | None, options: dict[str, Any]
) -> nn.Module:
    if dropout is not None:
        options["fc_dropout_rate" if name == "bayesian-cnn" else "dropout_rate"] = dropout
    match name:
        case "compact-cnn":
            return CompactCNN(channels, classes, **options)
        case "compact-unet":
            return CompactUNet(channels, classes, **options)
        case "four-block-cnn":
            return FourBlockCNN(channels, classes, img_size=size, **options)
        case "bayesian-cnn":
            return BayesianCNN(channels, classes, img_size=size, **options)
    raise _unknown(name)


def timm_config(name: str) -> Any:
    from timm import models

    # timm takes a name with a colon for a hub address, and would fetch it.
    if ":" in name or not models.is_model(name):
        raise ModelError(f"timm has no model {name!r}. timm.list_models() gives the names.")
    try:
        return models.get_pretrained_cfg(name) or models.PretrainedCfg()
    except RuntimeError as error:
        raise ModelError(f"timm: {first_line(error)}") from error


def _from_timm(
    name: str, classes: int, channels: int, size: int, dropout: float | None, options: dict[str, Any], pretrained: bool
) -> nn.Module:
    import timm

    if timm_config(name).fixed_input_size:
        options.setdefault("img_size", size)
    if dropout is not None:
        options["drop_rate"] = dropout
    # Naming checkpoint_path keeps a model folder's options from making timm open some other file.
    return timm.create_model(
        name, pretrained=pretrained, checkpoint_path=None, num_classes=classes, in_chans=channels, **options
    )


def _torchvision_weights(name: str) -> Any:
    from torchvision import models

    if name not in models.list_models(models):
        raise ModelError(f"torchvision has no classifier {name!r}. Try resnet18 or efficientnet_b0.")
    return models.get_model_weights(name).DEFAULT


def _from_torchvision(name: str, classes: int, channels: int, options: dict[str, Any], pretrained: bool) -> nn.Module:
    from torchvision import models

    weights = _torchvision_weights(name)
    if name in ("inception_v3", "googlenet") and "transform_input" not in options:
        raise ModelError(
            f"{name} rescales its input if it began from torchvision's weights, and a checkpoint does not say. "
            "Pass --arch-option transform_input=true or false, and to train it, --arch-option aux_logits=false."
        )
    network: nn.Module = models.get_model(name, weights=None, num_classes=classes, **options)
    if pretrained:
        own = network.state_dict()
        published = weights.get_state_dict(weights_only=True)
        fitting = {key: value for key, value in published.items() if key in own and own[key].shape == value.shape}
        missing = network.load_state_dict(fitting, strict=False).missing_keys
        if len([key for key in missing if key.endswith("weight")]) > 3:  # more than its classifiers
            raise ModelError(f"torchvision's weights do not fit this {name}. Use its timm: version.")
    if channels == 1:
        take_grey_images(network)
    return network


def _from_transformers(model_type: str, classes: int, options: dict[str, Any]) -> nn.Module:
    """From its configuration alone, so that no remote code runs."""
    with needs_torch(f"transformers:{model_type}"):
        import transformers

    if model_type not in transformers.CONFIG_MAPPING:
        raise ModelError(f"transformers has no model of the type {model_type!r}, and Demur runs no remote code.")
    config = transformers.AutoConfig.for_model(model_type, **options | {"num_labels": classes})
    network: nn.Module = transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    return network.float()


def _from_smp(name: str, classes: int, channels: int, options: dict[str, Any], pretrained: bool) -> nn.Module:
    with needs_torch(f"smp:{name}"):
        import segmentation_models_pytorch as smp

    options |= {"encoder_weights": "imagenet" if pretrained else None}  # so that no model folder can ask for a download
    options |= {"aux_params": None}  # a second head, which classifies the image and has no say in the mask
    network: nn.Module = smp.create_model(name, in_channels=channels, classes=classes, **options)
    return network


def _from_factory(reference: str, classes: int, options: dict[str, Any]) -> nn.Module:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    factory = pkgutil.resolve_name(reference)
    if "num_classes" in inspect.signature(factory).parameters:
        options.setdefault("num_classes", classes)
    network = factory(**options)
    if not isinstance(network, nn.Module):
        raise ModelError(f"{reference} returned a {type(network).__name__}, not a torch.nn.Module.")
    return network


def _set_dropout(network: nn.Module, rate: float, input_shape: Sequence[int], *, by_channel: bool) -> None:
    active = [layer for layer in network.modules() if isinstance(layer, _DropoutNd) and layer.p > 0]
    if active:
        active[-1].p = rate
    else:  # a hook, since a new layer would rename the checkpoint's keys
        classifier = classifier_of(network, input_shape)
        dropout = dropout2d if by_channel else drop
        classifier.register_forward_pre_hook(lambda layer, args: dropout(args[0], rate, layer.training))
