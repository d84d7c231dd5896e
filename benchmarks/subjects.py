"""The networks under test. Their weights are random, which changes no timing."""

import copy
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from demur.networks import build_network
from demur.sampling import Sampler, class_moments

T, CLASSES = 50, 10
SHAPES = {
    "four-block-cnn": (3, 256, 256),
    "resnet18": (3, 224, 224),
    "efficientnet_b0": (3, 224, 224),
    "bayesian-cnn": (1, 28, 28),
}


@cache
def network(name: str, size: int | None = None) -> nn.Module:
    """Dropout is always a layer here, since the peers cannot see functional dropout."""
    channels, default_size, _ = SHAPES.get(name, SHAPES["resnet18"])
    torch.manual_seed(0)
    made = build_network(
        name if name.endswith("-cnn") else f"torchvision:{name}",
        classes=2 if name == "four-block-cnn" else CLASSES,
        channels=channels,
        size=size or default_size,
    )
    if name.startswith("resnet"):
        made.fc = nn.Sequential(nn.Dropout(0.2), made.fc)
    # Fresh BatchNorm statistics let activations fade into denormals, which are slow for everyone.
    for layer in made.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        made.train()(torch.rand(4, channels, size or default_size, size or default_size))
    return made.eval()


def with_moments(draw: Sampler) -> Callable[[Tensor], object]:
    return lambda images: class_moments(draw(images).outputs).to_host()


def dropout_on(model: nn.Module) -> nn.Module:
    model = copy.deepcopy(model)
    for layer in model.modules():
        if isinstance(layer, nn.Dropout | nn.Dropout2d):
            layer.train()
    return model


def replicating(model: nn.Module) -> Callable[[Tensor], Tensor]:
    """Input replication in plain torch: images -> probabilities [T, B, classes]."""
    model = dropout_on(model)
    return lambda images: model(torch.cat([images] * T)).unflatten(0, (T, -1)).softmax(-1)
