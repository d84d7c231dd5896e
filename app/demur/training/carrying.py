"""Carry a trunk between a network that labels whole images and one that labels pixels."""

import logging
import re
from typing import Any

from torch import Tensor, nn

from demur.bundle import Architecture
from demur.errors import ModelError

log = logging.getLogger(__name__)

RESNET = re.compile(r"resnet(18|34|50|101|152)")  # whose weights have the same names in every library
TIMM_ENCODER = "tu-"  # as segmentation-models-pytorch names timm's networks
WITHIN_SMP = re.compile(r"^encoder\.(model\.)?")
LEAST_CARRIED = 0.9  # of the smaller trunk's tensors


def counterpart(architecture: Architecture, *, draws_pixels: bool) -> Architecture:
    """A network of the other kind with the same trunk."""
    family, _, name = architecture.name.partition(":")
    options: dict[str, Any] = dict(architecture.options)
    encoder = str(options.get("encoder_name", "resnet34"))
    if family == "compact-cnn":
        return Architecture(name="compact-unet", options={"trunk": "shallow"} | options)
    if family == "compact-unet":
        return Architecture(name="compact-cnn", options={"trunk": "deep"} | options)
    if draws_pixels and (family == "timm" or (family == "torchvision" and RESNET.fullmatch(name))):
        prefix = TIMM_ENCODER if family == "timm" else ""
        return Architecture(name="smp:Unet", options={"encoder_name": prefix + name})
    if family == "smp" and (encoder.startswith(TIMM_ENCODER) or RESNET.fullmatch(encoder)):
        return Architecture(name=f"timm:{encoder.removeprefix(TIMM_ENCODER)}")
    raise ModelError(
        f"The trunk of {architecture.name} cannot be carried to that task. "
        "That works for compact-cnn, compact-unet, timm's convolutional networks and ResNets."
    )


def carry_trunk(weights: dict[str, Tensor], network: nn.Module, name: str) -> None:
    """Load what the two networks share. The rest stays as it was made."""
    theirs, own = _trunk_of(weights), network.state_dict()
    ours = _trunk_of(own)
    shared = {key: weights[theirs[plain]] for plain, key in ours.items() if plain in theirs}
    fitting = {key: tensor for key, tensor in shared.items() if tensor.shape == own[key].shape}
    if len(fitting) < LEAST_CARRIED * min(len(ours), len(theirs)):
        raise ModelError(f"The trunk of {name} does not fit a network for that task. Train with --arch instead.")
    network.load_state_dict(fitting, strict=False)
    log.info("Carried over the trunk of %s. The layers after it are new.", name)


def _trunk_of(weights: dict[str, Tensor]) -> dict[str, str]:
    """Its keys, by a spelling that both kinds share. A plain classifier's few other keys come along."""
    inner = [key for key in weights if key.startswith(("encoder.", "features."))]
    return {WITHIN_SMP.sub("", key).replace("_", "."): key for key in inner or weights}
