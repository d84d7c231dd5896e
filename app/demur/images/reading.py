"""Any supported image -> the pixels that a model takes."""

from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.errors import ImageError, ImageTooLargeError
from demur.images.containers import open_picture, require_whole_scan
from demur.images.intensity import stretch
from demur.images.isolation import read_dicom
from demur.images.limits import DEFAULT_MAX_PIXELS, check_size, room_for
from demur.images.preprocessing import Pixels, Preprocessing
from demur.images.raster import render, storage_of

ImageSource = bytes | str | PathLike[str] | Image.Image | NDArray[np.generic]

DRAFT_MARGIN = 2  # decoding to twice the size leaves the resize filter the last word


def read_image(
    source: ImageSource, preprocessing: Preprocessing, *, frame: int | None = None, max_pixels: int = DEFAULT_MAX_PIXELS
) -> Pixels:
    """The format is recognised from the bytes. Whatever cannot be read faithfully is an `ImageError`."""
    if isinstance(source, str | PathLike):
        source = _read_file(Path(source))
    if isinstance(source, bytes) and _is_dicom(source):
        return read_dicom(source, preprocessing, frame, max_pixels)
    try:
        return _read_raster(source, preprocessing, frame, max_pixels)
    except (ImageError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise ImageTooLargeError(f"The image has more than the limit of {max_pixels:,} pixels.") from None
    except Exception:  # Pillow raises all kinds, and their messages can quote the file
        raise ImageError("The image is truncated or damaged. Send the whole file.") from None


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read the file: {error.strerror}.") from None


def _is_dicom(data: bytes) -> bool:
    """By its marker or, with no preamble, by a first element of the file-meta or identifying group."""
    return data[128:132] == b"DICM" or (data[:2] in (b"\x02\0", b"\x08\0") and data[3:4] == b"\0" and len(data) > 64)


def _read_raster(
    source: bytes | Image.Image | NDArray[np.generic], preprocessing: Preprocessing, frame: int | None, max_pixels: int
) -> Pixels:
    if isinstance(source, bytes):
        enough = int(DRAFT_MARGIN * preprocessing.size / (preprocessing.crop or 1))
        opened = open_picture(source, frame, max_pixels, enough if preprocessing.antialias else None)
    else:
        opened = source if isinstance(source, Image.Image) else Image.fromarray(source)
        check_size(*opened.size, max_pixels)
    with room_for(opened.width * opened.height):
        try:
            picture = render(opened, storage_of(opened), preprocessing)
            if isinstance(source, bytes):
                require_whole_scan(source, opened)
            return preprocessing.resize(stretch(picture) if preprocessing.intensity == "minmax" else picture)
        finally:
            if opened is not source:
                opened.close()  # frees the pixels before the next large image takes its turn
