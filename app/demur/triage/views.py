"""Spread the T samples over mirrored and turned views of an image that has no up or down."""

from collections.abc import Collection
from itertools import pairwise
from typing import Literal

import numpy as np

from demur.runtime.masks import Array
from demur.runtime.sampler import Draws, SamplesArrays

View = Literal["flip", "turn"]


def view_count(views: Collection[View]) -> int:
    return (2 if "flip" in views else 1) * (4 if "turn" in views else 1)


def sample_views(sampler: SamplesArrays, inputs: Array, views: Collection[View], samples: int) -> Draws[Array]:
    """Each view takes an equal run of the masks. The features are those of the image as it is."""
    if not views:
        return sampler(inputs)
    mirrors = [inputs, inputs[..., ::-1]] if "flip" in views else [inputs]
    shown = [np.rot90(mirror, turns, (2, 3)) for mirror in mirrors for turns in range(4 if "turn" in views else 1)]
    bounds = [samples * number // len(shown) for number in range(len(shown) + 1)]
    parts = [
        sampler(np.ascontiguousarray(view), range(start, stop))
        for view, (start, stop) in zip(shown, pairwise(bounds), strict=True)
    ]
    return Draws(np.concatenate([part.outputs for part in parts]), parts[0].features)
