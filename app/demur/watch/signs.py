"""The statistics of an image that are watched for drift."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur.arrays import Array
from demur.images.preprocessing import PackedPixels, unpack
from demur.schema import Score
from demur.triage.assessment import Assessment

SIGNS = (
    *("distance from the known images", "uncertainty", "sharpness", "contrast", "saturation"),
    *("red", "green", "blue", "red against green", "blue against green"),
)
DIRECTIONS = ("higher", "lower")
SAMPLED_SIDE = 24  # enough pixels for steady means, whatever the network's size


def signs_of(colours: Array, found: Assessment, score: Score) -> Array:
    """[images, signs], in the order of `SIGNS`. `colours` come from `colour_signs`."""
    return np.column_stack([found.distance, found.highest(score), found.sharpness, colours]).astype(np.float32)


def strongest_of(strengths: NDArray[Any]) -> str:
    """The greatest of [..., directions, signs], in words."""
    *_, direction, sign = np.unravel_index(strengths.argmax(), strengths.shape)
    return f"{SIGNS[sign]} is {DIRECTIONS[direction]}"


def colour_signs(images: Sequence[PackedPixels] | PackedPixels) -> Array:
    """The signs that need the pixels, [images, signs]."""
    channels, side, _ = images[0].shape
    step = max(1, side // SAMPLED_SIDE)
    planes = np.stack([unpack(image[:, ::step, ::step]) for image in images]).reshape(len(images), channels, -1)
    pixel_count = planes.shape[2]

    means = planes.sum(2) / pixel_count  # [images, channels]
    deviations = (planes - means[..., None]).reshape(len(images), -1)
    contrast = np.square(deviations).sum(1) / pixel_count
    saturation = (planes.max(1) - planes.min(1)).sum(1) / pixel_count
    red, green, blue = means.T if channels == 3 else [means[:, 0]] * 3
    return np.array([contrast, saturation, red, green, blue, red - green, blue - green]).T
