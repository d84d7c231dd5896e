"""Decode an image here and now, at whatever cost. `reading` decides in which process that is safe."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from demur.errors import ImageError, ImageTooLargeError
from demur.images import tiff
from demur.images.containers import decode_picture, format_of, frame_count
from demur.images.geometry import Decoded
from demur.images.limits import check_size, choose_frame
from demur.images.preprocessing import Preprocessing
from demur.images.raster import Layers, from_pillow, from_samples

DAMAGED = "The image is truncated or damaged. Send the whole file."
SUFFIXES = {"JPEG": ".jpg", "MPO": ".jpg", "HEIF": ".heic"}
MAX_METADATA_BYTES = 16 * 2**20  # editors leave more in a PNG than Pillow's default allows


@dataclass(frozen=True)
class Job:
    content: bytes | Image.Image | NDArray[np.generic] = field(repr=False)
    preprocessing: Preprocessing
    frame: int | None
    max_pixels: int


def decode(job: Job) -> Decoded:
    try:
        if isinstance(job.content, bytes) and is_dicom(job.content):
            from demur.images import dicom  # only ever in a child

            return dicom.read(job.content, job.preprocessing, job.frame, job.max_pixels)
        return _layers(job).decoded(job.preprocessing)
    except (ImageError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):  # the second, if warnings are errors
        raise ImageTooLargeError(
            f"The image has more than the limit of {job.max_pixels:,} pixels. Scale it down, or raise DEMUR_MAX_PIXELS."
        ) from None
    except Exception:  # the decoders raise all kinds, and their messages can quote the file
        raise ImageError(DAMAGED) from None


def suffix_for(data: bytes) -> str:
    """For the name of a file that has been read before."""
    if is_dicom(data):
        return ".dcm"
    kind = "TIF" if data.startswith(tiff.SIGNATURES) else format_of(data)
    return SUFFIXES.get(kind, f".{kind.lower()}")


def is_dicom(data: bytes) -> bool:
    """By its marker or, with no preamble, by a first element of the file-meta or identifying group."""
    return data[128:132] == b"DICM" or (data[:2] in (b"\x02\0", b"\x08\0") and data[3:4] == b"\0" and len(data) > 64)


def _layers(job: Job) -> Layers:
    content, rule, frame, max_pixels = job.content, job.preprocessing.intensity, job.frame, job.max_pixels
    if isinstance(content, bytes):
        if Image.MAX_IMAGE_PIXELS and max_pixels > Image.MAX_IMAGE_PIXELS:
            Image.MAX_IMAGE_PIXELS = max_pixels  # or Pillow's own limit would overrule the user's
        PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, MAX_METADATA_BYTES)
        if content.startswith(tiff.SIGNATURES):
            return tiff.decode_tiff(content, rule, frame, max_pixels)
        return decode_picture(content, job.preprocessing, frame, max_pixels)
    if isinstance(content, np.ndarray) and content.dtype != np.uint8:
        return from_samples(content, rule)
    picture = content if isinstance(content, Image.Image) else Image.fromarray(content)
    if frame is not None or not picture.tell():  # else the caller has picked a frame already
        picture.seek(choose_frame(frame_count(picture), frame))
    check_size(*picture.size, max_pixels)
    return from_pillow(picture, rule)
