"""The runtime's moments, for tensors on any device."""

from typing import NamedTuple

import torch
from torch import Tensor

from demur.runtime import moments
from demur.runtime.moments import Activation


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
    """Moments of [T, B, classes] outputs, in float64."""
    if outputs.device.type != "cpu":
        return Moments(*moments.moments_with(torch, outputs.double(), activation))
    # In NumPy, because torch would wake its threads, which then spin against ONNX Runtime's.
    return Moments(*map(torch.from_numpy, moments.class_moments(outputs.detach().numpy(), activation)))
