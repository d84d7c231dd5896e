"""Spread the samples over several networks: sample t comes from member t modulo their number."""

from collections.abc import Callable, Sequence

import numpy as np

from demur.runtime.masks import Array
from demur.runtime.sampler import Draws, SamplesArrays

Member = tuple[Callable[[Array], Array], SamplesArrays]  # how it normalises, and its sampler


class EnsembleSampler:
    def __init__(self, members: Sequence[Member], samples: int) -> None:
        self.members, self.samples = members, samples
        self.anatomy, self.engine = members[0][1].anatomy, members[0][1].engine

    def __call__(self, inputs: Array, span: range | None = None) -> Draws[Array]:
        """The features are those of all the members, side by side."""
        span, count = span or range(self.samples), len(self.members)
        by_sample: dict[int, Array] = {}
        features = []
        for number, (normalise, sampler) in enumerate(self.members):
            own = [sample for sample in span if sample % count == number]
            draws = sampler(normalise(inputs), range(own[0] // count, own[-1] // count + 1))
            by_sample |= dict(zip(own, draws.outputs.reshape(len(own), len(inputs), -1), strict=True))
            features.append(draws.features)
        return Draws(np.stack([by_sample[sample] for sample in span]), np.concatenate(features, axis=1))

    def without_dropout(self, inputs: Array) -> Array:
        """One plain pass is one of the first member."""
        normalise, sampler = self.members[0]
        return sampler.without_dropout(normalise(inputs))
