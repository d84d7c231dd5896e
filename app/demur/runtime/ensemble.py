"""Spread the samples over several networks: sample t comes from member t modulo their number."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from demur.arrays import Array
from demur.runtime.sampler import Draws, SamplesArrays, Values

Member = tuple[Callable[[Array], Array], SamplesArrays]  # how it normalises, and its sampler


class EnsembleSampler:
    def __init__(self, members: Sequence[Member], samples: int) -> None:
        self.members, self.samples = members, samples
        self.anatomy = members[0][1].anatomy
        engines = [sampler.engine for _, sampler in members]
        # If one member needs torch, so does the whole.
        self.engine = next((engine for engine in engines if engine.name != "onnx"), engines[0])

    def __call__(self, inputs: Array, span: range | None = None) -> Draws[Array]:
        return sample_members(np, self.members, inputs, span or range(self.samples))

    def without_dropout(self, inputs: Array) -> Array:
        """One plain pass is one of the first member."""
        normalise, sampler = self.members[0]
        return sampler.without_dropout(normalise(inputs))


def sample_members(xp: Any, members: Sequence[tuple[Any, Any]], inputs: Values, span: range) -> Draws[Values]:
    """`xp` is numpy or torch, whichever `inputs` belongs to. The features are all the members', side by side."""
    count = len(members)
    by_sample: dict[int, Values] = {}
    features = []
    for number, (normalise, sampler) in enumerate(members):
        own = [sample for sample in span if sample % count == number]
        if not own:  # the last of a mask's chunks may be short
            continue
        draws = sampler(normalise(inputs), range(own[0] // count, own[-1] // count + 1))
        by_sample |= dict(zip(own, draws.outputs.reshape(len(own), len(inputs), -1), strict=True))
        features.append(draws.features)
    return Draws(xp.stack([by_sample[sample] for sample in span]), xp.concatenate(features, axis=1))
