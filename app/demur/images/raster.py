"""Turn a decoded file into the picture that a person would see: mode L, RGB or F, upright."""

import struct
from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from demur.errors import ImageError
from demur.images.colour import composite, to_srgb
from demur.images.geometry import Decoded, Geometry
from demur.images.intensity import Samples, black_and_white, ramp, stretch, to_picture
from demur.images.preprocessing import Intensity, Pixels, Preprocessing

Turn = Image.Transpose
UPRIGHT = {
    2: Turn.FLIP_LEFT_RIGHT,
    3: Turn.ROTATE_180,
    4: Turn.FLIP_TOP_BOTTOM,
    5: Turn.TRANSPOSE,
    6: Turn.ROTATE_270,
    7: Turn.TRANSVERSE,
    8: Turn.ROTATE_90,
}
ON_ITS_SIDE = (5, 6, 7, 8)


@dataclass(frozen=True)
class Layers:
    """A file's content, with its samples scaled but nothing else applied."""

    picture: Image.Image
    alpha: Image.Image | None = None
    profile: bytes | None = None
    orientation: int | None = None
    stored_size: tuple[int, int] | None = None  # where the picture was decoded at less than that
    pixel_mm2: float | None = None

    def decoded(self, preprocessing: Preprocessing) -> Decoded:
        width, height = self.stored_size or self.picture.size
        if self.orientation in ON_ITS_SIDE:
            width, height = height, width
        return Decoded(self._pixels(preprocessing), Geometry(width, height, self.pixel_mm2))

    def _pixels(self, preprocessing: Preprocessing) -> Pixels:
        picture = stretch(self.picture) if preprocessing.intensity == "minmax" else self.picture
        picture = to_srgb(picture, self.profile)
        if self.alpha is not None:
            picture = composite(picture, self.alpha, preprocessing.background)
        if self.orientation in UPRIGHT:
            picture = picture.transpose(UPRIGHT[self.orientation])
        return preprocessing.resize(picture)


def orientation_of(picture: Image.Image) -> int | None:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):  # viewers show a picture with broken EXIF as it is stored
        return None


def from_pillow(picture: Image.Image, rule: Intensity) -> Layers:
    picture.load()
    profile, orientation = picture.info.get("icc_profile"), orientation_of(picture)
    if picture.mode.startswith(("I", "F")):
        samples, key = np.asarray(picture), picture.info.get("transparency")
        alpha = None if key is None else Image.fromarray(samples != key).convert("L")
        return Layers(from_samples(samples, rule).picture, alpha, profile, orientation)
    opaque_mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
    if not picture.has_transparency_data:
        return Layers(
            picture.convert(opaque_mode) if picture.mode in ("1", "P") else picture, None, profile, orientation
        )
    if picture.mode != opaque_mode + "A":
        picture = picture.convert(opaque_mode + "A")
    return Layers(picture.convert(opaque_mode), picture.getchannel("A"), profile, orientation)


def from_samples(samples: Samples, rule: Intensity, *, full: int | None = None, white_is_zero: bool = False) -> Layers:
    """From [H, W] or [H, W, C]: grey or RGB, then perhaps alpha. `full` is a declared highest value."""
    if samples.ndim not in (2, 3) or np.atleast_3d(samples).shape[2] > 4 or samples.dtype.kind not in "uif":
        raise ImageError(f"Samples of shape {samples.shape} and type {samples.dtype} are neither grey nor RGB.")
    if full is None and samples.dtype.kind == "u" and samples.itemsize <= 2:
        full = np.iinfo(samples.dtype).max
    samples = np.atleast_3d(samples)
    colours = samples[..., :3] if samples.shape[2] > 2 else samples[..., 0]
    black, white = black_and_white(colours, rule, full)
    if white_is_zero:
        black, white = white, black
    picture = to_picture(colours, lambda strip: ramp(strip, black, white))
    if samples.shape[2] % 2:
        return Layers(picture)
    opaque = 1 if samples.dtype.kind == "f" else full or np.iinfo(samples.dtype).max
    return Layers(picture, to_picture(samples[..., -1], lambda strip: 255 * ramp(strip, 0, opaque) + 0.5).convert("L"))
