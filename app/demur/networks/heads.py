"""What fine-tuning commonly replaces: the layers at a network's end, and its first convolution."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from demur.errors import ModelError

Layer = Sequence[str | int]  # ("linear", inputs, outputs), ("norm", width), ("relu",), ...


class _MaxAndMeanPool(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x.amax((2, 3)), x.mean((2, 3))], dim=1)


def build_head(layers: Sequence[Layer]) -> nn.Sequential:
    return nn.Sequential(*(_layer(str(kind), *map(int, sizes)) for kind, *sizes in layers))


def with_head(network: nn.Module, replaces: str, layers: Sequence[Layer]) -> nn.Module:
    """`replaces` names a submodule. With no name, it is the pool and the classifier, as in fastai."""
    if not replaces:
        return nn.Sequential(nn.Sequential(*list(network.children())[:-2]), build_head(layers))
    network.set_submodule(replaces, build_head(layers))
    return network


def first_convolution(network: nn.Module) -> tuple[str, nn.Conv2d] | None:
    return next(((name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)), None)


def take_grey_images(network: nn.Module) -> None:
    """Summing the kernels over the colours gives what a grey image in three channels would."""
    found = first_convolution(network)
    if found is None:
        raise ModelError(
            "The network begins with no convolution, so it takes 3 channels. Grey images are expanded to fit."
        )
    _, convolution = found
    convolution.weight, convolution.in_channels = nn.Parameter(convolution.weight.detach().sum(1, keepdim=True)), 1


def _layer(kind: str, *sizes: int) -> nn.Module:
    match kind:
        case "linear" | "linear without bias":
            return nn.Linear(sizes[0], sizes[1], bias=kind == "linear")
        case "norm":
            return nn.BatchNorm1d(sizes[0])
        case "relu":
            return nn.ReLU()
        case "max and mean pool":
            return _MaxAndMeanPool()
        case "nothing":
            return nn.Identity()
    raise ModelError(f"A head has no layer {kind!r}.")
