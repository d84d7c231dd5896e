"""Any supported image -> the pixels that a model takes, at a bounded cost.

A file is tried with more and more effort. The first attempt is made in this process, and only where the header
bounds its cost. The others are made in a child process, which can be ended.
"""

import threading
import time
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.errors import ImageError, ImageTooLargeError
from demur.images.decoding import Job, decode, is_dicom
from demur.images.geometry import Decoded
from demur.images.isolation import Decoders
from demur.images.limits import DEFAULT_MAX_PIXELS
from demur.images.preprocessing import Pixels, Preprocessing, unpack

ImageSource = bytes | str | PathLike[str] | Image.Image | NDArray[np.generic]

JPEG, PNG, BMP = b"\xff\xd8\xff", b"\x89PNG", b"BM"
SMALL_BYTES, SMALL_PIXELS = 512 * 2**10, 2_000_000
MAX_SCANS, MAX_PACKED_CHUNKS = 32, 3
ORDINARY_PIXELS, ORDINARY_CPU_SECONDS = 16_000_000, 4
LONGEST_SECONDS = 120

_for_ordinary, _for_large = Decoders(niceness=0), Decoders(niceness=4)
_one_large_image = threading.Lock()  # so that peak memory does not grow with the number of threads


def read_image(
    source: ImageSource, preprocessing: Preprocessing, *, frame: int | None = None, max_pixels: int = DEFAULT_MAX_PIXELS
) -> Pixels:
    """The format is recognised from the bytes. Whatever cannot be read faithfully is an `ImageError`."""
    return unpack(read_with_geometry(source, preprocessing, frame, max_pixels).pixels)


def read_with_geometry(
    source: ImageSource, preprocessing: Preprocessing, frame: int | None, max_pixels: int
) -> Decoded:
    if isinstance(source, str | PathLike):
        source = read_file(Path(source))
    job = Job(source, preprocessing, frame, max_pixels)
    if not isinstance(source, bytes):
        return decode(job)
    if (decoded := read_if_small(job)) is not None:
        return decoded
    if (decoded := read_if_ordinary(job)) is not None:
        return decoded
    return read_large(job)


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read the file: {error.strerror}.") from None


def may_be_small(data: bytes) -> bool:
    """By its length and first bytes alone."""
    return len(data) <= SMALL_BYTES and data.startswith((JPEG, PNG, BMP)) and not is_dicom(data)


def read_if_small(job: Job) -> Decoded | None:
    if isinstance(job.content, bytes) and _costs_no_more_than_its_pixels(job.content):
        with suppress(ImageTooLargeError):
            return decode(_within(job, SMALL_PIXELS))
    return None


def read_if_ordinary(job: Job, deadline: float | None = None) -> Decoded | None:
    """Its limit is in processor time. On the clock, a busy machine would make any file look costly."""
    with suppress(ImageTooLargeError):
        return _for_ordinary.decode(_within(job, ORDINARY_PIXELS), _seconds_until(deadline), ORDINARY_CPU_SECONDS)
    return None


def read_large(job: Job, deadline: float | None = None) -> Decoded:
    with _one_large_image:
        return _for_large.decode(job, _seconds_until(deadline))


def _seconds_until(deadline: float | None) -> float:
    """`deadline` is on the clock of `time.monotonic`."""
    return LONGEST_SECONDS if deadline is None else deadline - time.monotonic()


def _within(job: Job, pixels: int) -> Job:
    return replace(job, max_pixels=min(job.max_pixels, pixels))


def _costs_no_more_than_its_pixels(data: bytes) -> bool:
    """Each scan, frame and packed chunk is more work. A chance match only sends the file to a child."""
    if not may_be_small(data):
        return False
    if data.startswith(JPEG):
        return data.count(b"\xff\xda") <= MAX_SCANS
    if data.startswith(PNG):
        return b"acTL" not in data and sum(map(data.count, (b"iCCP", b"zTXt", b"iTXt"))) <= MAX_PACKED_CHUNKS
    return True
