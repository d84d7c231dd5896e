"""Networks that the engine must handle, and a plain reference. Needs only torch, timm and torchvision."""

from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from demur.networks import build_network


class Residual(nn.Module):
    """The skip connection and the batch size both cross the cut."""

    def __init__(self):
        super().__init__()
        self.stem, self.body = nn.Conv2d(3, 6, 3, padding=1), nn.Conv2d(6, 6, 3, padding=1)
        self.drop, self.head = nn.Dropout(0.3), nn.Linear(6 * 8 * 8, 4)

    def forward(self, x):
        rows = x.shape[0]
        skip = self.stem(x).relu()
        skip += self.body(self.drop(skip * 2))
        return self.head(skip.view(rows, -1))


class Transformer(nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        self.embed = nn.Conv2d(3, 16, 4, stride=4)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.2, batch_first=batch_first)
        self.layer.self_attn.dropout = 0.0  # dropout inside fused attention stays off
        self.head, self.batch_first = nn.Linear(16, 4), batch_first

    def forward(self, x):
        tokens = self.embed(x).flatten(2).permute((0, 2, 1) if self.batch_first else (2, 0, 1))
        return self.head(self.layer(tokens).mean(1 if self.batch_first else 0))


class Windows(nn.Module):
    """Merges windows into the batch, as Swin does, and drops with a subclass that is always on."""

    class AlwaysOn(nn.Dropout):
        def forward(self, x):
            return functional.dropout(x, self.p, training=True)

    def __init__(self):
        super().__init__()
        self.mix, self.drop, self.head = nn.Linear(64, 5), self.AlwaysOn(0.4), nn.Linear(15, 4)

    def forward(self, x):
        return self.head(self.drop(self.mix(x.reshape(-1, 64))).reshape(-1, 15))


def pooled(padding, kernel):
    """The first mask folds into a convolution, its ReLU and its pool. Odd sides leave a row unpooled."""
    layers = [nn.Conv2d(3, 5, 1), nn.Dropout2d(0.3), nn.Conv2d(5, 6, kernel, padding=padding), nn.ReLU()]
    return nn.Sequential(*layers, nn.MaxPool2d(2), nn.Flatten(), nn.LazyLinear(4))


def short_mobilenet():
    """Its dropout works in place. Blocks that only repeat others are left out, since each takes seconds to trace."""
    network = build_network("torchvision:mobilenet_v3_small", classes=4, channels=3, size=32, dropout=None)
    for repeat in (11, 10, 8, 6, 3):
        del network.features[repeat]
    return network


def _named(architecture, size, channels=3, dropout=None):
    return lambda: build_network(architecture, classes=4, channels=channels, size=size, dropout=dropout), (
        channels,
        size,
        size,
    )


CASES = {
    "four-block-cnn": _named("four-block-cnn", 72),
    "bayesian-cnn": _named("bayesian-cnn", 12, channels=1),
    "timm-resnet": _named("timm:resnet10t", 32, dropout=0.3),
    "mobilenet-in-place": (short_mobilenet, (3, 32, 32)),
    "residual": (Residual, (3, 8, 8)),
    "transformer": (lambda: Transformer(batch_first=True), (3, 8, 8)),
    "transformer-sequence-first": (lambda: Transformer(batch_first=False), (3, 8, 8)),
    "windows": (Windows, (3, 8, 8)),
}


def build_case(name):
    """A network whose BatchNorm has real statistics, and three inputs."""
    build, shape = CASES[name]
    torch.manual_seed(0)
    network = build()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.rand(16, *shape))
    return network.eval(), torch.rand(3, *shape)


def dropout_on(network):
    network.train()
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eval()
    return network


@torch.no_grad()
def loop_of_whole_passes(network, inputs, masks):
    """[T, B, outputs], from one whole pass for each sample and image. It shares no code with the engine."""

    def one_pass(image, t):
        remaining = iter(masks)

        def masked(x, p=0.5, training=True, inplace=False):
            if p == 0:
                return x
            mask = next(remaining)[t]
            return x * (mask.reshape(x.shape) if mask.numel() == x.numel() else mask)

        with mock.patch.object(functional, "dropout", masked), mock.patch.object(functional, "dropout2d", masked):
            return network(image[None])[0]

    dropout_on(network)
    samples = torch.stack([torch.stack([one_pass(image, t) for image in inputs]) for t in range(len(masks[0]))])
    network.eval()
    return samples
