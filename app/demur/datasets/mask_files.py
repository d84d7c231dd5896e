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
from demur.images.masks import CHECKSUM_KEY, LABELS_KEY, MAX_LABELS, REJECTED_KEY, LabelMap, checksum_of

FORMATS = ["PNG", "TIFF", "BMP", "GIF", "WEBP", "JPEG"]
OPAQUE = 255
MANY_GREYS = 8  # more than classes would have
COLOUR = 2**24  # added to a colour's red, green and blue, so that no colour equals a grey or an index


class Marks(NamedTuple):
    """A mask as it is stored. Whatever is black or transparent is 0."""

    values: NDArray[Any]  # [height, width]: greys, colours or indices into the palette
    palette: NDArray[Any] | None = None  # the value of each index
    labels: tuple[str, ...] = ()  # where Demur drew it
    is_lossy: bool = False
    is_unedited: bool = False  # since Demur drew it


@dataclass(frozen=True)
class MaskFile:
    name: str
    path: Path | None  # None for an empty one that has no file
    size: tuple[int, int]  # width and height
    label_of: Mapping[int, int] = field(default_factory=dict)  # the label's number, by stored value
    is_unedited: bool = False  # since a model drew it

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
            marks, notes, is_lossy = _marks(ImageOps.exif_transpose(stored)), stored.info, stored.format == "JPEG"
            labels = tuple(json.loads(notes.get(LABELS_KEY, "[]")))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise DataError(f"Cannot read the mask {path}: {cause}. Save it as a PNG.") from None
    is_unedited = notes.get(CHECKSUM_KEY) == checksum_of(marks.values)
    if is_unedited and REJECTED_KEY in notes:
        raise DataError(f"{path} is still the outline that a reader rejected. Draw it anew, or leave its image out.")
    return marks._replace(labels=labels, is_lossy=is_lossy, is_unedited=is_unedited)


def value_of_colour(red: Any, green: Any, blue: Any) -> Any:
    """Of numbers, or of arrays."""
    return COLOUR + (red << 16 | green << 8 | blue)


def in_words(value: int) -> str:
    return f"#{value - COLOUR:06x}" if value >= COLOUR else str(value)


def _marks(picture: Image.Image) -> Marks:
    if picture.mode == "P":
        swatch = picture.crop((0, 0, 256, 1))  # keeps the palette and its transparency
        swatch.putdata(range(256))
        return Marks(np.asarray(picture), _values_of_colours(np.asarray(swatch.convert("RGBA")), is_painted=False)[0])
    if picture.mode in ("1", "L"):
        return Marks(np.asarray(picture.convert("L")))
    if picture.mode.startswith(("I", "F")):
        numbers = np.asarray(picture)
        if (numbers % 1).any() or not 0 <= numbers.min() <= numbers.max() < COLOUR:
            raise ValueError("it holds other values than whole numbers from 0")
        return Marks(numbers.astype(np.int32))
    return Marks(_values_of_colours(np.asarray(picture.convert("RGBA"))))


def _values_of_colours(samples: NDArray[np.uint8], *, is_painted: bool = True) -> NDArray[np.int32]:
    red, green, blue, alpha = np.moveaxis(samples.astype(np.int32), -1, 0)
    values = np.where((red == green) & (green == blue), red, value_of_colour(red, green, blue))
    is_visible = alpha > 0
    if not is_visible.all() and not values[is_visible].any():  # painted in black on nothing
        return np.asarray(alpha)
    if is_painted and len(np.unique(alpha)) > MANY_GREYS:  # with a soft brush
        is_visible = alpha > _full_strength(values, alpha) / 2
    return np.asarray(values * is_visible)


def _full_strength(values: NDArray[np.int32], alpha: NDArray[np.int32]) -> NDArray[np.intp]:
    """For each pixel, the opacity at which most of its colour's paint was laid on."""
    colours, colour_of_pixel = np.unique(values, return_inverse=True)
    if len(colours) > MAX_LABELS:
        raise ValueError("it has more colours than a mask can have labels")
    paint = np.zeros((len(colours), OPAQUE + 1), np.int64)  # by colour and opacity
    np.add.at(paint, (colour_of_pixel, alpha), alpha)
    return np.asarray(paint.argmax(1)[colour_of_pixel])
