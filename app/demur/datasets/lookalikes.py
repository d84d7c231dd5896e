"""Recognise copies of a picture that were brightened, recompressed, resized, mirrored or turned.

A sketch is 256 bits: the signs of fixed random mixtures of the picture's fine detail. The share of bits in
which two sketches differ estimates the angle between the pictures (Charikar 2002).
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.images import Pixels
from demur.runtime.masks import fixed_noise

Sketches = NDArray[np.uint64]  # [..., WORDS]. All zeros is a picture with too little detail to tell.

WORDS = 4
MAX_DIFFERENT_BITS = 32  # a correlation of 0.92
SIDE, MIN_SIDE = 32, 12
FLAT = 1e-3
NEIGHBOURS = 4
LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(3, 1, 1)  # which JPEG and changes of saturation keep


def sketch(pixels: Pixels) -> Sketches:
    """[8, WORDS]: the picture as it is, then its seven mirrored and turned views."""
    nothing = np.zeros((8, WORDS), np.uint64)
    if pixels.shape[1] < MIN_SIDE:
        return nothing
    side = min(SIDE, pixels.shape[1])
    luma = pixels[0] if len(pixels) == 1 else (pixels * LUMA).sum(0)
    grey = np.asarray(Image.fromarray(luma).resize((side, side), Image.Resampling.BILINEAR))
    detail = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]
    strengths = np.sort(np.abs(detail), axis=None)
    if strengths[-1] < FLAT:
        return nothing
    # Unclipped, a frame or a caption that all the pictures share would make them all look alike.
    limit = max(strengths[len(strengths) * 3 // 4], strengths[-1] / 20)
    detail = detail.clip(-limit, limit)
    views = np.stack([np.rot90(mirrored, turns).ravel() for mirrored in (detail, detail.T) for turns in range(4)])
    return np.packbits(views @ _mixtures(detail.size) > 0, axis=1).view("<u8")


def similar_pairs(sketches: Sketches) -> NDArray[np.intp]:
    """[pairs, 2]: rows of [N, WORDS] that show one picture.

    Comparing all pairs would be quadratic. Instead the rows are sorted 16 times, each time by another
    stretch of their bits, and only neighbours are compared.
    """
    rows = np.flatnonzero(sketches.any(1))
    stretches = np.ascontiguousarray(sketches[rows]).view("<u2")
    pairs = [np.empty((0, 2), np.intp)]
    for first in range(stretches.shape[1]):
        order = rows[np.argsort(stretches[:, first].astype(np.uint32) << 16 | stretches[:, first - 1], kind="stable")]
        ordered = sketches[order]
        for gap in range(1, NEIGHBOURS + 1):
            close = np.bitwise_count(ordered[gap:] ^ ordered[:-gap]).sum(1) <= MAX_DIFFERENT_BITS
            pairs.append(np.stack([order[gap:][close], order[:-gap][close]], axis=1))
    return np.concatenate(pairs)


@cache
def _mixtures(size: int) -> NDArray[np.float32]:
    return fixed_noise(size, 64 * WORDS) - np.float32(0.5)
