"""TIFF. Pillow drops bits, signs, byte orders and planes, so it gets only palette, CMYK, YCbCr and the like."""

from dataclasses import replace
from io import BytesIO

import numpy as np
from PIL import Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from demur.errors import ImageError, ImageTooLargeError
from demur.images.intensity import Samples, black_and_white, ramp, to_picture
from demur.images.limits import check_size, choose_frame
from demur.images.preprocessing import Intensity
from demur.images.raster import Layers, from_pillow, from_samples
from demur.images.tiff_frames import Frame, channel_colours, decoded_size, frames_of

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
COLOURS = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}
MAX_BYTES_PER_PIXEL = 8


def decode_tiff(data: bytes, rule: Intensity, frame: int | None, max_pixels: int) -> Layers:
    file = TiffFile(BytesIO(data), _multifile=False)  # or it would open any other file that this one names
    frames = frames_of(file, max_pixels)
    colours = channel_colours(file, frames[0]) if len(frames[0]) > 1 else None
    if colours is None and len(frames[0]) > 1:
        frames = _each_channel_alone(frames, frame)
    planes = frames[choose_frame(len(frames), frame)]
    page, channels = planes[0], len(planes)
    width, height = decoded_size(page)
    check_size(width, height, max_pixels)
    bits = channels * width * height * page.imagedepth * page.samplesperpixel * page.bitspersample
    if bits > 8 * MAX_BYTES_PER_PIXEL * max_pixels:
        raise ImageTooLargeError(f"The TIFF's samples would take more memory than {max_pixels:,} pixels may.")
    pieces = [piece for plane in planes for piece in zip(plane.dataoffsets, plane.databytecounts, strict=True)]
    if not pieces or any(not start or not size or start + size > len(data) for start, size in pieces):
        raise ImageError("The TIFF is truncated: some of its pixels are missing. Send the whole file.")

    if colours is not None and channels > 1:
        return _decode_composite(planes, colours, rule)
    if page.dtype not in (np.uint8, np.bool_) or (page.bitspersample == 8 and page.photometric in COLOURS):
        layers = _decode_samples(page, rule)
        return replace(layers, profile=page.iccprofile, orientation=page.tags.valueof("Orientation"))
    picture = Image.open(BytesIO(data), formats=["TIFF"])
    picture.seek(page.index)
    check_size(*picture.size, max_pixels)
    return from_pillow(picture, rule)


def _each_channel_alone(frames: list[Frame], wanted: int | None) -> list[Frame]:
    pages = sorted((page for frame in frames for page in frame), key=lambda page: page.index)
    if wanted is None:
        raise ImageError(
            f"The TIFF holds {len(frames[0])} channels, and does not say their colours. Export it as RGB or as a "
            f"composite, or pick one of its {len(pages)} planes with ?frame=N or --frame N."
        )
    return [[page] for page in pages]


def _decode_composite(planes: list[TiffPage], colours: Samples, rule: Intensity) -> Layers:
    """Its channels add up, as lights do."""
    are_inverted = any(plane.photometric == PHOTOMETRIC.MINISWHITE for plane in planes)
    if are_inverted or len(planes) != len(colours) or len({(plane.shape, plane.dtype) for plane in planes}) > 1:
        raise ImageError("The TIFF's channels are inverted, or differ in number, size or depth. Export it as RGB.")
    samples = np.stack([plane.asarray(maxworkers=1) for plane in planes], axis=-1)
    full = np.iinfo(samples.dtype).max if samples.dtype in (np.uint8, np.uint16) else None
    black, white = (0, 255) if full == 255 else black_and_white(samples, rule, full)
    return Layers(to_picture(samples, lambda strip: (ramp(strip, black, white) @ colours).clip(0, 1)))


def _decode_samples(page: TiffPage, rule: Intensity) -> Layers:
    colours = COLOURS.get(PHOTOMETRIC(page.photometric), 0)
    extras = page.samplesperpixel - colours
    is_alpha = page.extrasamples in ((EXTRASAMPLE.UNASSALPHA,), (EXTRASAMPLE.ASSOCALPHA,))
    if not colours or page.imagedepth > 1 or extras not in (0, int(is_alpha or colours == 3)):
        raise ImageError("The TIFF's channels are neither plain grey nor RGB. Export it as one of those.")
    samples = page.asarray(maxworkers=1)
    samples = np.atleast_3d(np.moveaxis(samples, 0, -1) if page.axes.startswith("S") else samples)
    samples = samples[..., : colours + is_alpha]
    white_is_zero = page.photometric == PHOTOMETRIC.MINISWHITE
    premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,)

    if samples.dtype == np.uint8:
        if white_is_zero:
            samples[..., 0] ^= 255
        mode = ("L" if colours == 1 else "RGB") + ("a" if premultiplied else "A") * is_alpha
        picture = Image.frombytes(mode, samples.shape[1::-1], np.ascontiguousarray(samples).data)
        return from_pillow(picture.convert(mode.upper()) if premultiplied else picture, rule)
    full = None
    if samples.dtype.kind == "u" and page.bitspersample <= 16:
        declared = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
        # Only a depth counts. Some writers put the brightest pixel there, which would stretch each image.
        full = declared if declared > 255 and (declared + 1).bit_count() == 1 else 2**page.bitspersample - 1
    layers = from_samples(samples, rule, full=full, white_is_zero=white_is_zero)
    if premultiplied and layers.alpha and layers.alpha.getextrema() != (255, 255):
        raise ImageError("The TIFF holds deep samples with premultiplied transparency. Flatten it first.")
    return layers
