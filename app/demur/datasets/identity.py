"""What ties one image to another: the same picture, the same file, or the same patient.

Hashes find exact copies. Sketches find those that were brightened, recompressed, resized, mirrored or turned.
A sketch is 256 bits: the signs of fixed random mixtures of the picture's fine detail. The share of bits in
which two sketches differ estimates the angle between the pictures (Charikar 2002).
"""

import hashlib
import re
import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from demur.arrays import Indices, as_int64
from demur.images import Pixels
from demur.runtime.masks import fixed_noise

Hashes = NDArray[np.int64]

Sketches = NDArray[np.uint64]  # [..., WORDS]. All zeros is a picture with too little detail to tell.

WORDS = 4
MAX_DIFFERENT_BITS = 32  # a correlation of 0.92
SIDE, MIN_SIDE = 32, 12
FLAT = 1e-3
NEIGHBOURS = 4
LUMA = np.array([0.299, 0.587, 0.114], np.float32).reshape(3, 1, 1)  # which JPEG and changes of saturation keep


def hash_of(content: bytes) -> int:
    return as_int64(hashlib.sha256(content).digest())


def fingerprint(pixels: Pixels) -> int:
    """A hash of what the network sees, so a renamed or losslessly converted copy has the same one."""
    return hash_of(np.rint(pixels * 255).astype(np.uint8).tobytes())


def one_spelling(group: str) -> str:
    """`P-007`, `p 7` and `P7` are one patient, and so are `12`, `012` and a spreadsheet's `12.0`."""
    text = unicodedata.normalize("NFKC", group).casefold().strip()
    text = re.sub(r"^(\d+)[.,]0+$", r"\1", text)
    words = re.findall(r"\d+|[^\W\d_]+", text)
    return " ".join(word.lstrip("0") or "0" for word in words) or text


def sharing_a_mark(marks: Hashes) -> Indices:
    """[pairs, 2]: each image, with the first image that has one of its marks."""
    owner = np.arange(marks.size) // marks.shape[1]  # of each mark, once they are in one row
    _, first_places, kind_of_mark = np.unique(marks.ravel(), return_index=True, return_inverse=True)
    return np.stack([owner, owner[first_places[kind_of_mark]]], axis=1)


def units_of(images: int, pairs: Indices) -> Indices:
    """A number for each image, shared by all that the pairs tie together, however indirectly."""
    links = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(images, images))
    return np.asarray(connected_components(links, directed=False)[1], np.intp)


def sketch(pixels: Pixels) -> Sketches:
    """[8, WORDS]: the picture as it is, then its seven mirrored and turned views."""
    nothing = np.zeros((8, WORDS), np.uint64)
    if pixels.shape[1] < MIN_SIDE:
        return nothing
    side = min(SIDE, pixels.shape[1])
    luma = pixels[0] if len(pixels) == 1 else (pixels * LUMA).sum(0)
    grey = np.asarray(Image.fromarray(luma).resize((side, side), Image.Resampling.BILINEAR))
    detail = 4 * grey[1:-1, 1:-1] - grey[:-2, 1:-1] - grey[2:, 1:-1] - grey[1:-1, :-2] - grey[1:-1, 2:]  # Laplacian
    strengths = np.sort(np.abs(detail), axis=None)
    if strengths[-1] < FLAT:
        return nothing
    # Unclipped, a frame or a caption that all the pictures share would make them all look alike.
    limit = max(strengths[len(strengths) * 3 // 4], strengths[-1] / 20)
    detail = detail.clip(-limit, limit)
    views = detail.ravel()[_places_in_each_view(len(detail))]
    return np.packbits(views @ _mixtures(detail.size) > 0, axis=1).view("<u8")


def similar_pairs(sketches: Sketches) -> Indices:
    """[pairs, 2]: rows of [N, WORDS] that show one picture.

    Comparing all pairs would be quadratic. Instead the rows are sorted 16 times, each time by another
    stretch of their bits, and only neighbours are compared.
    """
    rows = np.flatnonzero(sketches.any(1))
    stretches = np.ascontiguousarray(sketches[rows]).view("<u2")
    pairs = [np.empty((0, 2), np.intp)]
    for first in range(stretches.shape[1]):
        key = stretches[:, first].astype(np.uint32) << 16 | stretches[:, first - 1]
        order = rows[np.argsort(key, kind="stable")]
        ordered = sketches[order]
        for gap in range(1, NEIGHBOURS + 1):
            close = np.bitwise_count(ordered[gap:] ^ ordered[:-gap]).sum(1) <= MAX_DIFFERENT_BITS
            pairs.append(np.stack([order[gap:][close], order[:-gap][close]], axis=1))
    return np.concatenate(pairs)


@cache
def _places_in_each_view(side: int) -> Indices:
    """[8, side x side]: where each pixel of each mirrored and turned view comes from."""
    places = np.arange(side * side).reshape(side, side)
    return np.stack([np.rot90(mirrored, turns).ravel() for mirrored in (places, places.T) for turns in range(4)])


@cache
def _mixtures(size: int) -> NDArray[np.float32]:
    return fixed_noise(size, 64 * WORDS) - np.float32(0.5)
