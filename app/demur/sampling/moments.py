"""What T samples say about each input."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

Activation = Literal["softmax", "sigmoid", "none"]


class Moments(NamedTuple):
    draws: Tensor  # [T, B, classes], the probabilities of each sample
    mean: Tensor  # [B, classes]
    variance: Tensor  # [B, classes], divided by T
    entropy: Tensor  # [B], of the mean, in nats
    mutual_information: Tensor  # [B], the part of the entropy on which the samples disagree

    def to_host(self) -> "Moments":
        """The same on the CPU, in one copy."""
        if self.mean.device.type == "cpu":
            return self
        parts = torch.cat([part.flatten() for part in self]).cpu().split([part.numel() for part in self])
        return Moments(*(flat.view(part.shape) for flat, part in zip(parts, self, strict=True)))


def class_moments(outputs: Tensor, activation: Activation = "softmax") -> Moments:
    """Moments of [T, B, classes] outputs, in float64: a float32 softmax is exactly 1 at a logit gap of 17."""
    draws = outputs.double()
    if activation == "softmax":
        draws = shares = draws.softmax(-1)
    elif activation == "sigmoid":  # scores are reported as they are, but entropy needs them to sum to one
        draws, shares = draws.sigmoid(), torch.nn.functional.logsigmoid(draws).softmax(-1)
    else:
        shares = draws / draws.sum(-1, keepdim=True)
    mean, variance = mean_and_variance(draws)
    entropy = _entropy(mean if shares is draws else shares.mean(0))
    return Moments(draws, mean, variance, entropy, (entropy - _entropy(shares).mean(0)).clamp_min(0))


def mean_and_variance(draws: Tensor) -> tuple[Tensor, Tensor]:
    mean = draws.mean(0)
    return mean, (draws - mean).square().mean(0)


def _entropy(shares: Tensor) -> Tensor:
    entropy: Tensor = torch.special.entr(shares).sum(-1)
    return entropy
