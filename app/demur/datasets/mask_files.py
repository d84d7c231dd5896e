"""Open a mask as people save them: in grey, in colours, with a palette or as transparency."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from demur.errors import DataError, first_line
from demur.images.masks import LABELS_KEY, LabelMap

FORMATS = ["PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG"]
COLOUR = 2**24  # added to a colour's red, green and blue, so that no colour equals a grey or an index


class Marks(NamedTuple):
    """A mask as it is stored. Whatever is black or transparent is 0."""

    values: NDArray[Any]  # [height, width]: greys, colours or indices into the palette
    palette: NDArray[Any] | None = None  # the value of each index
    labels: tuple[str, ...] = ()  # where Demur drew it
    is_lossy: bool = False


@dataclass(frozen=True)
class MaskFile:
    name: str
    path: Path | None  # None for an empty one that has no file
    size: tuple[int, int]  # width and height
    label_of: Mapping[int, int] = field(default_factory=dict)  # the label's number, by stored value

    def read(self) -> LabelMap:
        mask = np.zeros(self.size[::-1], np.uint8)
        if self.path:
            values = open_mask(self.path).values
            if values.shape != mask.shape:
                raise DataError(f"{self.name!r} changed while it was in use.")
            for value, label in self.label_of.items():
                mask[values == value] = label
        return mask


def open_mask(path: Path) -> Marks:
    try:
        with Image.open(path, formats=FORMATS) as stored:
            if getattr(stored, "n_frames", 1) > 1:
                raise ValueError("it holds several frames")
            labels = tuple(json.loads(stored.info.get(LABELS_KEY, "[]")))
            return _marks(ImageOps.exif_transpose(stored))._replace(labels=labels, is_lossy=stored.format == "JPEG")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise DataError(f"Cannot read the mask {path}: {cause}. Save it as a PNG.") from None


def in_words(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def _marks(picture: Image.Image) -> Marks:
    if picture.mode == "P":
        swatch = picture.crop((0, 0, 256, 1))  # keeps the palette and its transparency
        swatch.putdata(range(256))
        return Marks(np.asarray(picture), _values_of_colours(np.asarray(swatch.convert("RGBA")))[0])
    if picture.mode in ("1", "L"):
        return Marks(np.asarray(picture.convert("L")))
    if picture.mode.startswith(("I", "F")):
        numbers = np.asarray(picture)
        if (numbers % 1).any() or not 0 <= numbers.min() <= numbers.max() < COLOUR:
            raise ValueError("it holds other values than whole numbers from 0")
        return Marks(numbers.astype(np.int32))
    return Marks(_values_of_colours(np.asarray(picture.convert("RGBA"))))


def _values_of_colours(samples: NDArray[np.uint8]) -> NDArray[np.int32]:
    red, green, blue, alpha = np.moveaxis(samples.astype(np.int32), -1, 0)
    values = np.where((red == green) & (green == blue), red, COLOUR + (red << 16 | green << 8 | blue))
    is_visible = alpha > 0
    if not is_visible.all() and not values[is_visible].any():  # painted in black on nothing
        return np.asarray(alpha)
    return np.asarray(values * is_visible)
