"""Masks as pictures: drawn at an upload's own size, and stored as PNG."""

import json
import zlib
from collections.abc import Iterator, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from demur.arrays import Array

LabelMap = NDArray[np.uint8]  # [height, width], the number of each pixel's label

MAX_LABELS = 256
LABELS_KEY, CHECKSUM_KEY, REJECTED_KEY = "demur.labels", "demur.checksum", "demur.rejected"
MAX_VARIANCE = 0.25
STRIP_PIXELS = 2**20  # a large mask is drawn a strip at a time, to save memory
SMALLEST_PROBABILITY = 1e-6
# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = [(240, 228, 66), (86, 180, 233), (0, 158, 115), (204, 121, 167), (0, 114, 178), (213, 94, 0)]


def draw_mask(probabilities: Array, width: int, height: int) -> LabelMap:
    """From [labels, H, W]. Logarithms are enlarged, since probabilities jump at an edge and would give it steps."""
    logarithms = np.log(probabilities.clip(SMALLEST_PROBABILITY))
    against_background = [Image.fromarray(plane) for plane in logarithms[1:] - logarithms[0]]
    mask = np.zeros((height, width), np.uint8)
    for top, bottom in _strips(width, height):
        best = np.zeros((bottom - top, width), np.float32)
        for label, plane in enumerate(against_background, start=1):
            box = (0, plane.height * top / height, plane.width, plane.height * bottom / height)
            enlarged = np.asarray(plane.resize((width, bottom - top), Image.Resampling.BILINEAR, box))
            mask[top:bottom][enlarged > best] = label
            np.maximum(best, enlarged, out=best)
    return mask


def mask_as_png(mask: LabelMap, labels: Sequence[str]) -> bytes:
    """Its palette makes it visible, and it names its labels, so that `train` knows them."""
    picture, notes = Image.fromarray(mask), PngImagePlugin.PngInfo()
    colours = [(0, 0, 0), *(colour_of(label) for label in range(1, len(labels)))]
    picture.putpalette([value for colour in colours for value in colour])
    notes.add_text(LABELS_KEY, json.dumps(list(labels)))
    notes.add_text(CHECKSUM_KEY, checksum_of(mask))
    return _png(picture, notes)


def checksum_of(mask: NDArray[Any]) -> str:
    """It tells a mask that is still as the model drew it from one that a person has corrected."""
    return f"{zlib.crc32(np.ascontiguousarray(mask).data):08x}"


def as_rejected(png: bytes) -> bytes:
    picture, notes = Image.open(BytesIO(png)), PngImagePlugin.PngInfo()
    notes.add_text(LABELS_KEY, picture.info[LABELS_KEY])
    notes.add_text(CHECKSUM_KEY, checksum_of(np.asarray(picture)))
    notes.add_text(REJECTED_KEY, "true")
    return _png(picture, notes)


def variance_as_png(variance: Array, width: int, height: int) -> bytes:
    greys = np.rint(255 * variance / MAX_VARIANCE).clip(0, 255).astype(np.uint8)
    return _png(Image.fromarray(greys).resize((width, height), Image.Resampling.BILINEAR))


def colour_of(label: int) -> tuple[int, int, int]:
    return COLOURS[(label - 1) % len(COLOURS)]


def _strips(width: int, height: int) -> Iterator[tuple[int, int]]:
    rows = max(1, STRIP_PIXELS // width)
    return ((top, min(top + rows, height)) for top in range(0, height, rows))


def _png(picture: Image.Image, notes: PngImagePlugin.PngInfo | None = None) -> bytes:
    file = BytesIO()
    picture.save(file, "PNG", compress_level=3, pnginfo=notes)
    return file.getvalue()
