"""The statistics of an image that are watched for drift."""

import numpy as np

from demur.images import Pixels
from demur.runtime.masks import Array
from demur.schema import Score
from demur.triage.assessment import Assessment

SIGNS = (
    *("distance from the known images", "uncertainty", "sharpness", "contrast", "saturation"),
    *("red", "green", "blue", "red against green", "blue against green"),
)
SAMPLED_SIDE = 24  # enough pixels for steady means, whatever the network's size


def signs_of(pixels: Pixels, found: Assessment, row: int, score: Score) -> Array:
    """In the order of `SIGNS`."""
    step = max(1, pixels.shape[1] // SAMPLED_SIDE)
    planes = pixels[:, ::step, ::step].reshape(len(pixels), -1)
    count = planes.shape[1]
    means = planes.sum(1) / count
    centred = planes - means[:, None]
    contrast = (centred * centred).sum() / count
    saturation = (planes.max(0) - planes.min(0)).sum() / count
    red, green, blue = means.tolist() * (3 // len(means))
    of_the_network = found.distance[row], found.scores[score][row], found.sharpness[row]
    return np.array([*of_the_network, contrast, saturation, red, green, blue, red - green, blue - green], np.float32)
