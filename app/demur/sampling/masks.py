"""The fixed dropout masks, and a network that takes them as inputs."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from demur.sampling.anatomy import Anatomy, Site, Watcher


def draw_masks(sites: Sequence[Site], seed: int, start: int, stop: int) -> list[Tensor]:
    """Masks `start` to `stop` of each site, as [samples, *site.shape], scaled as dropout scales them.

    Mask t is the t-th stretch of PCG64's raw stream for (seed, site). NumPy keeps that stream stable,
    so certificates outlive upgrades. Any change here voids every certificate ever issued.
    """
    masks = []
    for index, site in enumerate(sites):
        units = math.prod(site.shape)
        stream = np.random.PCG64([seed, index])
        stream.advance(start * units)
        kept = stream.random_raw((stop - start) * units) >= int(site.rate * 2**64)
        scale = np.float32(1 / (1 - site.rate) if site.rate < 1 else 0)
        masks.append(torch.from_numpy(kept * scale).reshape(stop - start, *site.shape))
    return masks


class MaskedNetwork(nn.Module):
    """(inputs, one mask per site and row) -> (outputs, features), with no randomness left inside."""

    def __init__(self, network: nn.Module, anatomy: Anatomy) -> None:
        super().__init__()
        self.network = network
        self.anatomy = anatomy

    def forward(self, inputs: Tensor, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        inputs = inputs.clone()  # the network may change its input in place
        with _Masking(self.anatomy, masks) as masking:
            outputs = self.network(inputs)
        if masking.sites_passed != len(masks):
            raise RuntimeError("the network's dropout calls depend on its input")
        features = torch.cat(masking.features, dim=1) if masking.features else inputs.new_zeros(inputs.shape[0], 1)
        return outputs, features


class _Masking(Watcher):
    def __init__(self, anatomy: Anatomy, masks: list[Tensor]) -> None:
        super().__init__()
        self.anatomy = anatomy
        self.masks = masks
        self.features: list[Tensor] = []

    def drop(self, x: Tensor, rate: float, *, by_channel: bool, in_place: bool) -> Tensor:
        if self.sites_passed >= len(self.masks):
            return x  # reported once the pass is over
        mask, axis = self.masks[self.sites_passed], self.anatomy.sites[self.sites_passed].batch_axis
        if axis:
            mask = mask.movedim(0, axis)
        if mask.dim() > x.dim():
            mask = mask.flatten(axis, axis + 1)
        if mask.dtype != x.dtype:
            mask = mask.to(x.dtype)
        return x.mul_(mask) if in_place else x * mask

    def tap(self, x: Tensor, channel_axis: int) -> None:
        if self.taps_passed in self.anatomy.taps:
            others = [axis for axis in range(1, x.dim()) if axis != channel_axis % x.dim()]
            self.features.append(x.mean(others, keepdim=True).flatten(1) if others else x.clone())
