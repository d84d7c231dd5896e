"""What T samples say about each input."""

from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

Activation = Literal["softmax", "sigmoid", "none"]
TINY = 1e-300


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
    if outputs.device.type != "cpu":
        return Moments(*_moments(torch, outputs.double(), activation))
    # In NumPy, because torch would wake its threads, which then spin against ONNX Runtime's.
    with np.errstate(all="ignore"):
        return Moments(*map(torch.from_numpy, _moments(np, np.asarray(outputs.detach(), np.float64), activation)))


def mean_and_variance(draws: Any) -> tuple[Any, Any]:
    mean = draws.mean(0)
    return mean, ((draws - mean) ** 2).mean(0)


def _moments(xp: Any, outputs: Any, activation: Activation) -> tuple[Any, ...]:
    """`xp` is numpy or torch, whichever `outputs` belongs to."""

    def entropy(shares: Any) -> Any:
        return -(shares * xp.log(shares.clip(TINY))).sum(-1)

    if activation == "softmax":
        weights = xp.exp(outputs - xp.amax(outputs, -1, keepdims=True))
    else:
        weights = 1 / (1 + xp.exp(-outputs.clip(-700))) if activation == "sigmoid" else outputs
    shares = weights / weights.sum(-1, keepdims=True)
    draws = shares if activation == "softmax" else weights  # other scores sum to one only for the entropy
    total = entropy(shares.mean(0))
    return draws, *mean_and_variance(draws), total, (total - entropy(shares).mean(0)).clip(0)
