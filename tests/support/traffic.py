"""Images to send to a certified model of shapes."""

from itertools import count

import numpy as np
from PIL import ImageEnhance

from support import draw_shape, encode, noise

OTHER = {"disc": "square", "square": "disc"}
_seeds = count(1000)


def start_at(seed):
    """Some tests send as many images as time allows, which must not change those of the next."""
    global _seeds
    _seeds = count(seed)


def shape(label=None, *, darker=False):
    """(a new image, its label)"""
    rng = np.random.default_rng(next(_seeds))
    label = label or ["disc", "square"][rng.integers(2)]
    picture = draw_shape(label, rng)
    return encode(ImageEnhance.Brightness(picture).enhance(0.96) if darker else picture), label


def foreign():
    return encode(noise(16, 16, 3, seed=next(_seeds)))
