"""A network that takes its dropout masks as inputs."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from demur.networks.outputs import scores_of
from demur.runtime import masks as runtime
from demur.runtime.anatomy import Anatomy, Site
from demur.sampling.anatomy import Watcher


def draw_masks(sites: Sequence[Site], seed: int, start: int, stop: int) -> list[Tensor]:
    return [torch.from_numpy(mask) for mask in runtime.draw_masks(sites, seed, start, stop)]


class MaskedNetwork(nn.Module):
    """(inputs, one mask per site and row) -> (outputs, features), with no randomness left inside."""

    def __init__(self, network: nn.Module, anatomy: Anatomy) -> None:
        super().__init__()
        self.network = network
        self.anatomy = anatomy

    def forward(self, inputs: Tensor, masks: list[Tensor]) -> tuple[Tensor, Tensor]:
        inputs = inputs.clone()  # the network may change its input in place
        with _Masking(self.anatomy, masks) as masking:
            outputs = scores_of(self.network(inputs))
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
