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


def class_moments(outputs: Tensor, activation: Activation = "softmax", class_axis: int | None = None) -> Moments:
    """Moments of [T, B, classes] outputs, in float64. A single score is that of one class against the rest.

    Outputs of [T, B, classes, H, W] get moments for each pixel. For other shapes, the classes are taken to be last.
    """
    axis = class_axis if class_axis is not None else 2 if outputs.dim() > 4 else -1
    scores = outputs.detach().double().movedim(axis, -1)
    classes = scores.shape[-1]
    if classes == 1:
        scores = torch.cat([1 - scores if activation == "none" else -scores, scores], dim=-1)
        activation = "none" if activation == "none" else "sigmoid"
    if scores.device.type == "cpu":  # in NumPy, because torch's threads would then spin against ONNX Runtime's
        found = [torch.from_numpy(part) for part in moments.class_moments(scores.numpy(), activation)]
    else:
        found = list(moments.moments_with(torch, scores, activation))
    from_the_end = axis % outputs.dim() - outputs.dim()
    return Moments(*(part[..., -classes:].movedim(-1, from_the_end) for part in found[:3]), *found[3:])
