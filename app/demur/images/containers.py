"""Open an ordinary image file at the wanted frame, and make sure that all of it is there."""

from importlib.util import find_spec
from io import BytesIO

from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from demur.errors import ImageError, UnknownFormatError
from demur.images.limits import check_size, choose_frame

# Pillow knows many more, some of which run other programs.
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF"]
SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis", b"mif1", b"msf1")
DRAFT_ABOVE_PIXELS = 2_000_000
NEW_SUBFILE_TYPE, REDUCED_RESOLUTION = 254, 1
END_OF_IMAGE = b"\xff\xd9"

if find_spec("pillow_heif"):
    from pillow_heif import register_heif_opener

    register_heif_opener()
    FORMATS.append("HEIF")


def open_picture(data: bytes, frame: int | None, max_pixels: int, enough: int | None) -> Image.Image:
    """Reads headers only. A large JPEG is set to decode at reduced scale, to at least `enough` a side."""
    picture = _open(data, max_pixels)
    check_size(*picture.size, max_pixels)
    if picture.format == "PNG":
        _open(data, max_pixels).verify()  # the decoder itself skips the checksums
    frames = _frames(picture)
    picture.seek(frames[choose_frame(len(frames), frame)])
    check_size(*picture.size, max_pixels)
    if enough and picture.width * picture.height > DRAFT_ABOVE_PIXELS:
        picture.draft(None, (enough, enough))
    return picture


def require_whole_scan(data: bytes, picture: Image.Image) -> None:
    """libjpeg fills the rest with grey when a cut-off file was given an end marker.

    Grey in the last corner may also be real. Then bytes slipped in before the marker change nothing.
    """
    if picture.format != "JPEG" or not data.endswith(END_OF_IMAGE):
        return
    corner = (picture.width - 1, picture.height - 1)
    if picture.getpixel(corner) not in (128, (128, 128, 128)):
        return
    whole, padded = (Image.open(BytesIO(data[:-2] + extra + END_OF_IMAGE)) for extra in (b"", b"\x55" * 256))
    for version in (whole, padded):
        version.draft(None, (1, 1))
    if whole.tobytes() != padded.tobytes():
        raise ImageError("The JPEG is truncated: its data ends before the picture does. Send the whole file.")


def _open(data: bytes, max_pixels: int) -> Image.Image:
    if Image.MAX_IMAGE_PIXELS and max_pixels > Image.MAX_IMAGE_PIXELS:
        Image.MAX_IMAGE_PIXELS = max_pixels  # or Pillow's own limit would overrule the user's
    try:
        return Image.open(BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        pass
    if data[4:8] == b"ftyp" and data[8:12] in HEIC_BRANDS and "HEIF" not in FORMATS:
        raise UnknownFormatError("The file is HEIC. To read it, install Demur's heic extra: pip install pillow-heif.")
    if data.startswith(SIGNATURES):
        raise ImageError("The image's header is truncated or damaged, or its sample type is not supported.")
    raise UnknownFormatError(
        f"The file is {'not an image' if data else 'empty, not an image'}. "
        "Send JPEG, PNG, WebP, AVIF, BMP, GIF, TIFF or DICOM."
    )


def _frames(picture: Image.Image) -> list[int]:
    if picture.format == "MPO":  # a camera's JPEG, followed by previews or a depth map
        return [0]
    frames = list(range(getattr(picture, "n_frames", 1)))
    if not isinstance(picture, TiffImagePlugin.TiffImageFile):
        return frames

    def is_thumbnail(page: int) -> bool:
        picture.seek(page)
        return bool(picture.tag_v2.get(NEW_SUBFILE_TYPE, 0) & REDUCED_RESOLUTION)

    return [page for page in frames if not is_thumbnail(page)] or frames
