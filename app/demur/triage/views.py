"""Spread the T samples over mirrored and turned views of an image that has no up or down."""

from collections.abc import Callable, Collection
from itertools import pairwise, product
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from demur.arrays import Array
from demur.runtime.sampler import Draws, Values

View = Literal["flip", "turn"]


def view_count(views: Collection[View]) -> int:
    return (2 if "flip" in views else 1) * (4 if "turn" in views else 1)


class Showing(NamedTuple):
    """One view, with its run of the dropout masks."""

    mirrored: bool
    turns: int
    span: range

    def of(self, images: Values, xp: Any = np) -> Values:
        """`images` are [B, channels, H, W]. `xp` is numpy or torch, whichever they belong to."""
        view = xp.rot90(xp.flip(images, (3,)) if self.mirrored else images, self.turns, (2, 3))
        return cast(Values, np.ascontiguousarray(view) if xp is np else view.contiguous())

    def undo(self, maps: Array) -> Array:
        """What a network drew on this view, as it lies on the image itself."""
        turned_back = np.rot90(maps, -self.turns, (2, 3))
        return np.flip(turned_back, 3) if self.mirrored else turned_back


def showings(views: Collection[View], samples: int) -> list[Showing]:
    """Each view takes an equal run of the dropout masks. The first is the image as it is."""
    ways = list(product([False, True] if "flip" in views else [False], range(4 if "turn" in views else 1)))
    bounds = [samples * number // len(ways) for number in range(len(ways) + 1)]
    return [Showing(*way, range(*span)) for way, span in zip(ways, pairwise(bounds), strict=True)]


def sample_views(
    sampler: Callable[..., Draws[Values]], inputs: Values, views: Collection[View], samples: int, xp: Any = np
) -> Draws[Values]:
    """The features are those of the image as it is."""
    if not views:
        return sampler(inputs)
    parts = [sampler(showing.of(inputs, xp), showing.span) for showing in showings(views, samples)]
    return Draws(xp.concatenate([part.outputs for part in parts]), parts[0].features)
