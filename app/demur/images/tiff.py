"""TIFF. Pillow reads the 8-bit kinds well, but drops bits, signs and byte orders from deeper ones."""

from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from demur.errors import ImageError, ImageTooLargeError
from demur.images.containers import Opened
from demur.images.limits import check_size, choose_frame
from demur.images.preprocessing import Intensity
from demur.images.raster import Layers, from_pillow, from_samples

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
COLOURS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
MAX_BYTES_PER_PIXEL = 8


def open_tiff(data: bytes, rule: Intensity, frame: int | None, max_pixels: int) -> Opened:
    every_page = [page.aspage() for page in TiffFile(BytesIO(data)).pages]
    pages = [page for page in every_page if not page.is_reduced] or every_page  # a thumbnail is no frame
    if not pages:
        raise ImageError("The TIFF is truncated or damaged: it lists no picture.")
    page = pages[choose_frame(len(pages), frame)]
    width, height = max(page.imagewidth, page.tilewidth), max(page.imagelength, page.tilelength)
    check_size(width, height, max_pixels)
    if (
        width * height * page.imagedepth * page.samplesperpixel * page.bitspersample
        > 8 * MAX_BYTES_PER_PIXEL * max_pixels
    ):
        raise ImageTooLargeError(f"The TIFF's samples would take more memory than {max_pixels:,} pixels may.")
    pieces = list(zip(page.dataoffsets, page.databytecounts, strict=True))
    if not pieces or any(not start or not size or start + size > len(data) for start, size in pieces):
        raise ImageError("The TIFF is truncated: some of its pixels are missing. Send the whole file.")

    def decode() -> Layers:
        if page.dtype not in (np.uint8, np.bool_):
            return _decode_deep(page, rule)
        picture = Image.open(BytesIO(data), formats=["TIFF"])
        picture.seek(page.index)
        check_size(*picture.size, max_pixels)
        return from_pillow(picture, rule)

    return Opened(width * height, decode)


def _decode_deep(page: TiffPage, rule: Intensity) -> Layers:
    has_alpha = page.extrasamples == (EXTRASAMPLE.UNASSALPHA,)
    if COLOURS.get(PHOTOMETRIC(page.photometric)) != page.samplesperpixel - has_alpha or page.imagedepth > 1:
        raise ImageError("The TIFF holds deep samples that are neither plain grey nor RGB. Export it as one of those.")
    samples = page.asarray(maxworkers=1)
    if page.axes.startswith("S"):
        samples = np.moveaxis(samples, 0, -1)
    full = None
    if samples.dtype.kind == "u" and page.bitspersample <= 16:
        declared = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
        # Only a depth counts. Some writers put the brightest pixel there, which would stretch each image.
        full = declared if declared > 255 and (declared + 1).bit_count() == 1 else 2**page.bitspersample - 1
    layers = from_samples(samples, rule, full=full, white_is_zero=page.photometric == PHOTOMETRIC.MINISWHITE)
    return replace(layers, profile=page.iccprofile, orientation=page.tags.valueof("Orientation"))
