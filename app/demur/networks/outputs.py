"""Make sense of what a network returns."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from demur.errors import ModelError


def scores_of(output: object) -> Tensor:
    """The one tensor of scores, also where it comes wrapped as Hugging Face and torchvision wrap theirs."""
    scores = getattr(output, "logits", output)
    if isinstance(scores, Mapping):
        scores = scores.get("logits", scores.get("out", scores))
    if isinstance(scores, tuple | list) and len(scores) == 1:
        scores = scores[0]
    if not isinstance(scores, Tensor):
        raise ModelError(
            f"The network must return one tensor, or an object with .logits, not a {type(output).__name__}. "
            "Wrap it in a module that returns only the scores."
        )
    if not scores.is_floating_point():
        raise ModelError(
            f"The network returns {scores.dtype}, as an argmax would. It must return the scores themselves."
        )
    return scores


@torch.no_grad()
def last_layer(network: nn.Module, inputs: Tensor) -> nn.Linear | _ConvNd | None:
    """The linear or convolutional layer that runs last."""
    called: list[nn.Linear | _ConvNd] = []
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | _ConvNd)]
    hooks = [layer.register_forward_pre_hook(lambda layer, _: called.append(layer)) for layer in layers]
    try:
        network(inputs.clone())
    finally:
        for hook in hooks:
            hook.remove()
    return called[-1] if called else None


@torch.no_grad()
def ends_in_probabilities(network: nn.Module, classifier: nn.Module, inputs: Tensor) -> bool:
    """Only a final softmax or sigmoid brings the outputs back to between 0 and 1 from far on both sides."""

    def pushed(push: float, _: nn.Module, __: object, logits: Tensor) -> Tensor:
        return logits + push

    for push in (-1e4, 1e4):
        with classifier.register_forward_hook(partial(pushed, push)):
            scores = scores_of(network(inputs.clone()))
        if not (scores.min() >= 0 and scores.max() <= 1):
            return False
    return True
