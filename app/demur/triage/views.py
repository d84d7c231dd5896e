"""Spread the T samples over mirrored and turned views of an image that has no up or down."""

from collections.abc import Callable, Collection
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from demur.runtime.sampler import Draws, Values

View = Literal["flip", "turn"]


def view_count(views: Collection[View]) -> int:
    return (2 if "flip" in views else 1) * (4 if "turn" in views else 1)


def sample_views(
    sampler: Callable[..., Draws[Values]], inputs: Values, views: Collection[View], samples: int, xp: Any = np
) -> Draws[Values]:
    """Each view takes an equal run of the dropout masks. The features are those of the image as it is.

    `xp` is numpy or torch, whichever `inputs` belongs to.
    """
    if not views:
        return sampler(inputs)
    mirrors = [inputs, xp.flip(inputs, (3,))] if "flip" in views else [inputs]
    shown = [xp.rot90(mirror, turns, (2, 3)) for mirror in mirrors for turns in range(4 if "turn" in views else 1)]
    bounds = [samples * number // len(shown) for number in range(len(shown) + 1)]
    contiguous = np.ascontiguousarray if xp is np else xp.Tensor.contiguous
    parts = [sampler(contiguous(view), range(*span)) for view, span in zip(shown, pairwise(bounds), strict=True)]
    return Draws(xp.concatenate([part.outputs for part in parts]), parts[0].features)
