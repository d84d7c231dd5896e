"""Learn a preprocessing from what it does to pictures. Each processor reads its settings in a way of its own."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from demur.arrays import Array
from demur.images import Preprocessing
from demur.importing.checking import Prepare, input_difference

SIDE = 512
FILTERS = ("bilinear", "bicubic", "lanczos", "nearest")
DIGITS = 6  # that float32 gets right


def observed_preprocessing(prepare: Prepare, channels: int) -> dict[str, Any]:
    """The `Preprocessing` fields that do the same or, if none do, a guess for the check to refuse."""
    mode = "RGB" if channels == 3 else "L"

    def middle_of(colour: str) -> Array:
        planes = prepare(Image.new("RGB", (SIDE, SIDE), colour).convert(mode))
        return np.asarray(planes[:, planes.shape[1] // 2, planes.shape[2] // 2], np.float64)

    # Each plane is (value - mean) / std, so black and white give both. Red shows the planes' order.
    black, white, red = middle_of("black"), middle_of("white"), middle_of("red")
    is_bgr = channels == 3 and bool(red[0] == black[0])
    in_rgb = slice(None, None, -1 if is_bgr else 1)
    std = 1 / (white - black)
    fields = {"channels": channels, "bgr": is_bgr, "mean": _rounded(-black * std)[in_rgb], "std": _rounded(std)[in_rgb]}

    # What is left of a ramp from black to white shows how much was cropped.
    ramp = prepare(Image.linear_gradient("L").resize((SIDE, SIDE)).convert(mode))[0]
    size = len(ramp)
    rise_per_row = np.polyfit(np.arange(size), ramp[:, ramp.shape[1] // 2] * std[0], deg=1)[0]
    guesses = [fields | {"size": size} | geometry for geometry in _geometries(size, round(1 / rise_per_row))]
    if prepare(Image.new(mode, (SIDE, SIDE // 2))).shape != (channels, size, size):
        return guesses[0]  # none could fit
    return next((guess for guess in guesses if not input_difference(Preprocessing(**guess), prepare)), guesses[0])


def _geometries(size: int, side_before_crop: int) -> Iterator[dict[str, Any]]:
    """The simplest first. The side was measured to within two pixels."""
    for interpolation in FILTERS:
        yield {"interpolation": interpolation}
    sides = [side_before_crop + error for error in (0, -1, 1, -2, 2) if side_before_crop + error >= size]
    for side, interpolation, squash, floor_margin in product(sides, FILTERS, (False, True), (False, True)):
        yield {"interpolation": interpolation, "crop": size / side, "squash": squash, "floor_margin": floor_margin}


def _rounded(values: Array) -> list[float]:
    return [float(f"{value:.{DIGITS}g}") + 0 for value in values]
