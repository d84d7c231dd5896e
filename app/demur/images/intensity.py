"""Bring samples of any depth to the range 0 to 1."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from demur.errors import ImageError
from demur.images.preprocessing import Intensity

Samples = NDArray[Any]
Range = tuple[float, float]

CHOOSE_A_RULE = "Import or train the model with --intensity minmax or --intensity LOW:HIGH."
STRIP_PIXELS = 1 << 20


def extent(samples: Samples) -> Range:
    low, high = float(samples.min()), float(samples.max())
    if not np.isfinite([low, high]).all():
        raise ImageError("The image holds NaN or infinite values.")
    return low, high


def barely_used(highest: float, full: float) -> bool:
    """Whether the top four bits are empty, as with 12-bit data in a 16-bit file."""
    return full > 255 and 0 < highest < (full + 1) / 16


def black_and_white(samples: Samples, rule: Intensity, full: int | None) -> Range:
    """The sample values that become 0 and 1. `full` is the highest that the file's integers could hold."""
    low, high = extent(samples)
    if isinstance(rule, tuple):
        return rule
    if rule == "minmax" and low < high:
        return low, high
    if samples.dtype.kind == "f":
        if low < -1e-3 or high > 1 + 1e-3:
            raise ImageError(f"The image holds floating-point values outside 0 to 1. {CHOOSE_A_RULE}")
        return 0, 1
    if full is None:
        raise ImageError(f"The image holds signed or 32-bit integers, which have no agreed white. {CHOOSE_A_RULE}")
    if barely_used(high, full):
        raise ImageError(
            "The image uses under a sixteenth of its range, as 12-bit data in a 16-bit file does, "
            f"and would be read as almost black. {CHOOSE_A_RULE}"
        )
    return 0, full


def ramp(samples: Samples, black: float, white: float) -> Samples:
    scaled: Samples = (samples.astype(np.float64) - black) / ((white - black) or 1)
    return scaled.clip(0, 1)


def to_picture(samples: Samples, tone: Callable[[Samples], Samples]) -> Image.Image:
    """[H, W] -> mode F, or [H, W, 3] -> RGB. Strip by strip, because `tone` makes several float64 copies."""
    (height, width), is_grey = samples.shape[:2], samples.ndim == 2
    picture, rows = Image.new("F" if is_grey else "RGB", (width, height)), max(1, STRIP_PIXELS // width)
    for top in range(0, height, rows):
        strip = tone(samples[top : top + rows])
        picture.paste(
            Image.fromarray(strip.astype(np.float32) if is_grey else np.rint(255 * strip).astype(np.uint8)), (0, top)
        )
    return picture


def stretch(picture: Image.Image) -> Image.Image:
    """The minmax rule for a finished picture: its darkest sample becomes black, its brightest white."""
    low, high = extent(np.array(picture.getextrema()))
    if low == high or (low, high) == (0, 1 if picture.mode == "F" else 255):
        return picture
    if picture.mode == "F":
        return picture.point(lambda value: (value - low) / (high - low))
    table = np.rint(255 * ramp(np.arange(256), low, high)).astype(int).tolist()
    return picture.point(table * len(picture.getbands()))
