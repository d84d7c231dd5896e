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
from demur.images.isolation import Children
from demur.images.limits import DEFAULT_MAX_PIXELS
from demur.images.preprocessing import Pixels, Preprocessing

ImageSource = bytes | str | PathLike[str] | Image.Image | NDArray[np.generic]

SMALL_BYTES, SMALL_PIXELS = 512 * 2**10, 2_000_000
MAX_SCANS, MAX_PACKED_CHUNKS = 32, 3
ORDINARY_PIXELS, ORDINARY_SECONDS = 16_000_000, 2
LONGEST_SECONDS = 120

_for_ordinary, _for_large = Children(niceness=4), Children(niceness=9)
_one_large_image = threading.Lock()  # so that peak memory does not grow with the number of threads


def read_image(
    source: ImageSource, preprocessing: Preprocessing, *, frame: int | None = None, max_pixels: int = DEFAULT_MAX_PIXELS
) -> Pixels:
    """The format is recognised from the bytes. Whatever cannot be read faithfully is an `ImageError`."""
    if isinstance(source, str | PathLike):
        source = read_file(Path(source))
    job = Job(source, preprocessing, frame, max_pixels)
    if not isinstance(source, bytes):
        return decode(job)
    for attempt in (read_if_small, read_if_ordinary):
        if (pixels := attempt(job)) is not None:
            return pixels
    return read_large(job)


def read_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ImageError(f"Cannot read the file: {error.strerror}.") from None


def read_if_small(job: Job) -> Pixels | None:
    if isinstance(job.source, bytes) and _costs_no_more_than_its_pixels(job.source):
        with suppress(ImageTooLargeError):
            return decode(_within(job, SMALL_PIXELS))
    return None


def read_if_ordinary(job: Job) -> Pixels | None:
    with suppress(ImageTooLargeError):
        return _for_ordinary.decode(_within(job, ORDINARY_PIXELS), ORDINARY_SECONDS)
    return None


def read_large(job: Job, deadline: float | None = None) -> Pixels:
    """`deadline` is on the clock of `time.monotonic`."""
    with _one_large_image:
        return _for_large.decode(job, LONGEST_SECONDS if deadline is None else deadline - time.monotonic())


def _within(job: Job, pixels: int) -> Job:
    return replace(job, max_pixels=min(job.max_pixels, pixels))


def _costs_no_more_than_its_pixels(data: bytes) -> bool:
    """Each scan, frame and packed chunk is more work. A chance match only sends the file to a child."""
    if len(data) > SMALL_BYTES or is_dicom(data):
        return False
    if data.startswith(b"\xff\xd8\xff"):
        return data.count(b"\xff\xda") <= MAX_SCANS
    if data.startswith(b"\x89PNG"):
        return b"acTL" not in data and sum(map(data.count, (b"iCCP", b"zTXt", b"iTXt"))) <= MAX_PACKED_CHUNKS
    return data.startswith(b"BM")
