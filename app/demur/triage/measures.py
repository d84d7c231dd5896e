"""What is measured on a batch, before any policy judges it. `sampling.measuring` takes the same on a GPU."""

from typing import Any, NamedTuple

import numpy as np

from demur.arrays import Array, Flags, Floats
from demur.runtime.moments import MAX_PROBABILITY, Moments
from demur.runtime.outlines import Outline
from demur.triage.familiarity import KnownData, sharpness


class Measures(NamedTuple):
    """One row for each image. What was not measured is NaN."""

    draws: Floats  # [images, T, classes]
    features: Array
    mean: Floats  # [images, classes]
    variance: Floats  # [images, classes]
    entropy: Floats  # this and the next are [images, findings] for findings
    mutual_information: Floats
    distance: Floats
    sharpness: Floats
    are_probabilities: Flags
    outlines: tuple[Outline, ...] = ()  # only of masks


def measure(
    pixels: Array,
    moments: Moments,
    features: Array,
    known: KnownData | None,
    *,
    takes_sharpness: bool,
    outlines: tuple[Outline, ...] = (),
) -> Measures:
    draws = moments.draws
    return Measures(
        draws=draws.transpose(1, 0, 2),
        features=features,
        mean=moments.mean,
        variance=moments.variance,
        entropy=moments.entropy,
        mutual_information=moments.mutual_information,
        distance=known.distance(features) if known else np.full(len(pixels), np.nan),
        sharpness=sharpness(pixels) if takes_sharpness else np.full(len(pixels), np.nan),
        are_probabilities=are_probabilities_with(np, draws),
        outlines=outlines,
    )


def are_probabilities_with(xp: Any, draws: Any) -> Any:
    """For each image of [T, images, classes]. `xp` is numpy or torch, whichever `draws` belongs to."""
    return (xp.amin(draws, (0, 2)) >= 0) & (xp.amax(draws, (0, 2)) <= MAX_PROBABILITY)
