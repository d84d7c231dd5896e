"""Open an ordinary image file at the wanted frame, and make sure that all of it is there."""

from dataclasses import replace
from importlib.util import find_spec
from io import BytesIO

import imagecodecs
from PIL import Image, ImageFile, UnidentifiedImageError

from demur.errors import ImageError, UnknownFormatError
from demur.images.limits import check_size, choose_frame
from demur.images.preprocessing import Box, Intensity, Preprocessing
from demur.images.raster import Layers, from_pillow, from_samples, orientation_of

# Pillow knows many more, some of which run other programs.
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF"]
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8")
HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
DRAFT_ABOVE_PIXELS = 2_000_000
DRAFT_MARGIN = 2  # decoding to twice the size leaves the resize filter the last word
MAX_PROFILES = 4  # PNG allows one, but the chunk's name may also occur by chance
END_OF_IMAGE = b"\xff\xd9"
PNG_DEPTH, PNG_COLOUR_TYPE = 24, 25  # offsets in the file

if find_spec("pillow_heif"):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")


def decode_picture(data: bytes, preprocessing: Preprocessing, frame: int | None, max_pixels: int) -> Layers:
    if data.startswith(b"\x89PNG") and data.count(b"iCCP") > MAX_PROFILES:  # each would be unpacked
        raise ImageError("The PNG is damaged: it repeats its colour profile.")
    picture = _open(data)
    check_size(*picture.size, max_pixels)
    index = choose_frame(frame_count(picture), frame)
    scan_start = picture.fp.tell() if picture.fp else 0
    stored_size = picture.size if picture.format in ("JPEG", "MPO") else None
    real_part = _ask_for_less(picture, preprocessing)

    picture.seek(index)
    check_size(*picture.size, max_pixels)
    rule = preprocessing.intensity
    layers = _decode_png(data, picture, rule) if picture.format == "PNG" else from_pillow(picture, rule)
    if stored_size:
        _require_whole_scan(data, scan_start, picture)
        layers = replace(layers, stored_size=stored_size)
    if real_part and real_part[2:] != picture.size:  # the last row or column is only partly real
        return replace(layers, picture=picture.resize(picture.size, Image.Resampling.BICUBIC, real_part))
    if layers.picture is not picture:
        picture.close()  # frees up to 400 MB for the steps that follow
    return layers


def _ask_for_less(picture: Image.Image, preprocessing: Preprocessing) -> Box | None:
    """Let a JPEG decode at a half, a quarter or an eighth of its size. Returns the box to keep, unless that is all."""
    if preprocessing.begins_by_reducing:
        factor = preprocessing.reduction(*picture.size)
        picture.draft(None, (picture.width // factor, picture.height // factor))
        return None  # a partial block at the edge is a whole pixel, as it is for any other format
    averages_pixels = preprocessing.antialias and preprocessing.interpolation != "nearest"
    if picture.width * picture.height > DRAFT_ABOVE_PIXELS and averages_pixels:
        enough = int(DRAFT_MARGIN * preprocessing.size / (preprocessing.crop or 1))
        if drafted := picture.draft(None, (enough, enough)):
            return drafted[1]
    return None


def frame_count(picture: Image.Image) -> int:
    """An MPO is one picture: a camera's JPEG, followed by previews or a depth map."""
    return 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)


def format_of(data: bytes) -> str:
    return str(_open(data).format)


def _open(data: bytes) -> ImageFile.ImageFile:
    try:
        return Image.open(BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        pass
    if data[4:8] == b"ftyp" and data[8:12] in HEIC_BRANDS and "HEIF" not in FORMATS:
        raise UnknownFormatError("The file is HEIC. To read it, install Demur's heic extra: pip install pillow-heif.")
    if data.startswith(SIGNATURES) or data[8:12] in (b"WEBP", b"avif", b"avis", *HEIC_BRANDS):
        raise ImageError("The image is truncated or damaged, or its sample type is not supported.")
    raise UnknownFormatError(
        f"The file is {'not an image' if data else 'empty, not an image'}. "
        "Send JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF or DICOM."
    )


def _decode_png(data: bytes, picture: Image.Image, rule: Intensity) -> Layers:
    _open(data).verify()  # the decoder itself skips the checksums
    depth, is_grey = data[PNG_DEPTH], data[PNG_COLOUR_TYPE] == 0
    if depth == 16 and not is_grey:  # of which Pillow would keep only the top 8 bits
        if frame_count(picture) > 1:
            raise ImageError("Animated PNG in 16-bit colour is not supported. Send the frame as a file of its own.")
        profile = picture.info.get("icc_profile")
        orientation = orientation_of(_open(data)) if b"eXIf" in data else None
        return replace(from_samples(imagecodecs.png_decode(data), rule), profile=profile, orientation=orientation)
    if is_grey and depth in (2, 4) and "transparency" in picture.info:
        picture.info["transparency"] *= 255 // (2**depth - 1)  # Pillow scales the samples, but not their key
    return from_pillow(picture, rule)


def _require_whole_scan(data: bytes, scan_start: int, picture: Image.Image) -> None:
    """libjpeg decodes the padding of a cut-off file, and fills the rest with grey if it was given an end marker.

    Grey in the last corner may also be real. Then bytes slipped in before the marker change nothing.
    """
    truncated = ImageError("The JPEG is truncated: its data ends before the picture does. Send the whole file.")
    end = data.find(END_OF_IMAGE, scan_start)
    if end < 0:
        raise truncated
    corner = picture.crop((picture.width - 1, picture.height - 1, *picture.size)).tobytes()
    if set(corner) <= {127, 128}:
        whole, padded = (_open(data[:end] + extra + END_OF_IMAGE) for extra in (b"", b"\x55" * 256))
        for version in (whole, padded):
            version.draft(None, (1, 1))
        if whole.tobytes() != padded.tobytes():
            raise truncated
