"""Tell a TIFF's frames from its other pages: levels, thumbnails, a slide's label, and the channels of one picture."""

from xml.etree import ElementTree

import numpy as np
from PIL import Image
from tifffile import TiffFile, TiffPage, TiffPageSeries

from demur.errors import ImageError
from demur.images.intensity import Samples
from demur.images.limits import check_size

Frame = list[TiffPage]  # one page, or one for each channel

SLIDE_FORMATS = {"svs", "ndpi", "qpi", "bif", "philips", "avs"}  # their first series is the slide
USUAL_COLOURS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]], float)
COMPARED_SIDE, ALIKE = 16, 0.9  # a thumbnail correlates so well with its picture, at that size
MAX_THUMBNAILS, MAX_SAMPLES_PER_PIXEL = 8, 4


def frames_of(file: TiffFile, max_pixels: int) -> list[Frame]:
    every_page = [page.aspage() for page in file.pages]
    pages = [page for page in every_page if not (page.is_reduced or page.is_mask)] or every_page
    if not pages:
        raise ImageError("The TIFF is truncated or damaged: it lists no picture.")
    if len(pages) == 1:
        if (planes := file.series[0].size // pages[0].size) > 1:
            raise ImageError(f"The TIFF holds {planes} frames but lists only one. Save the wanted frame by itself.")
        return [pages]
    if SLIDE_FORMATS & file.flags:
        return _frames_in(file.series[0])
    if any("C" in series.axes for series in file.series):
        return [frame for series in file.series if not series.keyframe.is_reduced for frame in _frames_in(series)]
    largest = max(pages, key=lambda page: page.imagewidth)
    others = [page for page in pages if page is not largest]
    if _are_smaller_copies(others, largest, max_pixels):
        return [[largest]]
    return [[page] for page in pages]


def channel_colours(file: TiffFile, channels: int) -> Samples:
    """[channels, 3]: as the file gives them, or else as ImageJ shows them."""
    tables = (file.imagej_metadata or {}).get("LUTs", [])
    of_imagej = [table[:, -1] for table in tables]
    for stated in (of_imagej, _ome_colours(file)):
        if len(stated) == channels and len(np.unique(stated, axis=0)) > 1:  # all in one colour would be all mixed up
            return np.asarray(np.divide(stated, 255))
    if channels > len(USUAL_COLOURS):
        raise ImageError(f"The TIFF has {channels} channels, and does not say their colours. Export it as RGB.")
    return USUAL_COLOURS[:channels]


def _frames_in(series: TiffPageSeries) -> list[Frame]:
    pages = [page.aspage() for page in series.pages if page is not None]
    across_pages = series.shape[: series.ndim - series.keyframe.ndim]
    if len(pages) != np.prod(across_pages):
        raise ImageError("The TIFF lacks some of its planes, which may be in other files. Export it as one file.")
    channel_axis = series.axes[: len(across_pages)].find("C")
    if channel_axis < 0 or series.keyframe.samplesperpixel > 1:
        return [[page] for page in pages]
    places = np.arange(len(pages)).reshape(across_pages)
    by_frame = np.moveaxis(places, channel_axis, -1).reshape(-1, across_pages[channel_axis])
    return [[pages[place] for place in frame] for frame in by_frame]


def _ome_colours(file: TiffFile) -> list[list[int]]:
    """Each is red, green, blue and alpha in one signed integer."""
    if not file.ome_metadata:
        return []
    channels = ElementTree.fromstring(file.ome_metadata).findall("{*}Image[1]/{*}Pixels/{*}Channel[@Color]")
    return [list((int(channel.attrib["Color"]) % 2**32).to_bytes(4))[:3] for channel in channels]


def _are_smaller_copies(others: list[TiffPage], largest: TiffPage, max_pixels: int) -> bool:
    """Many writers do not mark them. A tiled file is a pyramid, and in any other the pictures must look alike."""
    if not all(_is_its_shape_but_smaller(page, largest) for page in others):
        return False
    if largest.is_tiled:
        return True
    check_size(largest.imagewidth, largest.imagelength, max_pixels)
    are_plain = all(
        page.imagedepth == 1 and page.samplesperpixel <= MAX_SAMPLES_PER_PIXEL for page in [largest, *others]
    )
    if not are_plain or len(others) > MAX_THUMBNAILS or any(page.is_tiled for page in others):
        return False
    whole = _glimpse(largest)
    return all(float(whole @ _glimpse(page)) > ALIKE for page in others)


def _is_its_shape_but_smaller(page: TiffPage, largest: TiffPage) -> bool:
    scale = page.imagewidth / largest.imagewidth
    rounding = 1 + largest.imagelength / largest.imagewidth
    return bool(scale < 1 and abs(page.imagelength - scale * largest.imagelength) <= rounding)


def _glimpse(page: TiffPage) -> Samples:
    """A small grey copy, scaled so that the product of two is their correlation."""
    samples = page.asarray(maxworkers=1)
    grey = samples.mean(page.axes.index("S"), np.float32) if "S" in page.axes else samples.astype(np.float32)
    small = np.asarray(Image.fromarray(grey).resize((COMPARED_SIDE, COMPARED_SIDE), Image.Resampling.BOX)).ravel()
    centred: Samples = small - small.mean()
    return centred / (np.linalg.norm(centred) or 1)
