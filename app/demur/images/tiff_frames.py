"""Tell a TIFF's frames from its other pages: levels, thumbnails, a slide's label, and the channels of one picture."""

import math
import re
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from tifffile import TiffFile, TiffPage, TiffPageSeries

from demur.errors import ImageError
from demur.images.intensity import Samples
from demur.images.limits import check_size

Frame = list[TiffPage]  # one page, or one for each channel

SLIDE_FORMATS = {"svs", "ndpi", "qpi", "bif", "philips", "avs"}  # their first series is the slide
BESIDE_A_SLIDE = re.compile(r"(label|macro|thumbnail|overview)( image)?", re.IGNORECASE)
USUAL_COLOURS = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1], [0, 1, 1], [1, 0, 1], [1, 1, 0]], float)
NAMED_COLOURS = {
    r"r|red|.*tritc.*|.*rfp.*|.*cherry.*|texas.*|cy ?3|(alexa|af|atto)\D*5[4-9]\d": [255, 0, 0],
    r"g|green|.*fitc.*|.*gfp.*|(alexa|af|atto)\D*488": [0, 255, 0],
    r"b|blue|.*dapi.*|.*hoechst.*|(alexa|af)\D*(350|405)": [0, 0, 255],
}
QPTIFF_COLOUR = re.compile(r"<Color>(\d{1,3}), ?(\d{1,3}), ?(\d{1,3})</Color>")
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
    pictures = [each for each in file.series if not (each.keyframe.is_reduced or BESIDE_A_SLIDE.fullmatch(each.name))]
    are_series = any("C" in each.axes for each in pictures) or (file.is_ome and bool(pictures))
    frames = [frame for each in pictures for frame in _frames_in(each)] if are_series else [[page] for page in pages]
    largest = max(frames, key=lambda frame: frame[0].imagewidth)
    others = [frame[0] for frame in frames if frame is not largest]
    if not others or not all(_is_smaller(page, largest[0]) for page in others):
        return frames
    are_copies = _look_like_copies if are_series else _are_copies  # a scene may be half the size of another
    return [largest] if are_copies(others, largest[0], max_pixels) else frames


def decoded_size(page: TiffPage) -> tuple[int, int]:
    """A tile may be larger than its picture."""
    return max(page.imagewidth, page.tilewidth), max(page.imagelength, page.tilelength)


def channel_colours(file: TiffFile, planes: Frame) -> Samples | None:
    """[channels, 3], as the file gives or names them, or else red, green and blue. None where that would be a guess."""
    imagej, channels = file.imagej_metadata or {}, len(planes)
    of_imagej = [table[:, -1] for table in imagej.get("LUTs", [])]
    if len(of_imagej) == channels and imagej.get("mode") == "composite" and np.any(of_imagej):
        return np.asarray(np.divide(of_imagej, 255))
    for stated in (of_imagej, _qptiff_colours(planes), *_ome_colours(file)):
        if len(stated) == channels and len(np.unique(stated, axis=0)) > 1:  # all in one colour would be all mixed up
            return np.asarray(np.divide(stated, 255))
    if imagej and imagej.get("mode", "grayscale") == "grayscale":  # as a plain stack of slices is often saved
        return None
    return USUAL_COLOURS[:channels] if channels <= (len(USUAL_COLOURS) if imagej else 3) else None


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


def _qptiff_colours(planes: Frame) -> list[list[int]]:
    stated = (QPTIFF_COLOUR.search(plane.description) for plane in planes)
    return [[int(level) for level in found.groups()] for found in stated if found]


def _ome_colours(file: TiffFile) -> tuple[list[list[int]], list[list[int]]]:
    """Those that it gives, each as red, green, blue and alpha in one signed integer, and those that its names mean."""
    channels = ElementTree.fromstring(file.ome_metadata or "<none/>").findall("{*}Image[1]/{*}Pixels/{*}Channel")
    given = [int(channel.attrib["Color"]) % 2**32 for channel in channels if "Color" in channel.attrib]
    names = [channel.get("Name", "").lower() for channel in channels]
    return [list(colour.to_bytes(4))[:3] for colour in given], _colours_named(names)


def _colours_named(names: list[str]) -> list[list[int]]:
    """Channels whose names mean none, or one that is taken, get those of red, green and blue that are left."""
    meant = [next((rgb for each, rgb in NAMED_COLOURS.items() if re.fullmatch(each, name)), None) for name in names]
    meant = [None if colour in meant[:place] else colour for place, colour in enumerate(meant)]
    left = [colour for colour in NAMED_COLOURS.values() if colour not in meant]
    if not any(meant) or meant.count(None) > len(left):
        return []
    return [colour or left.pop(0) for colour in meant]


def _are_copies(others: list[TiffPage], largest: TiffPage, max_pixels: int) -> bool:
    """Many writers do not mark them. In a tiled file their size shows it, and in any other they must look alike."""
    if largest.is_tiled and all(_is_a_level_of(largest, page) for page in others):
        return True
    for page in largest, *others:
        check_size(*decoded_size(page), max_pixels)
    return _look_like_copies(others, largest, max_pixels)


def _is_smaller(page: TiffPage, largest: TiffPage) -> bool:
    return page.imagewidth < largest.imagewidth and page.imagelength <= largest.imagelength


def _look_like_copies(others: list[TiffPage], largest: TiffPage, max_pixels: int) -> bool:
    pages = [largest, *others]
    if any(math.prod(decoded_size(page)) > max_pixels for page in pages):
        return False
    are_plain = all(page.imagedepth == 1 and page.samplesperpixel <= MAX_SAMPLES_PER_PIXEL for page in pages)
    if not are_plain or len(others) > MAX_THUMBNAILS:
        return False
    whole, *glimpses = map(_glimpse, pages)
    return all(float(whole @ glimpse) > ALIKE or not (whole.any() or glimpse.any()) for glimpse in glimpses)


def _is_a_level_of(largest: TiffPage, page: TiffPage) -> bool:
    factor = max(2, round(largest.imagewidth / page.imagewidth))
    gaps = page.imagewidth - largest.imagewidth / factor, page.imagelength - largest.imagelength / factor
    return bool(np.abs(gaps).max() <= 1)


def _glimpse(page: TiffPage) -> Samples:
    """A small grey copy, scaled so that the product of two is their correlation."""
    samples = page.asarray(maxworkers=1)
    grey = samples.mean(page.axes.index("S"), np.float32) if "S" in page.axes else samples.astype(np.float32)
    small = np.asarray(Image.fromarray(grey).resize((COMPARED_SIDE, COMPARED_SIDE), Image.Resampling.BOX)).ravel()
    centred: Samples = small - small.mean()
    return centred / (np.linalg.norm(centred) or 1)
