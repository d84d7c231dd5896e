"""Any supported image -> the pixels that a model takes."""

from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from demur.errors import ImageError, ImageTooLargeError
from demur.images import tiff
from demur.images.containers import Opened, format_of, frame_count, open_picture
from demur.images.isolation import read_dicom
from demur.images.limits import DEFAULT_MAX_PIXELS, check_size, choose_frame, room_for
from demur.images.preprocessing import Pixels, Preprocessing
from demur.images.raster import from_pillow, from_samples

ImageSource = bytes | str | PathLike[str] | Image.Image | NDArray[np.generic]

SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "HEIF": ".heic"}
MAX_METADATA_BYTES = 16 * 2**20  # editors leave more in a PNG than Pillow's default allows


def read_image(
    source: ImageSource, preprocessing: Preprocessing, *, frame: int | None = None, max_pixels: int = DEFAULT_MAX_PIXELS
) -> Pixels:
    """The format is recognised from the bytes. Whatever cannot be read faithfully is an `ImageError`."""
    if isinstance(source, str | PathLike):
        source = read_file(Path(source))
    if isinstance(source, bytes) and _is_dicom(source):
        return read_dicom(source, preprocessing, frame, max_pixels)
    try:
        opened = _open(source, preprocessing, frame, max_pixels)
        with room_for(opened.pixels):
            return opened.decode().pixels(preprocessing)
    except (ImageError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):  # the second, if warnings are errors
        raise ImageTooLargeError(
            f"The image has more than the limit of {max_pixels:,} pixels. Scale it down, or raise DEMUR_MAX_PIXELS."
        ) from None
    except Exception:  # the decoders raise all kinds, and their messages can quote the file
        raise ImageError("The image is truncated or damaged. Send the whole file.") from None


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read the file: {error.strerror}.") from None


def suffix_for(data: bytes) -> str:
    """For the name of a file that has been read before."""
    if _is_dicom(data):
        return ".dcm"
    kind = "TIF" if data.startswith(tiff.SIGNATURES) else format_of(data)
    return SUFFIXES.get(kind, f".{kind.lower()}")


def _is_dicom(data: bytes) -> bool:
    """By its marker or, with no preamble, by a first element of the file-meta or identifying group."""
    return data[128:132] == b"DICM" or (data[:2] in (b"\x02\0", b"\x08\0") and data[3:4] == b"\0" and len(data) > 64)


def _open(
    source: bytes | Image.Image | NDArray[np.generic], preprocessing: Preprocessing, frame: int | None, max_pixels: int
) -> Opened:
    rule = preprocessing.intensity
    if isinstance(source, bytes):
        if Image.MAX_IMAGE_PIXELS and max_pixels > Image.MAX_IMAGE_PIXELS:
            Image.MAX_IMAGE_PIXELS = max_pixels  # or Pillow's own limit would overrule the user's
        PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_METADATA_BYTES)
        if source.startswith(tiff.SIGNATURES):
            return tiff.open_tiff(source, rule, frame, max_pixels)
        return open_picture(source, preprocessing, frame, max_pixels)
    if isinstance(source, np.ndarray) and source.dtype != np.uint8:
        return Opened(source.size, lambda: from_samples(source, rule))
    picture = source if isinstance(source, Image.Image) else Image.fromarray(source)
    if frame is not None or not picture.tell():  # else the caller has picked a frame already
        picture.seek(choose_frame(frame_count(picture), frame))
    check_size(*picture.size, max_pixels)
    return Opened(picture.width * picture.height, lambda: from_pillow(picture, rule))
