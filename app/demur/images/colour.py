"""Embedded colour profiles and transparency."""

from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

from demur.errors import ImageError
from demur.images.intensity import to_picture

PROFILE_SPACES = {"L": "GRAY", "RGB": "RGB ", "CMYK": "CMYK"}


def to_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """A picture of mode L, F or RGB, with the values that an sRGB file of the same colours would hold."""
    grey = picture.mode in ("L", "F")
    transform = _transform(profile, "L" if grey else picture.mode) if profile else None
    if transform is None:
        return picture if grey or picture.mode == "RGB" else picture.convert("RGB")
    if not grey:
        return transform.apply(picture)
    curve = np.asarray(transform.apply(_ramps("L")))[0, :, 1]
    if picture.mode == "L":
        return picture.point(curve.tolist())
    return to_picture(np.asarray(picture), lambda strip: np.interp(strip * 255, np.arange(256), curve / 255))


def composite(picture: Image.Image, alpha: Image.Image, background: tuple[int, int, int]) -> Image.Image:
    if alpha.getextrema() == (255, 255):
        return picture
    if picture.mode == "F":  # Pillow cannot blend floats
        picture = picture.point(lambda value: value * 255 + 0.5).convert("L")
    canvas = Image.new("RGB", picture.size, background)
    canvas.paste(picture, mask=alpha)
    return canvas


@lru_cache(maxsize=8)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None where the profile changes nothing, or is left over from another colour space."""
    try:
        source = ImageCms.ImageCmsProfile(BytesIO(profile))
        if source.profile.xcolor_space != PROFILE_SPACES.get(mode):
            return None
        # Without its one-pixel cache, a transform can be shared between threads.
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError):
        raise ImageError("The image's colour profile is damaged, so its colours are unknown.") from None
    if mode == "CMYK":
        return transform
    ramps = _ramps(mode)
    change = np.asarray(transform.apply(ramps), int) - np.asarray(ramps.convert("RGB"))
    return transform if np.abs(change).max() > 1 else None


def _ramps(mode: str) -> Image.Image:
    """Every grey and, for RGB, a lattice of colours as well."""
    greys = np.arange(256, dtype=np.uint8)
    if mode == "L":
        return Image.fromarray(greys[None])
    lattice = np.stack(np.meshgrid(*[greys[::51]] * 3), axis=-1).reshape(-1, 3)
    return Image.fromarray(np.concatenate([greys[:, None].repeat(3, axis=1), lattice])[None])
