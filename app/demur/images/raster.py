"""Turn whatever Pillow decoded into the picture that a person would see: mode L, RGB or F, upright."""

from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from demur.errors import ImageError
from demur.images.colour import composite, to_srgb
from demur.images.intensity import barely_used, black_and_white, extent, ramp, to_grey
from demur.images.preprocessing import Intensity, Preprocessing

Tag, Turn = ExifTags.Base, Image.Transpose
UPRIGHT = {
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_270,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_90,
}
PNG_BITS = {"L;2": 2, "L;4": 4, "LA;16B": 16, "RGB;16B": 16, "RGBA;16B": 16}
UNSIGNED, SIGNED = 1, 2


@dataclass(frozen=True)
class Storage:
    """What the header says about the samples, and Pillow leaves to its caller."""

    bits: int = 8
    full: int | None = 65535  # for samples that Pillow does not scale itself
    sample_type: str | None = None  # where Pillow mistakes the sign
    white_is_zero: bool = False


def storage_of(picture: Image.Image) -> Storage:
    """To be asked before the pixels are loaded."""
    if not isinstance(picture, TiffImagePlugin.TiffImageFile):
        tiles = getattr(picture, "tile", None) if picture.format == "PNG" else None
        return Storage(PNG_BITS.get(tiles[0].args, 8) if tiles else 8, None if picture.mode == "I" else 65535)
    tags = picture.tag_v2
    bits, sign = tags.get(Tag.BitsPerSample, (1,))[0], tags.get(Tag.SampleFormat, (UNSIGNED,))[0]
    if bits > 8 and len(picture.getbands()) > 1 and tags.get(Tag.PlanarConfiguration) == 2:
        raise ImageError("The TIFF holds 16-bit colour in separate planes. Save it with interleaved samples.")
    declared = max(tags.get(Tag.MaxSampleValue, (0,)))
    return Storage(
        bits=bits,
        full=(declared if declared > 255 else 2**bits - 1) if sign == UNSIGNED and bits <= 16 else None,
        sample_type={(8, SIGNED): "int8", (32, UNSIGNED): "uint32"}.get((bits, sign)),
        white_is_zero=tags.get(Tag.PhotometricInterpretation) == 0,
    )


def render(picture: Image.Image, storage: Storage, preprocessing: Preprocessing) -> Image.Image:
    picture.load()
    profile, orientation = picture.info.get("icc_profile"), picture.getexif().get(Tag.Orientation)
    picture, alpha = _split_alpha(picture, storage)
    if picture.mode.startswith(("I", "F")) or storage.sample_type:
        picture = _scale_grey(picture, storage, preprocessing.intensity)
    elif storage.bits == 16:
        _check_deep_colour(picture, preprocessing.intensity)
    picture = to_srgb(picture, profile)
    if alpha is not None:
        picture = composite(picture, alpha, preprocessing.background)
    return picture.transpose(UPRIGHT[orientation]) if orientation in UPRIGHT else picture


def _split_alpha(picture: Image.Image, storage: Storage) -> tuple[Image.Image, Image.Image | None]:
    key = picture.info.get("transparency")
    if picture.mode.startswith("I") and key is not None:
        return picture, Image.fromarray(np.asarray(picture) != key).convert("L")
    if key is not None and storage.bits != 8:  # Pillow scales the samples to 8 bits, but not their key
        picture.info["transparency"] = (
            tuple(part >> 8 for part in key) if picture.mode == "RGB" else key * 255 // (2**storage.bits - 1)
        )
    opaque_mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if not picture.has_transparency_data:
        return picture.convert(opaque_mode) if picture.mode in ("1", "P") else picture, None
    if picture.mode != opaque_mode + "A":
        picture = picture.convert(opaque_mode + "A")
    return picture.convert(opaque_mode), picture.getchannel("A")


def _scale_grey(picture: Image.Image, storage: Storage, rule: Intensity) -> Image.Image:
    samples = np.asarray(picture)
    if storage.sample_type:
        samples = samples.view(storage.sample_type)
    black, white = black_and_white(samples, rule, storage.full)
    if storage.white_is_zero:
        black, white = white, black
    return to_grey(samples, lambda strip: ramp(strip, black, white))


def _check_deep_colour(picture: Image.Image, rule: Intensity) -> None:
    """Pillow keeps the top 8 bits of 16-bit colour, which is right only if the file uses them."""
    _, highest = extent(np.array(picture.getextrema()))
    if barely_used(highest * 256, 65535) or (isinstance(rule, tuple) and rule != (0, 65535)):
        raise ImageError(
            "16-bit colour is read only over its full range, which this image or this model does not use. "
            "Save it as 8-bit colour or 16-bit grey."
        )
